//! Starting a child with a deliberate identity, process group and signal state.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CloneFlags, clone};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::{prctl, signal};
use nix::unistd::{self, Pid};

use super::User;
use crate::error::FatalError;

#[derive(Clone, Default)]
pub struct Spawn {
    pub user: Option<User>,
    /// A locked file that the child inherits. The lock then outlasts slotinit's own death,
    /// which closes slotinit's descriptors before the kernel gets to its children.
    pub lease: Option<Arc<File>>,
    pub variables: Vec<(&'static str, String)>,
    /// Give the child the terminal, if there is one.
    pub terminal: bool,
    pub scope: KillScope,
}

/// Whose fate a child's process group shares.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum KillScope {
    /// It is frozen and killed for the lease, and killed when the engine stops.
    #[default]
    Engine,
    /// It is frozen and killed for the lease only.
    Lease,
    /// It is neither frozen nor killed for the lease.
    None,
}

/// The bytes of stack for a child that shares this process's memory. Few of them are ever touched.
const CHILD_STACK: usize = 256 << 10;

/// The limit on open files that slotinit was started with, if it has raised its own.
static FILE_LIMIT: OnceLock<(u64, u64)> = OnceLock::new();

/// Returns how many files slotinit may open. Children keep the old limit.
pub fn raise_file_limit() -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return 1024 };
    FILE_LIMIT.get_or_init(|| (soft, hard));
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard)
}

/// Lets other processes go first. Later threads and children inherit that.
pub fn lower_priority() {
    // SAFETY: the call takes a number, and touches no memory.
    unsafe { libc::nice(10) };
}

impl Spawn {
    /// Call this on the main thread only: a child's death signal follows the thread that forked it.
    pub(super) fn start(&self, command: Command) -> Result<i32, FatalError> {
        Ok(self.start_unsupervised(command)?.id() as i32)
    }

    /// The same in a process that has no supervisor, and so waits for its children itself.
    pub fn start_unsupervised(&self, mut command: Command) -> Result<Child, FatalError> {
        let has_home = command.get_envs().any(|(name, _)| name == "HOME");
        if let Some(user) = &self.user
            && !has_home
        {
            command.env("HOME", &user.home);
        }
        command.envs(self.variables.clone());
        self.prepare(&mut command, Some(unistd::getpid()));
        command.spawn().map_err(|error| cannot_run(command.get_program(), &error))
    }

    /// Starts the plain init's child, which may outlive it. Until its exec the child borrows this
    /// process's memory, as a fork would take a tenth of a short run. If the exec fails, the child
    /// says why, and ends with the status that a shell would give.
    ///
    /// # Safety
    ///
    /// This process must have no other thread, and must not change its environment afterwards.
    pub(super) unsafe fn start_plainly(&self, mut command: Command) -> io::Result<i32> {
        self.prepare(&mut command, None);
        // The C library copies the arguments to the stack to run a script that has no `#!`.
        let mut stack = vec![0; CHILD_STACK + size_of::<usize>() * command.get_args().len()];
        let child = Box::new(|| {
            let error = command.exec();
            let failure = cannot_run(command.get_program(), &error);
            log::error!("{failure}");
            failure.exit_code().into()
        });
        let mut flags = CloneFlags::CLONE_VFORK;
        // A change of user in shared memory would close /proc/1/fd even to the container's root.
        flags.set(CloneFlags::CLONE_VM, self.user.is_none());
        // SAFETY: the only thread is suspended until the child's exec or end, so the child can use
        // the memory as that thread would. The exec leaves the environment locked for reading.
        Ok(unsafe { clone(child, &mut stack, flags, Some(libc::SIGCHLD)) }?.as_raw())
    }

    /// The child dies with its `parent`, if it is given one.
    fn prepare(&self, command: &mut Command, parent: Option<Pid>) {
        let this = self.clone();
        let file_limit = FILE_LIMIT.get().copied();
        let take_terminal = self.terminal && in_foreground();
        let prepare = move || {
            if take_terminal {
                // TTOU is still blocked here. Without a terminal the child just lacks job control.
                let _ = unistd::tcsetpgrp(io::stdin(), unistd::getpid());
            }
            if let Some(lease) = &this.lease {
                fcntl(lease, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            if let Some((soft, hard)) = file_limit {
                setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            }
            if let Some(user) = &this.user {
                user.assume()?;
            }
            if let Some(parent) = parent {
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
    }
}

pub(super) fn cannot_run(program: &OsStr, error: &io::Error) -> FatalError {
    if error.kind() == io::ErrorKind::NotFound {
        FatalError::NotFound(format!("cannot find {program:?}. Check its name and PATH"))
    } else {
        FatalError::CannotRun(format!("cannot run {program:?}: {error}"))
    }
}

pub(super) fn in_foreground() -> bool {
    unistd::tcgetpgrp(io::stdin()) == Ok(unistd::getpgrp())
}
