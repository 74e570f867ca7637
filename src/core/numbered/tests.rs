//! Three or five tasks with engines that need a majority, run step by step.

use super::super::listed::tests::{newcomer, without};
use super::super::registry::RegistryEntry;
use super::super::{Policy, Scheme, SeatId, TaskState, decide};
use super::*;

const GROWING: RegistryOptions = RegistryOptions {
    in_turn: false,
    majority: true,
    together: false,
    only_copies: false,
    elects: false,
};
const TOGETHER: RegistryOptions = RegistryOptions { together: true, ..GROWING };
const IN_TURN: RegistryOptions = RegistryOptions { in_turn: true, majority: false, ..GROWING };

struct Swarm {
    options: RegistryOptions,
    tasks: Vec<TaskState>,
    /// The seats whose engines have every write.
    whole: Vec<SeatId>,
    random: fastrand::Rng,
    founded: usize,
    /// The most engines that have run at once without the writes, after the first start.
    most_empty: usize,
    most_starting: usize,
    /// An engine without majorities waits for a lost member, until the next founding.
    is_stuck: bool,
    /// The engine counts an empty member's vote only if all members vote.
    discounts_empty_votes: bool,
}

impl Swarm {
    fn new(options: RegistryOptions, size: u32, seed: u64) -> Self {
        let tasks = (1..=size).map(|slot| newcomer(slot.into(), slot)).collect();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            options,
            tasks,
            whole: vec![],
            random,
            founded: 0,
            most_empty: 0,
            most_starting: 0,
            is_stuck: false,
            discounts_empty_votes: false,
        }
    }

    fn running(options: RegistryOptions, size: u32, seed: u64) -> Self {
        let mut swarm = Self::new(options, size, seed);
        swarm.run();
        assert_eq!((swarm.serving(), swarm.founded), (size as usize, 1));
        swarm.most_empty = 0;
        swarm
    }

    fn serving(&self) -> usize {
        let is_settled = |seat: &&SeatState| {
            seat.serves() && seat.membership.roster.len() + 1 == self.tasks.len()
        };
        self.tasks.iter().map(|task| &task.seats[0]).filter(is_settled).count()
    }

    fn crash(&mut self, index: usize) {
        let seat = &mut self.tasks[index].seats[0];
        (seat.engine, seat.data) = (EngineState::Stopped, Data::Unchecked);
    }

    fn wipe(&mut self, index: usize) {
        self.tasks[index] = newcomer(self.random.u64(100..), index as u32 + 1);
    }

    fn run(&mut self) {
        self.run_until(|_| false);
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..1500 {
            if is_done(self) {
                return;
            }
            let index = self.random.usize(..self.tasks.len());
            self.step(index);
            let seats =
                || self.tasks.iter().map(|task| &task.seats[0]).filter(|seat| seat.is_running());
            let starting = seats().filter(|seat| {
                !matches!(seat.engine, EngineState::Running { phase: Phase::Serving, .. })
            });
            self.most_starting = self.most_starting.max(starting.count());
            self.most_empty =
                self.most_empty.max(seats().filter(|seat| !self.whole.contains(&seat.id)).count());
        }
    }

    fn judge<T>(&self, index: usize, judge: impl FnOnce(&Facts) -> T) -> T {
        let peers: Vec<&TaskState> =
            self.tasks.iter().filter(|it| it.run != self.tasks[index].run).collect();
        let expect = Some(self.tasks.len() as u16);
        let discounts_empty_votes = self.discounts_empty_votes;
        let policy =
            Policy { expect, discounts_empty_votes, ..Policy::new(Scheme::Registry(self.options)) };
        judge(&Facts {
            me: &self.tasks[index],
            peers: &peers,
            unverified_peers: &[],
            unresolved: &[],
            policy,
        })
    }

    /// An engine is slow to start, and serves once a majority of its own list runs.
    fn look(&mut self, index: usize) {
        let me = &self.tasks[index].seats[0];
        let Registry { entries, pending, .. } = &me.membership.voter_state.registry;
        let told =
            entries.iter().filter(|(number, _)| *pending != Some(RegistryChange::Add(**number)));
        let runs =
            |id| self.tasks.iter().any(|task| task.seats[0].id == id && task.seats[0].is_running());
        let is_majority = 2 * told.clone().filter(|it| runs(it.1.seat)).count() > told.count();
        let is_whole =
            |place: &&RegistryEntry| runs(place.seat) && self.whole.contains(&place.seat);
        let quorum = match self.options {
            TOGETHER if self.discounts_empty_votes => {
                entries.values().all(|place| runs(place.seat))
                    || 2 * entries.values().filter(is_whole).count() > entries.len()
            }
            TOGETHER => is_majority,
            GROWING => self.judge(index, has_majority) && is_majority,
            _ => !self.is_stuck,
        };
        let (id, answers) = (me.id, self.random.u8(..8) == 0);
        if let EngineState::Running { view, .. } = &mut self.tasks[index].seats[0].engine
            && (answers || view.is_some())
        {
            let (me, origin) = (super::super::EngineId(id.to_string()), String::new());
            let (members, progress) = ([(me.clone(), id)].into(), Progress::Synced);
            *view = Some(EngineView {
                me,
                quorum,
                progress,
                position: 0,
                origin,
                members,
                list: None,
                evicted: None,
            });
        }
    }

    fn step(&mut self, index: usize) {
        self.look(index);
        let (plan, works) =
            self.judge(index, |facts| (decide(facts).plan, facts.working().is_some()));
        let TaskState { seats, proposal, orders, .. } = &mut self.tasks[index];
        let me = &mut seats[0];
        orders.without.retain(|_| !works);
        let start = |me: &mut SeatState, phase| {
            me.membership.voter_state.disk_generation += 1;
            me.engine = EngineState::Running { phase, view: None };
        };
        match plan {
            Plan::Serve | Plan::Wait | Plan::Halt => {}
            Plan::Create => me.data = Data::Prepared,
            Plan::Inspect(_) => me.data = Data::At { position: 0, doubtful: false },
            Plan::Save(membership) | Plan::Promise(_, membership) => me.membership = membership,
            Plan::Propose(new, membership) => (*proposal, me.membership) = (Some(new), membership),
            Plan::StartEpoch(asked) => {
                me.membership.found(&asked, 0, false, self.random.u64(..));
                let registry = me.membership.voter_state.registry.founded(
                    me.id,
                    &me.name,
                    &asked,
                    self.options.together,
                );
                me.membership.take_registry(me.id, registry);
                (*proposal, self.founded, self.is_stuck) = (None, self.founded + 1, false);
                start(me, Phase::Bootstrapping);
            }
            Plan::Resume => start(me, Phase::Joining),
            Plan::ApplyRegistryChange(_) => {
                let registry = &mut me.membership.voter_state.registry;
                *registry = registry.changed(|next| next.pending = None);
            }
            Plan::Open => {
                let Membership { origin, voter_state, .. } = &mut me.membership;
                (*origin, voter_state.has_served) = (Some(String::new()), true);
                let EngineState::Running { phase, .. } = &mut me.engine else { panic!() };
                *phase = Phase::Serving;
                self.whole.push(me.id);
            }
            Plan::StopEngine => self.crash(index),
            Plan::ReplaceSeat => {
                (me.id, me.data) = (SeatId(self.random.u64(100..)), Data::Empty);
                me.membership = me.membership.without_data();
            }
            plan => panic!("{plan:?}"),
        }
    }

    fn numbers(&self) -> Vec<u32> {
        let seats = self.tasks.iter().map(|task| &task.seats[0]);
        seats.map(|seat| seat.membership.voter_state.registry.number_of(seat.id).unwrap()).collect()
    }
}

fn each_swarm(size: u32, check: impl Fn(Swarm)) {
    for options in [GROWING, TOGETHER, IN_TURN] {
        (0..20).for_each(|seed| check(Swarm::running(options, size, seed)));
    }
}

#[test]
fn after_an_outage_a_wiped_disk_gets_its_number_back_and_nothing_is_founded() {
    each_swarm(3, |mut swarm| {
        let numbers = swarm.numbers();
        (0..3).for_each(|index| swarm.crash(index));
        swarm.wipe(0);
        swarm.run();
        assert_eq!((swarm.serving(), swarm.founded, swarm.numbers()), (3, 1, numbers));
        assert!(!swarm.options.in_turn || swarm.most_starting == 1);
    });
}

#[test]
fn empty_seats_join_one_at_a_time() {
    let most_empty = |mut swarm: Swarm| {
        [0, 1].into_iter().for_each(|index| swarm.wipe(index));
        swarm.run();
        assert_eq!(swarm.serving(), 5);
        swarm.most_empty
    };
    each_swarm(5, |swarm| assert_eq!(most_empty(swarm), 1));
    let broken =
        |seed| without(Rule::OneNewcomer, || most_empty(Swarm::running(TOGETHER, 5, seed)));
    assert!((0..20).map(broken).any(|most| most == 2));
}

#[test]
fn two_empty_seats_wait_for_an_operator_and_then_never_outvote_the_third() {
    let most_empty = |mut swarm: Swarm| {
        let lost = [0, 1].map(|index| swarm.tasks[index].seats[0].id);
        [0, 1].into_iter().for_each(|index| swarm.wipe(index));
        swarm.crash(2);
        swarm.run();
        assert!(swarm.tasks.iter().all(|task| !task.seats[0].is_running()));
        swarm.tasks[2].orders.without.extend(lost);
        swarm.run();
        assert_eq!((swarm.serving(), swarm.founded), (3, 2));
        swarm.most_empty
    };
    each_swarm(3, |swarm| assert_eq!(most_empty(swarm), 1));
    let broken =
        |seed| without(Rule::OneNewcomer, || most_empty(Swarm::running(TOGETHER, 3, seed)));
    assert!((0..20).map(broken).any(|most| most == 2));
}

#[test]
fn a_recovery_of_members_that_found_together_keeps_each_copy() {
    let mut swarm = Swarm::running(TOGETHER, 5, 1);
    let ids = |swarm: &Swarm| swarm.tasks.iter().map(|task| task.seats[0].id).collect::<Vec<_>>();
    let before = ids(&swarm);
    (0..3).for_each(|index| swarm.wipe(index));
    swarm.run();
    swarm.tasks[3].orders.without.extend(&before[..3]);
    swarm.run();
    assert_eq!((swarm.serving(), swarm.most_empty, &ids(&swarm)[3..]), (5, 1, &before[3..]));
}

#[test]
fn an_old_copy_or_an_emptied_folder_starts_only_as_a_new_seat() {
    let keeps_its_seat = |spoil: fn(&mut SeatState)| {
        let mut swarm = Swarm::running(TOGETHER, 3, 1);
        swarm.crash(0);
        spoil(&mut swarm.tasks[0].seats[0]);
        swarm.run();
        swarm.tasks[0].seats[0].id == SeatId(1)
    };
    let old = || keeps_its_seat(|seat| seat.membership.voter_state.disk_generation -= 1);
    let emptied = || keeps_its_seat(|seat| seat.data = Data::Empty);
    assert!(!old() && without(Rule::StaleNeverVotes, old));
    assert!(!emptied() && without(Rule::EmptyNeverVotes, emptied));
}

#[test]
fn a_forgotten_members_number_is_not_used_again() {
    each_swarm(3, |mut swarm| {
        let gone = swarm.tasks.pop().unwrap();
        swarm.tasks[0].orders.forget.insert(gone.seats[0].id);
        swarm.run();
        assert_eq!(swarm.serving(), 2);
        swarm.tasks[0].orders.forget.clear();
        swarm.tasks.push(gone);
        swarm.crash(2);
        swarm.run();
        assert_eq!((swarm.serving(), swarm.numbers()[2]), (3, 4));
    });
}

#[test]
fn a_member_that_may_hold_an_only_copy_is_not_replaced_for_its_slot() {
    for (only_copies, listed) in [(false, 3), (true, 4)] {
        let mut swarm = Swarm::running(RegistryOptions { only_copies, ..GROWING }, 3, 1);
        swarm.wipe(0);
        swarm.tasks[0].seats[0].name = "elsewhere".into();
        swarm.run();
        let seat = &swarm.tasks[0].seats[0];
        assert!(seat.serves() && seat.membership.voter_state.registry.entries.len() == listed);
    }
}

/// Takes the tasks from `from` on away for good, and tells the first so.
fn give_up(swarm: &mut Swarm, from: usize) {
    let lost: Vec<SeatId> = swarm.tasks[from..].iter().map(|task| task.seats[0].id).collect();
    (from..swarm.tasks.len()).for_each(|index| swarm.wipe(index));
    swarm.run();
    assert_eq!((swarm.serving(), swarm.founded), (0, 1));
    swarm.tasks[0].orders.without.extend(lost);
    swarm.run();
    assert_eq!((swarm.serving(), swarm.founded), (swarm.tasks.len(), 2));
}

#[test]
fn a_founding_that_loses_the_others_can_be_recovered() {
    for (options, listed) in [(TOGETHER, 3), (GROWING, 2)] {
        let mut swarm = Swarm::new(options, 3, 1);
        swarm.run_until(|swarm| {
            let registry = &swarm.tasks[0].seats[0].membership.voter_state.registry;
            registry.entries.len() == listed && registry.pending.is_none()
        });
        give_up(&mut swarm, 1);
    }
}

#[test]
fn an_engine_without_majorities_can_be_recovered_from_one_lost_member() {
    let mut swarm = Swarm::running(IN_TURN, 3, 1);
    swarm.is_stuck = true;
    give_up(&mut swarm, 2);
}

#[test]
fn a_seat_that_never_served_does_not_lead_a_recovery() {
    let mut swarm = Swarm::running(TOGETHER, 5, 1);
    let lost: Vec<SeatId> = swarm.tasks.drain(2..).map(|task| task.seats[0].id).collect();
    (0..2).for_each(|index| swarm.crash(index));
    swarm.tasks[0].seats[0].membership.voter_state.has_served = false;
    swarm.tasks[0].orders.without.extend(lost);
    swarm.run_until(|swarm| swarm.founded == 2);
    assert!(matches!(
        swarm.tasks[1].seats[0].engine,
        EngineState::Running { phase: Phase::Bootstrapping, .. }
    ));
}

#[test]
fn a_fixed_list_keeps_a_place_that_was_given_up() {
    let mut swarm = Swarm::running(TOGETHER, 3, 1);
    let lost = [1, 2].map(|index| swarm.tasks[index].seats[0].id);
    swarm.tasks.pop();
    swarm.wipe(1);
    swarm.tasks[0].orders.without.extend(lost);
    swarm.run();
    assert_eq!((swarm.serving(), swarm.tasks[0].seats[0].membership.members().len()), (2, 3));
}

#[test]
fn a_proposal_that_nobody_saw_does_not_undo_what_the_engine_was_told() {
    let registry = |task: &TaskState| task.seats[0].membership.voter_state.registry.clone();
    let announces = |swarm: &Swarm| {
        let plan = |index| swarm.judge(index, |facts| decide(facts).plan);
        (0..swarm.tasks.len()).any(|index| matches!(plan(index), Plan::ApplyRegistryChange(_)))
    };
    for seed in 0..20 {
        let mut swarm = Swarm::running(TOGETHER, 5, seed);
        swarm.tasks.push(newcomer(90, 6));
        swarm.run_until(|swarm| registry(&swarm.tasks[0]).pending.is_some());
        swarm.crash(0);
        let unseen = swarm.tasks.remove(0);

        // The next steward gives the number to another seat, tells the engine, and crashes too.
        swarm.tasks[4] = newcomer(80, 7);
        swarm.run_until(announces);
        assert!(announces(&swarm));
        let told = registry(&swarm.tasks[0]);
        assert!(swarm.tasks[..4].iter().filter(|task| registry(task) == told).count() >= 3);
        swarm.tasks[0] = unseen;
        let is_undone = |swarm: &Swarm| {
            swarm.tasks[1..].iter().any(|task| registry(task).number_of(SeatId(90)).is_some())
        };
        swarm.run_until(is_undone);
        assert!(!is_undone(&swarm) && swarm.tasks[4].seats[0].serves());
    }
}

#[test]
fn a_recovery_fills_every_place_where_empty_votes_count_only_then() {
    let mut swarm = Swarm::running(TOGETHER, 3, 1);
    swarm.discounts_empty_votes = true;
    let lost = [1, 2].map(|index| swarm.tasks[index].seats[0].id);
    swarm.tasks.pop();
    swarm.wipe(1);
    swarm.tasks[0].orders.without.extend(lost);
    swarm.run();
    let reason = swarm.judge(0, |facts| decide(facts).reason);
    assert!(matches!(reason, Reason::AwaitReady { why } if why.contains("Run a task")));
    swarm.tasks.push(newcomer(90, 3));
    swarm.run();
    assert_eq!((swarm.serving(), swarm.founded), (3, 2));
}

#[test]
fn a_founder_that_starts_again_bootstraps_only_if_nobody_can_have_served() {
    let mut swarm = Swarm::new(TOGETHER, 3, 1);
    swarm.run_until(|swarm| swarm.tasks.iter().all(|task| task.seats[0].is_running()));
    assert!(!swarm.tasks.iter().any(|task| task.seats[0].is_live()));
    (0..3).for_each(|index| swarm.crash(index));
    swarm.step(0);
    let judge = |swarm: &Swarm| {
        swarm.judge(0, |facts| (may_be_established(facts), decide(facts).delay.is_some()))
    };
    assert_eq!(judge(&swarm), (false, false));
    swarm.tasks.pop();
    assert_eq!(judge(&swarm), (true, true));
    swarm.tasks[1].seats[0].membership.voter_state.has_served = true;
    assert_eq!(judge(&swarm), (true, false));
}
