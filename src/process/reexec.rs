//! Running this binary again, in one of its inner roles.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::spawn::cannot_run;
use crate::error::FatalError;

/// The name under which this binary only becomes another program.
pub const EXEC: &str = "slotinit-exec";

/// The same, with the file that its first argument names as that program's input.
pub const EXEC_ON_FILE: &str = "slotinit-exec-on-file";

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

/// Does the same, and gives the program a file as its input.
pub fn reexec_on_file(input: &Path, argv: &[impl AsRef<OsStr>]) -> Command {
    let mut command = myself(EXEC_ON_FILE);
    command.arg(input).args(argv);
    command
}

/// The other half of [`reexec`]. It returns only if the program cannot be run.
pub fn exec(argv: &[OsString], input: Option<&OsString>) -> FatalError {
    let Some((program, args)) = argv.split_first() else {
        return FatalError::Usage("there is no command to run".into());
    };
    super::release_signals();
    let mut command = Command::new(program);
    match input.map(File::open) {
        Some(Ok(file)) => _ = command.stdin(file),
        Some(Err(error)) => return FatalError::internal("open the command's input")(error),
        None => {}
    }
    cannot_run(program, &command.args(args).exec())
}
