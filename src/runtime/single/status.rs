//! What a task of `single` tells others: its report, its status, and where connections go.

use std::net::IpAddr;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};
use tokio::sync::watch;

use super::callers::Callers;
use super::other_tasks::{self, Seen};
use crate::api::routes;
use crate::api::status::{LeaseKind, Member, MemberState, Status};
use crate::core::Reason;
use crate::core::lease::ClaimRecord;
use crate::core::report::Topology;
use crate::core::single::{SingleReport, SingleState};
use crate::runtime::backups::BackupDesk;
use crate::runtime::servers::StatusSource;
use crate::storage::Freezer;

/// What the node last found.
pub(super) struct Own {
    pub report: SingleReport,
    pub healthy: bool,
    pub route: Option<IpAddr>,
    /// The claim of the task that this one stands by for.
    pub holder: Option<(u64, Box<ClaimRecord>)>,
}

pub(super) struct SingleStatus {
    pub own: watch::Receiver<Own>,
    pub seen: watch::Receiver<Seen>,
    pub callers: Callers,
    pub freezer: Freezer,
    pub forwards: bool,
    pub backups: Option<BackupDesk>,
}

impl SingleStatus {
    pub fn peer_routes(self: Arc<Self>) -> Router {
        let answer = move |Extension(caller): Extension<IpAddr>| async move {
            self.callers.note(caller);
            let report = self.report();
            routes::json(&SingleReport { reason: report.reason.without_raw_text(), ..report })
        };
        Router::new().route(other_tasks::PATH, get(answer))
    }

    fn report(&self) -> SingleReport {
        let mut report = self.own.borrow().report.clone();
        if let Some(reason) = self.freezer.reason() {
            report.reason = reason.explain();
            report.state =
                if reason == Reason::Frozen { SingleState::Frozen } else { report.state };
        }
        report
    }
}

impl StatusSource for SingleStatus {
    fn status(&self) -> Status {
        let report = self.report();
        let own = self.own.borrow();
        let seen = self.seen.borrow();
        let listed = seen.tasks.listed.iter().map(|(address, report)| row(*address, report));
        // Anyone can be among these, so they add nothing to the timeline and name no container.
        let unlisted = seen.tasks.unlisted.iter();
        let unlisted = unlisted.map(|(address, it)| Member { about: None, ..row(*address, it) });
        let mut members: Vec<Member> = listed.chain(unlisted).collect();
        // Without peers, the lease is all that is known of the holder.
        if let Some((number, claim)) = &own.holder
            && members.iter().all(|member| member.lease_number.is_none())
        {
            let serves = own.route.is_some();
            members.push(Member {
                name: Some(claim.holder.name.clone()),
                slot: claim.holder.slot.clone(),
                address: claim.holder.serves_at,
                state: if serves { MemberState::Serving } else { MemberState::Unknown },
                primary: serves,
                lease: Some(LeaseKind::Held),
                lease_number: Some(*number),
                ..Member::default()
            });
        }
        members.push(Member { this: true, ..row(seen.tasks.own_address, &report) });
        members.sort_by(|a, b| (&a.slot, &a.name).cmp(&(&b.slot, &b.name)));
        let primary = report.state == SingleState::Serving;
        Status {
            cluster: report.cluster,
            cluster_id: None,
            healthy: own.healthy,
            ready: primary || (self.forwards && self.route().primary.is_some()),
            primary,
            reason: report.reason,
            members,
            missing_slots: Vec::new(),
            // A standby has not read the repository.
            backups: (self.backups.as_ref().filter(|_| report.lease.is_some()))
                .and_then(|desk| desk.state.borrow().clone()),
        }
    }

    fn backups(&self) -> Option<&BackupDesk> {
        self.backups.as_ref()
    }

    /// A frozen task may have lost its lease, so it goes by what its peers say.
    fn route(&self) -> Topology {
        let primary = if self.freezer.holds() {
            self.own.borrow().route
        } else {
            self.seen.borrow().tasks.server()
        };
        Topology { primary, tasks: Vec::from_iter(primary), ..Topology::default() }
    }
}

fn row(address: IpAddr, report: &SingleReport) -> Member {
    Member {
        name: Some(report.name.clone()),
        slot: report.slot.clone(),
        address: Some(address),
        state: report.state.into(),
        primary: report.state == SingleState::Serving,
        lease: report.lease.map(|_| LeaseKind::Held),
        lease_number: report.lease,
        reason: Some(report.reason.clone()),
        about: report.about.clone(),
        ..Member::default()
    }
}
