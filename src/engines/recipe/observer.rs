//! Runs a recipe's probes.

use std::cell::Cell;
use std::rc::Rc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::Recipe;
use super::runner::Runner;
use super::step::{CallError, Step};
use crate::core::timing;
use crate::engines::support::registered::{ProbeResult, Run};
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

/// When the probes last ran, if one of them is a program, which costs too much to run at every
/// look. A step that makes their result out of date clears it.
pub(super) type ProbedAt = Rc<Cell<Option<Instant>>>;

pub(super) struct RecipeObserver {
    runner: Rc<Runner>,
    run: Run,
    last: ProbeResult,
    probed_at: ProbedAt,
    /// Why the engine was last found not ready. It is kept so that it is logged once.
    last_problem: String,
}

#[async_trait(?Send)]
impl Observer for RecipeObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        self.run.note_members(members);
        let probe = self.probe(members.is_open).await?;
        Ok(self.run.observation(probe, members))
    }
}

impl RecipeObserver {
    pub fn new(runner: Rc<Runner>, run: Run, probed_at: ProbedAt) -> Self {
        Self { runner, run, last: ProbeResult::default(), probed_at, last_problem: String::new() }
    }

    pub async fn probe(&mut self, is_open: bool) -> Result<ProbeResult, EngineError> {
        if self.probed_at.get().is_some_and(|time| time.elapsed() < timing::ENGINE_POLL_STEADY) {
            return Ok(self.last);
        }
        let Recipe { ready, synced, primary, .. } = self.runner.recipe;
        let answer = self.runner.probe(ready, &self.run).await;
        if let Err(error) = &answer {
            self.log_problem(error.to_string());
        }
        let serves = is_yes(answer, self.last.serves && is_open)?;
        let mut result = ProbeResult { serves, synced: true, leads: None };
        if let Some(step) = synced
            && serves
            && !is_open
        {
            result.synced = self.runner.probe(step, &self.run).await.is_ok();
        }
        if let Some(step) = primary {
            let led = self.last.leads == Some(true);
            result.leads = Some(serves && is_yes(self.runner.probe(step, &self.run).await, led)?);
        }
        if [ready].into_iter().chain(synced).chain(primary).any(Step::runs_program) {
            self.probed_at.set(Some(Instant::now()));
        }
        self.last = result;
        Ok(result)
    }

    fn log_problem(&mut self, problem: String) {
        if problem != self.last_problem {
            log::info!("the probe `ready` fails: {problem}");
            self.last_problem = problem;
        }
    }
}

/// A time-out after a yes leaves the state unknown, which is the error. After a no, that no stands,
/// since an engine may be silent for as long as it loads its data.
fn is_yes(answer: Result<(), CallError>, was_yes: bool) -> Result<bool, EngineError> {
    match answer {
        Ok(()) => Ok(true),
        Err(timed_out @ CallError::TimedOut(_)) if was_yes => Err(timed_out.into()),
        Err(_) => Ok(false),
    }
}
