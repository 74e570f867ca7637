//! The operator's commands. Each checks first, and says what is at stake before it risks any data.

use std::collections::BTreeSet;

use bytesize::ByteSize;

use super::next::Next;
use super::{Member, Outcome, Turn};
use crate::core::commands::{Action, Command, Refusal, confirm};
use crate::core::seat_names::resolve;
use crate::core::step::{DiskOp, EngineOp, LeaseOp, Outcome as Found, Step};
use crate::core::takeover::Takeover;
use crate::core::timer::Timer;
use crate::core::volume::Room;
use crate::core::{Data, SeatId, SeatState, seat};

impl Member {
    pub(super) fn run_command(
        &mut self,
        Command { action, yes }: Command,
        turn: &mut Turn,
    ) -> Outcome {
        let engine = &self.config.engine;
        let cannot = match &action {
            Action::Adopt => engine.cannot_adopt,
            Action::Handover { .. } => engine.cannot_hand_over,
            Action::Recover { without } if !without.is_empty() => engine.cannot_recover,
            _ => None,
        };
        if let Some(why) = cannot {
            return Err(Refusal::EngineCannot(why).into());
        }
        match action {
            _ if self.shutdown.is_some() => return Err(Refusal::Stopping.into()),
            Action::Recover { without } if without.is_empty() => Takeover::by_command(yes, turn),
            _ if !self.own.as_ref().is_some_and(|own| own.is_known()) => {
                return Err(Refusal::NoSeat.into());
            }
            Action::Recover { without } => self.order_recovery(&without, yes, turn)?,
            Action::Handover { name } => {
                let done = self.name_successor(name.as_deref(), turn)?;
                self.reply(done, turn);
            }
            Action::Adopt => self.order_adoption(turn)?,
            Action::Discard if self.own().data == Data::Stray && self.run.is_none() => {
                return Err(Refusal::NotAdopted.into());
            }
            Action::Discard => turn.ask(
                Step::Disk(self.own().folder.clone(), DiskOp::Measure),
                Next::DiscardMeasured { yes },
            ),
            Action::Forget { name } if self.traits().keeps_absent_members => {
                self.check_removal(name, yes, turn)?
            }
            Action::Forget { name } => self.find_free_seat(name, yes, turn)?,
            Action::Upgrade { undo } => self.check_upgrade(undo, yes, turn)?,
            Action::Restore { what, is_ready } => self.order_restore(&what, is_ready, yes, turn)?,
            Action::Bootstrap => self.order_bootstrap(yes, turn)?,
            Action::Prune => turn.ask(Step::Inventory, Next::Listed { yes }),
        }
        Ok(())
    }

    /// The operator may have mended the cause of earlier failures, so the next plan does not wait.
    pub(super) fn reply(&mut self, done: String, turn: &mut Turn) {
        self.failed_plans = 0;
        self.retiring = None;
        turn.reply(done);
    }

    pub(super) fn reply_to_order(&mut self, doing: String, turn: &mut Turn) {
        turn.timers.restart(Timer::Orders);
        self.reply(format!("{doing}. Follow it with `slotinit status --watch`"), turn);
    }

    fn order_recovery(
        &mut self,
        names: &[String],
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let facts = heard.facts();
        if let Some(live) = facts.working() {
            return Err(Refusal::IsLive(live.name.clone()));
        }
        let without =
            names.iter().map(|name| resolve(&facts, name)).collect::<Result<BTreeSet<_>, _>>()?;
        if self.protocol().elects_unaided(&facts) {
            return Err(Refusal::MajorityIsHere);
        }
        let rest: Vec<String> =
            facts.seats().filter(|seat| !without.contains(&seat.id)).map(describe).collect();
        let choice = if self.traits().keeps_registry {
            "one of these, which it cannot compare. So the others' last writes may be missing too"
        } else {
            "the freshest of"
        };
        let stake = format!(
            "Writes that only {} has will be missing from the cluster. If it returns, its data is \
             set aside.\nMake sure that it is not running out of sight, or there will be two \
             clusters.\nThe cluster restarts from {choice}: {}.",
            names.join(" or "),
            rest.join(", ")
        );
        confirm(yes, stake)?;
        self.orders.without.extend(without);
        self.reply_to_order(format!("recovering without {}", names.join(", ")), turn);
        Ok(())
    }

    fn order_adoption(&mut self, turn: &mut Turn) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let stray = heard
            .facts()
            .seats()
            .filter(|seat| seat.data == Data::Stray)
            .map(|seat| seat.name.clone())
            .collect::<Vec<_>>();
        if stray.is_empty() {
            return Err(Refusal::NothingToAdopt);
        }
        self.orders.adopt = true;
        self.reply_to_order(format!("adopting the data of {}", stray.join(", ")), turn);
        Ok(())
    }

    pub(super) fn check_discard(
        &mut self,
        room: &Room,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let facts = heard.facts();
        let me = facts.seat();
        // A member that has halted is on one side of a split, which the operator is ending.
        let is_needed =
            me.may_be_live() && !self.verdict.is_halted && !me.membership.roster.is_empty();
        if is_needed && self.traits().keeps_absent_members {
            if !self.protocol().can_spare_me(&facts) {
                return Err(Refusal::NeededForMajority(me.name.clone()));
            }
            turn.run(Step::Engine(EngineOp::CanSpare(me.id)));
        }
        if me.is_voting_witness()
            && facts.working().is_some()
            && !self.protocol().can_spare_me(&facts)
        {
            return Err(Refusal::NeededForMajority(me.name.clone()));
        }
        let outlook = if me.is_witness() {
            "This witness then gets its vote anew, once both other members run."
        } else if facts.live().any(|seat| seat.id != me.id) {
            "It then takes a full copy from a live member."
        } else {
            "No other member is live, so writes that only this seat has will be missing from the cluster."
        };
        let stake = format!(
            "This sets aside the data of {}: {}, with {} free.\n{outlook}",
            describe(me),
            ByteSize(room.data),
            ByteSize(room.free)
        );
        turn.then(Next::Discard { yes, stake });
        Ok(())
    }

    pub(super) fn discard(
        &mut self,
        yes: bool,
        stake: String,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        confirm(yes, stake)?;
        let mut record = self.own().record.clone();
        let name = record.name.clone();
        // A copy of a seat, or another cluster's seat, starts over. Any other seat must still keep
        // its promises.
        if self.verdict.is_alien
            || record.cluster_name != self.config.cluster
            || record.driver != self.config.driver
        {
            record = self.new_record(name.clone());
        } else if self.traits().data_votes {
            // An engine with voters takes one back only as a new seat.
            record.seat = SeatId(self.new_id());
        }
        record.membership = record.membership.without_data();
        self.proposal = None;
        self.remembers_cluster = false;
        self.stop_engine(self.config.stop_timeout, turn);
        self.set_aside(record, "an operator ran `slotinit discard`".into(), turn);
        turn.then(Next::Reply(format!("set aside the data of {name}")));
        Ok(())
    }

    /// This is `forget` where an absent member stays listed.
    fn check_removal(&mut self, name: String, yes: bool, turn: &mut Turn) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let facts = heard.facts();
        let keeper = self.protocol().list_keeper(&facts);
        let Some((keeper, view)) = keeper.zip(keeper.and_then(SeatState::live_view)) else {
            return Err(Refusal::NoCluster(name));
        };
        let seat = resolve(&facts, &name)?;
        let rest = if facts.seats().any(|present| present.id == seat) {
            return Err(Refusal::StillHeld(name));
        } else if view.has(seat) {
            view.members.len() - 1
        } else if keeper.membership.voter_state.registry.number_of(seat).is_some() {
            view.members.len()
        } else {
            return Err(Refusal::NoMember(name));
        };
        if !facts.seat().is_live() {
            return Err(Refusal::NotServing);
        }
        turn.ask(
            Step::Engine(EngineOp::CanSpare(seat)),
            Next::RemovalChecked { name, seat, rest, yes },
        );
        Ok(())
    }

    pub(super) fn order_removal(
        &mut self,
        name: &str,
        seat: SeatId,
        rest: usize,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let sequel =
            if self.traits().agents_elect { "it joins again" } else { "its data is set aside" };
        let stake = format!(
            "This removes {name} from the cluster, which then has {rest} members. If it returns, \
             {sequel}."
        );
        confirm(yes, stake)?;
        self.orders.forget.insert(seat);
        self.reply_to_order(format!("removing {name}"), turn);
        Ok(())
    }

    /// This is `forget` in a group. Its live members drop an absent seat from their rosters unasked,
    /// so all that is left is the seat's folder.
    fn find_free_seat(&mut self, name: String, yes: bool, turn: &mut Turn) -> Result<(), Refusal> {
        let heard = self.hear(turn);
        let facts = heard.facts();
        if !facts.seat().is_synced() {
            return Err(Refusal::NotSynced(name));
        }
        if facts.seats().any(|seat| seat.name == name) {
            return Err(Refusal::StillHeld(name));
        }
        turn.ask(Step::Lease(LeaseOp::Borrow { only: None }), Next::FreeSeatsTaken { name, yes });
        Ok(())
    }

    pub(super) fn retire(
        &mut self,
        name: &str,
        found: Found,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let Found::Taken(free) = found else { return Err(Refusal::VolumeBusy) };
        if !free.iter().any(|seat| seat.folder == name) {
            return Err(Refusal::NoFreeSeat(name.into()));
        }
        confirm(
            yes,
            format!(
                "This sets the seat {name} aside. A task that needs a seat here then takes a full copy."
            ),
        )?;
        self.retiring = Some(name.into());
        turn.run(seat::retire(name));
        turn.then(Next::Reply(format!("set aside the seat {name}")));
        Ok(())
    }
}

fn describe(seat: &SeatState) -> String {
    match (seat.position(), &seat.data) {
        (Some(position), _) => format!("{} (at position {position})", seat.name),
        (None, Data::Empty | Data::Prepared | Data::Lost) => format!("{} (empty)", seat.name),
        (None, _) => format!("{} (position unknown)", seat.name),
    }
}
