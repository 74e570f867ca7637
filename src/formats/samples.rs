//! Random records, claims and reports, for the property tests.
//!
//! Each struct is spelled out in full, so that a new field does not compile until it has a sample.

use std::collections::BTreeSet;
use std::net::IpAddr;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::api::status::{LeaseKind, Member, MemberState, Status};
use crate::core::VoterView;
use crate::core::about::{About, Disk};
use crate::core::backup::{BackupState, Time};
use crate::core::ballot::{Ballot, Holders, LogPosition, TermEnds, VoterList};
use crate::core::lease::{ClaimRecord, Family, Holder, Locks, MountInfo};
use crate::core::primary::Role;
use crate::core::record::{Record, Stage};
use crate::core::registry::{Registry, RegistryChange, RegistryEntry};
use crate::core::replication::{Link, LogEnd, Replica, Standing};
use crate::core::report::{Encryption, Report, Risk};
use crate::core::single::{SingleReport, SingleState};
use crate::core::transfer::Transfer;
use crate::core::volume::{Kind, Stored};
use crate::core::{
    ClusterId, Data, EndedEngines, EngineId, EngineState, EngineView, Entry, Epoch, EpochId,
    Explanation, History, Known, Membership, OperatorOrders, Phase, Progress, Promise, Proposal,
    ReasonCode, RunId, SeatId, SeatState, Slot, TaskState, Unknown, VoterState,
};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// There are few values, so that they meet each other, and one is the largest.
fn number() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![9 => 0..4_u64, 1 => Just(u64::MAX)]
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..5).prop_map(String::from_iter)
}

fn seat_id() -> impl Strategy<Value = SeatId> {
    number().prop_map(SeatId)
}

fn seat_ids() -> impl Strategy<Value = BTreeSet<SeatId>> {
    btree_set(seat_id(), 0..2)
}

fn engine_id() -> impl Strategy<Value = EngineId> {
    select(&["a", "b", "c"][..]).prop_map(|id| EngineId(id.into()))
}

fn engine_ids() -> impl Strategy<Value = BTreeSet<EngineId>> {
    btree_set(engine_id(), 0..3)
}

fn slot() -> impl Strategy<Value = Option<Slot>> {
    option::of(prop_oneof![(1..4_u32).prop_map(Slot::Number), text().prop_map(Slot::Node)])
}

fn address() -> impl Strategy<Value = IpAddr> {
    prop_oneof![any::<[u8; 4]>().prop_map(IpAddr::from), any::<[u16; 8]>().prop_map(IpAddr::from)]
}

prop_compose! {
    fn unknown()(value in option::of(number())) -> Unknown {
        Unknown(value.into_iter().map(|value| ("later".into(), format!("[{value}]"))).collect())
    }
}

prop_compose! {
    fn epoch()(
        number in number(), id in number(), start in number(), without in seat_ids(),
        named_keys: bool, unknown in unknown(),
    ) -> Epoch {
        Epoch { number, id: EpochId(id), start, without, named_keys, unknown }
    }
}

prop_compose! {
    fn roster_entry()(name in text(), engines in engine_ids(), unknown in unknown()) -> Entry {
        Entry { name, engines, unknown }
    }
}

prop_compose! {
    fn promise()(epoch in number(), run in number(), unknown in unknown()) -> Promise {
        Promise { epoch, run: RunId(run), unknown }
    }
}

prop_compose! {
    fn registry_entry()(
        seat in seat_id(), name in text(), counts: bool, unknown in unknown(),
    ) -> RegistryEntry {
        RegistryEntry { seat, name, counts, unknown }
    }
}

prop_compose! {
    /// It has an entry, because a registry without one is not written.
    fn registry()(
        version in number(), entries in btree_map(1..4_u32, registry_entry(), 1..3), last: u32,
        pending in option::of(prop_oneof![
            (1..4_u32).prop_map(RegistryChange::Add),
            (1..4_u32).prop_map(RegistryChange::Remove),
            (1..4_u32).prop_map(RegistryChange::Replace),
            Just(RegistryChange::Unknown),
        ]),
        unknown in unknown(),
    ) -> Registry {
        Registry { version, entries, last, pending, unknown }
    }
}

prop_compose! {
    fn ballot()(
        (term, list_term, edition) in (number(), number(), number()),
        promised_to in option::of(number().prop_map(RunId)),
        seats in btree_map(seat_id(), text(), 0..3), ends in btree_map(number(), number(), 0..3),
        is_founding: bool, is_copying: bool, (unknown, of_list) in (unknown(), unknown()),
    ) -> Ballot {
        let witness = seats.keys().next().copied();
        let holders = match witness {
            Some(seat) if edition % 3 == 1 => Holders::Only(seat),
            Some(seat) if edition % 3 == 2 => Holders::Regaining(seat),
            _ => Holders::Both,
        };
        let voters = VoterList { term: list_term, edition, seats, is_founding, witness, holders, unknown: of_list };
        Ballot { term, promised_to, voters, terms: TermEnds(ends), is_copying, unknown }
    }
}

prop_compose! {
    fn link()(
        origin in text(), offset in number(), oldest in number(), followers in seat_ids(),
        streams: bool, is_current: bool, needs_restart: bool, newest_major: u32,
        wanted in btree_map(text(), number(), 0..2), limits in btree_map(text(), number(), 0..2),
    ) -> Link {
        Link { origin, offset, streams, is_current, followers, oldest, needs_restart, newest_major, wanted, limits }
    }
}

prop_compose! {
    fn replica()(
        kind in 0..5_usize, (term, offset, surplus) in (number(), number(), number()), flag: bool,
        link in option::of(link()), heir in option::of(seat_id()), has_served: bool,
    ) -> Replica {
        let standing = [
            Standing::Unfenced,
            Standing::Fenced(LogEnd { position: LogPosition { term, offset }, surplus }),
            Standing::Following { term, goal: offset, confirms: flag },
            Standing::Promoting { term },
            Standing::Primary { term, confirmed: flag.then_some(offset) },
        ][kind];
        Replica { standing, link, heir, has_served }
    }
}

prop_compose! {
    fn known()(disk_generation in number(), slot in slot(), has_left: bool, unknown in unknown()) -> Known {
        Known { disk_generation, slot, has_left, unknown }
    }
}

prop_compose! {
    fn voter_state()(
        disk_generation in number(), replaces in option::of(seat_id()),
        others in btree_map(seat_id(), known(), 0..3), registry in option::of(registry().boxed()),
        ballot in option::of(ballot().boxed()), has_served: bool, torn: bool, is_witness: bool, unknown in unknown(),
    ) -> VoterState {
        let registry = registry.unwrap_or_default();
        let ballot = ballot.unwrap_or_default();
        VoterState { disk_generation, replaces, others, registry, ballot, has_served, torn, is_witness, unknown }
    }
}

prop_compose! {
    fn membership()(
        cluster in option::of(number().prop_map(ClusterId)), origin in option::of(text()),
        history in vec(epoch(), 0..3).prop_map(History),
        roster in btree_map(seat_id(), roster_entry(), 0..3), promise in option::of(promise()),
        voter_state in option::of(voter_state().boxed()), unknown in unknown(),
    ) -> Membership {
        let voter_state = voter_state.unwrap_or_default();
        Membership { cluster, origin, history, roster, promise, voter_state, unknown }
    }
}

prop_compose! {
    pub fn record()(
        seat in seat_id(), name in text(), slot in slot(), driver in text(), cluster_name in text(),
        stage in select(&[
            Stage::Blank, Stage::Scratch, Stage::Adopting, Stage::Adopted, Stage::Founding,
            Stage::Joining, Stage::Member, Stage::Upgrading, Stage::SettingAside,
        ][..]),
        engine_version: Option<[u32; 2]>, membership in membership().boxed(),
        peers in vec(address(), 0..3), served_with in option::of(text()),
        last_engine in option::of(engine_id()), unknown in unknown(),
    ) -> Record {
        Record {
            seat, name, slot, driver, cluster_name, stage, engine_version, membership, peers,
            served_with, last_engine, unknown,
        }
    }
}

prop_compose! {
    fn holder()(
        name in text(), slot in slot(), borrowed: bool, leaving: bool, runs: bool,
        serves_at in option::of(address()), successor in option::of(text()),
    ) -> Holder {
        Holder { name, slot, borrowed, leaving, runs, serves_at, successor }
    }
}

prop_compose! {
    pub fn claim()(
        tenure in number().prop_map(RunId), beat in number(), ttl_ms in number(),
        family in select(&[Family::Local, Family::Nfs, Family::Gluster, Family::Ceph, Family::Other][..]),
        locks in select(&[Locks::Taken, Locks::Heeded, Locks::Unusable][..]), client in text(),
        released: bool, wanted: bool, exposed_to in option::of(number()), holder in holder(),
    ) -> ClaimRecord {
        let mount = MountInfo { family, locks, client };
        ClaimRecord { tenure, beat, ttl_ms, mount, released, wanted, exposed_to, holder }
    }
}

prop_compose! {
    fn voter_view()(
        leads: bool, term in number(), learners in engine_ids(),
        names in btree_map(seat_id(), text(), 0..2),
    ) -> VoterView {
        VoterView { leads, term, learners, names }
    }
}

prop_compose! {
    fn view()(
        me in engine_id(), quorum: bool,
        progress in select(&[Progress::CatchingUp, Progress::Donating, Progress::Synced][..]),
        position in number(), origin in text(), members in btree_map(engine_id(), seat_id(), 0..3),
        list in option::of(voter_view()), evicted in option::of(engine_ids()),
    ) -> EngineView {
        EngineView { me, quorum, progress, position, origin, members, list, evicted }
    }
}

fn data() -> impl Strategy<Value = Data> {
    prop_oneof![
        4 => select(vec![Data::Unchecked, Data::Empty, Data::Prepared, Data::Lost, Data::Stray]),
        4 => (number(), any::<bool>()).prop_map(|(position, doubtful)| Data::At { position, doubtful }),
        1 => text().prop_map(|why| Data::Unusable { why }),
    ]
}

fn engine() -> impl Strategy<Value = EngineState> {
    let phase = select(&[Phase::Bootstrapping, Phase::Joining, Phase::Serving][..]);
    let running = (phase, option::of(view().boxed()))
        .prop_map(|(phase, view)| EngineState::Running { phase, view });
    prop_oneof![Just(EngineState::Stopped), running]
}

prop_compose! {
    fn seat()(
        id in seat_id(), name in text(), membership in membership().boxed(), data in data(),
        engine in engine(),
    ) -> SeatState {
        SeatState { id, name, membership, data, engine }
    }
}

prop_compose! {
    fn proposal()(
        epoch in number(), seats in btree_map(seat_id(), text(), 0..3), without in seat_ids(),
    ) -> Proposal {
        Proposal { epoch, seats, without }
    }
}

prop_compose! {
    fn orders()(without in seat_ids(), adopt: bool, forget in seat_ids(), upgrade in option::of((number(), any::<bool>())), restore: bool, bootstrap: bool) -> OperatorOrders {
        let upgrade = upgrade.map(|(from, undo)| crate::core::Upgrade { from: EpochId(from), undo });
        OperatorOrders { without, adopt, forget, upgrade, restore, bootstrap }
    }
}

prop_compose! {
    fn task()(
        run in number().prop_map(RunId), slot in slot(), seats in vec(seat(), 0..3),
        proposal in option::of(proposal()), orders in orders(), halted: bool, leaving: bool,
        holds_back: bool, gone in btree_set((number(), engine_id()), 0..3).prop_map(EndedEngines),
        replica in replica().boxed(),
    ) -> TaskState {
        TaskState { run, slot, seats, proposal, orders, halted, leaving, holds_back, gone, replica }
    }
}

prop_compose! {
    fn reason()(
        code in prop_oneof![select(ReasonCode::KNOWN), Just(ReasonCode::Other("later".into()))],
        text in text(), remedy in option::of(text()), progress in option::of(transfer()),
    ) -> Explanation {
        Explanation { code, text, remedy, progress }
    }
}

prop_compose! {
    fn stored()(
        kind in select(&[Kind::Seat, Kind::FreeSeat, Kind::SetAside][..]), name in text(),
        path in text(), bytes in number(), changed in number(), why in option::of(text()),
    ) -> Stored {
        Stored { kind, name, path, bytes, changed, why }
    }
}

prop_compose! {
    fn risk()(code in text(), text in text(), remedy in text()) -> Risk {
        Risk { code, text, remedy }
    }
}

fn time() -> impl Strategy<Value = Time> {
    any::<u32>().prop_map(|seconds| Time(seconds.into()))
}

prop_compose! {
    fn backups()(
        keeps: bool, last_backup in option::of(time()), restorable in option::of((time(), time())),
        last_test in option::of((time(), any::<bool>())), backup_due in option::of(time()),
        test_due in option::of(time()), shipped in option::of(number()), work in option::of(text()),
        failures in vec(text(), 0..2), lacks_log_after in option::of(number()),
        progress in option::of(transfer()),
    ) -> BackupState {
        BackupState {
            keeps, last_backup, restorable, last_test, backup_due, test_due, shipped, lacks_log_after, work, progress, failures,
        }
    }
}

prop_compose! {
    fn role()(
        term in number(), leads: bool, successor in option::of(seat_id()), runs_primary_jobs: bool,
        hands_over_parts in proptest::bool::weighted(0.1),
    ) -> Role {
        Role { term, leads, successor, runs_primary_jobs, hands_over_parts }
    }
}

fn transfer() -> impl Strategy<Value = Transfer> {
    any::<(u64, Option<u64>, Option<u64>)>().prop_map(|(done_bytes, total_bytes, seconds_left)| {
        Transfer { done_bytes, total_bytes, seconds_left }
    })
}

prop_compose! {
    fn about()(
        (host, slotinit_version) in (text(), text()), started in time(), allows_unsafe: bool,
        disk: Option<(u64, u64, bool)>,
        [container, settings, timeline] in [(); 3].map(|()| option::of(text())),
    ) -> About {
        let disk = disk.map(|(free_bytes, total_bytes, is_shared)| Disk { free_bytes, total_bytes, is_shared });
        About { host, container, slotinit_version, started, settings, allows_unsafe, disk, timeline }
    }
}

prop_compose! {
    pub fn report()(
        task in task().boxed(), address in option::of(address()), engine_version: [u32; 2],
        reason in reason(), healthy: bool, ready: bool, stored in vec(stored(), 0..2),
        role in role(), lease in option::of(number()), risks in vec(risk(), 0..2),
        (backups, about) in (option::of(backups()), option::of(about())).boxed(),
        (passwords, encryption) in (option::of(text()), select(&[Encryption::Fixed, Encryption::Undecided, Encryption::Off, Encryption::On][..])),
    ) -> Report {
        Report {
            task, address, engine_version, reason, healthy, ready, stored, role, lease, risks, backups,
            passwords, encryption, about,
        }
    }
}

prop_compose! {
    pub fn single_report()(
        run in number().prop_map(RunId), cluster in text(), name in text(), slot in slot(),
        state in select(&[
            SingleState::Standby, SingleState::Checking, SingleState::Refused, SingleState::Halted,
            SingleState::Starting, SingleState::Serving, SingleState::Stopping, SingleState::Frozen,
        ][..]),
        lease in option::of(number()), used: bool, on_trial: bool, knows_used_volume: bool,
        (reason, about) in (reason(), option::of(about())).boxed(),
    ) -> SingleReport {
        SingleReport { run, cluster, name, slot, state, lease, used, on_trial, knows_used_volume, reason, about }
    }
}

prop_compose! {
    fn member()(
        (name, seat, slot) in (option::of(text()), option::of(seat_id()), slot()),
        (this, primary) in any::<(bool, bool)>(), address in option::of(address()),
        state in select(MemberState::KNOWN), lease in option::of(select(LeaseKind::KNOWN)),
        [epoch, position, lease_number, age_seconds] in any::<[Option<u64>; 4]>(),
        roster in vec(text(), 0..2), engine_version in option::of(text()),
        (reason, about) in (option::of(reason()), option::of(about())).boxed(),
        stored in vec(stored(), 0..2), risks in vec(risk(), 0..2),
    ) -> Member {
        Member {
            name, seat, this, slot, address, state, primary, epoch, position, lease, lease_number,
            roster, engine_version, reason, stored, risks, age_seconds, about,
        }
    }
}

prop_compose! {
    pub fn status()(
        cluster in text(), cluster_id in option::of(number().prop_map(ClusterId)), healthy: bool,
        ready: bool, primary: bool, reason in reason(), members in vec(member(), 0..3),
        missing_slots in vec(1..4_u32, 0..2), backups in option::of(backups()).boxed(),
    ) -> Status {
        Status { cluster, cluster_id, healthy, ready, primary, reason, members, missing_slots, backups }
    }
}
