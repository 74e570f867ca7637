//! The init under a driver: many children, one reaper, on the async runtime.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SIGSTOP, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::reap::{ReapResult, reap};
use super::signals::Inbox;
use super::tree::descendants;
use super::{Exit, KillScope, Signal, SignalPolicy, Spawn};
use crate::background;
use crate::core::timing;
use crate::error::FatalError;

#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

struct Shared {
    children: Mutex<Children>,
    policy: SignalPolicy,
    /// The stop signal, as the main child is to get it.
    stop: watch::Sender<Option<Signal>>,
    /// True while there is no child at all, ours or adopted.
    alone: watch::Sender<bool>,
}

#[derive(Default)]
struct Children {
    unreaped: HashMap<i32, watch::Sender<Option<Exit>>>,
    /// The child that signals are relayed to.
    main: Option<i32>,
    /// The process groups that are not the engine's.
    scopes: BTreeMap<i32, KillScope>,
    /// What every child is told of this task.
    variables: BTreeMap<&'static str, String>,
    /// Nothing but a thaw may wake the engine.
    frozen: bool,
    /// How often the engine has been thawed.
    thaws: u64,
    /// The last kill did not finish.
    stuck: bool,
}

#[derive(Clone)]
pub struct Child {
    pid: i32,
    exit: watch::Receiver<Option<Exit>>,
}

impl Child {
    pub fn exit(&self) -> Option<Exit> {
        *self.exit.borrow()
    }

    pub async fn wait(&self) -> Exit {
        let exit = self.exit.clone().wait_for(Option::is_some).await.map(|exit| *exit);
        exit.ok().flatten().expect("the reaper drops a child only after it sent its status")
    }

    /// Does nothing once the child is reaped, when its number may be another's.
    pub fn signal(&self, signal: Signal) {
        if self.exit().is_none() {
            signal.send(self.pid);
        }
    }
}

fn read_output(mut output: File) -> Result<String, FatalError> {
    let mut bytes = Vec::new();
    let read = output.rewind().and_then(|()| output.read_to_end(&mut bytes));
    read.map_err(FatalError::internal("read a command's output"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Why a command with a time limit did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    CannotStart(FatalError),
    #[error("it did not end within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("it ended with {0}")]
    Failed(Exit),
    #[error(transparent)]
    OutputLost(FatalError),
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if self.0.exit().is_none() {
            Signal::KILL.send(-self.0.pid);
        }
    }
}

/// While it lives, the engine stands still for a backup. It never undoes a freeze for the lease.
pub struct Pause {
    supervisor: Supervisor,
    thaws: u64,
}

impl Pause {
    /// A thaw for the lease wakes the engine too.
    pub fn has_held(&self) -> bool {
        self.supervisor.children().thaws == self.thaws
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if !self.supervisor.children().frozen {
            self.supervisor.signal_all(KillScope::Lease, Signal::CONT);
        }
    }
}

impl Supervisor {
    /// It takes no signal and reaps no child, so a unit test can have one beside other tests.
    pub(crate) fn idle(policy: SignalPolicy) -> Self {
        Self(Arc::new(Shared {
            children: Mutex::default(),
            policy,
            stop: watch::Sender::new(None),
            alone: watch::Sender::new(false),
        }))
    }

    /// Needs a single-threaded runtime, so that no child is reaped before it is listed.
    pub fn start(policy: SignalPolicy) -> io::Result<Self> {
        let mut inbox = Inbox::open(&policy)?;
        let copy = inbox.as_fd().try_clone_to_owned()?;
        // SAFETY: the AsyncFd owns the descriptor, which so stays open and the same.
        let readable = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?;
        let this = Self::idle(policy);
        let supervisor = this.clone();
        background::spawn(async move {
            loop {
                inbox.take().into_iter().for_each(|signal| this.deliver(signal));
                if this.reap() == ReapResult::MoreDead {
                    tokio::task::yield_now().await;
                } else {
                    readable.readable().await.expect("the runtime is up").clear_ready();
                }
            }
        });
        Ok(supervisor)
    }

    /// Resolves once the stop signal has come.
    pub async fn stop_requested(&self) {
        let _ = self.0.stop.subscribe().wait_for(Option::is_some).await;
    }

    pub fn set_variables(&self, variables: impl IntoIterator<Item = (&'static str, String)>) {
        self.children().variables.extend(variables);
    }

    pub fn spawn(&self, mut command: Command, how: &Spawn) -> Result<Child, FatalError> {
        if self.children().frozen && how.scope != KillScope::None {
            return Err(FatalError::Volume("the lease is in doubt".into()));
        }
        command.envs(&self.children().variables).env("SLOTINIT_INSIDE", "1");
        let pid = how.start(command)?;
        let (sender, exit) = watch::channel(None);
        self.children().unreaped.insert(pid, sender);
        if how.scope != KillScope::Engine {
            self.children().scopes.insert(pid, how.scope);
        }
        self.0.alone.send_replace(false);
        Ok(Child { pid, exit })
    }

    /// Spawns the child that gets every signal but the stop signal.
    pub fn spawn_main(&self, command: Command, how: &Spawn) -> Result<Child, FatalError> {
        let child = self.spawn(command, how)?;
        self.children().main = Some(child.pid);
        Ok(child)
    }

    /// Runs a command to its end, and returns its stdout and stderr together.
    ///
    /// A kill is an error, since it says nothing about the data or settings that the command reads.
    pub async fn capture(
        &self,
        command: Command,
        how: &Spawn,
    ) -> Result<(Exit, String), FatalError> {
        let program = command.get_program().display().to_string();
        let (child, output) = self.spawn_captured(command, how)?;
        match child.wait().await {
            Exit::KILLED => Err(FatalError::Internal(format!(
                "{program} was killed before it ended. If that repeats, check the task's memory limit"
            ))),
            exit => Ok((exit, read_output(output)?)),
        }
    }

    /// Captures a command's output too. If the command outlasts `limit`, or this call is abandoned,
    /// its process group is killed.
    pub async fn capture_within(
        &self,
        command: Command,
        how: &Spawn,
        limit: Duration,
    ) -> Result<(Exit, String), RunError> {
        let (child, output) = self.spawn_captured(command, how).map_err(RunError::CannotStart)?;
        let child = KillOnDrop(child);
        let exit = timeout(limit, child.0.wait()).await.map_err(|_| RunError::TimedOut(limit))?;
        if exit == Exit::KILLED {
            return Err(RunError::Failed(exit));
        }
        Ok((exit, read_output(output).map_err(RunError::OutputLost)?))
    }

    fn spawn_captured(
        &self,
        mut command: Command,
        how: &Spawn,
    ) -> Result<(Child, File), FatalError> {
        let mut attach = || -> io::Result<File> {
            let output = File::from(memfd_create("slotinit", MFdFlags::MFD_CLOEXEC)?);
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
            Ok(output)
        };
        let output = attach().map_err(FatalError::internal("make room for a command's output"))?;
        Ok((self.spawn(command, how)?, output))
    }

    /// Runs a command that must end with 0 within `limit`. If it does not end, or this call is
    /// abandoned, its process group is killed.
    pub async fn run_within(
        &self,
        command: Command,
        how: &Spawn,
        limit: Duration,
    ) -> Result<(), RunError> {
        let child = KillOnDrop(self.spawn(command, how).map_err(RunError::CannotStart)?);
        match timeout(limit, child.0.wait()).await {
            Ok(exit) if exit.success() => Ok(()),
            Ok(exit) => Err(RunError::Failed(exit)),
            Err(_) => Err(RunError::TimedOut(limit)),
        }
    }

    /// Passes the stop signal on to the main child. If none has come, that is TERM.
    pub fn stop_main(&self) {
        let signal = self.0.stop.borrow().or(self.0.policy.rewrite(Signal::TERM));
        if let Some(signal) = signal {
            self.signal_main(signal);
        }
    }

    /// Waits for the main child, and then gives what it left behind TERM and the rest of the time.
    pub async fn wind_down(&self, main: &Child, deadline: Instant) -> Exit {
        let exit = timeout_at(deadline, main.wait()).await.unwrap_or(Exit::KILLED);
        self.signal_all(KillScope::Engine, Signal::TERM);
        if timeout_at(deadline, self.await_all(KillScope::Engine)).await.is_err() {
            log::warn!("killing the processes that outlasted SLOTINIT_STOP_TIMEOUT");
            self.kill_all().await;
        }
        exit
    }

    /// For a child that is not the engine's. Only KILL reaches a frozen one.
    pub fn signal_group(&self, leader: &Child, signal: Signal) {
        let children = self.children();
        let thawed = |scope: &KillScope| {
            !children.frozen || *scope == KillScope::None || signal == Signal::KILL
        };
        if children.scopes.get(&leader.pid).is_some_and(thawed) {
            signal.send(-leader.pid);
        }
    }

    pub async fn await_group(&self, leader: &Child) {
        self.await_reaping(|| !self.children().scopes.contains_key(&leader.pid)).await;
    }

    /// Stops every descendant that is tied to the lease.
    pub fn freeze(&self) -> io::Result<()> {
        self.children().frozen = true;
        self.stop_all_but(None)
    }

    /// Stops the same processes, but for the one that is to copy their files.
    pub fn pause(&self, copier: &Child) -> io::Result<Pause> {
        let thaws = self.children().thaws;
        let pause = Pause { supervisor: self.clone(), thaws };
        self.stop_all_but(Some(copier.pid)).map(|()| pause)
    }

    fn stop_all_but(&self, spared: Option<i32>) -> io::Result<()> {
        let mut stopped = BTreeSet::new();
        // A process can fork between the look and the signal, but not after it.
        for _ in 0..100 {
            let mut new = self.tied(KillScope::Lease)?;
            new.retain(|pid| Some(*pid) != spared && stopped.insert(*pid));
            if new.is_empty() {
                return Ok(());
            }
            new.into_iter().try_for_each(|pid| match kill(Pid::from_raw(pid), SIGSTOP) {
                Err(Errno::ESRCH) => Ok(()),
                sent => sent,
            })?;
        }
        Err(io::Error::other("it forks too fast"))
    }

    pub fn thaw(&self) {
        self.children().frozen = false;
        self.children().thaws += 1;
        self.signal_all(KillScope::Lease, Signal::CONT);
    }

    /// Children go first, since the kernel wakes a stopped group that has lost its parent.
    pub fn signal_all(&self, loosest: KillScope, signal: Signal) {
        self.tied(loosest).into_iter().flatten().rev().for_each(|pid| signal.send(pid));
    }

    /// Kills all that is the engine's. Returns false if a process outlasts the deadline.
    pub async fn kill_all(&self) -> bool {
        self.kill(KillScope::Engine).await
    }

    /// The same for all that is tied to the lease.
    pub async fn kill_fenced(&self) -> bool {
        self.kill(KillScope::Lease).await
    }

    pub fn is_stuck(&self) -> bool {
        self.children().stuck
    }

    async fn kill(&self, loosest: KillScope) -> bool {
        let sweep = async {
            loop {
                self.signal_all(loosest, Signal::KILL);
                if timeout(timing::KILL_AGAIN, self.await_all(loosest)).await.is_ok() {
                    break;
                }
            }
        };
        let gone = timeout(timing::KILL, sweep).await.is_ok();
        self.children().stuck = !gone;
        gone
    }

    /// A look at `/proc` misses no family: its eldest stays listed until this thread reaps it.
    async fn await_all(&self, loosest: KillScope) {
        let has_others = || !self.children().scopes.is_empty();
        self.await_reaping(|| {
            *self.0.alone.borrow()
                || (has_others() && self.tied(loosest).is_ok_and(|left| left.is_empty()))
        })
        .await;
    }

    async fn await_reaping(&self, done: impl Fn() -> bool) {
        let mut reaped = self.0.alone.subscribe();
        while !done() {
            let _ = reaped.changed().await;
        }
    }

    fn tied(&self, loosest: KillScope) -> io::Result<Vec<i32>> {
        let looser = self
            .children()
            .scopes
            .iter()
            .filter(|(_, scope)| **scope > loosest)
            .map(|(group, _)| *group)
            .collect();
        descendants(&looser)
    }

    fn deliver(&self, received: Signal) {
        let Some(signal) = self.0.policy.rewrite(received) else { return };
        if signal.means_stop() || (self.0.policy.rewrites_stop && received.means_stop()) {
            self.0.stop.send_replace(Some(signal));
        } else {
            self.signal_main(signal);
        }
    }

    fn signal_main(&self, signal: Signal) {
        if let Children { main: Some(main), frozen: false, .. } = *self.children() {
            self.0.policy.forward(signal, main);
        }
    }

    fn reap(&self) -> ReapResult {
        let mut children = self.children();
        let left = reap(|pid, exit| {
            children.main.take_if(|main| *main == pid);
            if let Some(waiter) = children.unreaped.remove(&pid) {
                waiter.send_replace(Some(exit));
            }
        });
        // A group's number is free for another only once its last member is reaped.
        children.scopes.retain(|group, _| killpg(Pid::from_raw(*group), None) != Err(Errno::ESRCH));
        self.0.alone.send_replace(left == ReapResult::Nobody);
        left
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.0.children.lock().expect("a panic ends the process")
    }
}
