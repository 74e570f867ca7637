//! What a member hears from its peers, and what it says of itself.

use std::collections::BTreeSet;

use super::{Member, Turn};
use crate::core::ballot::Holders;
use crate::core::duty::{self, Duty};
use crate::core::engine::{Members, Peer};
use crate::core::primary::Candidate;
use crate::core::record::Version;
use crate::core::report::{PeerReports, Report, Risk};
use crate::core::restore::Taken;
use crate::core::timer::Timer;
use crate::core::{
    Data, EngineState, Explanation, Facts, OperatorOrders, Phase, Policy, SeatState, TaskState,
    timing,
};

/// A report has a limit to its size, and a database can have thousands of tables.
const MOST_RISKS: usize = 20;

/// This task and its peers at one moment.
pub(super) struct Heard<'a> {
    pub me: TaskState,
    pub reports: Vec<&'a Report>,
    tasks: Vec<&'a TaskState>,
    all: &'a PeerReports,
    policy: Policy,
}

impl<'a> Heard<'a> {
    pub fn facts(&self) -> Facts<'_> {
        Facts {
            me: &self.me,
            peers: &self.tasks,
            unverified_peers: &self.all.unverified_peers,
            unresolved: &self.all.unresolved,
            policy: self.policy,
        }
    }

    pub fn peer_seats(&self) -> impl Iterator<Item = &'a SeatState> {
        self.tasks.iter().flat_map(|task| &task.seats)
    }

    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        self.reports.iter().map(|report| report.candidate()).collect()
    }

    pub fn all_have_version(&self, version: Version) -> bool {
        self.reports.iter().all(|report| report.engine_version == version)
    }

    /// The peers whose own seat `fits`, and that have given their address.
    pub fn peers(&self, fits: impl Fn(&SeatState) -> bool) -> Vec<Peer> {
        let peers = self.reports.iter().filter_map(|report| {
            let seat = report.task.seats.first().filter(|seat| fits(seat))?;
            Some(Peer {
                seat: seat.id,
                name: seat.name.clone(),
                address: report.address?,
                version: report.engine_version,
            })
        });
        peers.collect()
    }
}

impl Member {
    /// Leaves out the old report of a held seat's last holder, which would make it look like a twin.
    pub(super) fn hear<'a>(&self, turn: &Turn<'a>) -> Heard<'a> {
        let is_outdated = |report: &Report, age| {
            self.held().any(|held| {
                report.task.seats.iter().any(|seat| seat.id == held.record.seat)
                    && turn.timers.is_within(&Timer::Holding(held.folder.clone()), age)
            })
        };
        let reports = turn.peers.reports.iter().filter(|(report, age)| !is_outdated(report, *age));
        self.heard_from(reports.map(|(report, _)| &**report).collect(), turn.peers)
    }

    fn heard_from<'a>(&self, reports: Vec<&'a Report>, all: &'a PeerReports) -> Heard<'a> {
        let tasks = reports.iter().map(|report| &report.task).collect();
        Heard { me: self.task(), reports, tasks, all, policy: self.config.policy }
    }

    pub(super) fn learn_from(&mut self, heard: &Heard) {
        for report in &heard.reports {
            self.evictions.ended.learn(&report.task.gone);
        }
        self.evictions.note_inherited_end(&heard.facts());
        self.remembers_cluster |= heard.peer_seats().any(SeatState::is_live);
        if !heard.reports.is_empty() {
            self.peer_addresses =
                heard.reports.iter().filter_map(|report| report.address).collect();
        }
    }

    /// An order must not outlive the trouble that it was given for.
    pub(super) fn expire_orders(&mut self, heard: &Heard, turn: &Turn) {
        if turn.timers.has_lasted(&Timer::Orders, timing::ORDER) && self.restored != Taken::UnderWay
        {
            self.orders = OperatorOrders::default();
        }
        if self.orders == OperatorOrders::default() {
            return;
        }
        let facts = heard.facts();
        self.orders.adopt &= facts.seats().any(|seat| seat.data == Data::Stray);
        let listed = self.own.as_ref().map(|own| own.record.membership.members());
        self.orders
            .forget
            .retain(|seat| listed.as_ref().is_some_and(|listed| listed.contains_key(seat)));
        if facts.working().is_some() {
            self.orders.without.clear();
            self.orders.bootstrap = false;
        }
    }

    /// Docker's health result is also Swarm's switch for DNS, traffic and updates.
    ///
    /// Beside a live cluster a task turns healthy only once it serves, which paces an update. With
    /// none in sight it turns healthy while it waits, or the tasks could never find each other. It
    /// never turns back, as Swarm kills an unhealthy task.
    pub(super) fn update_health(&mut self, heard: &Heard, turn: &mut Turn) {
        if self.is_healthy {
            return;
        }
        let has_sign = !turn.peers.unverified_peers.is_empty()
            || heard.peer_seats().any(SeatState::may_be_live);
        let settle = if turn.peers.unanswered && heard.reports.is_empty() {
            timing::SETTLE_UNANSWERED
        } else {
            timing::SETTLE
        };
        self.is_healthy = turn.timers.has_stood(Timer::NoLiveCluster, !has_sign, settle)
            || (self.serves() && self.client_fault().is_none())
            || self.verdict.is_witnessing;
    }

    /// A seat shows only once its folder has been looked at, and a change only once it is durable.
    pub fn task(&self) -> TaskState {
        let mut seats = Vec::new();
        if let Some(own) = self.own.as_ref().filter(|own| own.is_known()) {
            let engine = self.run.as_ref().map_or(EngineState::Stopped, |run| {
                EngineState::Running { phase: run.phase, view: run.seen.view.clone() }
            });
            seats.push(own.state(engine));
            let borrowed = self.borrowed.iter().filter(|held| held.is_known());
            seats.extend(borrowed.map(|held| held.state(EngineState::Stopped)));
        }
        TaskState {
            run: self.config.run,
            slot: self.config.slot.clone(),
            seats,
            proposal: self.proposal.clone(),
            orders: self.orders.clone(),
            halted: self.verdict.is_halted,
            leaving: self.shutdown.is_some(),
            holds_back: self.shutdown.as_ref().is_some_and(|shutdown| shutdown.holds_back),
            gone: self.evictions.ended.clone(),
            replica: self.replica(),
        }
    }

    /// The caller adds what only it knows: the address, the lease's number, what is stored,
    /// the state of the backups, and what is only for people.
    pub fn report(&self, reason: Explanation, engine_risks: Vec<Risk>) -> Report {
        let is_cut_off = self.verdict.lacks_majority || self.client_fault().is_some();
        Report {
            task: self.task(),
            address: None,
            engine_version: self.config.engine.version,
            reason,
            healthy: self.is_healthy(),
            ready: (self.serves() || self.verdict.is_witnessing)
                && !is_cut_off
                && !self.verdict.is_halted
                && self.shutdown.is_none(),
            stored: Vec::new(),
            role: self.role.shown(),
            lease: None,
            risks: self.risks(engine_risks),
            backups: None,
            passwords: self.config.engine.passwords.clone(),
            encryption: self.encryption(),
            about: None,
        }
    }

    fn risks(&self, mut risks: Vec<Risk>) -> Vec<Risk> {
        if risks.len() > MOST_RISKS {
            let more = risks.split_off(MOST_RISKS);
            risks.push(Risk {
                code: more[0].code.clone(),
                text: format!("{} more are at risk", more.len()),
                remedy: "Mend those that are named, and the next are listed".into(),
            });
        }
        risks.extend(self.save_error.iter().map(|why| Risk {
            code: "record-unsaved".into(),
            text: format!("The seat's record cannot be saved: {why}"),
            remedy: "Free space on the volume, or mend its disk".into(),
        }));
        risks.extend(self.is_only_copy().then(|| Risk {
            code: "one-copy".into(),
            text: "The other member with data is away, so new writes are on one disk".into(),
            remedy: "Bring that member back, or give its task a new disk".into(),
        }));
        risks
    }

    /// Whether this member serves beside a witness, and no other has its writes.
    fn is_only_copy(&self) -> bool {
        let Some(view) = self.run.as_ref().and_then(|run| run.seen.view.as_ref()) else {
            return false;
        };
        let holders = self.own().record.membership.ballot().voters.holders;
        let is_only_member = self.config.policy.has_witness && view.members.len() == 1;
        self.serves() && (is_only_member || (view.leads() && holders != Holders::Both))
    }

    pub fn is_healthy(&self) -> bool {
        self.is_healthy || self.has_yielded
    }

    /// The folder of its own seat.
    pub fn folder(&self) -> Option<&str> {
        self.own.as_ref().map(|own| own.folder.as_str())
    }

    pub fn members(&self) -> Members {
        let Some(own) = &self.own else { return Members::default() };
        let membership = &own.record.membership;
        let mut seats: BTreeSet<_> = membership.roster.keys().copied().collect();
        seats.insert(own.record.seat);
        Members {
            seats,
            registry: membership.voter_state.registry.clone(),
            is_open: self.run.as_ref().is_some_and(|run| run.phase == Phase::Serving),
            is_copying: membership.ballot().is_copying,
        }
    }

    /// What the engine's regular work may do now.
    pub fn duty(&self, peers: &PeerReports) -> Option<Duty> {
        let heard =
            self.heard_from(peers.reports.iter().map(|(report, _)| &**report).collect(), peers);
        let duty = duty::duty(&heard.facts(), heard.all_have_version(self.config.engine.version))?;
        Some(Duty {
            sets_passwords: self.role.now.leads && self.all_have_my_passwords(&heard),
            peers: heard.peers(SeatState::is_running),
            ..duty
        })
    }

    /// The tasks that agree are a majority, so those of another deploy cannot do the same meanwhile.
    fn all_have_my_passwords(&self, heard: &Heard) -> bool {
        let roster = &self.own().record.membership.roster;
        let here = heard.peer_seats().filter(|seat| roster.contains_key(&seat.id)).count();
        2 * here >= roster.len()
            && heard.reports.iter().all(|report| report.passwords == self.config.engine.passwords)
    }
}
