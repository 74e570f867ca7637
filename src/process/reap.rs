//! Collecting the statuses of dead children.

pub use crate::core::exit::Exit;

use nix::errno::Errno;

/// What remains after one batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReapResult {
    Nobody,
    Living,
    /// The batch was full: call again without waiting for a signal.
    MoreDead,
}

/// Reaps one batch, which is bounded so that a storm of orphans cannot starve a stop signal.
pub(super) fn reap(mut died: impl FnMut(i32, Exit)) -> ReapResult {
    for _ in 0..256 {
        let mut status = 0;
        // nix's waitpid loses the status of a death by a real-time signal.
        // SAFETY: `status` outlives the call.
        match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) }) {
            Ok(0) => return ReapResult::Living,
            Ok(pid) if libc::WIFSIGNALED(status) => {
                died(pid, Exit(128 + libc::WTERMSIG(status) as u8));
            }
            Ok(pid) => died(pid, Exit(libc::WEXITSTATUS(status) as u8)),
            Err(Errno::EINTR) => {}
            Err(_) => return ReapResult::Nobody,
        }
    }
    ReapResult::MoreDead
}
