//! All that a task runs around its engine: the wait for other services, sidecars and hooks.

pub mod probe;
mod sidecar;
mod wait;

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::background;
use crate::config::companions::{HookConfig, HookPoint, Sidecar};
use crate::core::Reason;
use crate::core::takeover::TakeoverHooks;
use crate::core::timing;
use crate::error::FatalError;
use crate::process::{KillScope, RunError, Spawn, Supervisor, User, reexec};
use probe::Prober;

/// A hook that has failed. The text names its setting.
#[derive(Debug, thiserror::Error)]
#[error("SLOTINIT_{} has failed: {cause}", .point.setting())]
pub struct HookError {
    pub point: HookPoint,
    pub cause: HookFailure,
}

#[derive(Debug, thiserror::Error)]
pub enum HookFailure {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("the rest of SLOTINIT_STOP_TIMEOUT is for the engine")]
    OutOfStopTime,
}

#[derive(Clone)]
pub struct HookRunner(Arc<Shared>);

struct Shared {
    supervisor: Supervisor,
    user: Option<User>,
    config: HookConfig,
    stop_timeout: Duration,
    /// When the stop signal came.
    stop_began: OnceLock<Instant>,
    phase: watch::Sender<Phase>,
}

#[derive(Default)]
struct Phase {
    /// The wait is over, and the task is not ending.
    begun: bool,
    /// While the engine runs: how to run a program on its seat.
    engine: Option<Spawn>,
    /// The hook for a bootstrap runs.
    founding: bool,
    /// The agent has said that this task is the primary.
    primary: bool,
    /// This holds from then until the primary's hooks and sidecars have all ended.
    on_duty: bool,
    /// The hook for a promotion has run, and the one for a demotion has not begun.
    promoted: bool,
    /// The sidecars that have a process, by index.
    running: BTreeSet<usize>,
}

impl HookRunner {
    pub fn new(
        supervisor: &Supervisor,
        user: Option<User>,
        config: HookConfig,
        stop_timeout: Duration,
    ) -> Self {
        let this = Self(Arc::new(Shared {
            supervisor: supervisor.clone(),
            user,
            config,
            stop_timeout,
            stop_began: OnceLock::new(),
            phase: watch::Sender::default(),
        }));
        for index in 0..this.0.config.sidecars.len() {
            background::spawn(this.clone().keep_running(index));
        }
        background::spawn(this.clone().serve_as_primary());
        let clock = this.clone();
        background::spawn(async move { clock.stop_began().await });
        this
    }

    /// Waits for the other services, and then starts the sidecars that need nothing more.
    pub async fn begin(&self, show: impl Fn(Reason)) -> Result<(), FatalError> {
        let HookConfig { targets, wait_timeout, .. } = &self.0.config;
        wait::wait(&self.prober(), targets, *wait_timeout, show).await?;
        self.0.phase.send_modify(|phase| phase.begun = true);
        Ok(())
    }

    pub fn prober(&self) -> Prober {
        Prober {
            supervisor: self.0.supervisor.clone(),
            how: Spawn { user: self.0.user.clone(), ..Spawn::default() },
        }
    }

    pub fn has(&self, point: HookPoint) -> bool {
        self.0.config.hooks.contains_key(&point)
    }

    /// Runs a hook, if there is one. The error names it.
    pub async fn hook(&self, point: HookPoint, how: Spawn) -> Result<(), HookError> {
        let Some(hook) = self.0.config.hooks.get(&point) else { return Ok(()) };
        log::info!("running SLOTINIT_{}", point.setting());
        let mut command = reexec::reexec(&hook.argv);
        command.stdin(Stdio::null());
        let how = Spawn { user: self.0.user.clone(), scope: KillScope::Lease, ..how };
        let ran = tokio::select! {
            biased;
            () = self.stop_has_lasted(timing::stop_hooks(self.0.stop_timeout)) => {
                Err(HookFailure::OutOfStopTime)
            }
            ran = self.0.supervisor.run_within(command, &how, hook.timeout) => ran.map_err(HookFailure::Run),
        };
        ran.map_err(|cause| HookError { point, cause })
    }

    pub fn for_takeover(&self) -> TakeoverHooks {
        TakeoverHooks { evict: self.has(HookPoint::Evict), fence: self.has(HookPoint::Fence) }
    }

    /// Runs a hook whose failure holds nothing up.
    pub async fn announce(&self, point: HookPoint) {
        let how = self.0.phase.borrow().engine.clone().unwrap_or_default();
        if let Err(why) = self.hook(point, how).await {
            log::error!("{why}");
        }
    }

    /// The hook runs beside the agent, since it may be a client of this very task.
    pub fn bootstrapped(&self) {
        self.0.phase.send_modify(|phase| phase.founding = true);
        let this = self.clone();
        background::spawn(async move {
            this.announce(HookPoint::AfterBootstrap).await;
            this.0.phase.send_modify(|phase| phase.founding = false);
        });
    }

    /// When a stop must be over. It counts from the stop signal, or from this call if none has come.
    pub fn deadline(&self) -> Instant {
        self.0.stop_began.get().copied().unwrap_or_else(Instant::now) + self.0.stop_timeout
    }

    pub fn engine_started(&self, how: Spawn) {
        self.0.phase.send_modify(|phase| phase.engine = Some(how));
    }

    /// Stops all that uses the seat. What is left after that is not to be trusted with a release.
    pub async fn engine_stopped(&self) -> bool {
        self.resign().await;
        self.0.phase.send_modify(|phase| phase.engine = None);
        self.await_stop(Sidecar::is_fenced).await;
        self.0.supervisor.kill_fenced().await
    }

    pub fn set_primary(&self, primary: bool) {
        self.0.phase.send_if_modified(|phase| {
            phase.on_duty |= primary;
            std::mem::replace(&mut phase.primary, primary) != primary
        });
    }

    pub fn is_on_duty(&self) -> bool {
        self.0.phase.borrow().on_duty
    }

    /// Returns once nothing runs here that only a primary may run.
    pub async fn resign(&self) {
        self.set_primary(false);
        self.until(|phase| !phase.on_duty).await;
    }

    /// Stops the remaining sidecars. The engine has stopped by now.
    pub async fn finish(&self) {
        self.0.phase.send_modify(|phase| phase.begun = false);
        self.await_stop(|_| true).await;
    }

    async fn serve_as_primary(self) {
        loop {
            self.until(|phase| phase.on_duty && !phase.founding).await;
            self.announce(HookPoint::Promoted).await;
            self.0.phase.send_modify(|phase| phase.promoted = phase.primary);
            self.until(|phase| !phase.promoted || !phase.primary).await;
            self.0.phase.send_modify(|phase| phase.promoted = false);
            self.await_stop(|sidecar| sidecar.primary).await;
            self.announce(HookPoint::Demoted).await;
            self.0.phase.send_modify(|phase| phase.on_duty = phase.primary);
        }
    }

    async fn stop_began(&self) -> Instant {
        self.0.supervisor.stop_requested().await;
        *self.0.stop_began.get_or_init(Instant::now)
    }

    async fn stop_has_lasted(&self, time: Duration) {
        sleep_until(self.stop_began().await + time).await;
    }

    async fn await_stop(&self, which: impl Fn(&Sidecar) -> bool) {
        let sidecars = &self.0.config.sidecars;
        self.until(|phase| !phase.running.iter().any(|index| which(&sidecars[*index]))).await;
    }

    async fn until(&self, holds: impl FnMut(&Phase) -> bool) {
        let _ = self.0.phase.subscribe().wait_for(holds).await;
    }
}
