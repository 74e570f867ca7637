//! Whether a member's keys are at the same revision as the other voters'.
//!
//! Raft compares only the logs. A member whose log went backwards, while its database did not, skips
//! the entries that it takes for applied, and from then on gives other answers than the rest.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::api::{Api, Pages, number};
use super::{CLIENT_PORT, host_of, refusal, seat_of};
use crate::background;
use crate::core::timing;
use crate::error::EngineError;
use crate::net::hosts;

const PACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Agreement {
    /// No voter that answers differs, or a majority is at this member's revision.
    Agrees,
    /// Some differ, and neither side is a majority.
    Disputed,
    Outvoted,
}

#[derive(Clone, Copy, Default)]
struct Comparison {
    agreement: Option<Agreement>,
    have_all_answered: bool,
}

/// Compares again and again, in a task of its own, until it is dropped.
pub(super) struct Watch {
    latest: watch::Receiver<Comparison>,
    _task: JoinSet<()>,
}

impl Watch {
    pub fn start(mut own: Api) -> Self {
        let (found, latest) = watch::channel(Comparison::default());
        let mut task = JoinSet::new();
        background::spawn_in(&mut task, async move {
            loop {
                let comparison = compare(&mut own).await.unwrap_or_else(|error| {
                    // Nothing can be compared without a login, and the member may well serve its clients.
                    let presumed = refusal::is_locked_out(&error).then_some(Agreement::Agrees);
                    let agreement = presumed.or(found.borrow().agreement);
                    Comparison { agreement, have_all_answered: false }
                });
                let agreement = comparison.agreement;
                let differs = agreement.is_some_and(|it| it != Agreement::Agrees);
                if found.send_replace(comparison).agreement != agreement && differs {
                    log::error!(
                        "this member's keys are at another revision than other members'. It is not \
                         ready unless a majority agrees with it"
                    );
                }
                sleep(match agreement {
                    None => timing::ENGINE_POLL_FAST,
                    Some(Agreement::Agrees) => PACE,
                    Some(_) => timing::ENGINE_POLL_STEADY,
                })
                .await;
            }
        });
        Self { latest, _task: task }
    }

    /// `None` until the member has answered a read.
    pub fn latest(&self) -> Option<Agreement> {
        self.latest.borrow().agreement
    }

    /// Whether every voter has answered the last comparison's reads, and so follows the leader.
    pub fn have_all_answered(&self) -> bool {
        self.latest.borrow().have_all_answered
    }
}

/// Linearizable reads that follow each other never go back, whichever members answer them. So the
/// comparison holds while clients write.
async fn compare(own: &mut Api) -> Result<Comparison, EngineError> {
    let me = own.read().await?.member_id;
    let mut voters = own.members().await?;
    voters.retain(|member| !member.is_learner);
    let mut answers = Vec::new();
    for voter in voters.iter().filter(|voter| voter.id != me) {
        let address = seat_of(voter).and_then(|seat| hosts::address(&host_of(seat)));
        let Some(address) = address else { continue };
        let (other, id) = (own.pages_at(SocketAddr::new(address, CLIENT_PORT)), number(&voter.id));
        let Some(before) = revision_of(&other, id).await else { continue };
        let mine = number(&own.read().await?.revision);
        let Some(after) = revision_of(&other, id).await else { continue };
        answers.push((before..=after).contains(&mine));
    }
    Ok(Comparison {
        agreement: Some(tally(&answers, voters.len())),
        have_all_answered: answers.len() + 1 == voters.len(),
    })
}

/// The revision that a linearizable read would show. `None` if the voter gives no answer, or its
/// address is another server's by now.
async fn revision_of(voter: &Pages, id: u64) -> Option<u64> {
    timeout(timing::EXCHANGE, voter.catch_up()).await.ok()?.ok()?;
    let metrics = voter.metrics().await.ok()?;
    metrics.revision.filter(|_| metrics.member_id == id)
}

/// `answers` says for each other voter that has answered whether it agrees.
fn tally(answers: &[bool], voters: usize) -> Agreement {
    let differing = answers.iter().filter(|agrees| !**agrees).count();
    let with_me = 1 + answers.len() - differing;
    if differing == 0 || 2 * with_me > voters {
        Agreement::Agrees
    } else if 2 * differing > voters {
        Agreement::Outvoted
    } else {
        Agreement::Disputed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_says_which_side_is_wrong() {
        assert_eq!(tally(&[], 3), Agreement::Agrees);
        assert_eq!(tally(&[true, false], 3), Agreement::Agrees);
        assert_eq!(tally(&[false], 3), Agreement::Disputed);
        assert_eq!(tally(&[false], 2), Agreement::Disputed);
        assert_eq!(tally(&[true, false, false], 5), Agreement::Disputed);
        assert_eq!(tally(&[false, false], 3), Agreement::Outvoted);
    }
}
