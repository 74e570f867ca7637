//! The engine's steps, as a recipe gives them.

use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;

use super::observer::{ProbedAt, RecipeObserver};
use super::runner::Runner;
use super::{Archive, Argument, Recipe, START_MODES};
use crate::core::registry::RegistryChange;
use crate::engines::support::private::Private;
use crate::engines::support::processes::Processes;
use crate::engines::support::registered::{self, Run};
use crate::engines::support::{has, import, not_running};
use crate::engines::{
    Context, Engine, EngineTraits, Handover, HostNames, Inspection, Member, Members, Peer,
    RegistryEngine, Running, StartSpec, Upkeep,
};
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::process::reexec::reexec_on_file;
use crate::storage::SeatDir;

/// This file stands in for a recipe's `data`, from when the engine is first ready.
const MARKER: &str = ".slotinit";

struct RecipeEngine {
    context: Context,
    recipe: &'static Recipe,
    runner: Rc<Runner>,
    processes: Processes,
    run: Option<Run>,
    is_open: bool,
    probed_at: ProbedAt,
}

pub fn prepare(recipe: &'static Recipe, context: Context) -> Result<Member, FatalError> {
    recipe.preview()?;
    check_command(recipe, &context)?;
    if context.has_backups && recipe.backup.is_none() {
        let why = "SLOTINIT_BACKUP: the recipe takes no backups. Give it `backup` and `restore` under [actions]";
        return Err(FatalError::Settings(why.into()));
    }
    let runner = Runner { recipe, given: recipe.given()?, private: Private::new(context.owner())? };
    Ok(Member::Registry(Box::new(RecipeEngine {
        context,
        recipe,
        runner: Rc::new(runner),
        processes: Processes::default(),
        run: None,
        is_open: false,
        probed_at: ProbedAt::default(),
    })))
}

/// The container must have a command if the recipe needs one, and none that it would ignore.
fn check_command(recipe: &Recipe, context: &Context) -> Result<(), EngineError> {
    let lines = START_MODES.map(|mode| recipe.line(mode));
    let needs_command = lines.iter().any(|line| line[0] == Argument::Command);
    let takes_command = lines.iter().any(|line| line.contains(&Argument::Command));
    let has_command = !context.argv.is_empty();
    if needs_command && !has_command {
        Err(EngineError::config(
            "the recipe runs the container's command, and there is none. Give one",
        ))
    } else if has_command && !takes_command {
        Err(EngineError::config("the recipe has no {{command}}. Take the container's command out"))
    } else {
        Ok(())
    }
}

impl RecipeEngine {
    fn run(&self) -> Result<&Run, EngineError> {
        self.run.as_ref().ok_or_else(not_running)
    }
}

#[async_trait(?Send)]
impl Engine for RecipeEngine {
    fn traits(&self) -> EngineTraits {
        let Recipe { options, primary, handover, recover, .. } = self.recipe;
        let mut traits = EngineTraits {
            host_names: HostNames::ByNumber,
            hides_only_copies: true,
            ..EngineTraits::default()
        };
        if options.together {
            traits.cannot_adopt = Some(
                "this engine's founders start together, so the empty ones could outvote the data. \
                 Restore a backup into a new cluster instead",
            );
        }
        if primary.is_some() && handover.is_none() {
            traits.cannot_hand_over = Some(
                "this engine chooses its primary, and its recipe has no `handover` under [actions]",
            );
        }
        if options.majority && !options.together && recover.is_none() {
            traits.cannot_recover = Some(
                "this engine needs a majority. Give its recipe a `recover` under [start] that \
                 makes one member a cluster",
            );
        }
        traits
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        let is_whole = match self.recipe.data() {
            Some(path) => has(seat, path).await?,
            // A founder may have confirmed writes before it has the marker.
            None if self.recipe.options.together => true,
            None => has(seat, MARKER).await?,
        };
        registered::inspection(seat, is_whole).await
    }

    /// The engine makes its first data as it starts.
    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        Ok(import::forget(seat).await?)
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        import::make_way(seat, spec).await?;
        let run = Run::begin(&self.context, seat, spec)?;
        let command = self.runner.command(&run).await?;
        self.processes.start(&self.context, seat, command)?;
        self.run = Some(run.clone());
        self.is_open = false;
        self.probed_at = ProbedAt::default();
        let observer = RecipeObserver::new(self.runner.clone(), run, self.probed_at.clone());
        Ok(self.processes.running(observer))
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let run = self.run()?;
        let restored = import::waiting(&run.seat).await?;
        if let Some(backup) = &restored {
            let no_action = || EngineError::config("the recipe has no `restore` under [actions]");
            let step = self.recipe.restore.as_ref().ok_or_else(no_action)?;
            let command = self.runner.program(step, run, |argv| reexec_on_file(backup, argv))?;
            let ran = run.tool(command, Duration::MAX).await;
            ran.map_err(|why| self.runner.redact(why).within("the recipe's `restore` failed"))?;
        }
        match self.recipe.data() {
            Some(path) if !has(&run.seat, path).await? => {
                return Err(EngineError::Config(format!(
                    "the engine serves, but {} has no {path}. Have it keep its data in \
                     {{{{data}}}}, or mend the recipe's `data`",
                    run.seat.data().display()
                )));
            }
            Some(_) => {}
            None => run.write_marker(MARKER).await?,
        }
        if restored.is_some() {
            import::forget(&run.seat).await?;
        }
        self.is_open = true;
        Ok(None)
    }

    fn archive(&self) -> Result<crate::engines::Archive, EngineError> {
        let launch = |argv: &[String]| {
            let mut command = Command::new(&argv[0]);
            command.args(&argv[1..]);
            command
        };
        let backup = self.recipe.backup.as_ref().zip(self.run.as_ref());
        let backup =
            backup.map(|(step, run)| self.runner.program(step, run, launch)).transpose()?;
        let secrets = self.runner.secrets().into_iter().map(Into::into).collect();
        Ok(crate::engines::Archive::Recipe(Archive {
            backup: backup.as_ref().map(Into::into),
            can_import: self.recipe.backup.is_some(),
            secrets,
        }))
    }

    async fn stop(&mut self, mut limit: Duration) -> Result<Option<Exit>, EngineError> {
        if let Some(run) = self.run.take()
            && self.is_open
            && self.processes.exit().is_none()
        {
            let step = self.runner.action("before_stop", &self.recipe.before_stop, &run, None);
            limit = registered::step_before_stop(step, limit).await;
        }
        self.processes.stop_by(self.recipe.stop_signal, &self.context, limit).await
    }

    fn note_members(&mut self, members: &Members) {
        if let Some(run) = &mut self.run {
            run.note_members(members);
        }
    }

    fn handover(&mut self) -> Option<&mut dyn Handover> {
        if self.recipe.handover.is_some() { Some(self) } else { None }
    }
}

#[async_trait(?Send)]
impl RegistryEngine for RecipeEngine {
    async fn apply(&mut self, change: RegistryChange) -> Result<(), EngineError> {
        let run = self.run()?;
        if let RegistryChange::Remove(number) | RegistryChange::Replace(number) = change {
            self.runner.action("remove", &self.recipe.remove, run, Some(number)).await?;
        }
        if let RegistryChange::Add(number) | RegistryChange::Replace(number) = change {
            self.runner.action("admit", &self.recipe.admit, run, Some(number)).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Handover for RecipeEngine {
    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), EngineError> {
        let run = self.run()?;
        let successor = run.number_of(successor)?;
        let request = self.runner.action("handover", &self.recipe.handover, run, Some(successor));
        let mut probes = RecipeObserver::new(self.runner.clone(), run.clone(), ProbedAt::default());
        let still_leads =
            async || probes.probe(true).await.is_ok_and(|probe| probe.leads == Some(true));
        let result = registered::hand_over(request, still_leads).await;
        self.probed_at.set(None);
        result
    }
}
