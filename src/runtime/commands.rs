//! The operator's commands. They arrive through the local socket only, and run between steps.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::world::{Link, World};
use super::{Agent, Setback, takeover};
use crate::core::{Data, Facts, Reason, SeatId, SeatState};
use crate::engines::{Capability, Driver};
use crate::storage::{Change, Kind, Volume};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub action: Action,
    /// Without it, a command that can lose data only says what is at stake.
    pub yes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Without names, it consents to a takeover.
    Recover {
        without: Vec<String>,
    },
    Handover {
        name: Option<String>,
    },
    Adopt,
    Discard,
    Forget {
        name: String,
    },
    Prune,
}

/// What was done, or why nothing was.
pub type Reply = Result<String, String>;

impl<W: World> Agent<W> {
    pub(super) async fn obey(&mut self, Command { action, yes }: Command) -> Reply {
        let feat = match &action {
            Action::Adopt => Some(Capability::Adopt),
            Action::Handover { .. } => Some(Capability::HandOver),
            Action::Recover { without } if !without.is_empty() => Some(Capability::Recover),
            _ => None,
        };
        if let Some(why) = feat.and_then(|feat| self.driver.cannot(feat)) {
            return Err(why.into());
        }
        let done = match &action {
            Action::Recover { without } if without.is_empty() => {
                takeover::by_command(&self.volume, yes).await
            }
            _ if self.held.is_empty() => {
                Err("this task has no seat. Run the command in another task".into())
            }
            Action::Handover { name } => self.hand_over(name.as_deref()),
            Action::Recover { without } => self.recover(without, yes),
            Action::Adopt => self.order_adoption(),
            Action::Discard => self.discard(yes).await,
            Action::Forget { name } if self.config.policy.keeps_absent() => {
                self.order_removal(name, yes).await
            }
            Action::Forget { name } => self.forget(name, yes).await,
            Action::Prune => self.prune(yes).await,
        }?;
        tracing::warn!("on the operator's command: {done}");
        self.setbacks = Default::default();
        Ok(done)
    }

    fn recover(&mut self, names: &[String], yes: bool) -> Reply {
        let (without, stake) = self.with_facts(&self.link.heard(), |facts| {
            if let Some(live) = facts.working() {
                return Err(format!("there is nothing to recover: {} is live", live.name));
            }
            let without = names.iter().map(|name| resolve(facts, name)).collect::<Result<BTreeSet<_>, _>>()?;
            if facts.can_elect() {
                return Err("a majority is here with its data, so the engine elects a leader unaided, and \
                     force could only lose writes. If a member's data is damaged, run `slotinit discard` \
                     there first".into());
            }
            let rest: Vec<String> = facts.seats().filter(|seat| !without.contains(&seat.id)).map(describe).collect();
            let choice = match facts.policy.options() {
                Some(_) => "one of these, which it cannot compare. So the others' last writes may be missing too",
                None => "the freshest of",
            };
            let stake = format!(
                "Writes that only {} has will be missing from the cluster. If it returns, its data \
                 is set aside.\nMake sure that it is not running out of sight, or there will be two \
                 clusters.\nThe cluster restarts from {choice}: {}.",
                names.join(" or "),
                rest.join(", ")
            );
            Ok((without, stake))
        })?;
        confirm(yes, &stake)?;
        self.orders.without.extend(without);
        self.ordered_at = self.link.now();
        Ok(format!(
            "recovering without {}. Follow it with `slotinit status --watch`",
            names.join(", ")
        ))
    }

    fn order_adoption(&mut self) -> Reply {
        let stray: Vec<String> = self.with_facts(&self.link.heard(), |facts| {
            facts
                .seats()
                .filter(|seat| seat.data == Data::Stray)
                .map(|seat| seat.name.clone())
                .collect()
        });
        if stray.is_empty() {
            return Err("no task here has data to adopt".into());
        }
        (self.orders.adopt, self.ordered_at) = (true, self.link.now());
        Ok(format!(
            "adopting the data of {}. Follow it with `slotinit status --watch`",
            stray.join(", ")
        ))
    }

    async fn discard(&mut self, yes: bool) -> Reply {
        let own = &self.held[0];
        let (name, me) = (own.record.name.clone(), own.facts());
        if me.data == Data::Stray && !me.is_running() {
            return Err("this data is in no seat yet. Run `slotinit adopt` first".into());
        }
        let room = self.volume.room(&own.seat).await.map_err(|error| error.to_string())?;
        // A copy of a seat, or another cluster's, starts over. Any other still owes its promises.
        let anew = matches!(self.voice.reason, Reason::Twin { .. } | Reason::Foreign { .. })
            || (own.record.cluster_name != self.config.cluster
                || own.record.driver != self.config.driver);
        let mut record = if anew { self.new_record(name.clone()) } else { own.record.clone() };
        let (others, has_stand_ins) = self.with_facts(&self.link.heard(), |facts| {
            (facts.live().any(|seat| seat.id != me.id), facts.can_do_without_me())
        });
        // A member that has halted is on one side of a split, which the operator is ending.
        let is_needed = me.may_be_live() && !self.halted && !me.membership.roster.is_empty();
        if is_needed && self.config.policy.keeps_absent() {
            if !has_stand_ins {
                return Err(format!(
                    "without {name}, too few members are synced to be a majority, and the cluster \
                     would stop. Bring the others back first, or `slotinit forget` those that are gone"
                ));
            }
            self.driver.can_spare(me.id).await?;
        }
        let outlook = if others {
            "It then takes a full copy from a live member."
        } else {
            "No other member is live, so writes that only this seat has will be missing from the cluster."
        };
        let (data, free) = (ByteSize(room.data), ByteSize(room.free));
        confirm(
            yes,
            &format!(
                "This sets aside the data of {}: {data}, with {free} free.\n{outlook}",
                describe(&me)
            ),
        )?;

        record.membership = record.membership.without_data();
        // An engine with a list takes a voter back only as a new seat.
        if self.config.policy.has_voters() {
            record.seat = SeatId(self.link.random());
        }
        (self.proposal, self.remembers_cluster) = (None, false);
        self.stop_engine(self.config.stop_timeout).await?;
        self.set_aside(record).await?;
        Ok(format!("set aside the data of {name}"))
    }

    /// Live members drop an absent seat from their rosters unasked. What is left is its folder.
    async fn forget(&mut self, name: &str, yes: bool) -> Reply {
        self.with_facts(&self.link.heard(), |facts| match facts.seats().find(|seat| seat.name == name) {
            _ if !self.held[0].facts().is_synced() => Err(format!(
                "run this on a synced member. To start a cluster without {name}, use `slotinit recover`"
            )),
            Some(_) => Err(format!("a task still holds {name}. Scale the service down first")),
            None => Ok(()),
        })?;
        let free = self.volume.borrow(None).await.map_err(|error| error.to_string())?;
        let mut free = free.ok_or("the volume is busy. Try again")?.into_iter();
        let Some(seat) = free.find(|seat| seat.name == name) else {
            return Err(format!(
                "this volume has no free seat named {name}. `slotinit status` lists them"
            ));
        };
        drop(free);
        confirm(
            yes,
            &format!(
                "This sets the seat {name} aside. A task that needs a seat here then takes a full copy."
            ),
        )?;
        self.volume.change(&seat.seat, Change::Retire).await.map_err(|error| error.to_string())?;
        Ok(format!("set aside the seat {name}"))
    }

    async fn prune(&mut self, yes: bool) -> Reply {
        let mut aside = self.volume.inventory().await.map_err(|error| error.to_string())?;
        aside.retain(|stored| stored.kind == Kind::SetAside);
        if aside.is_empty() {
            return Ok("nothing is set aside on this volume".into());
        }
        let list: Vec<String> = aside
            .iter()
            .map(|stored| format!("{} ({})", stored.path, ByteSize(stored.bytes)))
            .collect();
        confirm(
            yes,
            &format!(
                "This deletes data that may hold writes which the cluster lacks:\n{}",
                list.join("\n")
            ),
        )?;
        for stored in &aside {
            self.volume.prune(&stored.name).await.map_err(|error| error.to_string())?;
        }
        Ok(format!("deleted {}", list.join(", ")))
    }
}

pub(super) fn confirm(yes: bool, stake: &str) -> Result<(), String> {
    if yes { Ok(()) } else { Err(format!("{stake}\nNothing has changed. Add --yes to go ahead.")) }
}

/// Takes `NAME`, `ID` or `NAME@ID`. A wiped disk has its old name again, so a plain name means
/// the absent seat before the present one.
pub(super) fn resolve(facts: &Facts, text: &str) -> Result<SeatId, String> {
    let listed: Vec<_> = facts.seats().flat_map(SeatState::known_members).collect();
    let mut known: BTreeMap<SeatId, (&str, bool)> =
        listed.iter().map(|(id, name)| (*id, (name.as_str(), true))).collect();
    known.extend(facts.seats().map(|seat| (seat.id, (seat.name.as_str(), false))));
    let named = |absent_only: bool| -> Vec<SeatId> {
        let fits = |id: &SeatId, name: &str| {
            [name.to_owned(), id.to_string(), format!("{name}@{id}")]
                .iter()
                .any(|form| form.eq_ignore_ascii_case(text))
        };
        known
            .iter()
            .filter(|(id, (name, absent))| fits(id, name) && (*absent || !absent_only))
            .map(|(id, _)| *id)
            .collect()
    };
    match (&named(true)[..], &named(false)[..]) {
        ([id], _) | ([], [id]) => Ok(*id),
        (_, matches) => {
            let all: Vec<String> =
                known.iter().map(|(id, (name, _))| format!("{name}@{id}")).collect();
            let fault = if matches.is_empty() { "no seat is" } else { "several seats are" };
            Err(format!("{fault} named {text}. Use one of: {}", all.join(", ")))
        }
    }
}

fn describe(seat: &SeatState) -> String {
    match (seat.position(), &seat.data) {
        (Some(position), _) => format!("{} (at position {position})", seat.name),
        (None, Data::Empty | Data::Prepared | Data::Lost) => format!("{} (empty)", seat.name),
        (None, _) => format!("{} (position unknown)", seat.name),
    }
}

impl From<Setback> for String {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Retry(reason) => reason.explain().text,
            Setback::Fatal(failure) => failure.to_string(),
            Setback::GiveUp(exit) => exit.to_string(),
        }
    }
}
