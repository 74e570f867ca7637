//! The answer of `status --json` and `/status`. Its fields are part of the interface.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::decide::primary::{Runner, destination};
use crate::decide::{ClusterId, Engine, Explanation, Gate, Progress, Seat, SeatId, Slot};
use crate::peers::{Heard, Report};
use crate::volume::Stored;

#[derive(Debug, Serialize, Deserialize)]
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
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Member {
    pub name: Option<String>,
    pub seat: Option<SeatId>,
    /// True for the task that answered.
    pub this: bool,
    pub slot: Option<Slot>,
    pub address: Option<IpAddr>,
    pub state: String,
    pub primary: bool,
    pub epoch: Option<u64>,
    pub position: Option<u64>,
    pub lease: Option<String>,
    pub lease_number: Option<u64>,
    pub roster: Vec<String>,
    pub engine_version: Option<String>,
    pub reason: Option<Explanation>,
    /// What is on the task's volume.
    pub stored: Vec<Stored>,
}

impl Member {
    pub fn serves(&self) -> bool {
        ["synced", "donor", "serving"].contains(&self.state.as_str())
    }
}

impl Status {
    pub fn new(cluster: &str, own: &Report, heard: &Heard) -> Self {
        let reports =
            || std::iter::once(own).chain(heard.reports.iter().map(|(report, _)| &**report));
        let seats = || reports().flat_map(|report| &report.task.seats);
        let runners: Vec<Runner> = reports().filter_map(Report::runner).collect();
        let primary = destination(&runners).map(|runner| runner.task.run);
        let rows = |report: &Report| {
            rows(report, report.task.run == own.task.run, Some(report.task.run) == primary)
        };
        let mut members: Vec<Member> = reports().flat_map(rows).collect();
        members.sort_by(|a, b| (&a.slot, &a.name).cmp(&(&b.slot, &b.name)));
        let mut absent: BTreeMap<_, _> =
            seats().flat_map(|seat| seat.membership.members()).collect();
        absent.retain(|id, _| seats().all(|seat| seat.id != *id));
        members.extend(absent.into_iter().map(|(id, name)| Member {
            name: Some(name.into()),
            seat: Some(id),
            state: "absent".into(),
            ..Member::default()
        }));
        Self {
            cluster: cluster.to_owned(),
            cluster_id: seats().find_map(|seat| seat.membership.cluster),
            healthy: own.healthy,
            ready: own.ready,
            primary: primary == Some(own.task.run),
            reason: own.reason.clone(),
            members,
        }
    }
}

/// One row for each seat that a task holds, or one for a task that holds none.
fn rows(report: &Report, this: bool, primary: bool) -> Vec<Member> {
    let [major, minor] = report.engine_version;
    let task = || Member {
        this,
        slot: report.task.slot.clone(),
        address: report.address,
        state: "no seat".into(),
        engine_version: Some(format!("{major}.{minor}")),
        reason: Some(report.reason.clone()),
        stored: report.stored.clone(),
        ..Member::default()
    };
    let seats = report.task.seats.iter().enumerate().map(|(index, seat)| Member {
        name: Some(seat.name.clone()),
        seat: Some(seat.id),
        state: if report.task.halted { "halted" } else { state(seat) }.into(),
        epoch: seat.membership.history.current().map(|epoch| epoch.number),
        position: seat.position(),
        lease: Some(if index == 0 { "held" } else { "borrowed" }.into()),
        lease_number: report.lease.filter(|_| index == 0),
        primary: primary && index == 0,
        roster: seat.membership.roster.values().map(|entry| entry.name.clone()).collect(),
        ..task()
    });
    if report.task.seats.is_empty() { vec![task()] } else { seats.collect() }
}

fn state(seat: &Seat) -> &'static str {
    match &seat.engine {
        Engine::Stopped if seat.data.is_empty() => "empty",
        Engine::Stopped => "stopped",
        Engine::Running { gate: Gate::Founding, .. } => "starting",
        Engine::Running { gate: Gate::Joining, .. } => "joining",
        Engine::Running { view: None, .. } => "unknown",
        Engine::Running { view: Some(view), .. } => match view.progress {
            _ if !view.quorum => "no quorum",
            Progress::CatchingUp => "joining",
            Progress::Donating => "donor",
            Progress::Synced => "synced",
        },
    }
}
