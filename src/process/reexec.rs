//! Running this binary again, in one of its inner roles.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::spawn::cannot_run;
use crate::error::FatalError;

/// The name under which this binary only becomes another program.
pub const EXEC: &str = "slotinit-exec";

/// This binary, with `role` as its name.
pub fn myself(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(role);
    command
}

/// A command for a program that may lie on the volume. A spawn waits for its exec, so a hung mount
/// would stall PID 1. With this binary in between, it stalls only the child.
pub fn reexec(argv: &[impl AsRef<OsStr>]) -> Command {
    let mut command = myself(EXEC);
    command.args(argv);
    command
}

/// The other half of [`reexec`]. It returns only if the program cannot be run.
pub fn exec(argv: &[OsString]) -> FatalError {
    let Some((program, args)) = argv.split_first() else {
        return FatalError::Usage("there is no command to run".into());
    };
    super::release_signals();
    cannot_run(program, &Command::new(program).args(args).exec())
}
