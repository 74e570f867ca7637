//! Starting a child with a deliberate identity, process group and signal state.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::{prctl, signal};
use nix::unistd;

use super::User;
use crate::failure::Failure;

#[derive(Clone, Default)]
pub struct Spawn {
    pub user: Option<User>,
    /// A locked file that the child inherits. The lock then outlasts slotinit's own death,
    /// which closes slotinit's descriptors before the kernel gets to its children.
    pub lease: Option<Arc<File>>,
    /// Give the child the terminal, and let it outlive slotinit, as a plain init does.
    pub plain: bool,
}

impl Spawn {
    /// Call this on the main thread only: a child's death signal follows the thread that forked it.
    pub(super) fn start(&self, mut command: Command) -> Result<i32, Failure> {
        if let (Some(user), false) = (&self.user, self.plain) {
            command.env("HOME", &user.home);
        }
        let this = self.clone();
        let parent = unistd::getpid();
        let take_terminal = self.plain && in_foreground();
        let prepare = move || {
            if take_terminal {
                // TTOU is still blocked here. Without a terminal the child just lacks job control.
                let _ = unistd::tcsetpgrp(io::stdin(), unistd::getpid());
            }
            if let Some(lease) = &this.lease {
                fcntl(lease, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            if let Some(user) = &this.user {
                user.assume()?;
            }
            if !this.plain {
                // Set after the change of user, which clears it.
                prctl::set_pdeathsig(signal::SIGKILL)?;
                if unistd::getppid() != parent {
                    return Err(io::ErrorKind::BrokenPipe.into());
                }
            }
            // Exec resets our handlers, but would keep the mask.
            Ok(signal::SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: the closure makes system calls only. It does not allocate or take locks.
        unsafe { command.process_group(0).pre_exec(prepare) };
        command.spawn().map(|child| child.id() as i32).map_err(|error| {
            let program = command.get_program();
            if error.kind() == io::ErrorKind::NotFound {
                Failure::NotFound(format!("cannot find {program:?}. Check its name and PATH"))
            } else {
                Failure::CannotRun(format!("cannot run {program:?}: {error}"))
            }
        })
    }
}

pub(super) fn in_foreground() -> bool {
    unistd::tcgetpgrp(io::stdin()) == Ok(unistd::getpgrp())
}
