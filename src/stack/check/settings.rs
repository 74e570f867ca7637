//! A service's variables and secrets. The variables go through the code that reads them in a task.

use std::path::Path;
use std::time::Duration;

use super::{Driver, Subject, nearest};
use crate::config::backup::BackupConfig;
use crate::config::companions::HookConfig;
use crate::config::page::PageConfig;
use crate::config::table::Values;
use crate::config::target::Target;
use crate::config::{self, Cluster};
use crate::engines::Mode;
use crate::error::FatalError;
use crate::stack::file::expand;
use crate::stack::service::source;

const SECRETS: &str = "/run/secrets";

/// What Swarm could put in place of each template.
const TEMPLATES: [(&str, &str); 7] = [
    (".Task.Name", "stack_service.1.id"),
    (".Task.Slot", "1"),
    (".Task.ID", "id"),
    (".Node.Hostname", "node"),
    (".Node.ID", "id"),
    (".Service.Name", "stack_service"),
    (".Service.ID", "id"),
];

/// It also holds for a prefix that is misspelt.
pub(super) fn has_our_prefix(variable: &str) -> bool {
    let prefix = variable.trim().split('_').next().unwrap_or_default().to_ascii_uppercase();
    strsim::damerau_levenshtein(&prefix, "SLOTINIT") <= 2
}

pub(super) fn needs_no_driver(variable: &str) -> bool {
    let name = variable.split_once('_').map_or("", |(_, name)| name);
    ["WAIT", "SIDECAR", "HOOK", "LOG", "USER", "STOP", "PORT"]
        .iter()
        .any(|start| name.starts_with(start))
}

impl Subject<'_> {
    /// Returns the time that a stop may take, if that is known.
    pub(super) fn check_settings(&mut self) -> Option<Duration> {
        self.check_spelling();
        let known = self
            .variables
            .iter()
            .filter_map(|it| Some((it.name.clone(), fill_templates(it.value.as_ref()?))));
        let driver = match self.driver {
            Driver::Engine(engine) => {
                Some(("SLOTINIT_DRIVER".to_owned(), engine.driver.to_owned()))
            }
            _ => None,
        };
        let values = Values::from_variables(
            known.chain(driver).map(|(name, value)| (name.into(), value.into())),
        );
        for warning in &values.warnings {
            self.mistake(self.line_named_in(warning), "misspelt", warning);
        }
        if let Err(error) = self.read_as_a_task(&values) {
            let error = error.to_string();
            // The cause may be a value that only the shell of the deploy has.
            if !self.variables.iter().any(|it| it.value.is_none() && error.contains(&it.name)) {
                self.mistake(self.line_named_in(&error), "setting", error);
            }
        }
        if self.value("SLOTINIT_TASK").is_some_and(|task| !task.contains("{{"))
            && !self.node["deploy"].is_null()
        {
            let text = "Every task would take itself for the same one. Set SLOTINIT_TASK to \"{{.Task.Name}}\"";
            self.mistake(self.line_named_in("SLOTINIT_TASK"), "setting", text);
        }
        let is_unknown =
            self.has("SLOTINIT_STOP_TIMEOUT") && self.value("SLOTINIT_STOP_TIMEOUT").is_none();
        config::stop_timeout(&values).ok().filter(|_| !is_unknown)
    }

    fn read_as_a_task(&self, values: &Values) -> Result<(), FatalError> {
        config::stop_timeout(values)?;
        config::log_level(values)?;
        config::log_format(values)?;
        HookConfig::read(values)?;
        values.get_line("READY", Target::parse)?;
        // A recipe is a file in the task.
        if self.has("SLOTINIT_DRIVER") && !matches!(self.driver, Driver::Recipe)
            || matches!(self.driver, Driver::Engine(_))
        {
            Mode::read(values)?.refuse_idle_settings(values)?;
        }
        let settings = match self.driver {
            Driver::None => return Ok(()),
            Driver::Single | Driver::Unknown => Cluster::read_peerless(values, "host")?,
            Driver::Engine(_) | Driver::Recipe => Cluster::read(values, "host")?,
        };
        let usual = if let Driver::Engine(engine) = self.driver {
            Some(Path::new(engine.volumes[0]))
        } else {
            None
        };
        BackupConfig::read(values, &settings.name, settings.volume.as_deref().or(usual))?;
        PageConfig::read(values, &settings).map(drop)
    }

    /// The line of the variable with which a message begins.
    fn line_named_in(&self, message: &str) -> usize {
        let named = self.variables.iter().filter(|it| message.starts_with(&it.name));
        named.max_by_key(|it| it.name.len()).map_or(0, |it| it.line)
    }

    /// `Values` knows slotinit's own names, but only after a correct prefix.
    fn check_spelling(&mut self) {
        let mut known = Vec::new();
        if let Driver::Engine(engine) = self.driver {
            let defaults = engine.defaults.iter().map(|(name, _)| name);
            for name in engine.variables.iter().chain(defaults).chain([&engine.password]) {
                known.extend([name.to_string(), format!("{name}_FILE")]);
            }
        }
        let misspelt = self.variables.iter().filter_map(|it| {
            let meant = match it.name.split_once('_') {
                Some((prefix, _)) if prefix.trim().eq_ignore_ascii_case("SLOTINIT") => return None,
                Some((_, name)) if has_our_prefix(&it.name) => format!("SLOTINIT_{name}"),
                _ => nearest(&it.name, known.iter().map(String::as_str))?.into(),
            };
            Some((it.line, format!("{} has no effect. Did you mean {meant}?", it.name)))
        });
        for (line, text) in misspelt.collect::<Vec<_>>() {
            self.mistake(line, "misspelt", text);
        }
    }

    pub(super) fn check_secrets(&mut self) {
        let mut given = Vec::new();
        for entry in self.node["secrets"].items() {
            let Some(name) = source(entry).and_then(expand) else { return };
            if !self.root["secrets"].has(&name) {
                self.mistake(
                    entry.line,
                    "secret",
                    format!(
                        "The secret {name} is not declared. Add it to the file's own `secrets`"
                    ),
                );
            }
            given.push(Path::new(SECRETS).join(entry["target"].text().unwrap_or(&name)));
        }
        let files = self.variables.iter().filter(|it| it.name.ends_with("_FILE"));
        let mut needed: Vec<(String, usize)> =
            files.filter_map(|it| Some((self.value(&it.name)?.into(), it.line))).collect();
        if matches!(self.driver, Driver::Engine(_) | Driver::Recipe)
            && !self.has("SLOTINIT_SECRET_FILE")
        {
            needed.push((format!("{SECRETS}/slotinit"), self.node["secrets"].line));
        }
        if (self.has("SLOTINIT_BACKUP") || self.has("SLOTINIT_RESTORE_FROM"))
            && !self.has("SLOTINIT_BACKUP_KEY_FILE")
        {
            needed.push((format!("{SECRETS}/slotinit_backup"), self.node["secrets"].line));
        }
        for (path, line) in needed {
            if let Ok(name) = Path::new(&path).strip_prefix(SECRETS)
                && !given.contains(&path.clone().into())
                && !self.mounts().any(|(mount, _)| Path::new(&path).starts_with(mount.target))
            {
                self.mistake(
                    line,
                    "secret",
                    format!(
                        "It needs the secret {}. List that under the service's `secrets`",
                        name.display()
                    ),
                );
            }
        }
    }
}

/// A template that Swarm would not know stays, and is then refused as a task would refuse it.
fn fill_templates(text: &str) -> String {
    let text = text.replace("{{ ", "{{").replace(" }}", "}}");
    TEMPLATES
        .iter()
        .fold(text, |text, (field, sample)| text.replace(&format!("{{{{{field}}}}}"), sample))
}
