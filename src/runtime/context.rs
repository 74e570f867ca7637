//! What a task has under any driver: its processes, and the user's hooks and sidecars.

use std::net::IpAddr;
use std::time::Duration;

use crate::config::Identity;
use crate::hooks::HookRunner;
use crate::process::{Supervisor, User};

#[derive(Clone)]
pub struct TaskContext {
    pub supervisor: Supervisor,
    pub hooks: HookRunner,
    pub user: Option<User>,
    pub stop_timeout: Duration,
}

/// What a task's children are told of it.
pub(super) struct ChildEnv<'a> {
    pub name: &'a str,
    pub role: &'static str,
    pub peers: Vec<IpAddr>,
}

impl TaskContext {
    pub(super) fn set_child_env(&self, identity: &Identity, env: ChildEnv) {
        let peers: Vec<String> = env.peers.iter().map(ToString::to_string).collect();
        self.supervisor.set_variables([
            ("SLOTINIT_NAME", env.name.into()),
            ("SLOTINIT_SLOT", identity.slot.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("SLOTINIT_ROLE", env.role.into()),
            ("SLOTINIT_PEER_ADDRESSES", peers.join(",")),
        ]);
    }
}
