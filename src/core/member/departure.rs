//! The primary removes the members that have left and stayed away. `core::departure` says which.

use super::next::Next;
use super::report::Heard;
use super::{Member, Turn};
use crate::core::notice::Notice;
use crate::core::step::{EngineOp, Step, StepResult};
use crate::core::timer::Timer;
use crate::core::{SeatId, departure};

impl Member {
    /// `is_idle` says that the member only serves.
    pub(super) fn forget_departed(&mut self, is_idle: bool, heard: &Heard, turn: &mut Turn) {
        let Some(time) = self.config.forget_after else { return };
        if !self.traits().keeps_absent_members || self.config.engine.hides_only_copies {
            return;
        }
        let facts = heard.facts();
        let departed = departure::departed(&facts);
        for seat in facts.seat().membership.roster.keys() {
            turn.timers.run_while(Timer::Departed(*seat), departed.contains(seat));
        }
        let is_due = |seat: &SeatId| turn.timers.has_lasted(&Timer::Departed(*seat), time);
        if let Some(seat) = departed.into_iter().find(is_due)
            && is_idle
            && self.role.now.leads
            && departure::can_shrink(&facts)
        {
            turn.ask(Step::Engine(EngineOp::CanSpare(seat)), Next::DepartureChecked(seat));
        }
    }

    /// From here on it is as if an operator had run `forget`.
    pub(super) fn order_forgetting(&mut self, seat: SeatId, checked: StepResult, turn: &mut Turn) {
        let members = self.own().record.membership.members();
        let name = members.get(&seat).map_or_else(|| seat.to_string(), ToString::to_string);
        if let Err(error) = checked {
            turn.timers.restart(Timer::Departed(seat));
            return turn.log(Notice::StillNeeded { name, error });
        }
        turn.log(Notice::Forgetting { name });
        turn.timers.restart(Timer::Orders);
        self.orders.forget.insert(seat);
    }
}
