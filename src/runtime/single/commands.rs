//! The operator's commands under `single`.

use tokio::time::{sleep, timeout};

use super::Single;
use crate::core::timing;
use crate::runtime::commands::{Action, Command, Reply, confirm};
use crate::runtime::takeover;

impl Single {
    pub(super) async fn obey(&mut self, Command { action, yes }: Command) -> Reply {
        let done = match action {
            Action::Handover { name } => self.hand_over(name).await,
            Action::Recover { without } if without.is_empty() => self.recover(yes).await,
            Action::Recover { .. } => Err("this driver has one seat. Leave out --without".into()),
            _ => Err("this command is for clusters, and the driver is `single`".into()),
        }?;
        tracing::warn!("on the operator's command: {done}");
        Ok(done)
    }

    async fn recover(&mut self, yes: bool) -> Reply {
        let has_objection = self.objection_to_volume().is_some();
        let Some(holding) = &mut self.holding else {
            return takeover::by_command(&self.volume, yes).await;
        };
        let other = holding
            .refused_for
            .as_deref()
            .or(has_objection.then_some("any earlier task"))
            .ok_or("there is nothing to recover: this task has the seat")?;
        if self.seen.borrow().server().is_some() {
            return Err("the program runs on another volume. Stop that task first".into());
        }
        confirm(
            yes,
            &format!(
                "This runs the program on this task's volume, which lacks what {other} has saved."
            ),
        )?;
        (holding.refused_for, self.trusts_volume) = (None, true);
        Ok("running the program on this volume".into())
    }

    /// Without a name, the holder gives the seat to any standby, and a standby takes it.
    async fn hand_over(&mut self, name: Option<String>) -> Reply {
        let me = &self.setup.settings.identity.name;
        let to_me = name.as_ref().map(|name| name.eq_ignore_ascii_case(me));
        let Some(holding) = &self.holding else {
            let claim = self.own.borrow().holder.clone();
            let (_, stamp) = claim.ok_or("no task holds the seat just now")?;
            if to_me == Some(false) {
                return Err(format!(
                    "run this in {}, or in the task that is to take over",
                    stamp.holder.name
                ));
            }
            self.ask = Some(stamp.tenure);
            return Ok(format!("asking {} for the seat", stamp.holder.name));
        };
        if to_me == Some(true) {
            return Ok(format!("{me} has the seat already"));
        }
        let (seat, name) = (&holding.seat, name.unwrap_or_default());
        let absent = format!(
            "no such standby has asked for the seat, so {me} keeps it. `slotinit status` lists them"
        );
        if name.len() > crate::config::LONGEST_NAME {
            return Err(absent);
        }
        seat.label(|holder| holder.successor = Some(name))
            .await
            .map_err(|error| error.to_string())?;
        let asked = async {
            while !seat.is_wanted() {
                sleep(timing::POLL).await;
            }
        };
        let asked = timeout(timing::HEIR, asked).await;
        seat.label(|holder| holder.successor = None).await.map_err(|error| error.to_string())?;
        asked
            .map(|()| "stopping the program, which a standby then starts".into())
            .map_err(|_| absent)
    }
}
