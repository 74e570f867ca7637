//! Carrying a recipe out.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::Instant;

use super::censor::censor;
use super::step::{Callee, Miss, Reach, Step};
use super::template::Filling;
use super::{Argument, Recipe, STARTS, Situation};
use crate::core::Scheme;
use crate::core::registry::RegistryChange;
use crate::core::timing;
use crate::engines::numbered::{ProbeResult, Run, Steps};
use crate::engines::private::Private;
use crate::engines::{Capability, Context, has};
use crate::error::FatalError;
use crate::process::Signal;
use crate::process::reexec::reexec;
use crate::storage::{SeatDir, files};

/// Stands in for a recipe's `data`, from when the engine is first ready.
const MARK: &str = ".slotinit";

pub struct RecipeEngine {
    recipe: &'static Recipe,
    given: BTreeMap<String, String>,
    private: Private,
    /// What the engine has said last.
    pulse: ProbeResult,
    /// When that was, if it took a command, which is too dear to run at every look.
    probed: Option<Instant>,
    /// Why the engine was last found not ready.
    complaint: String,
}

impl RecipeEngine {
    pub fn new(recipe: &'static Recipe, context: &Context) -> Result<Self, FatalError> {
        recipe.preview().map_err(FatalError::Settings)?;
        let lines = STARTS.map(|(start, _)| recipe.line(start));
        let needs = lines.iter().any(|line| line[0] == Argument::Command);
        let takes = lines.iter().any(|line| line.contains(&Argument::Command));
        let misfit = match context.argv.is_empty() {
            true => needs
                .then_some("the recipe runs the container's command, and there is none. Give one"),
            false => (!takes)
                .then_some("the recipe has no {{command}}. Take the container's command out"),
        };
        if let Some(why) = misfit {
            return Err(FatalError::Settings(why.into()));
        }
        let given = recipe.given().map_err(FatalError::Settings)?;
        let private = Private::new(context.owner())?;
        Ok(Self {
            recipe,
            given,
            private,
            pulse: ProbeResult::default(),
            probed: None,
            complaint: String::new(),
        })
    }

    /// The secrets that the members of this epoch share, by name.
    fn key(run: &Run) -> impl Fn(&str) -> String + use<> {
        let (context, epoch) = (run.context.clone(), run.launch.epoch);
        move |name| context.passwords(&format!("slotinit recipe key {name}"), epoch).swap_remove(0)
    }

    fn filling(&self, run: &Run) -> Filling {
        let situation = Situation {
            start: run.start,
            number: run.number,
            name: &run.launch.name,
            address: run.launch.address.to_string(),
            data: &run.seat.data(),
            files: &self.private,
            members: run.members().collect(),
            live: run.live().collect(),
        };
        situation.filling(&self.given, Box::new(Self::key(run)))
    }

    async fn write(&self, run: &Run, path: &Path, text: String) -> std::io::Result<()> {
        if path.starts_with(run.seat.data()) {
            return run.seat.replace(path.into(), text).await;
        }
        if path.starts_with(&run.context.volume) {
            return Err(std::io::Error::other(
                "the lease covers only {{data}}. Put the file there",
            ));
        }
        files::replace(&self.private.join(path), text.as_bytes(), run.context.owner())
    }

    async fn take(
        &self,
        step: &Step,
        run: &Run,
        member: Option<u32>,
        limit: Duration,
    ) -> Result<(), Miss> {
        let filling = self.filling(run);
        let mut call = step.fill(&filling, member).map_err(Miss::No)?;
        if let Callee::Program { env, .. } = &mut call.to {
            *env = self.recipe.variables(&filling).map_err(Miss::No)?;
        }
        call.make(run, limit).await.map(drop).map_err(|miss| match miss {
            Miss::No(why) => Miss::No(self.censor(&why)),
            silence @ Miss::Silence(_) => silence,
        })
    }

    fn censor(&self, text: &str) -> String {
        let secret = self.recipe.values.iter().filter(|(_, variable)| variable.secret);
        censor(text, &secret.map(|(name, _)| self.given[name].as_str()).collect::<Vec<_>>())
    }

    async fn ask(&self, step: &Step, run: &Run) -> Result<(), Miss> {
        let limit =
            if matches!(step.reach, Reach::Run(_)) { timing::STATEMENT } else { timing::PROBE };
        self.take(step, run, None, limit).await
    }

    async fn act(
        &self,
        name: &str,
        step: &Option<Step>,
        run: &Run,
        member: Option<u32>,
    ) -> Result<(), String> {
        let Some(step) = step else { return Ok(()) };
        let done = self.take(step, run, member, timing::ACTION).await;
        done.map_err(|why| format!("the recipe's `{name}` failed: {why}"))
    }
}

/// Silence after a yes leaves the state unknown, which is the error. After a no, that no stands: an
/// engine may be silent for as long as it loads its data.
fn verdict(answer: Result<(), Miss>, was_yes: bool) -> Result<bool, String> {
    match answer {
        Err(silence @ Miss::Silence(_)) if was_yes => Err(silence.to_string()),
        answer => Ok(answer.is_ok()),
    }
}

impl Steps for RecipeEngine {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        match (self.recipe.data(), self.recipe.profile.scheme) {
            // A founder may have confirmed writes before it has the mark.
            (None, Scheme::Registry(options)) if options.together => Ok(true),
            (path, _) => has(seat, path.unwrap_or(MARK)).await,
        }
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        (self.pulse, self.probed) = (ProbeResult::default(), None);
        let filling = self.filling(run);
        for (path, text) in &self.recipe.files {
            let path = path.fill(&filling, None)?;
            let written = self.write(run, path.as_ref(), text.fill(&filling, None)?).await;
            written.map_err(|error| format!("cannot write the recipe's file {path}: {error}"))?;
        }
        let mut command = reexec(&self.recipe.argv(run.start, &filling, &run.context.argv)?);
        command.stdin(Stdio::null()).envs(self.recipe.variables(&filling)?);
        Ok(command)
    }

    async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String> {
        if self.probed.is_some_and(|time| time.elapsed() < timing::STEADY) {
            return Ok(self.pulse);
        }
        let Recipe { ready, synced, primary, .. } = self.recipe;
        let served = self.ask(ready, run).await;
        if let Some(why) = served.as_ref().err().map(Miss::to_string)
            && why != self.complaint
        {
            tracing::info!("the probe `ready` fails: {why}");
            self.complaint = why;
        }
        let serves = verdict(served, self.pulse.serves && run.is_open)?;
        let mut pulse = ProbeResult { serves, synced: true, leads: None };
        if let Some(step) = synced.as_ref().filter(|_| serves && !run.is_open) {
            pulse.synced = self.ask(step, run).await.is_ok();
        }
        if let Some(step) = primary {
            let led = self.pulse.leads == Some(true);
            pulse.leads = Some(serves && verdict(self.ask(step, run).await, led)?);
        }
        let mut steps = [ready].into_iter().chain(synced).chain(primary);
        self.probed = steps.any(|step| matches!(step.reach, Reach::Run(_))).then(Instant::now);
        self.pulse = pulse;
        Ok(pulse)
    }

    async fn open(&mut self, run: &Run) -> Result<(), String> {
        match self.recipe.data() {
            Some(path) if !has(&run.seat, path).await? => Err(format!(
                "the engine serves, but {} has no {path}. Have it keep its data in {{{{data}}}}, or mend the recipe's `data`",
                run.seat.data().display()
            )),
            Some(_) => Ok(()),
            None => run.mark(MARK).await,
        }
    }

    async fn announce(&mut self, run: &Run, change: RegistryChange) -> Result<(), String> {
        if let RegistryChange::Remove(number) | RegistryChange::Replace(number) = change {
            self.act("remove", &self.recipe.remove, run, Some(number)).await?;
        }
        if let RegistryChange::Add(number) | RegistryChange::Replace(number) = change {
            self.act("admit", &self.recipe.admit, run, Some(number)).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self, run: &Run, successor: u32) -> Result<(), String> {
        self.act("handover", &self.recipe.handover, run, Some(successor)).await
    }

    async fn before_stop(&mut self, run: &Run) -> Result<(), String> {
        self.act("before_stop", &self.recipe.before_stop, run, None).await
    }

    fn stop_signal(&self) -> Signal {
        self.recipe.stop_signal
    }

    fn cannot(&self, feat: Capability) -> Option<&'static str> {
        let Recipe { profile, primary, handover, recover, .. } = self.recipe;
        let Scheme::Registry(options) = profile.scheme else { return None };
        let needs_force = options.majority && !options.together;
        match feat {
            Capability::Adopt if options.together => Some(
                "this engine's founders start together, so the empty ones could outvote the data. Restore a backup into a new cluster instead",
            ),
            Capability::HandOver if primary.is_some() && handover.is_none() => Some(
                "this engine chooses its primary, and its recipe has no `handover` under [actions]",
            ),
            Capability::Recover if needs_force && recover.is_none() => Some(
                "this engine needs a majority. Give its recipe a `recover` under [start] that makes one member a cluster",
            ),
            _ => None,
        }
    }
}
