//! Holding a plan back until it has stood for its delay.

use std::time::Duration;

use crate::core::timing;
use crate::core::{Delay, Plan};

/// The delay that the latest decisions have all carried, and since when.
#[derive(Default)]
pub(super) struct Delayed(Option<(Delay, Duration)>);

impl Delayed {
    pub fn is_due(&mut self, plan: &Plan, delay: Option<Delay>, now: Duration) -> bool {
        // Each beat of a peer causes a note, which must not start a delay anew.
        if matches!(plan, Plan::Save(_)) && delay.is_none() {
            return true;
        }
        let since = self.0.filter(|(old, _)| Some(*old) == delay).map_or(now, |(_, since)| since);
        self.0 = delay.map(|delay| (delay, since));
        delay.is_none_or(|delay| now - since >= timing::of(delay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_leaves_a_delay_running_and_any_other_plan_ends_it() {
        let is_due_after = |between: Plan| {
            let (mut delayed, turn) = (Delayed::default(), timing::of(Delay::Turn));
            assert!(!delayed.is_due(&Plan::StopEngine, Some(Delay::Turn), Duration::ZERO));
            assert!(delayed.is_due(&between, None, turn / 2));
            delayed.is_due(&Plan::StopEngine, Some(Delay::Turn), turn)
        };
        assert!(is_due_after(Plan::Save(Default::default())));
        assert!(!is_due_after(Plan::Serve));
    }
}
