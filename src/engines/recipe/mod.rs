//! A driver that a TOML file describes. `docs/recipes.md` gives the format.

mod censor;
mod cook;
mod format;
mod step;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;

use super::numbered::Start;
use super::{Profile, host_name, variables};
use crate::config::secret;
use crate::process::Signal;
pub use cook::RecipeEngine;
use step::Step;
use template::{Filling, Template};

pub struct Recipe {
    /// Its one stray name is the path that proves data.
    pub profile: Profile,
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
struct Situation<'a> {
    start: Start,
    number: u32,
    name: &'a str,
    address: String,
    data: &'a Path,
    files: &'a Path,
    members: Vec<u32>,
    live: Vec<u32>,
}

const STARTS: [(Start, &str); 4] = [
    (Start::Bootstrap, "bootstrap"),
    (Start::Join, "join"),
    (Start::Resume, "resume"),
    (Start::Recover, "recover"),
];
const HIDDEN: &str = "HIDDEN";

impl Recipe {
    /// A task reads one recipe, and keeps it until it ends.
    pub fn load(path: &Path) -> Result<&'static Self, String> {
        // A pipe would make the start hang.
        if path.metadata().is_ok_and(|meta| !meta.is_file()) {
            return Err(
                "the recipe is not a file. A bind mount of a missing file makes a folder".into()
            );
        }
        let text = secret::read_text(path).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => "the recipe is not UTF-8 text. Save it as that".to_owned(),
            ErrorKind::NotFound => {
                "there is no such recipe. List it under the service's `configs`".into()
            }
            _ => format!("cannot read the recipe: {error}"),
        })?;
        Ok(Box::leak(Self::parse(&text)?.into()))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        format::parse(text)
    }

    fn data(&self) -> Option<&'static str> {
        self.profile.stray_names.first().copied()
    }

    fn given(&self) -> Result<BTreeMap<String, String>, String> {
        let read = |(name, Variable { env, default, .. }): &(String, Variable)| {
            let value = variables::get(env)?.or(default.clone());
            Ok((name.clone(), value.ok_or(format!("a value is missing. Set {env} or {env}_FILE"))?))
        };
        self.values.iter().map(read).collect()
    }

    fn line(&self, start: Start) -> &[Argument] {
        match start {
            Start::Bootstrap => &self.bootstrap,
            Start::Join => &self.join,
            Start::Resume => &self.resume,
            Start::Recover => self.recover.as_ref().unwrap_or(&self.resume),
        }
    }

    fn argv(
        &self,
        start: Start,
        filling: &Filling,
        command: &[OsString],
    ) -> Result<Vec<OsString>, String> {
        let words = |argument: &Argument| match argument {
            Argument::One(template) => Ok(vec![template.fill(filling, None)?.into()]),
            Argument::Command => Ok(command.to_vec()),
        };
        Ok(self.line(start).iter().map(words).collect::<Result<Vec<_>, String>>()?.concat())
    }

    fn variables(&self, filling: &Filling) -> Result<Vec<(String, String)>, String> {
        let fill =
            |(name, value): &(String, Template)| Ok((name.clone(), value.fill(filling, None)?));
        self.env.iter().map(fill).collect()
    }

    /// Everything that it would write and run, for a made-up first member of three.
    pub(super) fn preview(&self) -> Result<String, String> {
        let mut given = self.given()?;
        // This finds a value that does not fit its place.
        self.describe(&given)?;
        for (name, _) in self.values.iter().filter(|(_, variable)| variable.secret) {
            given.insert(name.clone(), HIDDEN.into());
        }
        self.describe(&given)
    }

    fn describe(&self, given: &BTreeMap<String, String>) -> Result<String, String> {
        let filling = |start| {
            let situation = Situation {
                start,
                number: 1,
                name: "SEAT",
                address: "ADDRESS".into(),
                data: "DATA".as_ref(),
                files: "FILES".as_ref(),
                members: vec![1, 2, 3],
                live: if matches!(start, Start::Join | Start::Resume) {
                    vec![2, 3]
                } else {
                    vec![]
                },
            };
            situation.filling(given, Box::new(|_| HIDDEN.into()))
        };
        let mut lines = Vec::new();
        for (start, name) in STARTS {
            let variables = self.variables(&filling(start))?;
            let variables = variables.iter().map(|(name, value)| format!("{name}={value:?} "));
            let argv = self.argv(start, &filling(start), &["COMMAND".into()])?;
            lines.push(format!("{name}: {}{argv:?}", variables.collect::<String>()));
        }
        let filling = filling(Start::Join);
        let steps = [
            ("ready", Some(&self.ready)),
            ("synced", self.synced.as_ref()),
            ("primary", self.primary.as_ref()),
            ("admit", self.admit.as_ref()),
            ("remove", self.remove.as_ref()),
            ("handover", self.handover.as_ref()),
            ("before_stop", self.before_stop.as_ref()),
        ];
        for (name, step) in steps.iter().filter_map(|(name, step)| Some((name, (*step)?))) {
            lines.push(format!("{name}: {}", step.fill(&filling, Some(2))?));
        }
        for (path, content) in &self.files {
            lines.push(format!("file {}, for a join:", path.fill(&filling, None)?));
            lines.extend(content.fill(&filling, None)?.lines().map(|line| format!("    {line}")));
        }
        Ok(lines.join("\n") + "\n")
    }
}

impl Situation<'_> {
    fn filling(
        self,
        given: &BTreeMap<String, String>,
        key: Box<dyn Fn(&str) -> String>,
    ) -> Filling {
        let start = STARTS.iter().find(|(start, _)| *start == self.start).map_or("", |it| it.1);
        let common = [
            ("host", host_name(self.number)),
            ("number", self.number.to_string()),
            ("address", self.address),
            ("name", self.name.into()),
            ("count", self.members.len().to_string()),
            ("data", self.data.display().to_string()),
            ("files", self.files.display().to_string()),
            ("start", start.into()),
            ("first", (self.start == Start::Bootstrap).to_string()),
            ("open", "{{".into()),
        ];
        let mut values = given.clone();
        values.extend(common.map(|(name, value)| (name.to_owned(), value)));
        let others = self.members.iter().copied().filter(|other| *other != self.number).collect();
        let lists = [("members", self.members), ("others", others), ("live", self.live)].into();
        Filling { values, lists, key }
    }
}
