//! The `single` driver, for programs that cannot cluster. The lease's holder runs the program,
//! and the other tasks stand by and forward to it.

mod callers;
mod commands;
mod desk;
mod holder;
mod rivals;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::front::{CommandQueue, Servers};
use super::takeover::Fencing;
use super::voice::ReasonLog;
use super::world::{ChildEnv, Hands};
use super::{Setback, TaskContext};
use crate::config::Cluster;
use crate::config::target::Target;
use crate::core::timing;
use crate::core::{Reason, RunId};
use crate::error::FatalError;
use crate::process::Exit;
use crate::random;
use crate::storage::{Claim, Freezer, Layout, Mounted};
use callers::Callers;
use desk::{Own, SingleDesk};
use holder::Holding;
use rivals::{Seen, SingleReport, State};

pub struct Setup {
    pub argv: Vec<OsString>,
    pub settings: Cluster,
    pub volume: PathBuf,
    pub ready: Option<Target>,
}

struct Single {
    setup: Setup,
    kit: TaskContext,
    fencing: Fencing,
    volume: Mounted,
    mailbox: CommandQueue,
    own: watch::Sender<Own>,
    seen: watch::Receiver<Seen>,
    voice: ReasonLog,
    born: Instant,
    holding: Option<Holding>,
    /// It has not looked at the lease yet.
    newcomer: bool,
    /// The holder that this task asks to yield.
    ask: Option<RunId>,
    /// It has seen the program run on this volume, or an operator has chosen it.
    trusts_volume: bool,
    healthy_since: Option<Instant>,
}

pub async fn run(setup: Setup, kit: &TaskContext) -> Result<Exit, FatalError> {
    let (settings, root) = (setup.settings.clone(), setup.volume.clone());
    let card = SingleReport::new(RunId(random::number()), &settings);
    kit.describe(ChildEnv {
        name: &card.name,
        slot: card.slot.as_ref(),
        role: "standby",
        peers: Vec::new(),
    });
    let (own, watched) = watch::channel(Own::new(card));
    let callers = Callers::default();
    let seen = rivals::watch(&settings, watched.clone(), callers.clone())?;
    let freezer = Freezer::new(kit.supervisor.clone());
    let forwards = !settings.forwarding.pairs.is_empty();
    let desk = Arc::new(SingleDesk {
        own: watched,
        seen: seen.clone(),
        callers,
        freezer: freezer.clone(),
        forwards,
    });
    let front = Servers {
        kit,
        settings: &settings,
        freezer,
        desk: desk.clone(),
        peer_routes: desk.peer_routes(),
    };
    let single = |volume, mailbox| Single {
        setup,
        kit: kit.clone(),
        fencing: Fencing::default(),
        volume,
        mailbox,
        own,
        seen,
        voice: ReasonLog::default(),
        born: Instant::now(),
        holding: None,
        newcomer: true,
        ask: None,
        trusts_volume: false,
        healthy_since: None,
    };
    front
        .run((&root, Layout::Whole, None), async |volume, mailbox| {
            single(volume, mailbox).run().await
        })
        .await
}

impl Single {
    async fn run(mut self) -> Result<Exit, FatalError> {
        let supervisor = self.kit.supervisor.clone();
        let ended = tokio::select! {
            biased;
            () = supervisor.stop_requested() => None,
            ended = self.work() => Some(ended),
        };
        let stopped = self.give_up_seat().await;
        ended.unwrap_or(stopped)
    }

    async fn work(&mut self) -> Result<Exit, FatalError> {
        let mut failing_since = None;
        loop {
            let stepped =
                if self.holding.is_some() { self.hold().await } else { self.stand_by().await };
            match stepped {
                Ok(()) => failing_since = None,
                Err(Setback::Fatal(failure)) => return Err(failure),
                Err(Setback::GiveUp(exit)) => return Ok(exit),
                Err(Setback::Retry(reason)) => {
                    // Some mounts stay dead, and a new task gets a new one.
                    let since = failing_since.get_or_insert_with(Instant::now);
                    if self.holding.is_none() && since.elapsed() > timing::DEAD_MOUNT {
                        return Err(FatalError::Volume(format!(
                            "giving up on the volume. {}",
                            reason.explain().text
                        )));
                    }
                    self.tell(reason);
                }
            }
            self.idle().await;
            while let Some(command) = self.mailbox.command() {
                let reply = self.obey(command).await;
                self.mailbox.reply(reply);
            }
        }
    }

    async fn idle(&mut self) {
        let program = self.holding.as_mut().and_then(|holding| holding.program.as_mut());
        let news = async {
            match program {
                Some(program) => program.news().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = sleep(timing::BUSY) => {}
            () = self.mailbox.arrival() => {}
            () = news => {}
        }
    }

    async fn stand_by(&mut self) -> Result<(), Setback> {
        let claim = self.volume.claim_whole(self.ask).await?;
        let newcomer = std::mem::take(&mut self.newcomer);
        let busy = match claim {
            Claim::Taken(opened) => return self.begin_holding(opened.seat).await,
            Claim::Busy(busy) => busy,
        };
        let me = &self.setup.settings.identity;
        let stamp = busy.claim.as_ref().map(|(_, stamp)| stamp);
        if let Some(stamp) = stamp {
            // Only the holder that was there first can be older than this task.
            let replaces = newcomer && me.slot.is_some() && stamp.holder.slot == me.slot;
            self.ask = self
                .ask
                .filter(|asked| *asked == stamp.tenure)
                .or(replaces.then_some(stamp.tenure));
            self.trusts_volume |= stamp.holder.runs;
        }
        let named =
            |successor: &String| successor.is_empty() || successor.eq_ignore_ascii_case(&me.name);
        if let Some(stamp) =
            stamp.filter(|stamp| stamp.holder.successor.as_ref().is_some_and(named))
        {
            self.ask = Some(stamp.tenure);
        }
        let obstacle = busy.obstacle();
        let route = stamp.and_then(|stamp| stamp.holder.serves_at).filter(|_| !busy.is_silent());
        // An update must not move on while the program starts, nor before a successor runs it.
        if obstacle.is_some() || (route.is_some() && self.ask.is_none()) {
            self.turn_healthy();
        }
        let blocked = self.fencing.tend(&self.volume, &self.kit, || self.born.elapsed()).await;
        let reason = blocked.or(obstacle).unwrap_or_else(|| match stamp {
            Some(stamp) if self.ask.is_none() => {
                Reason::StandingBy { holder: stamp.holder.name.clone() }
            }
            _ => Reason::AwaitSeat { seat: self.setup.volume.display().to_string() },
        });
        self.own.send_modify(|own| own.holder = busy.claim.clone());

        self.show(State::Standby, route);
        self.tell(reason);
        Ok(())
    }

    fn turn_healthy(&mut self) {
        self.healthy_since.get_or_insert_with(Instant::now);
    }

    fn show(&self, state: State, route: Option<IpAddr>) {
        let me = &self.setup.settings.identity;
        self.kit.describe(ChildEnv {
            name: &me.name,
            slot: me.slot.as_ref(),
            role: if matches!(state, State::Starting | State::Serving) {
                "primary"
            } else {
                "standby"
            },
            peers: self.seen.borrow().others.iter().map(|(address, _)| *address).collect(),
        });
        self.own.send_modify(|own| {
            own.card.state = state;
            own.card.lease = self.holding.as_ref().map(|holding| holding.seat.number());
            (own.route, own.routed_at) = (route, Instant::now());
        });
    }

    fn tell(&mut self, reason: Reason) {
        self.voice.tell(reason, self.born.elapsed());
        self.own.send_modify(|own| {
            own.card.reason.clone_from(&self.voice.explanation);
            own.healthy = self.healthy_since.is_some();
        });
    }
}
