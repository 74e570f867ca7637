//! The operator's commands under `single`.

use super::next::Next;
use super::{Single, Turn};
use crate::core::commands::{Action, Command, Refusal, confirm};
use crate::core::step::{Label, LeaseOp, Step};
use crate::core::takeover::Takeover;
use crate::core::{LONGEST_NAME, timing};

impl Single {
    pub(super) fn run_command(
        &mut self,
        Command { action, yes }: Command,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        match action {
            _ if self.end.is_some() => Err(Refusal::Stopping),
            Action::Handover { name } if self.holding.is_some() => self.offer_seat(name, turn),
            Action::Handover { name } => self.ask_for_seat(name, turn),
            Action::Recover { without } if !without.is_empty() => Err(Refusal::OneSeat),
            Action::Recover { .. } if self.holding.is_some() => self.choose_this_volume(yes, turn),
            Action::Recover { .. } => {
                Takeover::by_command(yes, turn);
                Ok(())
            }
            Action::Bootstrap | Action::Prune if self.holding.is_none() => Err(Refusal::NoSeat),
            Action::Bootstrap => self.choose_this_volume(yes, turn),
            Action::Restore { what, is_ready } => self.order_restore(&what, is_ready, yes, turn),
            Action::Prune => {
                turn.ask(Step::Inventory, Next::Listed { yes });
                Ok(())
            }
            Action::Adopt | Action::Discard | Action::Forget { .. } | Action::Upgrade { .. } => {
                Err(Refusal::ForClusters)
            }
        }
    }

    fn choose_this_volume(&mut self, yes: bool, turn: &mut Turn) -> Result<(), Refusal> {
        let other = match self.holding().refused_for.clone() {
            Some(other) => other,
            None if self.objection_to_volume(turn).is_some()
                || self.objection_of_repository(turn).is_some() =>
            {
                "any earlier task".into()
            }
            None => return Err(Refusal::HasSeat),
        };
        if turn.peers.server().is_some() {
            return Err(Refusal::RunsElsewhere);
        }
        confirm(
            yes,
            format!(
                "This runs the program on this task's volume, which lacks what {other} has saved."
            ),
        )?;
        self.holding().refused_for = None;
        self.trusts_volume = true;
        turn.reply("running the program on this volume".into());
        Ok(())
    }

    fn is_me(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(&self.config.name)
    }

    fn ask_for_seat(&mut self, name: Option<String>, turn: &mut Turn) -> Result<(), Refusal> {
        let (_, claim) = self.holder.as_ref().ok_or(Refusal::NoHolder)?;
        let holder = claim.holder.name.clone();
        if name.is_some_and(|name| !self.is_me(&name)) {
            return Err(Refusal::NotTheHolder(holder));
        }
        self.ask = Some(claim.tenure);
        turn.reply(format!("asking {holder} for the seat"));
        Ok(())
    }

    /// Without a name, any standby may ask. The holder stops only once one has.
    fn offer_seat(&mut self, name: Option<String>, turn: &mut Turn) -> Result<(), Refusal> {
        let name = name.unwrap_or_default();
        if self.is_me(&name) {
            turn.reply(format!("{} has the seat already", self.config.name));
            return Ok(());
        }
        if name.len() > LONGEST_NAME {
            return Err(Refusal::NoStandby(self.config.name.clone()));
        }
        turn.run(Step::Lease(LeaseOp::Label(self.seat(), Label::Successor(Some(name)))));
        turn.ask(
            Step::Lease(LeaseOp::AwaitRequest(self.seat(), timing::SUCCESSOR_ASKS)),
            Next::SuccessorAsked,
        );
        Ok(())
    }

    pub(super) fn withdraw_offer(&self, has_asked: bool, turn: &mut Turn) {
        turn.run(Step::Lease(LeaseOp::Label(self.seat(), Label::Successor(None))));
        turn.then(Next::HandoverAnswered { has_asked });
    }
}
