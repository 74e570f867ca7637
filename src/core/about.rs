//! What a task tells its peers only so that people can read it. No choice depends on it.

use super::backup::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct About {
    /// What people call the machine that runs the task.
    pub host: String,
    /// On Swarm, the name of the task's container.
    pub container: Option<String>,
    pub slotinit_version: String,
    pub started: Time,
    /// It differs between the tasks of two deploys, if their commands, variables or files do.
    pub settings: Option<String>,
    /// The stack has traded some of the engine's safety for speed.
    pub allows_unsafe: bool,
    /// `None` until the volume has been measured.
    pub disk: Option<Disk>,
    /// The hash of what the task answers on `/events`.
    pub timeline: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    pub free_bytes: u64,
    pub total_bytes: u64,
    pub is_shared: bool,
}

impl About {
    /// Swarm names a container `SERVICE.SLOT.ID`.
    pub fn service(&self) -> Option<&str> {
        self.container.as_ref()?.rsplitn(3, '.').nth(2)
    }
}
