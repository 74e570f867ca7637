//! The answer of `status --json` and `/status`. `formats::status_v1` has its JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::core::about::About;
use crate::core::backup::BackupState;
use crate::core::primary::{Candidate, destination};
use crate::core::report::Risk;
use crate::core::single::SingleState;
use crate::core::words::words;
use crate::core::{ClusterId, EngineState, Explanation, Phase, Progress, SeatId, SeatState, Slot};
use crate::net::{PeerReports, Report};
use crate::storage::Stored;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub cluster: String,
    pub cluster_id: Option<ClusterId>,
    pub healthy: bool,
    pub ready: bool,
    /// Forwarded connections go to the task that answered.
    pub primary: bool,
    /// Why the task that answered does what it does.
    pub reason: Explanation,
    pub members: Vec<Member>,
    /// The slots that should have a task, beyond those that `members` accounts for.
    pub missing_slots: Vec<u32>,
    /// `None` if no task has a repository.
    pub backups: Option<BackupState>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: Option<String>,
    pub seat: Option<SeatId>,
    /// True for the task that answered.
    pub this: bool,
    pub slot: Option<Slot>,
    pub address: Option<IpAddr>,
    pub state: MemberState,
    pub primary: bool,
    pub epoch: Option<u64>,
    pub position: Option<u64>,
    pub lease: Option<LeaseKind>,
    pub lease_number: Option<u64>,
    pub roster: Vec<String>,
    pub engine_version: Option<String>,
    pub reason: Option<Explanation>,
    /// What is on the task's volume.
    pub stored: Vec<Stored>,
    pub risks: Vec<Risk>,
    /// The time since the task's report was made, or was asked for.
    pub age_seconds: Option<u64>,
    pub about: Option<About>,
}

words! {
    /// What a member is doing. The words from `standby` on are only for `single`.
    #[derive(Default)]
    MemberState {
        Absent = "absent",
        NoSeat = "no seat",
        Halted = "halted",
        NotReady = "not ready",
        Empty = "empty",
        Stopped = "stopped",
        Starting = "starting",
        Joining = "joining",
        #[default]
        Unknown = "unknown",
        NoQuorum = "no quorum",
        Donor = "donor",
        Synced = "synced",
        Witness = "witness",
        Standby = "standby",
        Checking = "checking",
        Refused = "refused",
        Serving = "serving",
        Stopping = "stopping",
        Frozen = "frozen",
    }
}

words! {
    /// How a task holds a seat.
    LeaseKind {
        Held = "held",
        Borrowed = "borrowed",
    }
}

impl From<SingleState> for MemberState {
    fn from(state: SingleState) -> Self {
        match state {
            SingleState::Standby => Self::Standby,
            SingleState::Checking => Self::Checking,
            SingleState::Refused => Self::Refused,
            SingleState::Halted => Self::Halted,
            SingleState::Starting => Self::Starting,
            SingleState::Serving => Self::Serving,
            SingleState::Stopping => Self::Stopping,
            SingleState::Frozen => Self::Frozen,
            SingleState::Unknown => Self::Unknown,
        }
    }
}

impl Member {
    pub fn serves(&self) -> bool {
        matches!(self.state, MemberState::Synced | MemberState::Donor | MemberState::Serving)
    }

    pub fn label(&self) -> String {
        match (&self.name, &self.slot) {
            (Some(name), _) => name.clone(),
            (None, Some(slot)) => format!("(slot {slot})"),
            (None, None) => "(no name)".into(),
        }
    }
}

impl Status {
    /// Each report comes with its age.
    pub fn new(
        cluster: &str,
        expected: Option<u16>,
        own: (Arc<Report>, Duration),
        mut heard: PeerReports,
    ) -> Self {
        heard.reports.insert(0, own);
        let own = &heard.reports[0].0;
        let reports = || heard.reports.iter().map(|(report, _)| &**report);
        let seats = || reports().flat_map(|report| &report.task.seats);
        let candidates: Vec<Candidate> = reports().map(Report::candidate).collect();
        let primary = destination(&candidates).map(|candidate| candidate.task.run);
        let rows = |(report, age): &(Arc<Report>, Duration)| {
            rows(report, *age, report.task.run == own.task.run, Some(report.task.run) == primary)
        };
        let mut members: Vec<Member> = heard.reports.iter().flat_map(rows).collect();
        members.sort_by(|a, b| (&a.slot, &a.name).cmp(&(&b.slot, &b.name)));
        let mut absent: BTreeMap<_, _> = seats().flat_map(SeatState::known_members).collect();
        absent.retain(|id, _| seats().all(|seat| seat.id != *id));
        members.extend(absent.into_iter().map(|(id, name)| Member {
            name: Some(name),
            seat: Some(id),
            state: MemberState::Absent,
            ..Member::default()
        }));
        Self {
            cluster: cluster.to_owned(),
            cluster_id: seats().find_map(|seat| seat.membership.cluster),
            healthy: own.healthy,
            ready: own.ready,
            primary: primary == Some(own.task.run),
            reason: own.reason.clone(),
            missing_slots: missing_slots(&members, expected),
            members,
            backups: BackupState::of_all(reports().filter_map(|report| report.backups.as_ref())),
        }
    }

    /// The row of the task that answered.
    pub fn own(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.this)
    }

    /// Leaves out the old disk of a member whose task is here with a new one.
    pub fn current(&self) -> impl Iterator<Item = &Member> {
        let present = || self.members.iter().filter(|it| it.state != MemberState::Absent);
        self.members.iter().filter(move |member| {
            member.state != MemberState::Absent || present().all(|it| it.name != member.name)
        })
    }

    /// How many members serve from a copy of their own, and how many should.
    pub fn copies(&self) -> (usize, usize) {
        let serving = self.members.iter().filter(|member| member.serves()).count();
        let with_data = self.current().filter(|it| it.state != MemberState::Witness).count();
        (serving, with_data + self.missing_slots.len())
    }

    /// The risks of all members, each once.
    pub fn risks(&self) -> BTreeSet<&Risk> {
        self.members.iter().flat_map(|member| &member.risks).collect()
    }

    /// For readers who have shown no secret.
    pub fn without_raw_text(mut self) -> Self {
        self.reason = self.reason.without_raw_text();
        for failure in self.backups.iter_mut().flat_map(|backups| &mut backups.failures) {
            *failure = "a backup or its log fails, and `slotinit status` says why".into();
        }
        for member in &mut self.members {
            member.reason = member.reason.take().map(Explanation::without_raw_text);
            for risk in &mut member.risks {
                risk.text = "Some data would not survive the loss of one disk".into();
                risk.remedy = "`slotinit status` names it".into();
            }
        }
        self
    }
}

/// A scale-down can leave any slot numbers, so only a lack in the count makes one missing.
fn missing_slots(members: &[Member], expected: Option<u16>) -> Vec<u32> {
    let expected = expected.unwrap_or(0);
    let is_free = |slot: &u32| members.iter().all(|it| it.slot != Some(Slot::Number(*slot)));
    let lack = usize::from(expected).saturating_sub(members.len());
    (1..=expected.into()).filter(is_free).take(lack).collect()
}

/// One row for each seat that a task holds, or one for a task that holds none.
fn rows(report: &Report, age: Duration, this: bool, primary: bool) -> Vec<Member> {
    let [major, minor] = report.engine_version;
    let task = || Member {
        this,
        slot: report.task.slot.clone(),
        address: report.address,
        state: MemberState::NoSeat,
        engine_version: Some(format!("{major}.{minor}")),
        reason: Some(report.reason.clone()),
        stored: report.stored.clone(),
        risks: report.risks.clone(),
        age_seconds: Some(age.as_secs()),
        about: report.about.clone(),
        ..Member::default()
    };
    let seats = report.task.seats.iter().enumerate().map(|(index, seat)| Member {
        name: Some(seat.name.clone()),
        seat: Some(seat.id),
        state: state(report, seat),
        epoch: seat.membership.history.current().map(|epoch| epoch.number),
        position: seat.position(),
        lease: Some(if index == 0 { LeaseKind::Held } else { LeaseKind::Borrowed }),
        lease_number: if index == 0 { report.lease } else { None },
        primary: primary && index == 0,
        roster: seat.membership.roster.values().map(|entry| entry.name.clone()).collect(),
        ..task()
    });
    if report.task.seats.is_empty() { vec![task()] } else { seats.collect() }
}

fn state(report: &Report, seat: &SeatState) -> MemberState {
    match &seat.engine {
        _ if report.task.halted => MemberState::Halted,
        _ if seat.is_witness() && report.ready => MemberState::Witness,
        _ if seat.serves() && !report.ready && !report.task.leaving => MemberState::NotReady,
        EngineState::Stopped if seat.data.is_empty() => MemberState::Empty,
        EngineState::Stopped => MemberState::Stopped,
        EngineState::Running { phase: Phase::Bootstrapping, .. } => MemberState::Starting,
        EngineState::Running { phase: Phase::Joining, .. } => MemberState::Joining,
        EngineState::Running { view: None, .. } => MemberState::Unknown,
        EngineState::Running { view: Some(view), .. } => match view.progress {
            _ if !view.quorum => MemberState::NoQuorum,
            Progress::CatchingUp => MemberState::Joining,
            Progress::Donating => MemberState::Donor,
            Progress::Synced => MemberState::Synced,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Reason;
    use crate::net::tests::at_rest;

    #[test]
    fn a_task_that_no_roster_has_is_missed_all_the_same() {
        let in_slot = |slot| Member { slot: Some(Slot::Number(slot)), ..Member::default() };
        assert_eq!(missing_slots(&[1, 3].map(in_slot), Some(3)), [2]);
        assert!(missing_slots(&[1, 2, 5].map(in_slot), Some(3)).is_empty());
    }

    #[test]
    fn the_public_status_quotes_no_engine() {
        let secret = || "hunter2".to_owned();
        let risks = vec![Risk { code: "table".into(), text: secret(), remedy: secret() }];
        for reason in [
            Reason::Failed { error: secret() },
            Reason::Unusable { why: secret() },
            Reason::AwaitReady { why: secret() },
            Reason::FenceFailed { holder: String::new(), why: secret() },
        ] {
            let own = Report { reason: reason.explain(), risks: risks.clone(), ..at_rest(1) };
            let status =
                Status::new("", None, (own.into(), Duration::ZERO), PeerReports::default());
            let quotes =
                |status: &Status| serde_json::to_string(status).unwrap().contains("hunter2");
            assert!(quotes(&status) && !quotes(&status.without_raw_text()));
        }
    }
}
