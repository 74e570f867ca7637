//! Random records and reports, for the property tests.

use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::core::{
    ClusterId, Data, EngineId, EngineState, EngineView, Epoch, EpochId, History, Membership,
    OperatorOrders, Phase, Progress, Proposal, Reason, RunId, SeatId, SeatState, Slot, TaskState,
};
use crate::net::Report;
use crate::storage::{Record, Stage};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Few values, so that they meet each other, and the extremes.
fn number() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![9 => 0..4_u64, 1 => Just(u64::MAX)]
}

fn seat_id() -> impl Strategy<Value = SeatId> {
    number().prop_map(SeatId)
}

fn slot() -> impl Strategy<Value = Option<Slot>> {
    option::of(prop_oneof![(1..4_u32).prop_map(Slot::Number), ".{0,5}".prop_map(Slot::Node)])
}

prop_compose! {
    fn view()(
        me in "[ab]", quorum: bool, position in number(), members in btree_map("[a-c]".prop_map(EngineId), seat_id(), 0..3),
        progress in prop::sample::select(&[Progress::CatchingUp, Progress::Donating, Progress::Synced][..]),
    ) -> EngineView {
        EngineView { me: EngineId(me), quorum, progress, position, origin: String::new(), members, list: None, evicted: None }
    }
}

prop_compose! {
    fn proposal()(epoch in number(), seats in btree_map(seat_id(), ".{0,5}", 0..3), without in btree_set(seat_id(), 0..2)) -> Proposal {
        Proposal { epoch, seats, without }
    }
}

prop_compose! {
    fn membership()(
        cluster in option::of(number()), origin in option::of(".{0,5}"), epochs in vec((proposal(), number(), number()), 0..3),
        promise in option::of((proposal(), number())), view in view(),
    ) -> Membership {
        let epoch = |(proposal, id, start): (Proposal, _, _)| Epoch { number: proposal.epoch, id: EpochId(id), start, without: proposal.without, named_keys: start == 0 };
        let history = History(epochs.into_iter().map(epoch).collect());
        let mut membership = Membership { cluster: cluster.map(ClusterId), origin, history, ..Membership::default() };
        membership.drop_absent(SeatId(9), &Default::default(), &view, None);
        promise.into_iter().for_each(|(proposal, run)| membership.promise(&proposal, RunId(run), None));
        membership
    }
}

prop_compose! {
    pub fn record()(
        seat in seat_id(), name in ".{0,9}", slot in slot(), engine_version: Option<[u32; 2]>, membership in membership(),
        stage in prop::sample::select(&[Stage::Blank, Stage::Adopting, Stage::Joining, Stage::Member, Stage::SettingAside][..]),
    ) -> Record {
        Record { seat, driver: name.clone(), cluster_name: name.clone(), name, slot, stage, engine_version, membership, peers: Vec::new(), served_with: None }
    }
}

prop_compose! {
    fn seat()(
        id in seat_id(), name in ".{0,5}", membership in membership(),
        data in prop_oneof![
            prop::sample::select(vec![Data::Unchecked, Data::Empty, Data::Prepared, Data::Lost, Data::Stray]),
            (number(), any::<bool>()).prop_map(|(position, doubtful)| Data::At { position, doubtful }),
        ],
        running in option::of((prop::sample::select(&[Phase::Bootstrapping, Phase::Joining, Phase::Serving][..]), option::of(view()))),
    ) -> SeatState {
        let engine = running.map_or(EngineState::Stopped, |(phase, view)| EngineState::Running { phase, view });
        SeatState { id, name, membership, data, engine }
    }
}

prop_compose! {
    pub fn report()(
        run in number(), slot in slot(), seats in vec(seat(), 0..3), proposal in option::of(proposal()), without in btree_set(seat_id(), 0..2),
        flags: [bool; 5], address: Option<[u8; 4]>, engine_version: [u32; 2], error in ".{0,9}",
    ) -> Report {
        let [adopt, halted, leaving, healthy, ready] = flags;
        let task = TaskState { run: RunId(run), slot, seats, proposal, orders: OperatorOrders { without, adopt, forget: Default::default() }, halted, leaving, holds_back: leaving && ready, gone: Default::default() };
        let reason = Reason::Failed { error }.explain();
        Report { task, address: address.map(Into::into), engine_version, reason, healthy, ready, stored: Vec::new(), role: None, lease: None, risks: Vec::new() }
    }
}
