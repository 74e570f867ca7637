//! Running the user's `/docker-entrypoint-initdb.d`, as an engine's official image does.

use std::process::{Command, Stdio};

/// `script` is the driver's own part, which follows `init_scripts.sh`.
pub fn command(script: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.arg("-c").arg([include_str!("init_scripts.sh"), script].concat());
    bash.arg("slotinit").stdin(Stdio::null());
    bash
}
