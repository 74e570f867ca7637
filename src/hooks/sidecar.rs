//! Keeping one sidecar running for as long as it should.

use std::process::Stdio;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{HookRunner, Phase};
use crate::config::companions::Sidecar;
use crate::core::timing;
use crate::counters;
use crate::process::{Child, KillScope, Signal, Spawn, reexec};

impl Sidecar {
    fn may_run(&self, phase: &Phase) -> bool {
        phase.begun && (!self.primary || phase.promoted) && (!self.volume || phase.engine.is_some())
    }

    /// A second primary must not find the first one's sidecar still at work.
    pub(super) fn is_fenced(&self) -> bool {
        self.primary || self.volume
    }
}

impl HookRunner {
    pub(super) async fn keep_running(self, index: usize) {
        let sidecar = &self.0.config.sidecars[index];
        let name = &sidecar.name;
        let mut phase = self.0.phase.subscribe();
        let mut pause = timing::BACK_OFF;
        while phase.wait_for(|phase| sidecar.may_run(phase)).await.is_ok() {
            let started = Instant::now();
            self.0.phase.send_modify(|phase| _ = phase.running.insert(index));
            let ended = match self.start(sidecar) {
                Ok(child) => {
                    log::info!("started the sidecar {name}");
                    let exit = tokio::select! {
                        exit = child.wait() => Some(format!("ended with {exit}")),
                        _ = phase.wait_for(|phase| !sidecar.may_run(phase)) => None,
                    };
                    self.end(sidecar, &child).await;
                    exit
                }
                Err(failure) => Some(format!("cannot start: {failure}")),
            };
            self.0.phase.send_modify(|phase| _ = phase.running.remove(&index));
            let Some(why) = ended else { continue };
            if started.elapsed() > timing::STABLE {
                pause = timing::BACK_OFF;
            }
            log::warn!("the sidecar {name} {why}, and starts again in {pause:?}");
            counters::SIDECAR_RESTARTS.add(1);
            sleep(pause).await;
            pause = timing::BACK_OFF_MAX.min(pause * 2);
        }
    }

    fn start(&self, sidecar: &Sidecar) -> Result<Child, crate::error::FatalError> {
        let how = if sidecar.is_fenced() {
            let seat = self.0.phase.borrow().engine.clone().unwrap_or_default();
            Spawn { scope: KillScope::Lease, ..seat }
        } else {
            Spawn { scope: KillScope::None, ..Spawn::default() }
        };
        let mut command = reexec::reexec(&sidecar.argv);
        command.stdin(Stdio::null());
        self.0.supervisor.spawn(command, &Spawn { user: self.0.user.clone(), ..how })
    }

    /// Ends its whole process group, so that a restart never gives a second copy.
    async fn end(&self, sidecar: &Sidecar, child: &Child) {
        let supervisor = &self.0.supervisor;
        supervisor.signal_group(child, Signal::TERM);
        let deadline = self.deadline().min(Instant::now() + self.0.stop_timeout / 10);
        if timeout_at(deadline, supervisor.await_group(child)).await.is_err() {
            log::warn!("the sidecar {} did not stop in time, and is killed", sidecar.name);
            supervisor.signal_group(child, Signal::KILL);
            let _ = timeout(timing::KILL, supervisor.await_group(child)).await;
        }
    }
}
