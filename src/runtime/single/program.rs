//! The program of `single`: starting it, probing it and stopping it.

use std::ffi::OsString;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::background;
use crate::config::target::Target;
use crate::core::engine::{Members, Observation};
use crate::core::timing;
use crate::engines::{Observer, Running};
use crate::error::{EngineError, FatalError};
use crate::hooks::probe::Prober;
use crate::process::{Child, Exit, Spawn, reexec};
use crate::runtime::TaskContext;
use crate::storage::SeatDir;

/// This many failed probes in a row withdraw a program that was ready.
const MOST_MISSES: u32 = 3;

pub struct Program {
    pub task: TaskContext,
    pub argv: Vec<OsString>,
    /// Without a probe, the program is ready as soon as it runs.
    pub probe: Option<Probe>,
    pub child: Option<Child>,
}

#[derive(Clone)]
pub struct Probe {
    pub target: Target,
    /// Whether the probing goes on after its first success.
    pub goes_on: bool,
}

impl Program {
    pub fn start(&mut self, seat: &SeatDir) -> Result<Running, FatalError> {
        let supervisor = self.task.supervisor.clone();
        let how = Spawn { user: self.task.user.clone(), ..seat.spawn() };
        let child = supervisor
            .spawn_main(reexec::reexec(&self.argv), &Spawn { terminal: true, ..how.clone() })?;
        self.child = Some(child.clone());
        let (sender, fault) =
            watch::channel(self.probe.as_ref().map(|probe| probe.target.to_string()));
        let mut probing = JoinSet::new();
        if let Some(probe) = self.probe.clone() {
            background::spawn_in(
                &mut probing,
                keep_probing(Prober { supervisor, how }, probe, sender),
            );
        }
        Ok(Running {
            processes: vec![child],
            observer: Box::new(LastProbe { fault, _probing: probing }),
        })
    }

    pub async fn stop(&mut self, limit: Duration) -> Option<Exit> {
        let child = self.child.take()?;
        self.task.supervisor.stop_main();
        Some(self.task.supervisor.wind_down(&child, Instant::now() + limit).await)
    }
}

/// The probes keep their own pace, so that a slow one does not hold up the holder's rounds.
struct LastProbe {
    /// Why the program is not ready, if it is not.
    fault: watch::Receiver<Option<String>>,
    _probing: JoinSet<()>,
}

#[async_trait(?Send)]
impl Observer for LastProbe {
    async fn observe(&mut self, _: &Members) -> Result<Observation, EngineError> {
        let client_fault = self.fault.borrow().clone();
        Ok(Observation { is_ready: client_fault.is_none(), client_fault, ..Observation::default() })
    }
}

async fn keep_probing(
    prober: Prober,
    Probe { target, goes_on }: Probe,
    fault: watch::Sender<Option<String>>,
) {
    let mut misses = MOST_MISSES;
    loop {
        match prober.check(&target).await {
            Ok(()) => {
                misses = 0;
                fault.send_replace(None);
                if !goes_on {
                    return;
                }
            }
            Err(_) if misses + 1 < MOST_MISSES => misses += 1,
            Err(why) => {
                misses = MOST_MISSES;
                fault.send_replace(Some(format!("{target}: {why}")));
            }
        }
        sleep(if misses == MOST_MISSES { timing::NOT_READY } else { timing::READY }).await;
    }
}
