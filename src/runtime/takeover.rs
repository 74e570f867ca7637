//! Consent to an unclean takeover: the operator's, or the fence hook's.

use std::time::Duration;

use super::commands::{Reply, confirm};
use super::world::Hands;
use crate::core::Reason;
use crate::core::timing;
use crate::storage::Volume;

/// The last failure of the fence hook, and when to run it again.
#[derive(Default)]
pub(super) struct Fencing(Option<(Reason, Duration)>);

impl Fencing {
    /// Runs the hook for each holder that has vanished. Returns the reason if it is in the way.
    pub async fn tend<V: Volume>(
        &mut self,
        volume: &V,
        hands: &impl Hands<V::Seat>,
        now: impl Fn() -> Duration,
    ) -> Option<Reason> {
        if !hands.fences() {
            return None;
        }
        let mut vanished = volume.vanished().await.ok()?;
        // One that this task cannot see or name may be alive and well.
        vanished.retain(|it| !it.unseen && it.holder.is_some());
        let waits = self.0.as_ref().is_some_and(|(_, next)| now() < *next);
        if vanished.is_empty() || !waits {
            self.0 = None;
        }
        for it in vanished.iter().filter(|_| !waits) {
            let outcome = match hands.fence(it).await {
                Ok(()) => volume.consent(it).await.map_err(|error| error.to_string()),
                failed => failed,
            };
            if let Err(why) = outcome {
                self.0 = Some((
                    Reason::FenceFailed { holder: it.name(), why },
                    now() + timing::FENCE_AGAIN,
                ));
            }
        }
        self.0.as_ref().map(|(reason, _)| reason.clone())
    }
}

/// `slotinit recover`, without names.
pub(super) async fn by_command(volume: &impl Volume, yes: bool) -> Reply {
    let vanished = volume.vanished().await.map_err(|error| error.to_string())?;
    if vanished.is_empty() {
        return Err("no takeover waits for consent here. To start a cluster although seats are \
                    missing, name them with --without"
            .into());
    }
    let holders = vanished.iter().map(|it| it.name()).collect::<Vec<_>>().join(" and ");
    confirm(
        yes,
        &format!(
            "This takes the seat of {holders}. Make sure that it does not run out of sight, or there will be two writers."
        ),
    )?;
    for it in &vanished {
        volume.consent(it).await.map_err(|error| error.to_string())?;
    }
    Ok(format!("taking over from {holders}"))
}
