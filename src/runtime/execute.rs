//! Carries out the core's steps, with one match arm for each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::TaskContext;
use super::events::Home;
use super::single::Program;
use crate::config::companions::HookPoint;
use crate::config::forward::Forwarding;
use crate::core::engine::Members;
use crate::core::replication::ReplicaOp;
use crate::core::step::{
    Contents, DiskOp, EngineOp, GroupOp, HookOp, Label, LeaseOp, Marker, NetOp, Outcome, Step,
    StepError, StepResult, TakenSeat,
};
use crate::core::timing;
use crate::core::volume::Vanished;
use crate::engines::{Archive, Member, Running, Upkeep};
use crate::net::{Exchange, forward, hosts};
use crate::process::Spawn;
use crate::storage::{Change, Claim, Opened, SeatDir, Volume};

pub(super) struct Executor {
    pub task: TaskContext,
    pub volume: Volume,
    pub forwarding: Forwarding,
    pub workload: Workload,
    pub resources: Rc<Resources>,
}

/// What the task runs on its seat.
pub(super) enum Workload {
    Engine(Member, Arc<Exchange>),
    Program(Program),
}

/// What the steps have got hold of. The loop uses it while a step is in hand.
#[derive(Default)]
pub(super) struct Resources {
    /// The leased seats, by their folders.
    pub seats: RefCell<BTreeMap<String, SeatDir>>,
    /// An engine that has just been started, until the loop watches it.
    pub started: Cell<Option<Running>>,
    pub upkeep: RefCell<Option<Upkeep>>,
    /// How the backup process reaches the engine, as of its last opening.
    pub archive: RefCell<Archive>,
    /// Where the timeline is saved.
    pub home: watch::Sender<Option<Home>>,
}

impl Resources {
    pub fn lease_number(&self, folder: Option<&str>) -> Option<u64> {
        self.seats.borrow().get(folder?).map(SeatDir::number)
    }

    pub fn seat(&self, folder: &str) -> Result<SeatDir, StepError> {
        self.seats.borrow().get(folder).cloned().ok_or(StepError::Mismatch)
    }
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> Self {
        Self::Volume(error.to_string())
    }
}

impl Executor {
    pub async fn execute(&mut self, step: Step, members: Option<Members>) -> StepResult {
        if let (Workload::Engine(member, _), Some(members)) = (&mut self.workload, members) {
            member.engine().note_members(&members);
        }
        match step {
            Step::Lease(op) => return self.lease(op).await,
            Step::Save(folder, record) => {
                self.volume.save(&self.resources.seat(&folder)?, &record).await?
            }
            Step::Disk(folder, op) => return self.disk(&self.resources.seat(&folder)?, op).await,
            Step::Inventory => return Ok(Outcome::Inventory(self.volume.inventory().await?)),
            Step::Prune(name, _) => self.volume.prune(&name).await?,
            Step::Engine(op) => return self.engine(op).await,
            Step::StartProgram(folder) => {
                let Workload::Program(program) = &mut self.workload else {
                    return Err(StepError::Mismatch);
                };
                self.resources.started.set(Some(program.start(&self.resources.seat(&folder)?)?));
            }
            Step::Stop(limit) => {
                self.resources.upkeep.take();
                return Ok(Outcome::Stopped(match &mut self.workload {
                    Workload::Engine(member, _) => member.engine().stop(limit).await?,
                    Workload::Program(program) => program.stop(limit).await,
                }));
            }
            Step::Hook(op) => self.hook(op).await?,
            Step::Net(op) => return self.net(op).await,
        }
        Ok(Outcome::Done)
    }

    async fn lease(&self, op: LeaseOp) -> StepResult {
        let seat = |folder: String| self.resources.seat(&folder);
        match op {
            LeaseOp::Claim { may_ask, may_share } => {
                return Ok(self.claimed(self.volume.claim(may_ask, may_share).await?));
            }
            LeaseOp::ClaimWhole { ask } => {
                return Ok(self.claimed(self.volume.claim_whole(ask).await?));
            }
            LeaseOp::Borrow { only } => {
                return Ok(self
                    .volume
                    .borrow(only)
                    .await?
                    .map_or(Outcome::VolumeBusy, |all| self.hold(all)));
            }
            LeaseOp::SecureNumber(folder) => seat(folder)?.secure_number().await?,
            LeaseOp::Label(folder, label) => {
                seat(folder)?.label(|holder| label.apply(holder)).await?
            }
            LeaseOp::Withdraw { folder, drain, limit } => {
                let seat = seat(folder)?;
                let withdraw = async {
                    let labelled = seat.label(|holder| Label::Leaving.apply(holder)).await;
                    if let Some(notice) = drain {
                        forward::drain(&self.forwarding, notice).await;
                    }
                    labelled
                };
                timeout(limit, withdraw).await.unwrap_or(Ok(()))?;
            }
            LeaseOp::AwaitRequest(folder, limit) => {
                let seat = seat(folder)?;
                let asked = async {
                    while !seat.is_wanted() {
                        sleep(timing::POLL).await;
                    }
                };
                return Ok(Outcome::Answer(timeout(limit, asked).await.is_ok()));
            }
            LeaseOp::ListVanished => return Ok(Outcome::Vanished(self.volume.vanished().await?)),
            LeaseOp::Consent(vanished) => self.volume.consent(&vanished).await?,
        }
        Ok(Outcome::Done)
    }

    fn claimed(&self, claim: Claim) -> Outcome {
        match claim {
            Claim::Taken(opened) => self.hold(vec![*opened]),
            Claim::Busy(busy) => Outcome::Busy(busy),
        }
    }

    fn hold(&self, opened: Vec<Opened>) -> Outcome {
        let taken = opened.into_iter().map(|Opened { seat, name, record }| {
            let lease = seat.number();
            self.resources.seats.borrow_mut().insert(name.clone(), seat);
            TakenSeat { folder: name, lease, is_local: !self.volume.is_shared(), record }
        });
        Outcome::Taken(taken.collect())
    }

    async fn disk(&self, seat: &SeatDir, op: DiskOp) -> StepResult {
        let change = |change| self.volume.change(seat, change);
        let path = |marker| {
            seat.path().join(match marker {
                Marker::Used => "used",
                Marker::Served => "served",
            })
        };
        match op {
            DiskOp::Scan => {
                let found = self.volume.contents(seat).await?;
                let contents = Contents {
                    has_data: found.data,
                    has_stray: found.stray.is_some(),
                    clutter: found.foreign,
                };
                return Ok(Outcome::Contents(contents));
            }
            DiskOp::Measure => return Ok(Outcome::Room(seat.room().await?)),
            DiskOp::Prepare => change(Change::Prepare).await?,
            DiskOp::Flush => change(Change::Flush).await?,
            DiskOp::CheckStray => change(Change::CheckStray).await?,
            DiskOp::Adopt => change(Change::Adopt).await?,
            DiskOp::KeepRecord { note } => change(Change::KeepRecord { note }).await?,
            DiskOp::SetAside(_) => change(Change::SetAside).await?,
            DiskOp::TakeNext(_) => change(Change::TakeNext).await?,
            DiskOp::TakeRestored(_) => change(Change::TakeRestored).await?,
            DiskOp::Retire(_) => change(Change::Retire).await?,
            DiskOp::Wipe(_) => change(Change::Wipe).await?,
            DiskOp::HasMarker(marker) => {
                return Ok(Outcome::Answer(seat.exists(path(marker)).await?));
            }
            DiskOp::SetMarker(marker, true) => seat.replace(path(marker), String::new()).await?,
            DiskOp::SetMarker(marker, false) => seat.remove(vec![path(marker)]).await?,
        }
        Ok(Outcome::Done)
    }

    async fn engine(&mut self, op: EngineOp) -> StepResult {
        let Workload::Engine(member, _) = &mut self.workload else {
            return Err(StepError::Mismatch);
        };
        let seat = |folder: String| self.resources.seat(&folder);
        match (op, member) {
            (EngineOp::CanOpen { folder, stray, last }, member) => {
                let seat = seat(folder)?;
                let found = if stray { self.volume.contents(&seat).await?.stray } else { None };
                member
                    .engine()
                    .can_open(&seat, &found.unwrap_or_else(|| seat.data()), last)
                    .await?;
            }
            (EngineOp::CheckLog(folder), member) => {
                return Ok(Outcome::Answer(member.engine().is_log_whole(&seat(folder)?).await?));
            }
            (EngineOp::Inspect(folder), member) => {
                return Ok(Outcome::Inspected(member.engine().inspect(&seat(folder)?).await?));
            }
            (EngineOp::Create(folder), member) => member.engine().create(&seat(folder)?).await?,
            (EngineOp::Start(folder, spec), member) => self
                .resources
                .started
                .set(Some(member.engine().start(&seat(folder)?, &spec).await?)),
            (EngineOp::FinishStart, member) => member.engine().finish_start().await?,
            (EngineOp::Open, member) => {
                self.resources.upkeep.replace(member.engine().open().await?);
                self.resources.archive.replace(member.engine().archive()?);
            }
            (EngineOp::CanSpare(seat), member) => member.engine().can_spare(seat).await?,
            (EngineOp::Prefer(successor), member) => member.engine().prefer(&successor).await?,
            (EngineOp::HandOverParts, member) => member.engine().hand_over_parts().await?,
            (EngineOp::HandOver { successor, others }, member) => {
                member
                    .engine()
                    .handover()
                    .ok_or(StepError::Mismatch)?
                    .hand_over(&successor, &others)
                    .await?;
            }
            (EngineOp::Group(op), Member::Group(engine)) => match op {
                GroupOp::Evict(engines) => engine.evict(&engines).await?,
                GroupOp::ClearEvictions => engine.clear_evictions().await?,
                GroupOp::View => return Ok(Outcome::View(engine.view().await?)),
                GroupOp::FlushAndView => return Ok(Outcome::View(engine.flush_and_view().await?)),
            },
            (EngineOp::Voters(change), Member::Voters(engine)) => {
                engine.change_voters(&change).await?
            }
            (EngineOp::Registry(change), Member::Registry(engine)) => engine.apply(change).await?,
            (EngineOp::Replica(op), Member::Election(engine)) => match op {
                ReplicaOp::Fence => return Ok(Outcome::Fenced(engine.fence().await?)),
                ReplicaOp::Follow(source) => engine.follow(&source).await?,
                ReplicaOp::Promote(quorum) => engine.promote(&quorum).await?,
                ReplicaOp::Confirm(quorum) => engine.confirm(&quorum).await?,
                ReplicaOp::KeepExcess { own, primary } => engine.keep_excess(own, &primary).await?,
                ReplicaOp::Rewind(folder, spec) => engine.rewind(&seat(folder)?, &spec).await?,
                ReplicaOp::PlanUpgrade { folder, undo } => {
                    let (old, new) = engine.plan_upgrade(&seat(folder)?, undo).await?;
                    return Ok(Outcome::Majors(old, new));
                }
                ReplicaOp::PrepareUpgrade { folder, undo } => {
                    engine.prepare_upgrade(&seat(folder)?, undo).await?
                }
                ReplicaOp::Copy(folder, spec) => engine.copy(&seat(folder)?, &spec).await?,
            },
            (
                EngineOp::Group(_)
                | EngineOp::Voters(_)
                | EngineOp::Registry(_)
                | EngineOp::Replica(_),
                _,
            ) => return Err(StepError::Mismatch),
        }
        Ok(Outcome::Done)
    }

    async fn hook(&self, op: HookOp) -> Result<(), StepError> {
        let hooks = &self.task.hooks;
        let run = async |point, how| {
            hooks.hook(point, how).await.map_err(|error| StepError::Hook(error.to_string()))
        };
        match op {
            HookOp::BeforeStart(folder) => {
                run(HookPoint::BeforeStart, self.resources.seat(&folder)?.spawn()).await?
            }
            HookOp::StartSidecars(folder) => {
                hooks.engine_started(self.resources.seat(&folder)?.spawn())
            }
            HookOp::AfterBootstrap => hooks.bootstrapped(),
            HookOp::BeforeStop => hooks.announce(HookPoint::BeforeStop).await,
            HookOp::Resign => hooks.resign().await,
            HookOp::StopSidecars => {
                if !hooks.engine_stopped().await {
                    return Err(StepError::Unkillable);
                }
            }
            HookOp::Evict(holder) => {
                if let Err(why) = hooks.hook(HookPoint::Evict, told_of(&holder)).await {
                    log::warn!("{why}");
                }
            }
            HookOp::Fence(holder) => run(HookPoint::Fence, told_of(&holder)).await?,
        }
        Ok(())
    }

    async fn net(&self, op: NetOp) -> StepResult {
        let Workload::Engine(_, exchange) = &self.workload else { return Err(StepError::Mismatch) };
        match op {
            NetOp::Meet(addresses) => {
                addresses.into_iter().for_each(|address| exchange.meet(address))
            }
            NetOp::PinAddress => {
                return exchange.address(true).map(Outcome::Address).ok_or(StepError::NoAddress);
            }
            NetOp::Hosts(names) => {
                hosts::keep(&names).map_err(|error| StepError::Hosts(error.to_string()))?
            }
            NetOp::Drain(notice) => forward::drain(&self.forwarding, notice).await,
            NetOp::AwaitLastRequests => forward::await_last_requests(&self.forwarding).await,
        }
        Ok(Outcome::Done)
    }
}

/// How a hook is started that acts against a vanished holder.
fn told_of(vanished: &Vanished) -> Spawn {
    let slot = vanished.holder.as_ref().and_then(|holder| holder.slot.as_ref());
    let variables = vec![
        ("SLOTINIT_VANISHED_NAME", vanished.name()),
        ("SLOTINIT_VANISHED_SLOT", slot.map(ToString::to_string).unwrap_or_default()),
        ("SLOTINIT_VANISHED_LEASE", vanished.number.to_string()),
    ];
    Spawn { variables, ..Spawn::default() }
}
