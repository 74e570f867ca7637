//! The task that holds the lease: starting the program, watching it, and stopping it.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Single;
use super::rivals::State;
use crate::config::companions::HookPoint;
use crate::config::target::Target;
use crate::core::Reason;
use crate::core::timing;
use crate::error::FatalError;
use crate::hooks::probe::Prober;
use crate::net::forward;
use crate::process::{Child, Exit, Spawn, reexec};
use crate::runtime::Setback;
use crate::runtime::world::Hands;
use crate::storage::{Change, SeatDir, Volume};

/// In the seat, once the program has been started on the volume.
const USED: &str = "used";
/// The same, once it has been ready.
const SERVED: &str = "served";
/// This many failed probes in a row withdraw a program that was ready.
const MOST_MISSES: u32 = 3;

pub(super) struct Holding {
    pub seat: SeatDir,
    since: Instant,
    /// The task on another volume for whose sake this one does not run the program.
    pub refused_for: Option<String>,
    pub program: Option<Program>,
}

pub(super) struct Program {
    child: Child,
    /// The error says why it does not serve.
    ready: watch::Receiver<Result<(), String>>,
    probing: JoinSet<()>,
    was_ready: bool,
    /// It has never been ready on this volume.
    is_first: bool,
    /// Set once it has been told to stop.
    deadline: Option<Instant>,
}

impl Program {
    /// Resolves when it has ended, or its readiness has changed.
    pub async fn news(&mut self) {
        tokio::select! {
            _ = self.child.wait() => {}
            Ok(()) = self.ready.changed() => {}
        }
    }
}

impl Single {
    pub(super) async fn begin_holding(&mut self, seat: SeatDir) -> Result<(), Setback> {
        tracing::info!("took the lease, number {}", seat.number());
        let used = seat.exists(seat.path().join(USED)).await?;
        self.own.send_modify(|own| {
            (own.card.used, own.card.on_trial, own.holder) = (used, false, None)
        });
        self.holding =
            Some(Holding { seat, since: Instant::now(), refused_for: None, program: None });
        self.ask = None;
        self.show(State::Checking, None);
        self.hold().await
    }

    pub(super) async fn hold(&mut self) -> Result<(), Setback> {
        let holding = self.holding.as_ref().expect("only a holder holds");
        let (seat, since) = (holding.seat.clone(), holding.since);
        if let Some(Program { child, was_ready, .. }) = &holding.program
            && let Some(exit) = child.exit()
        {
            let early = FatalError::Internal("the program ended before it was ready".into());
            return Err(if exit.success() && !was_ready {
                Setback::Fatal(early)
            } else {
                Setback::GiveUp(exit)
            });
        }
        if seat.is_wanted() {
            tracing::info!("another task has asked for the seat");
            self.turn_healthy();
            return self.give_up_seat().await.map(drop).map_err(Setback::Fatal);
        }
        let rival = self.seen.borrow().winner_over(&self.own.borrow().card, since);
        if let Some(rival) = &rival {
            self.stop_program().await.map_err(Setback::Fatal)?;
            self.holding_mut().refused_for = Some(rival.name.clone());
        }
        if let Some(other) = self.holding_mut().refused_for.clone() {
            if self.own.borrow().card.on_trial {
                // What it wrote stays, but must not rival the other volume at the next start.
                seat.remove(vec![seat.path().join(USED)]).await?;
                self.own.send_modify(|own| (own.card.used, own.card.on_trial) = (false, false));
            }
            let route = self.seen.borrow().server();
            let is_used = self.seen.borrow().others.iter().any(|(_, card)| card.used);
            self.own.send_modify(|own| own.card.knows_used_volume |= is_used);
            self.show(State::Refused, route);
            self.tell(Reason::OtherVolume { other });
            return Ok(seat
                .label(|holder| (holder.runs, holder.serves_at) = (false, route))
                .await?);
        }
        if self.holding_mut().program.is_none() {
            if !self.has_settled(since) {
                self.show(State::Checking, None);
                self.tell(Reason::Looking);
                return Ok(());
            }
            if let Some(why) = self.objection_to_volume() {
                self.show(State::Halted, None);
                self.tell(Reason::UnusedVolume { why });
                return Ok(());
            }
            self.start_program(&seat).await?;
        }
        if since.elapsed() > timing::TRIAL {
            self.own.send_if_modified(|own| std::mem::take(&mut own.card.on_trial));
        }
        self.watch_program(&seat).await
    }

    /// Why the program must not have its first start on this volume. Swarm gives a task that moves to
    /// another node an empty volume of the same name, and nothing there tells of the old one.
    pub(super) fn objection_to_volume(&self) -> Option<&'static str> {
        let settings = &self.setup.settings;
        let may_move = settings.identity.service.is_some()
            && settings.storage.is_none()
            && !self.volume.is_shared();
        if self.trusts_volume || self.own.borrow().card.used {
            None
        } else if !settings.policy.bootstrap {
            Some("SLOTINIT_BOOTSTRAP is never")
        } else if self.seen.borrow().has_witness() {
            Some("another task has seen it run on another volume")
        } else if may_move {
            Some("it may have run on another node's")
        } else {
            None
        }
    }

    /// Whether tasks on other volumes have had their chance to show.
    fn has_settled(&mut self, since: Instant) -> bool {
        if self.trusts_volume || self.setup.settings.peers.is_empty() {
            return true;
        }
        let (asked, listed_since) = {
            let seen = self.seen.borrow();
            (seen.asked, seen.listed_since)
        };
        let Some(asked) = asked.filter(|asked| *asked >= since) else { return false };
        self.turn_healthy();
        let waited =
            |from: Option<Instant>, time| from.is_some_and(|from| asked >= from.max(since) + time);
        waited(listed_since, timing::SETTLE)
            || waited(self.healthy_since, timing::SETTLE_UNANSWERED)
    }

    async fn start_program(&mut self, seat: &SeatDir) -> Result<(), Setback> {
        seat.secure_number().await?;
        let is_unused = !self.own.borrow().card.used;
        self.own.send_modify(|own| own.card.on_trial |= is_unused && !self.trusts_volume);
        self.show(State::Starting, None);
        // A hook that fails here may work in another task, so this one gives way.
        self.kit
            .before_start(seat)
            .await
            .map_err(|why| Setback::Fatal(FatalError::Internal(why)))?;
        let is_first = !seat.exists(seat.path().join(SERVED)).await?;
        if is_unused {
            seat.replace(seat.path().join(USED), String::new()).await?;
            self.own.send_modify(|own| own.card.used = true);
        }
        let probe = Spawn { user: self.kit.user.clone(), ..seat.spawn() };
        let how = Spawn { terminal: true, ..probe.clone() };
        let child = self.kit.supervisor.spawn_main(reexec::reexec(&self.setup.argv), &how);
        let child = child.map_err(Setback::Fatal)?;
        self.kit.engine_started(seat);
        let port = self.setup.settings.forwarding.pairs.first().map(|pair| pair.target);
        let listens = port.map(|port| Target::Tcp { host: Ipv4Addr::LOCALHOST.to_string(), port });
        let (target, goes_on) = (self.setup.ready.clone().or(listens), self.setup.ready.is_some());
        let (sender, ready) =
            watch::channel(target.as_ref().map_or(Ok(()), |it| Err(it.to_string())));
        let mut probing = JoinSet::new();
        let prober = Prober { supervisor: self.kit.supervisor.clone(), how: probe };
        target.map(|target| probing.spawn(keep_probing(prober, target, goes_on, sender)));
        self.holding_mut().program =
            Some(Program { child, ready, probing, was_ready: false, is_first, deadline: None });
        self.trusts_volume = true;
        Ok(())
    }

    async fn watch_program(&mut self, seat: &SeatDir) -> Result<(), Setback> {
        let own_address = self.seen.borrow().own_address;
        let program = self.holding.as_mut().and_then(|holding| holding.program.as_mut());
        let program = program.expect("it was started");
        // The probe goes by loopback, where a program can answer that no other task can reach.
        let ready = program.ready.borrow_and_update().clone().and_then(|()| {
            forward::closed_target(&self.setup.settings.forwarding, own_address).map_or(Ok(()), Err)
        });
        let is_news = ready.is_ok() && !program.was_ready;
        let is_first = is_news && program.is_first;
        if is_first {
            seat.replace(seat.path().join(SERVED), String::new()).await?;
        }
        program.was_ready |= is_news;
        if is_first {
            self.kit.bootstrapped();
        }
        if is_news {
            self.kit.set_primary(true);
        }
        let route = ready.is_ok().then_some(own_address);
        match ready {
            Ok(()) => {
                self.turn_healthy();
                self.show(State::Serving, route);
                self.tell(Reason::Running);
            }
            Err(why) => {
                self.show(State::Starting, None);
                self.tell(Reason::AwaitReady { why });
            }
        }
        Ok(seat.label(|holder| (holder.runs, holder.serves_at) = (true, route)).await?)
    }

    /// If a process cannot be killed, the seat is not released.
    pub(super) async fn give_up_seat(&mut self) -> Result<Exit, FatalError> {
        let exit = self.stop_program().await?;
        if let Some(Holding { seat, .. }) = &self.holding
            && self.volume.is_shared()
            && let Err(error) = self.volume.change(seat, Change::Flush).await
        {
            tracing::warn!("the volume fails during the stop: {error}");
        }
        // Two tasks that both say they hold would take each other for being on different volumes.
        let holding = self.holding.take();
        self.show(State::Standby, None);
        drop(holding);
        Ok(exit)
    }

    /// Ends within `STOP_TIMEOUT`. The stop signal may interrupt it, and then calls it again.
    async fn stop_program(&mut self) -> Result<Exit, FatalError> {
        let mut exit = Exit(0);
        if let Some(Holding { seat, program: Some(program), .. }) = &mut self.holding {
            program.probing.abort_all();
            let (seat, child, told) = (seat.clone(), program.child.clone(), program.deadline);
            let deadline = match told {
                Some(deadline) => deadline,
                None => self.tell_to_stop(&seat, &child).await,
            };
            exit = self.kit.supervisor.wind_down(&child, deadline).await;
        }
        self.kit.engine_stopped().await.map_err(FatalError::Internal)?;
        self.holding.iter_mut().for_each(|holding| holding.program = None);
        Ok(exit)
    }

    /// Returns the time by which the program must have ended.
    async fn tell_to_stop(&mut self, seat: &SeatDir, child: &Child) -> Instant {
        self.tell(Reason::Stopping);
        if child.exit().is_none() {
            self.kit.announce(HookPoint::BeforeStop).await;
        }
        let served = self.own.borrow().route.is_some();
        self.show(State::Stopping, None);
        self.kit.resign().await;
        let deadline = self.kit.crew.deadline();
        let rest = deadline.saturating_duration_since(Instant::now());
        let _ = timeout(rest / 2, self.withdraw(seat, served && child.exit().is_none())).await;
        self.holding_mut().program.iter_mut().for_each(|it| it.deadline = Some(deadline));
        self.kit.supervisor.stop_main();
        deadline
    }

    async fn withdraw(&self, seat: &SeatDir, has_clients: bool) {
        if let Err(error) =
            seat.label(|holder| (holder.leaving, holder.serves_at) = (true, None)).await
        {
            tracing::warn!("the volume fails during the stop: {error}");
        }
        if has_clients {
            let cache = if self.volume.is_shared() { timing::STALE } else { Duration::ZERO };
            forward::drain(&self.setup.settings.forwarding, 2 * timing::BUSY + cache).await;
        }
    }

    pub(super) fn holding_mut(&mut self) -> &mut Holding {
        self.holding.as_mut().expect("only a holder gets here")
    }
}

/// Without `goes_on`, it ends at the first success.
async fn keep_probing(
    prober: Prober,
    target: Target,
    goes_on: bool,
    ready: watch::Sender<Result<(), String>>,
) {
    let mut misses = MOST_MISSES;
    loop {
        let found = prober.check(&target).await.map_err(|why| format!("{target}: {why}"));
        misses = if found.is_ok() { 0 } else { MOST_MISSES.min(misses + 1) };
        if found.is_ok() || misses == MOST_MISSES {
            ready.send_if_modified(|old| std::mem::replace(old, found.clone()) != found);
        }
        if found.is_ok() && !goes_on {
            return;
        }
        sleep(if misses == MOST_MISSES { timing::BUSY } else { timing::READY }).await;
    }
}
