//! Freezing, thawing and killing all that this task runs, as its leases demand.
//!
//! It needs only the clock and `/proc`, so a hung mount cannot hold it up.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;

use super::clock;
use crate::core::lease::HeldLease;
use crate::core::{Reason, RunId};
use crate::error::FatalError;
use crate::process::{KillScope, Signal, Supervisor};
use crate::{counters, journal};

#[derive(Clone)]
pub struct Freezer {
    pub(super) supervisor: Supervisor,
    state: Arc<watch::Sender<State>>,
}

#[derive(Default)]
struct State {
    /// The leases on shared storage.
    held_leases: BTreeMap<RunId, HeldLease>,
    frozen: bool,
    lost: Option<String>,
    /// A long wait or long work, during which the agent says nothing new.
    work: Option<Reason>,
}

impl Freezer {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, state: Arc::default() }
    }

    /// It goes by the clock, so it is right also in the first moment after a pause.
    pub fn holds(&self) -> bool {
        let state = self.state.borrow();
        !state.frozen && state.lost.is_none() && self.all_in_time(&state)
    }

    /// What the task is doing, where the agent cannot say so itself.
    pub fn reason(&self) -> Option<Reason> {
        if self.holds() { self.state.borrow().work.clone() } else { Some(Reason::Frozen) }
    }

    /// The time since the oldest renewal that still counts began.
    pub fn lease_age(&self) -> Option<Duration> {
        self.state.borrow().held_leases.values().map(|lease| self.now() - lease.renewed).max()
    }

    /// Runs the agent. It stands still while the engine is frozen, and ends with a lost lease.
    pub async fn guard<T>(
        &self,
        agent: impl Future<Output = Result<T, FatalError>>,
    ) -> Result<T, FatalError> {
        let mut agent = pin!(agent);
        let mut changes = self.state.subscribe();
        let why = loop {
            let frozen = {
                let state = changes.borrow_and_update();
                if let Some(why) = &state.lost {
                    break why.clone();
                }
                state.frozen
            };
            let gated =
                poll_fn(
                    |context| {
                        if self.holds() { agent.as_mut().poll(context) } else { Poll::Pending }
                    },
                );
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.supervisor.stop_requested(), if frozen => self.lose("the task was told to stop while frozen"),
                ended = gated => return ended,
            }
        };
        self.supervisor.kill_fenced().await;
        Err(FatalError::Volume(format!(
            "the lease is lost, so the program was killed without a chance to save: {why}. Check \
             this node's link to the storage"
        )))
    }

    pub(super) fn now(&self) -> Duration {
        clock::now()
    }

    pub(super) async fn reach(&self, time: Duration) {
        clock::reach(time, clock::now).await;
    }

    /// Freezes or thaws, as the leases stand with this news. `None` means that the lease is held no
    /// more.
    pub(super) fn note(&self, id: RunId, lease: Option<HeldLease>) {
        self.state.send_modify(|state| {
            match lease {
                Some(lease) => state.held_leases.insert(id, lease),
                None => state.held_leases.remove(&id),
            };
            match (state.frozen, self.all_in_time(state)) {
                _ if state.lost.is_some() => {}
                (false, false) => {
                    self.freeze();
                    state.frozen = true;
                    counters::FREEZES.add(1);
                    log::warn!("{}", Reason::Frozen.explain());
                    journal::note_reason(&Reason::Frozen.explain());
                }
                (true, true) => {
                    self.supervisor.thaw();
                    state.frozen = false;
                    log::warn!(
                        "the storage answers again, and the seat is still this task's: thawed"
                    );
                }
                _ => {}
            }
        });
    }

    pub(super) fn lose(&self, why: &str) {
        // Frozen first, so that no process lives to see another die.
        self.freeze();
        self.supervisor.signal_all(KillScope::Lease, Signal::KILL);
        self.state.send_modify(|state| _ = state.lost.get_or_insert_with(|| why.into()));
    }

    /// Whether it is certain that nothing of this task's runs unnoticed.
    pub(super) fn may_release(&self) -> bool {
        self.state.borrow().lost.is_none() && !self.supervisor.is_stuck()
    }

    pub fn show(&self, work: Option<Reason>) {
        self.state.send_modify(|state| state.work = work);
    }

    /// The kernel kills all that a container runs when its first process ends.
    fn freeze(&self) {
        if let Err(error) = self.supervisor.freeze() {
            let failure = FatalError::Volume(format!(
                "the lease is in doubt, and the program cannot be frozen ({error}), so the task \
                 ends. The container must keep CAP_KILL and /proc"
            ));
            log::error!("{failure}");
            std::process::exit(failure.exit_code().into());
        }
    }

    fn all_in_time(&self, state: &State) -> bool {
        state.held_leases.values().all(|lease| lease.holds(self.now()))
    }
}
