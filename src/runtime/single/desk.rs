//! What a task of `single` tells others: its card, its status, and where connections go.

use std::net::IpAddr;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};
use tokio::sync::watch;
use tokio::time::Instant;

use super::callers::Callers;
use super::rivals::{self, Seen, SingleReport, State};
use crate::api::routes;
use crate::api::status::{LeaseKind, Member, MemberState, Status};
use crate::core::Reason;
use crate::core::lease::ClaimRecord;
use crate::core::timing;
use crate::runtime::front::StatusSource;
use crate::storage::Freezer;

/// What the agent last found.
pub(super) struct Own {
    pub card: SingleReport,
    pub healthy: bool,
    pub route: Option<IpAddr>,
    pub routed_at: Instant,
    /// The claim of the task that this one stands by for.
    pub holder: Option<(u64, Box<ClaimRecord>)>,
}

impl Own {
    pub fn new(card: SingleReport) -> Self {
        Self { card, healthy: false, route: None, routed_at: Instant::now(), holder: None }
    }
}

pub(super) struct SingleDesk {
    pub own: watch::Receiver<Own>,
    pub seen: watch::Receiver<Seen>,
    pub callers: Callers,
    pub freezer: Freezer,
    pub forwards: bool,
}

impl SingleDesk {
    pub fn peer_routes(self: Arc<Self>) -> Router {
        let answer = move |Extension(caller): Extension<IpAddr>| async move {
            self.callers.note(caller);
            let card = self.card();
            routes::json(&SingleReport { reason: card.reason.without_raw_text(), ..card })
        };
        Router::new().route(rivals::PATH, get(answer))
    }

    fn card(&self) -> SingleReport {
        let mut card = self.own.borrow().card.clone();
        if let Some(reason) = self.freezer.reason() {
            card.reason = reason.explain();
            card.state = if reason == Reason::Frozen { State::Frozen } else { card.state };
        }
        card
    }
}

impl StatusSource for SingleDesk {
    fn status(&self) -> Status {
        let (card, own, seen) = (self.card(), self.own.borrow(), self.seen.borrow());
        let mut members: Vec<Member> = seen
            .others
            .iter()
            .chain(&seen.unlisted)
            .map(|(address, card)| row(*address, card))
            .collect();
        // Without peers, the lease is all that is known of the holder.
        if let Some((number, stamp)) = &own.holder
            && members.iter().all(|member| member.lease_number.is_none())
        {
            let serves = own.route.is_some();
            members.push(Member {
                name: Some(stamp.holder.name.clone()),
                slot: stamp.holder.slot.clone(),
                address: stamp.holder.serves_at,
                state: if serves { MemberState::Serving } else { MemberState::Unknown },
                primary: serves,
                lease: Some(LeaseKind::Held),
                lease_number: Some(*number),
                ..Member::default()
            });
        }
        members.push(Member { this: true, ..row(seen.own_address, &card) });
        members.sort_by(|a, b| (&a.slot, &a.name).cmp(&(&b.slot, &b.name)));
        let primary = card.state == State::Serving;
        Status {
            cluster: card.cluster,
            cluster_id: None,
            healthy: own.healthy,
            ready: primary || (self.forwards && self.route().is_some()),
            primary,
            reason: card.reason,
            members,
            missing_slots: Vec::new(),
        }
    }

    /// A task that cannot read the lease goes by what its peers say.
    fn route(&self) -> Option<IpAddr> {
        let (own, server) = (self.own.borrow(), self.seen.borrow().server());
        match own.card.state {
            _ if !self.freezer.holds() => server,
            State::Standby if own.routed_at.elapsed() > timing::REPORT_AGE => server.or(own.route),
            _ => own.route,
        }
    }
}

fn row(address: IpAddr, card: &SingleReport) -> Member {
    Member {
        name: Some(card.name.clone()),
        slot: card.slot.clone(),
        address: Some(address),
        state: card.state.into(),
        primary: card.state == State::Serving,
        lease: card.lease.map(|_| LeaseKind::Held),
        lease_number: card.lease,
        reason: Some(card.reason.clone()),
        ..Member::default()
    }
}
