//! The plain init: one child, no runtime and no thread.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::reap::{ReapResult, reap};
use super::signals::Queue;
use super::spawn::{cannot_run, in_foreground};
use super::tree::signal_everyone;
use super::{Exit, Signal, SignalPolicy, Spawn, User};
use crate::core::timing;
use crate::error::FatalError;

/// Runs `argv`, relays signals to it, and returns once it and all that it left behind are gone.
pub fn run(
    argv: &[OsString],
    policy: &SignalPolicy,
    user: Option<User>,
    stop_timeout: Duration,
) -> Result<Exit, FatalError> {
    let signals = Queue::open(policy).map_err(FatalError::internal("take over signals"))?;
    let had_terminal = in_foreground();
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    // The child must get this process's own environment, so that LISTEN_PID can change in place.
    if let Some(user) = &user {
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var("HOME", &user.home) };
    }
    pass_on_listen_pid(&mut command);
    // SAFETY: there is no other thread, and the environment is as it will stay.
    let child =
        unsafe { Spawn { user, terminal: true, ..Spawn::default() }.start_plainly(command) }
            .map_err(|error| cannot_run(&argv[0], &error))?;
    log::debug!("started {:?} as process {child}", argv[0]);
    let _ = std::env::set_current_dir("/");
    close_inherited_descriptors();

    let exit = supervise(&signals, policy, child);
    if had_terminal {
        let _ = nix::unistd::tcsetpgrp(std::io::stdin(), nix::unistd::getpgrp());
    }
    end_the_rest(&signals, stop_timeout);
    Ok(exit)
}

fn supervise(signals: &Queue, policy: &SignalPolicy, child: i32) -> Exit {
    loop {
        let mut exit = None;
        let left = reap(|pid, status| {
            if pid == child {
                exit.get_or_insert(status);
            }
        });
        let limit = match exit {
            Some(exit) => return exit,
            None if left == ReapResult::MoreDead => Duration::ZERO,
            None => Duration::MAX,
        };
        if let Some(signal) = signals.wait(limit).and_then(|signal| policy.rewrite(signal)) {
            policy.forward(signal, child);
        }
    }
}

/// The kernel kills whatever outlives PID 1, so orphans get their TERM and their time first.
fn end_the_rest(signals: &Queue, stop_timeout: Duration) {
    if await_nobody(signals, Duration::ZERO) {
        return;
    }
    signal_everyone(Signal::TERM);
    if await_nobody(signals, stop_timeout) {
        return;
    }
    log::warn!("killing the processes that outlasted SLOTINIT_STOP_TIMEOUT");
    let deadline = Instant::now() + timing::KILL;
    while Instant::now() < deadline {
        signal_everyone(Signal::KILL);
        if await_nobody(signals, timing::KILL_AGAIN) {
            return;
        }
    }
}

fn await_nobody(signals: &Queue, limit: Duration) -> bool {
    let start = Instant::now();
    loop {
        match (reap(|_, _| {}), limit.checked_sub(start.elapsed())) {
            (ReapResult::Nobody, _) => return true,
            (_, None) => return false,
            (ReapResult::MoreDead, _) => {}
            (ReapResult::Living, Some(rest)) => drop(signals.wait(rest)),
        }
    }
}

/// Socket activation gives descriptors to the one process that LISTEN_PID names.
fn pass_on_listen_pid(command: &mut Command) {
    const ROOM: &str = "0000000000";
    if std::env::var("LISTEN_PID") != Ok(std::process::id().to_string()) {
        return;
    }
    // SAFETY: there is no other thread. getenv returns the writable copy of ROOM that set_var
    // made, with its NUL; a process id has at most seven digits. The closure does not allocate.
    unsafe {
        std::env::set_var("LISTEN_PID", ROOM);
        command.pre_exec(|| {
            let value = libc::getenv(c"LISTEN_PID".as_ptr()).cast::<u8>();
            let mut value = std::slice::from_raw_parts_mut(value, ROOM.len());
            write!(value, "{}\0", std::process::id())
        });
    }
}

/// A pipe or socket that was meant for the child must close when the child closes it.
fn close_inherited_descriptors() {
    // SAFETY: the plain init has no descriptor of its own, so nothing here owns any of these.
    unsafe {
        // Linux has this call from 5.9 on.
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            (3..1024).for_each(|descriptor| _ = libc::close(descriptor));
        }
    }
}
