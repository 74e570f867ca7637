//! The cluster, as one running member sees it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

use super::agreement::{Agreement, Watch};
use super::api::{Api, number};
use super::refusal;
use super::veto::Veto;
use crate::core::VoterView;
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

/// One slow read, as during an election, does not yet take a member out of service.
const READ_STANDS: Duration = timing::DOWN_AFTER;

pub(super) struct EtcdObserver {
    api: Api,
    seat: SeatId,
    agreement: Watch,
    /// slotinit's account did not open for the last view.
    is_locked_out: bool,
    /// The steps set this while they would make that account anew.
    may_repair_account: Rc<Cell<bool>>,
    read_at: Option<Instant>,
    pub veto: Veto,
}

#[async_trait(?Send)]
impl Observer for EtcdObserver {
    async fn observe(&mut self, _: &Members) -> Result<Observation, EngineError> {
        // A step may make the account while the view is taken, which would then be out of date.
        let could_repair = self.may_repair_account.get();
        let view = self.view().await;
        let awaits_finish = self.is_locked_out && could_repair && self.may_repair_account.get();
        let needs_full_copy = self.agreement.latest() == Some(Agreement::Outvoted);
        if !awaits_finish && !needs_full_copy {
            // The veto is right while a voter is away, and a restart could then cost the majority.
            let may_hang = self.veto.stands() && self.agreement.have_all_answered();
            return Ok(Observation { may_hang, ..Observation::from(view?) });
        }
        // A member that is locked out may well serve its clients, so its view stands.
        Ok(Observation {
            view: view.ok(),
            awaits_finish,
            needs_full_copy,
            ..Observation::default()
        })
    }
}

impl EtcdObserver {
    pub fn new(api: Api, seat: SeatId, may_repair_account: Rc<Cell<bool>>) -> Self {
        let agreement = Watch::start(api.clone());
        Self {
            api,
            seat,
            agreement,
            is_locked_out: false,
            may_repair_account,
            read_at: None,
            veto: Veto::default(),
        }
    }

    pub async fn view(&mut self) -> Result<EngineView, EngineError> {
        self.is_locked_out = false;
        let status = match self.api.status().await {
            Ok(status) => status,
            Err(error @ EngineError::Unreachable(_)) => return Err(error),
            Err(error) => {
                self.is_locked_out = refusal::is_locked_out(&error);
                return self.view_without_login().await;
            }
        };
        let me = EngineId(status.header.member_id.clone());
        let mut list = VoterView {
            leads: status.leader == me.0,
            term: number(&status.raft_term),
            ..VoterView::default()
        };
        let mut members = BTreeMap::from([(me.clone(), self.seat)]);
        let has_leader = !status.leader.is_empty();
        // A learner answers neither question.
        if !status.is_learner {
            for member in self.api.members().await? {
                if member.is_learner {
                    list.learners.insert(EngineId(member.id.clone()));
                }
                let seat = super::seat_of(&member).unwrap_or(SeatId(number(&member.id)));
                if !member.name.is_empty() {
                    list.names.insert(seat, member.name);
                }
                members.entry(EngineId(member.id)).or_insert(seat);
            }
            if has_leader {
                self.try_a_read().await;
            }
        }
        let serves = self.read_at.is_some_and(|time| time.elapsed() < READ_STANDS)
            && self.agreement.latest() == Some(Agreement::Agrees);
        Ok(EngineView {
            evicted: None,
            me,
            quorum: has_leader,
            progress: if serves { Progress::Synced } else { Progress::CatchingUp },
            position: number(&status.header.revision),
            origin: String::new(),
            members,
            list: Some(list),
        })
    }

    /// The member's own indexes cannot show that it lags, as it learns the leader's with the entries.
    /// A login that is refused counts too, since etcd makes such a read before it checks a password.
    async fn try_a_read(&mut self) {
        let Ok(read) = timeout(timing::PROBE, self.api.read()).await else { return };
        self.is_locked_out = read.as_ref().is_err_and(refusal::is_locked_out);
        match read {
            Err(error) if !self.is_locked_out => log::debug!("a read fails: {error}"),
            _ => self.read_at = Some(Instant::now()),
        }
    }

    /// From 3.5.28 on, the status needs a login. A learner refuses that, and so does a member that
    /// has no leader. The metrics need none, and say enough for a member that does not serve.
    async fn view_without_login(&self) -> Result<EngineView, EngineError> {
        let metrics = self.api.pages().metrics().await?;
        let me = EngineId(metrics.member_id.to_string());
        Ok(EngineView {
            evicted: None,
            quorum: metrics.has_leader,
            progress: Progress::CatchingUp,
            position: metrics.revision.unwrap_or(0),
            origin: String::new(),
            members: BTreeMap::from([(me.clone(), self.seat)]),
            me,
            list: Some(VoterView::default()),
        })
    }
}
