//! The stopwatches that a node can start, one for each purpose.
//!
//! They live outside the node. The runtime and the simulation give it real ones, and the model
//! check gives it some that skip every wait, so that time adds nothing to the model's states.

use std::time::Duration;

use super::{Delay, SeatId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Runs from the task's start.
    Started,
    /// Runs while the decisions carry this delay.
    Delay(Delay),
    /// Runs from the last step that failed.
    BackOff,
    /// Runs from when the seat in this folder was taken.
    Holding(String),
    /// Runs from the last scan of the seat in this folder.
    Scanned(String),
    /// Runs while there is no sign of a live cluster.
    NoLiveCluster,
    /// Runs from the engine's last answer, or from its start.
    LastAnswer,
    /// Runs while the engine shows the sign of a known hang.
    MayHang,
    /// Runs from when the engine was opened to clients.
    Serving,
    /// Runs while some member of the engine's view has not been heard from.
    MemberUnheard,
    /// Runs from when an operator named a successor for the primary.
    Successor,
    /// Runs while the agents should elect a primary, and none is open.
    Election,
    /// Runs while a standby has a source, and does not serve.
    CatchingUp,
    /// Runs from the operator's last order.
    Orders,
    /// Runs while this member is absent, after it has left in good order.
    Departed(SeatId),
    /// Runs from the last rise of the disk's generation.
    Generation,
    /// Runs from the last failure of the fence hook.
    FenceFailed,
    /// Runs from the last end of the evict hook.
    Evicted,
    /// Runs from the last reading of a lease that another task holds.
    LeaseRead,
    /// Runs while each look at the volume fails.
    VolumeFails,
    /// Runs from when the task first passed its health check.
    Healthy,
    /// Runs from the start of the stop sequence.
    Leaving,
    /// Runs while the peers have yet to hear that this task's engine has ended.
    Farewell,
}

pub trait Timers {
    fn restart(&mut self, timer: Timer);

    fn cancel(&mut self, timer: &Timer);

    /// `None` if the timer does not run.
    fn age(&self, timer: &Timer) -> Option<Duration>;

    fn has_lasted(&self, timer: &Timer, time: Duration) -> bool {
        self.age(timer).is_some_and(|age| age >= time)
    }

    /// Whether the timer runs, and has not yet lasted for `time`.
    fn is_within(&self, timer: &Timer, time: Duration) -> bool {
        self.age(timer).is_some_and(|age| age < time)
    }

    /// Keeps the timer running for as long as each call finds `condition` true.
    fn run_while(&mut self, timer: Timer, condition: bool) {
        if !condition {
            self.cancel(&timer);
        } else if self.age(&timer).is_none() {
            self.restart(timer);
        }
    }

    /// Does the same, and says whether the condition has stood for `time`.
    fn has_stood(&mut self, timer: Timer, condition: bool, time: Duration) -> bool {
        self.run_while(timer.clone(), condition);
        condition && self.has_lasted(&timer, time)
    }
}
