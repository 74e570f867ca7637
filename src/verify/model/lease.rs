//! The model check of the shipped lease rules. Each call to the storage is sent, takes effect and
//! is answered at three separate moments, with any delay between them.

use std::time::Duration;

use stateright::{Checker, Model, Property};

use crate::core::RunId;
use crate::core::lease::Takeover;
use crate::core::lease::{
    ClaimRead, ClaimRecord, HeldLease, Holder, LeaseConfig, LeaseStatus, Renewal, Watch,
};
use crate::core::lease::{Family, Locks, MountInfo};
use crate::core::rules::{BROKEN, Rule};

const TICK: Duration = Duration::from_secs(10);
/// After a cut of this length, GlusterFS frees the client's lock, and the client drops its writes.
const PING: Duration = Duration::from_secs(42);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Fault {
    Cut,
    Heal,
    Kill,
    Pause,
    /// The storage drops the lock of the task's host.
    Evict,
    /// The task stops in good order, and stands by.
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Tick,
    Send(usize),
    Effect(usize),
    Answer(usize),
    Shield(usize),
    Strike,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Call {
    Read(Option<(ClaimRead, bool)>),
    Claim(u64, ClaimRecord, Option<bool>),
    Keep(Renewal, u64, ClaimRecord, Option<bool>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Task {
    watch: Watch,
    read_at: Option<Duration>,
    may_claim: bool,
    held: Option<(u64, ClaimRecord, HeldLease)>,
    call: Option<(Duration, Call)>,
    cut_at: Option<Duration>,
    dead: bool,
    /// Its program was running when it was paused, and will write when it resumes.
    paused: Option<bool>,
    /// The inodes that its host has unsent writes for.
    unsent: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    now: Duration,
    tasks: Vec<Task>,
    highest: ClaimRead,
    lock: Option<usize>,
    inodes: u8,
    /// The task whose program ran last, and its number.
    writer: Option<(usize, u64)>,
    struck: usize,
    fault: Option<&'static str>,
}

#[derive(Clone)]
struct Scene {
    configs: Vec<LeaseConfig>,
    /// They strike in this order, at any moments.
    faults: Vec<(Fault, usize)>,
    ticks: u32,
    broken: Option<Rule>,
}

impl State {
    fn number(&self) -> u64 {
        if let ClaimRead::Claim(number, _) = self.highest { number } else { 0 }
    }

    fn runs(&self, index: usize) -> bool {
        let Task { held, dead, paused, .. } = &self.tasks[index];
        let may = |(_, claim, lease): &(u64, ClaimRecord, HeldLease)| {
            claim.exposed_to.is_none() && (claim.mount.is_local() || lease.holds(self.now))
        };
        !dead && paused.unwrap_or(held.as_ref().is_some_and(may))
    }

    /// Each program writes whenever it may, and each host sends its writes whenever it can.
    fn write(&mut self) {
        let running: Vec<usize> = (0..self.tasks.len()).filter(|index| self.runs(*index)).collect();
        if running.len() > 1 {
            self.fault = Some("two programs run");
            return;
        }
        for index in running {
            let number = self.tasks[index].held.as_ref().map_or(0, |held| held.0);
            if self.writer.is_some_and(|(other, last)| other != index && last >= number) {
                self.fault = Some("the fencing token has not grown");
            }
            (self.writer, self.tasks[index].unsent) = (Some((index, number)), Some(self.inodes));
        }
        for (index, task) in
            self.tasks.iter_mut().enumerate().filter(|(_, task)| task.cut_at.is_none())
        {
            if task.unsent.take() == Some(self.inodes)
                && self.writer.is_some_and(|(last, _)| last != index)
            {
                self.fault = Some("a late write lands on the successor's");
            }
        }
    }

    fn take_lock(&mut self, index: usize, config: &LeaseConfig) -> bool {
        let free = !Rule::LockVetoes.holds() || self.lock.is_none_or(|holder| holder == index);
        if config.mount.locks == Locks::Taken && free {
            self.lock = Some(index);
        }
        free || config.mount.locks != Locks::Taken
    }

    fn link(&mut self, number: u64, claim: &ClaimRecord) -> bool {
        let free = self.number() < number;
        if free {
            self.highest = ClaimRead::Claim(number, claim.clone());
        }
        free
    }

    fn rewrite(&mut self, number: u64, claim: &ClaimRecord) {
        if self.number() == number {
            self.highest = ClaimRead::Claim(number, claim.clone());
        }
    }

    fn send(&mut self, index: usize, config: &LeaseConfig) -> Option<()> {
        let (now, task) = (self.now, &mut self.tasks[index]);
        task.call.is_none().then_some(())?;
        let call = match &mut task.held {
            Some((number, claim, lease)) => {
                (now >= lease.due() && !config.mount.is_local()).then_some(())?;
                claim.beat += 1;
                Call::Keep(lease.next_renewal(now), *number, claim.clone(), None)
            }
            None if std::mem::take(&mut task.may_claim) => {
                let number = task.watch.number()? + 1;
                let claim =
                    config.new_claim(RunId(number), task.watch.exposure(config), Holder::default());
                task.watch = Watch::default();
                Call::Claim(number, claim, None)
            }
            None => (task.read_at.replace(now) != Some(now)).then_some(Call::Read(None))?,
        };
        task.call = Some((now, call));
        Some(())
    }

    fn effect(&mut self, index: usize, config: &LeaseConfig) -> Option<()> {
        let (sent, call) =
            self.tasks[index].call.clone().filter(|_| self.tasks[index].cut_at.is_none())?;
        let done = match call {
            Call::Read(None) => Call::Read(Some((self.highest.clone(), self.lock.is_some()))),
            Call::Claim(number, claim, None) => {
                let won = self.take_lock(index, config) && self.link(number, &claim);
                Call::Claim(number, claim, Some(won))
            }
            Call::Keep(renewal, number, claim, None) => {
                let locked = self.take_lock(index, config);
                if locked && renewal == Renewal::Renew {
                    self.rewrite(number, &claim);
                }
                let kept = locked && (renewal == Renewal::Renew || self.link(number + 1, &claim));
                Call::Keep(renewal, number, claim, Some(kept))
            }
            _ => return None,
        };
        self.tasks[index].call = Some((sent, done));
        Some(())
    }

    fn answer(&mut self, index: usize, config: &LeaseConfig) -> Option<()> {
        let (now, task) = (self.now, &mut self.tasks[index]);
        match task.call.take()? {
            (sent, Call::Read(Some((reading, locked)))) => {
                task.watch.see(config, Some(reading), sent, now);
                task.may_claim = task.watch.status(config) == LeaseStatus::Free
                    && !(locked && task.watch.heeds_lock(config));
            }
            (sent, Call::Claim(number, claim, Some(true))) => {
                task.held = Some((number, claim, HeldLease::new(config.ttl, sent)))
            }
            (_, Call::Claim(_, _, Some(false))) => _ = self.lock.take_if(|holder| *holder == index),
            (sent, Call::Keep(renewal, _, _, Some(kept))) => {
                let (number, _, lease) = task.held.as_mut()?;
                *number += u64::from(renewal == Renewal::Advance);
                lease.kept(renewal, sent, now);
                task.dead = !kept;
            }
            _ => return None,
        }
        Some(())
    }

    /// Gives the files new inodes, and notes that in the claim.
    fn shield(&mut self, index: usize) -> Option<()> {
        let task = &mut self.tasks[index];
        let (number, claim, lease) =
            task.held.as_mut().filter(|_| task.call.is_none() && task.cut_at.is_none())?;
        claim.exposed_to.take().filter(|_| lease.holds(self.now))?;
        let (number, claim) = (*number, claim.clone());
        self.inodes += 1;
        self.rewrite(number, &claim);
        Some(())
    }

    fn strike(&mut self, fault: Fault, index: usize) -> Option<()> {
        let runs = self.runs(index);
        let task = &mut self.tasks[index];
        match fault {
            Fault::Cut => task.cut_at = Some(self.now),
            Fault::Heal => task.cut_at = None,
            Fault::Kill => task.dead = true,
            Fault::Pause => task.paused = Some(runs),
            Fault::Evict => _ = self.lock.take_if(|holder| *holder == index),
            Fault::Release => {
                let idle = task.call.is_none() && task.cut_at.is_none() && !task.dead;
                let (number, claim, _) = task.held.take().filter(|_| idle)?;
                self.rewrite(number, &ClaimRecord { released: true, ..claim });
                self.lock.take_if(|holder| *holder == index);
            }
        }
        self.struck += 1;
        Some(())
    }

    /// What the file system does by itself about dead and absent clients.
    fn expire(&mut self, configs: &[LeaseConfig]) {
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let gluster = configs[index].mount.family == Family::Gluster;
            let gone = gluster && task.cut_at.is_some_and(|time| self.now - time > PING);
            if gone {
                (task.unsent, task.call, task.dead) = (None, None, true);
            }
            self.lock.take_if(|holder| {
                *holder == index && (gone || (task.dead && task.cut_at.is_none()))
            });
        }
    }
}

impl Model for Scene {
    type State = State;
    type Action = Action;

    /// Task 0 holds the seat.
    fn init_states(&self) -> Vec<State> {
        let claim = self.configs[0].new_claim(RunId(1), None, Holder::default());
        let mut tasks = vec![Task::default(); self.configs.len()];
        tasks[0].held =
            Some((1, claim.clone(), HeldLease::new(self.configs[0].ttl, Duration::ZERO)));
        let lock = (self.configs[0].mount.locks == Locks::Taken).then_some(0);
        let highest = ClaimRead::Claim(1, claim);
        vec![State {
            now: Duration::ZERO,
            tasks,
            highest,
            lock,
            inodes: 0,
            writer: Some((0, 1)),
            struck: 0,
            fault: None,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend([Action::Tick, Action::Strike]);
        for (index, task) in state.tasks.iter().enumerate() {
            actions.push(Action::Effect(index));
            if !task.dead && task.paused.is_none() {
                actions.extend([Action::Send(index), Action::Answer(index), Action::Shield(index)]);
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        BROKEN.set(self.broken);
        let mut next = state.clone();
        match action {
            Action::Tick => (state.now < TICK * self.ticks).then(|| next.now += TICK),
            Action::Send(index) => next.send(index, &self.configs[index]),
            Action::Effect(index) => next.effect(index, &self.configs[index]),
            Action::Answer(index) => next.answer(index, &self.configs[index]),
            Action::Shield(index) => next.shield(index),
            Action::Strike => {
                self.faults.get(state.struck).and_then(|(fault, index)| next.strike(*fault, *index))
            }
        }?;
        next.expire(&self.configs);
        next.write();
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let safe = Property::always("one writer", |_, state: &State| state.fault.is_none());
        let moved = Property::sometimes("a successor runs", |scene: &Self, state: &State| {
            state.struck == scene.faults.len()
                && (1..state.tasks.len()).any(|index| state.runs(index))
        });
        if self.broken.is_some() { vec![safe] } else { vec![safe, moved] }
    }
}

/// Each task is on a host of its own, with a TTL in ticks.
fn scene(tasks: &[(Family, Locks, u32)], faults: &[(Fault, usize)], ticks: u32) -> Scene {
    let configs = tasks.iter().enumerate().map(|(index, &(family, locks, ttl))| LeaseConfig {
        mount: MountInfo { family, locks, client: index.to_string() },
        ttl: TICK * ttl,
        takeover: Takeover::Safe,
        asks_first: false,
        evicts: false,
        settle: Duration::ZERO,
    });
    Scene { configs: configs.collect(), faults: faults.into(), ticks, broken: None }
}

impl Scene {
    /// There is one writer, and not without each of `rules`. Returns whether a successor can run.
    #[track_caller]
    fn needs(self, rules: &[Rule]) -> bool {
        let checker = self.clone().checker().spawn_dfs().join();
        if let Some(path) = checker.discovery("one writer") {
            panic!("{:?} after {:?}", path.last_state().fault, path.clone().into_actions());
        }
        println!("{} states", checker.unique_state_count());
        for rule in rules {
            let broken = Self { broken: Some(*rule), ..self.clone() };
            let path = broken.checker().spawn_dfs().join().discovery("one writer");
            let path = path.unwrap_or_else(|| panic!("nothing breaks without {rule:?}"));
            println!("without {rule:?}: {:?}", path.last_state().fault);
        }
        BROKEN.set(None);
        checker.discovery("a successor runs").is_some()
    }
}

const NFS3: (Family, Locks, u32) = (Family::Nfs, Locks::Heeded, 3);
const NFS4: (Family, Locks, u32) = (Family::Nfs, Locks::Taken, 3);

const SERVER: (Family, Locks, u32) = (Family::Local, Locks::Taken, 3);

#[test]
fn slow_storage_without_locks() {
    use Rule::*;
    let rules = [FreezeWhenOverdue, RenewalFromStart, ThawByNumber, WatchFromAnswer];
    assert!(scene(&[NFS3, NFS3], &[], 6).needs(&rules));
}

#[test]
fn a_hook_evicts_a_holder_that_is_only_slow() {
    let mut scene = scene(&[NFS4, NFS4], &[(Fault::Evict, 0)], 6);
    scene.configs.iter_mut().for_each(|config| config.evicts = true);
    assert!(scene.needs(&[Rule::FreezeWhenOverdue]));
}

#[test]
fn an_update_shortens_the_ttl() {
    assert!(scene(&[(Family::Nfs, Locks::Heeded, 6), NFS3], &[], 6).needs(&[Rule::HoldersTtl]));
}

#[test]
fn the_holder_is_paused() {
    assert!(!scene(&[NFS4, NFS3], &[(Fault::Pause, 0)], 5).needs(&[Rule::LockVetoes]));
}

#[test]
fn the_holder_is_on_the_nfs_server_itself() {
    let blind = (Family::Nfs, Locks::Unusable, 3);
    assert!(!scene(&[SERVER, blind], &[], 5).needs(&[Rule::BlindWaits]));
    assert!(scene(&[SERVER, NFS3], &[(Fault::Kill, 0)], 5).needs(&[Rule::LockVetoes]));
    assert!(
        scene(&[NFS3, SERVER], &[(Fault::Cut, 0), (Fault::Heal, 0)], 5).needs(&[Rule::RenewInodes])
    );
}

#[test]
fn a_killed_holders_writes_arrive_on_nfs() {
    let faults = [(Fault::Cut, 0), (Fault::Kill, 0), (Fault::Release, 1), (Fault::Heal, 0)];
    assert!(
        scene(&[NFS3, NFS3], &faults, 5).needs(&[Rule::RenewInodes, Rule::ExposureIsInherited])
    );
}

#[test]
fn a_frozen_holders_writes_arrive_on_gluster_where_no_lock_helps() {
    let (gluster, faults) =
        ((Family::Gluster, Locks::Unusable, 3), [(Fault::Cut, 0), (Fault::Heal, 0)]);
    assert!(scene(&[gluster, gluster], &faults, 7).needs(&[Rule::OutwaitLateWrites]));
}
