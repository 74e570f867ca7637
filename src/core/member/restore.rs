//! A member's part in a restore, and the two commands that end the wait of empty disks.

use super::next::Next;
use super::{Member, Outcome, Turn};
use crate::core::commands::{Refusal, confirm};
use crate::core::record::{Record, Stage};
use crate::core::restore::{self, RestorePlan, Taken};
use crate::core::step::StepResult;
use crate::core::timer::Timer;
use crate::core::{Data, Reason, SeatState, names, seat};

impl Member {
    /// It comes twice: before the backup is fetched, and with `is_ready` once that is done.
    pub(super) fn order_restore(
        &mut self,
        what: &str,
        is_ready: bool,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let facts = heard.facts();
        restore::check(&facts)?;
        let mut stake = format!("This restores {what}.");
        let holders =
            names(facts.seats().filter(|seat| !seat.data.is_empty() || seat.is_running()));
        if !holders.is_empty() {
            stake += &format!(
                "\nThe cluster then stops, and the data of {} is set aside, with every later write.",
                holders.join(", ")
            );
        }
        let mut absent = facts.seats().flat_map(SeatState::known_members);
        if holders.is_empty() || absent.any(|(id, _)| facts.seats().all(|seat| seat.id != id)) {
            stake +=
                "\nMake sure that no old member runs out of sight, or there will be two clusters.";
        }
        confirm(yes, stake)?;
        (self.orders.restore, self.restored) = (is_ready, Taken::No);
        turn.timers.restart(Timer::Orders);
        let doing = if is_ready { "starting the cluster from" } else { "fetching" };
        self.reply(format!("{doing} {what}"), turn);
        Ok(())
    }

    pub(super) fn order_bootstrap(&mut self, yes: bool, turn: &mut Turn) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let has_past =
            |seat: &&SeatState| !seat.data.is_empty() || seat.membership.cluster.is_some();
        if let Some(seat) = heard.facts().seats().find(has_past) {
            return Err(Refusal::NotEmpty(seat.name.clone()));
        }
        if !self.config.policy.bootstrap {
            return Err(Refusal::NotNow(Reason::BootstrapForbidden.explain().to_string()));
        }
        let stake = "This founds an empty cluster, which has none of the old one's data. The old \
                     backups then expire as new ones are taken.";
        confirm(yes, stake.into())?;
        self.orders.bootstrap = true;
        self.reply_to_order("founding an empty cluster".into(), turn);
        Ok(())
    }

    pub(super) fn carry_out_restore(&mut self, plan: RestorePlan, turn: &mut Turn) {
        match plan {
            RestorePlan::Reset => {
                let blank = self.new_record(self.own().record.name.clone());
                self.set_aside(blank, "a backup was restored in its place".into(), turn);
            }
            RestorePlan::Retire(id) => {
                let folder = self.folder_of(id);
                self.borrowed.retain(|held| held.folder != folder);
                turn.run(seat::retire(&folder));
                self.retiring = Some(folder);
            }
            RestorePlan::Take => {
                self.restored = Taken::UnderWay;
                let folder = self.own().folder.clone();
                let scratch = Record { stage: Stage::Scratch, ..self.own().record.clone() };
                let wipe = seat::wipe_scratch(&folder, &scratch);
                self.save(&folder, turn, |record| *record = scratch);
                if let Some(wipe) = wipe {
                    turn.run(wipe);
                }
                turn.ask(seat::take_restored(&folder), Next::RestoredTaken);
            }
        }
    }

    pub(super) fn adopt_restored(&mut self, taken: StepResult, turn: &mut Turn) -> Outcome {
        taken.inspect_err(|_| self.orders.restore = false)?;
        self.save(&self.own().folder.clone(), turn, |record| record.stage = Stage::Adopted);
        turn.then(Next::RestoredAdopted);
        Ok(())
    }

    /// The order ends in the very report that shows the data. No peer so takes the new cluster for
    /// one that is to be set aside, or the disks for empty.
    pub(super) fn end_restore(&mut self, turn: &mut Turn) {
        self.own_mut().await_scan(Data::Unchecked);
        (self.orders.restore, self.restored) = (false, Taken::Yes);
        self.orders.bootstrap = true;
        turn.timers.restart(Timer::Orders);
    }

    pub fn has_restored(&self) -> bool {
        self.restored == Taken::Yes
    }
}
