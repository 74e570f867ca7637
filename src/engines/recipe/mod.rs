//! A driver that a TOML file describes. `docs/recipes.md` gives the format.

mod archive;
mod engine;
mod format;
mod observer;
mod redact;
mod runner;
mod step;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;

use super::support::variables;
use super::{Profile, StartMode};
use crate::config::secret;
use crate::core::engine::numbered_host;
use crate::core::protocol::registry::RegistryOptions;
use crate::error::EngineError;
use crate::process::Signal;
pub use archive::Archive;
pub use engine::prepare;
use step::Step;
use template::{Template, TemplateValues};

pub struct Recipe {
    /// Its one stray name is the path that proves data.
    pub profile: Profile,
    options: RegistryOptions,
    stop_signal: Signal,
    values: Vec<(String, Variable)>,
    env: Vec<(String, Template)>,
    /// Each with its path.
    files: Vec<(Template, Template)>,
    bootstrap: Vec<Argument>,
    join: Vec<Argument>,
    resume: Vec<Argument>,
    recover: Option<Vec<Argument>>,
    ready: Step,
    synced: Option<Step>,
    primary: Option<Step>,
    admit: Option<Step>,
    remove: Option<Step>,
    handover: Option<Step>,
    before_stop: Option<Step>,
    /// Both of these run a program.
    backup: Option<Step>,
    restore: Option<Step>,
}

/// A value from the task's environment.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { env = \"NAME\" }")]
struct Variable {
    env: String,
    default: Option<String>,
    #[serde(default)]
    secret: bool,
}

#[derive(PartialEq)]
enum Argument {
    One(Template),
    /// The container's whole command.
    Command,
}

/// What a template is told of its task.
struct TemplateContext<'a> {
    mode: StartMode,
    number: u32,
    name: &'a str,
    address: String,
    data: &'a Path,
    files: &'a Path,
    members: Vec<u32>,
    live: Vec<u32>,
}

const START_MODES: [StartMode; 4] =
    [StartMode::Bootstrap, StartMode::Join, StartMode::Resume, StartMode::Recover];
const HIDDEN: &str = "HIDDEN";

/// What a recipe calls the mode, under `[start]` and in `{{start}}`.
fn mode_name(mode: StartMode) -> &'static str {
    match mode {
        StartMode::Bootstrap => "bootstrap",
        StartMode::Join => "join",
        StartMode::Resume => "resume",
        StartMode::Recover => "recover",
    }
}

impl Recipe {
    /// A task reads one recipe, and keeps it until it ends.
    pub fn load(path: &Path) -> Result<&'static Self, EngineError> {
        // A pipe would make the start hang.
        if path.metadata().is_ok_and(|meta| !meta.is_file()) {
            return Err(EngineError::config(
                "the recipe is not a file. A bind mount of a missing file makes a folder",
            ));
        }
        let text = secret::read_text(path).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => {
                EngineError::config("the recipe is not UTF-8 text. Save it as that")
            }
            ErrorKind::NotFound => EngineError::config(
                "there is no such recipe. List it under the service's `configs`",
            ),
            _ => EngineError::Config(format!("cannot read the recipe: {error}")),
        })?;
        Ok(Box::leak(Self::parse(&text)?.into()))
    }

    fn parse(text: &str) -> Result<Self, EngineError> {
        format::parse(text)
    }

    fn data(&self) -> Option<&'static str> {
        self.profile.stray_names.first().copied()
    }

    fn given(&self) -> Result<BTreeMap<String, String>, EngineError> {
        let read =
            |(name, Variable { env, default, .. }): &(String, Variable)| match variables::get(env)?
                .or(default.clone())
            {
                Some(value) => Ok((name.clone(), value)),
                None => {
                    Err(EngineError::Config(format!("a value is missing. Set {env} or {env}_FILE")))
                }
            };
        self.values.iter().map(read).collect()
    }

    fn line(&self, mode: StartMode) -> &[Argument] {
        match mode {
            StartMode::Bootstrap => &self.bootstrap,
            StartMode::Join => &self.join,
            StartMode::Resume => &self.resume,
            StartMode::Recover => self.recover.as_ref().unwrap_or(&self.resume),
        }
    }

    fn argv(
        &self,
        mode: StartMode,
        values: &TemplateValues,
        command: &[OsString],
    ) -> Result<Vec<OsString>, EngineError> {
        let words = |argument: &Argument| match argument {
            Argument::One(template) => Ok(vec![template.fill(values, None)?.into()]),
            Argument::Command => Ok(command.to_vec()),
        };
        Ok(self.line(mode).iter().map(words).collect::<Result<Vec<_>, EngineError>>()?.concat())
    }

    fn variables(&self, values: &TemplateValues) -> Result<Vec<(String, String)>, EngineError> {
        let fill =
            |(name, value): &(String, Template)| Ok((name.clone(), value.fill(values, None)?));
        self.env.iter().map(fill).collect()
    }

    /// Everything that it would write and run, for a made-up first member of three.
    pub fn preview(&self) -> Result<String, EngineError> {
        let mut given = self.given()?;
        // This finds a value that does not fit its place.
        self.describe(&given)?;
        for (name, _) in self.values.iter().filter(|(_, variable)| variable.secret) {
            given.insert(name.clone(), HIDDEN.into());
        }
        self.describe(&given)
    }

    fn describe(&self, given: &BTreeMap<String, String>) -> Result<String, EngineError> {
        let values_for = |mode| {
            let context = TemplateContext {
                mode,
                number: 1,
                name: "SEAT",
                address: "ADDRESS".into(),
                data: "DATA".as_ref(),
                files: "FILES".as_ref(),
                members: vec![1, 2, 3],
                live: if matches!(mode, StartMode::Join | StartMode::Resume) {
                    vec![2, 3]
                } else {
                    vec![]
                },
            };
            context.values(given, Box::new(|_| HIDDEN.into()))
        };
        let mut lines = Vec::new();
        for mode in START_MODES {
            let name = mode_name(mode);
            let variables = self.variables(&values_for(mode))?;
            let variables = variables.iter().map(|(name, value)| format!("{name}={value:?} "));
            let argv = self.argv(mode, &values_for(mode), &["COMMAND".into()])?;
            lines.push(format!("{name}: {}{argv:?}", variables.collect::<String>()));
        }
        let values = values_for(StartMode::Join);
        let steps = [
            ("ready", Some(&self.ready)),
            ("synced", self.synced.as_ref()),
            ("primary", self.primary.as_ref()),
            ("admit", self.admit.as_ref()),
            ("remove", self.remove.as_ref()),
            ("handover", self.handover.as_ref()),
            ("before_stop", self.before_stop.as_ref()),
            ("backup", self.backup.as_ref()),
            ("restore", self.restore.as_ref()),
        ];
        for (name, step) in steps.iter().filter_map(|(name, step)| Some((name, (*step)?))) {
            lines.push(format!("{name}: {}", step.fill(&values, Some(2))?));
        }
        for (path, content) in &self.files {
            lines.push(format!("file {}, for a join:", path.fill(&values, None)?));
            lines.extend(content.fill(&values, None)?.lines().map(|line| format!("    {line}")));
        }
        Ok(lines.join("\n") + "\n")
    }
}

impl TemplateContext<'_> {
    fn values(
        self,
        given: &BTreeMap<String, String>,
        key: Box<dyn Fn(&str) -> String>,
    ) -> TemplateValues {
        let common = [
            ("host", numbered_host(self.number)),
            ("number", self.number.to_string()),
            ("address", self.address),
            ("name", self.name.into()),
            ("count", self.members.len().to_string()),
            ("data", self.data.display().to_string()),
            ("files", self.files.display().to_string()),
            ("start", mode_name(self.mode).into()),
            ("first", (self.mode == StartMode::Bootstrap).to_string()),
            ("open", "{{".into()),
        ];
        let mut named = given.clone();
        named.extend(common.map(|(name, value)| (name.to_owned(), value)));
        let others = self.members.iter().copied().filter(|other| *other != self.number).collect();
        let lists = [("members", self.members), ("others", others), ("live", self.live)].into();
        TemplateValues { named, lists, key }
    }
}
