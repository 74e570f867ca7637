//! The init under a driver: many children, one reaper, on the async runtime.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::watch;
use tokio::time::timeout;

use super::reap::{Left, reap};
use super::signals::Inbox;
use super::tree::signal_descendants;
use super::{Exit, Relay, Signal, Spawn};
use crate::failure::Failure;
use crate::settings::timing;

#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

struct Shared {
    children: Mutex<Children>,
    stop: watch::Sender<bool>,
    /// True while there is no child at all, ours or adopted.
    alone: watch::Sender<bool>,
}

#[derive(Default)]
struct Children {
    unreaped: HashMap<i32, watch::Sender<Option<Exit>>>,
    /// The child that signals are relayed to.
    main: Option<i32>,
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

impl Supervisor {
    /// Needs a single-threaded runtime, so that no child is reaped before it is listed.
    pub fn start(relay: Relay) -> io::Result<Self> {
        let mut inbox = Inbox::open(&relay)?;
        let copy = inbox.as_fd().try_clone_to_owned()?;
        // SAFETY: the AsyncFd owns the descriptor, which so stays open and the same.
        let readable = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?;
        let this = Self(Arc::new(Shared {
            children: Mutex::default(),
            stop: watch::Sender::new(false),
            alone: watch::Sender::new(false),
        }));
        let supervisor = this.clone();
        tokio::spawn(async move {
            loop {
                for signal in inbox.take().into_iter().filter_map(|signal| relay.rewrite(signal)) {
                    this.deliver(signal, &relay);
                }
                if this.reap() == Left::MoreDead {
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
        let _ = self.0.stop.subscribe().wait_for(|stop| *stop).await;
    }

    pub fn spawn(&self, command: Command, how: &Spawn) -> Result<Child, Failure> {
        let pid = how.start(command)?;
        let (sender, exit) = watch::channel(None);
        self.children().unreaped.insert(pid, sender);
        self.0.alone.send_replace(false);
        Ok(Child { pid, exit })
    }

    /// Spawns the child that gets every signal but the stop signal.
    pub fn spawn_main(&self, command: Command, how: &Spawn) -> Result<Child, Failure> {
        let child = self.spawn(command, how)?;
        self.children().main = Some(child.pid);
        Ok(child)
    }

    /// Runs a command on `input` to its end, and returns its stdout and stderr together.
    pub async fn capture(
        &self,
        mut command: Command,
        how: &Spawn,
        input: &[u8],
    ) -> Result<(Exit, String), Failure> {
        let mut attach = || -> io::Result<File> {
            let in_memory = || memfd_create("slotinit", MFdFlags::MFD_CLOEXEC).map(File::from);
            let (mut stdin, output) = (in_memory()?, in_memory()?);
            stdin.write_all(input)?;
            stdin.rewind()?;
            command.stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?);
            Ok(output)
        };
        let mut output = attach().map_err(Failure::internal("make room for a command's output"))?;
        let exit = self.spawn(command, how)?.wait().await;
        let mut bytes = Vec::new();
        let read = output.rewind().and_then(|()| output.read_to_end(&mut bytes));
        read.map_err(Failure::internal("read a command's output"))?;
        Ok((exit, String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Kills every descendant. Returns false if one is still there at the deadline.
    pub async fn kill_all(&self) -> bool {
        let mut alone = self.0.alone.subscribe();
        let sweep = async {
            while !*alone.borrow() {
                signal_descendants(Signal::KILL);
                let _ = timeout(timing::KILL_AGAIN, alone.wait_for(|alone| *alone)).await;
            }
        };
        timeout(timing::KILL, sweep).await.is_ok()
    }

    fn deliver(&self, signal: Signal, relay: &Relay) {
        if signal.means_stop() {
            self.0.stop.send_replace(true);
        } else if let Some(main) = self.children().main {
            relay.forward(signal, main);
        }
    }

    fn reap(&self) -> Left {
        let mut children = self.children();
        let left = reap(|pid, exit| {
            children.main.take_if(|main| *main == pid);
            if let Some(waiter) = children.unreaped.remove(&pid) {
                waiter.send_replace(Some(exit));
            }
        });
        self.0.alone.send_replace(left == Left::Nobody);
        left
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.0.children.lock().expect("a panic ends the process")
    }
}
