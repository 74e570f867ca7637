//! Fills a recipe's templates with this task's values, and runs its steps.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::redact::redact;
use super::step::{CallError, CallTarget, Step};
use super::template::TemplateValues;
use super::{Recipe, TemplateContext};
use crate::core::timing;
use crate::engines::support::private::Private;
use crate::engines::support::registered::Run;
use crate::error::EngineError;
use crate::process::reexec::reexec;
use crate::storage::files;

/// It keeps no connection and no state, so the engine and its observer share one.
pub(super) struct Runner {
    pub recipe: &'static Recipe,
    /// The recipe's values from the task's environment. Some are secrets.
    pub given: BTreeMap<String, String>,
    pub private: Private,
}

impl Runner {
    /// Writes the recipe's files, and returns the engine's command.
    pub async fn command(&self, run: &Run) -> Result<Command, EngineError> {
        let values = self.values(run);
        for (path, text) in &self.recipe.files {
            let path = path.fill(&values, None)?;
            let written = self.write(run, path.as_ref(), text.fill(&values, None)?).await;
            written.map_err(|why| why.within(format!("cannot write the recipe's file {path}")))?;
        }
        let mut command = reexec(&self.recipe.argv(run.spec.mode, &values, &run.context.argv)?);
        command.stdin(Stdio::null()).envs(self.recipe.variables(&values)?);
        Ok(command)
    }

    pub async fn probe(&self, step: &Step, run: &Run) -> Result<(), CallError> {
        let limit = if step.runs_program() { timing::STATEMENT } else { timing::PROBE };
        self.call(step, run, None, limit).await
    }

    /// Runs the action of this name, if the recipe has it.
    pub async fn action(
        &self,
        name: &str,
        step: &Option<Step>,
        run: &Run,
        member: Option<u32>,
    ) -> Result<(), EngineError> {
        let Some(step) = step else { return Ok(()) };
        let done = self.call(step, run, member, timing::ACTION).await;
        done.map_err(|why| EngineError::from(why).within(format!("the recipe's `{name}` failed")))
    }

    /// The command of a step that runs a program. `launch` makes one from its words.
    pub fn program(
        &self,
        step: &Step,
        run: &Run,
        launch: impl FnOnce(&[String]) -> Command,
    ) -> Result<Command, EngineError> {
        let values = self.values(run);
        let CallTarget::Program { argv, .. } = step.fill(&values, None)?.target else {
            return Err(EngineError::failed("the step runs no program"));
        };
        let mut command = launch(&argv);
        command.envs(self.recipe.variables(&values)?);
        Ok(command)
    }

    pub fn secrets(&self) -> Vec<&str> {
        let secret = self.recipe.values.iter().filter(|(_, variable)| variable.secret);
        secret.map(|(name, _)| self.given[name].as_str()).collect()
    }

    fn values(&self, run: &Run) -> TemplateValues {
        let template_context = TemplateContext {
            mode: run.spec.mode,
            number: run.number,
            name: &run.spec.name,
            address: run.spec.address.to_string(),
            data: &run.seat.data(),
            files: &self.private,
            members: run.members().collect(),
            live: run.live().collect(),
        };
        let context = run.context.clone();
        let epoch = run.spec.epoch;
        let key = move |name: &str| {
            context.passwords(&format!("slotinit recipe key {name}"), epoch).swap_remove(0)
        };
        template_context.values(&self.given, Box::new(key))
    }

    async fn write(&self, run: &Run, path: &Path, text: String) -> Result<(), EngineError> {
        if path.starts_with(run.seat.data()) {
            return run.seat.replace(path.into(), text).await.map_err(EngineError::failed);
        }
        if path.starts_with(&run.context.volume) {
            return Err(EngineError::config("the lease covers only {{data}}. Put the file there"));
        }
        let written =
            files::replace(&self.private.join(path), text.as_bytes(), run.context.owner());
        written.map_err(EngineError::failed)
    }

    async fn call(
        &self,
        step: &Step,
        run: &Run,
        member: Option<u32>,
        limit: Duration,
    ) -> Result<(), CallError> {
        let values = self.values(run);
        let mut call = step.fill(&values, member)?;
        if let CallTarget::Program { env, .. } = &mut call.target {
            *env = self.recipe.variables(&values)?;
        }
        match call.make(run, limit).await {
            Ok(_) => Ok(()),
            Err(CallError::Failed(error)) => Err(CallError::Failed(self.redact(error))),
            Err(timed_out @ CallError::TimedOut(_)) => Err(timed_out),
        }
    }

    pub fn redact(&self, mut error: EngineError) -> EngineError {
        let secrets = self.secrets();
        match &mut error {
            EngineError::NotYet => {}
            EngineError::Unreachable(text)
            | EngineError::Refused { text, .. }
            | EngineError::BadData(text)
            | EngineError::Config(text)
            | EngineError::WouldLose(text)
            | EngineError::Failed(text) => *text = redact(text, &secrets),
        }
        error
    }
}
