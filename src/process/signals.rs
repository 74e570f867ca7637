//! Receiving and sending signals. They are plain numbers, as nix has no real-time ones.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::time::TimeSpec;
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

impl Signal {
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    pub const QUIT: Self = Self(libc::SIGQUIT);
    pub const USR1: Self = Self(libc::SIGUSR1);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub(super) const CONT: Self = Self(libc::SIGCONT);

    /// Images use all three as their `STOPSIGNAL`.
    pub(super) fn means_stop(self) -> bool {
        matches!(self.0, libc::SIGTERM | libc::SIGINT | libc::SIGQUIT)
    }

    /// Sends to a process, or to a group if `target` is negative. A failure is never fatal.
    pub fn send(self, target: i32) {
        // SAFETY: kill takes no pointers.
        match Errno::result(unsafe { libc::kill(target, self.0) }) {
            Ok(_) => log::debug!("sent signal {} to {target}", self.0),
            Err(Errno::ESRCH) => log::debug!("signal {}: {target} is gone", self.0),
            Err(error) => log::warn!(
                "cannot send signal {} to process {target}: {error}. \
                 A process of another user needs the container to keep CAP_KILL",
                self.0
            ),
        }
        // A stopped process acts on TERM only once it runs again.
        if self == Self::TERM {
            // SAFETY: as above.
            unsafe { libc::kill(target, Self::CONT.0) };
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no signal: use a name such as TERM, or a number")]
pub struct UnknownSignal(String);

impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(text: &str) -> Result<Self, UnknownSignal> {
        let upper = text.trim().to_ascii_uppercase();
        let named = format!("SIG{}", upper.trim_start_matches("SIG"));
        let number = named.parse::<nix::sys::signal::Signal>().map(|signal| signal as i32);
        match number.or_else(|_| upper.parse()) {
            Ok(number) if (0..=libc::SIGRTMAX()).contains(&number) => Ok(Self(number)),
            _ => Err(UnknownSignal(text.into())),
        }
    }
}

/// How signals reach the main child.
#[derive(Clone, Debug, Default)]
pub struct SignalPolicy {
    /// Signal the child's whole process group.
    pub group: bool,
    /// Pairs of (received, sent). Sending 0 drops the signal.
    pub rewrites: Vec<(Signal, Signal)>,
    /// The signal that slotinit itself gets when its parent dies.
    pub parent_death: Option<Signal>,
    /// A stop signal begins the stop also if it is rewritten to another kind.
    pub rewrites_stop: bool,
}

impl SignalPolicy {
    /// Rewrites once: the result is not looked up again.
    pub(super) fn rewrite(&self, signal: Signal) -> Option<Signal> {
        let rewrite = self.rewrites.iter().rev().find(|(from, _)| *from == signal);
        Some(rewrite.map_or(signal, |(_, to)| *to)).filter(|signal| signal.0 != 0)
    }

    pub(super) fn forward(&self, signal: Signal, child: i32) {
        signal.send(if self.group { -child } else { child });
    }
}

/// The kernel drops a signal that PID 1 has no handler for, but keeps a blocked one pending.
pub fn hold_signals() {
    let _ = SigSet::all().thread_set_mask();
}

pub fn release_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Makes this process the reaper of its descendants' orphans, and returns the signals to catch.
fn take_over(policy: &SignalPolicy) -> io::Result<impl Iterator<Item = i32> + use<>> {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
    const FAULTS: [i32; 6] = [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];
    // PID 1 is that already, and some emulators of other processors refuse the call.
    if std::process::id() != 1 {
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    if let Some(signal) = policy.parent_death {
        // SAFETY: this prctl option takes a number.
        Errno::result(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal.0) })?;
    }
    Ok((1..32)
        .filter(|signal| !FAULTS.contains(signal) && ![SIGKILL, SIGSTOP].contains(signal))
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX()))
}

/// The child gets neither CHLD, nor what our own write to a pipe or a terminal has raised.
fn for_child(info: libc::siginfo_t) -> Option<Signal> {
    let is_ours = match info.si_signo {
        libc::SIGCHLD | libc::SIGTTOU => true,
        // SAFETY: the kernel fills in the sender of every PIPE.
        libc::SIGPIPE => unsafe { info.si_pid() == std::process::id() as i32 },
        _ => false,
    };
    if is_ours { None } else { Some(Signal(info.si_signo)) }
}

/// Every catchable signal, for a process that waits for nothing else. They stay held, since
/// installing their handlers would take a quarter of a short run.
pub(super) struct Queue(());

impl Queue {
    pub fn open(policy: &SignalPolicy) -> io::Result<Self> {
        for signal in take_over(policy)? {
            // SAFETY: it installs no handler. An inherited "ignore" would reach the child, and on
            // CHLD would lose exit statuses.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(Self(()))
    }

    /// Waits for any signal, and returns it if it is for the child.
    pub fn wait(&self, limit: Duration) -> Option<Signal> {
        let all = SigSet::all();
        let limit = TimeSpec::from(limit.min(Duration::from_secs(u32::MAX.into())));
        // SAFETY: all zeroes are a valid siginfo, and each pointer is to a live value.
        let (number, info) = unsafe {
            let mut info = std::mem::zeroed();
            (libc::sigtimedwait(all.as_ref(), &mut info, limit.as_ref()), info)
        };
        if number > 0 { for_child(info) } else { None }
    }
}

/// The same for a runtime, behind a descriptor that is readable when one has arrived.
pub(super) struct Inbox(SignalDelivery<UnixStream, WithRawSiginfo>);

impl Inbox {
    pub fn open(policy: &SignalPolicy) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let delivery = SignalDelivery::with_pipe(read, write, WithRawSiginfo, take_over(policy)?)?;
        // With TTOU blocked, a terminal takes our log lines although the child is in front.
        SigSet::from(nix::sys::signal::SIGTTOU).thread_set_mask()?;
        Ok(Self(delivery))
    }

    /// What has arrived for the child.
    pub fn take(&mut self) -> Vec<Signal> {
        self.0.pending().filter_map(for_child).collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}
