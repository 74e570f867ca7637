//! The real sidecars and hooks, as an agent drives them.

use super::TaskContext;
use super::world::{ChildEnv, Hands};
use crate::config::companions::HookPoint;
use crate::process::Spawn;
use crate::storage::{SeatDir, Vanished};

impl Hands<SeatDir> for TaskContext {
    fn describe(&self, briefing: ChildEnv) {
        let text = |value: Option<String>| value.unwrap_or_default();
        let peers: Vec<String> = briefing.peers.iter().map(ToString::to_string).collect();
        self.supervisor.set_variables([
            ("SLOTINIT_NAME", briefing.name.into()),
            ("SLOTINIT_SLOT", text(briefing.slot.map(ToString::to_string))),
            ("SLOTINIT_ROLE", briefing.role.into()),
            ("SLOTINIT_PEER_ADDRESSES", peers.join(",")),
        ]);
    }

    async fn before_start(&self, seat: &SeatDir) -> Result<(), String> {
        self.crew
            .hook(HookPoint::BeforeStart, seat.spawn())
            .await
            .map_err(|error| error.to_string())
    }

    fn engine_started(&self, seat: &SeatDir) {
        self.crew.engine_started(seat.spawn());
    }

    fn bootstrapped(&self) {
        self.crew.bootstrapped();
    }

    async fn announce(&self, moment: HookPoint) {
        self.crew.announce(moment).await;
    }

    async fn engine_stopped(&self) -> Result<(), String> {
        let gone = self.crew.engine_stopped().await;
        gone.then_some(())
            .ok_or_else(|| "a process on the volume cannot be killed. Check the volume".into())
    }

    fn set_primary(&self, primary: bool) -> bool {
        self.crew.set_primary(primary);
        self.crew.is_on_duty()
    }

    async fn resign(&self) {
        self.crew.resign().await;
    }

    fn fences(&self) -> bool {
        self.crew.has(HookPoint::Fence)
    }

    async fn fence(&self, vanished: &Vanished) -> Result<(), String> {
        let slot = vanished.holder.as_ref().and_then(|holder| holder.slot.as_ref());
        let variables = vec![
            ("SLOTINIT_VANISHED_NAME", vanished.name()),
            ("SLOTINIT_VANISHED_SLOT", slot.map(ToString::to_string).unwrap_or_default()),
            ("SLOTINIT_VANISHED_LEASE", vanished.number.to_string()),
        ];
        self.crew
            .hook(HookPoint::Fence, Spawn { variables, ..Spawn::default() })
            .await
            .map_err(|error| error.to_string())
    }
}
