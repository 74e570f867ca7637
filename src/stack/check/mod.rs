//! `slotinit check FILE`: the mistakes in a stack file that would show only after a deploy, or
//! only in an outage. `settings` looks at a service's variables, and `swarm` at the rest of it.

mod settings;
mod swarm;

use std::fmt;
use std::path::Path;

use super::file::{StackFile, expand};
use super::service::{self, SWARM_KEYS, Variable, bare_name, value_of};
use super::yaml::Node;
use crate::engines::{Blueprint, Mode};
use crate::error::FatalError;

pub struct Findings {
    file: String,
    /// The services that run slotinit.
    checked: Vec<String>,
    all: Vec<Finding>,
}

struct Finding {
    line: usize,
    /// A stable word for the mistake. A remark on what could not be checked has none.
    code: Option<&'static str>,
    text: String,
}

/// One service, while it is checked.
struct Subject<'a> {
    root: &'a Node,
    name: &'a str,
    node: &'a Node,
    variables: Vec<Variable>,
    driver: Driver,
    findings: &'a mut Vec<Finding>,
}

#[derive(Clone, Copy)]
enum Driver {
    None,
    Single,
    Engine(&'static Blueprint),
    Recipe,
    /// The image sets it, and nothing in the file tells which it is.
    Unknown,
}

pub fn check(path: &Path) -> Result<Findings, FatalError> {
    let file = StackFile::read(path)?;
    let mut findings =
        Findings { file: path.display().to_string(), checked: Vec::new(), all: Vec::new() };
    for (name, node) in file.root["services"].entries() {
        let variables = service::variables(&file, node);
        let is_known = variables.is_some();
        let mut subject = Subject {
            root: &file.root,
            name,
            node,
            variables: variables.unwrap_or_default(),
            driver: Driver::None,
            findings: &mut findings.all,
        };
        subject.check_keys();
        if !is_known {
            subject.remark("It is not checked, since its env_file cannot be read from here");
        } else if subject.runs_slotinit() {
            findings.checked.push(name.clone());
            subject.check();
        }
    }
    if findings.checked.is_empty() {
        let text = "No service is known to run slotinit. Set SLOTINIT_TASK in the one that does, or convert \
                    this file with `slotinit new --from`";
        findings.all.push(Finding {
            line: file.root["services"].line,
            code: Some("no-slotinit"),
            text: text.into(),
        });
    }
    findings.all.sort_by_key(|finding| finding.line);
    Ok(findings)
}

impl Findings {
    pub fn has_mistake(&self) -> bool {
        self.all.iter().any(|finding| finding.code.is_some())
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { line, code, text } in &self.all {
            let kind = code.map_or("note:".into(), |code| format!("[{code}]"));
            let end = if text.ends_with('?') { "" } else { "." };
            writeln!(
                f,
                "{}:{line}: {kind} {}{end}",
                self.file,
                text.replace(char::is_control, " ")
            )?;
        }
        match self.all.iter().filter(|finding| finding.code.is_some()).count() {
            0 => write!(f, "Found no mistake in {}.", self.checked.join(", ")),
            1 => write!(f, "Found 1 mistake."),
            count => write!(f, "Found {count} mistakes."),
        }
    }
}

impl Subject<'_> {
    /// A part that is missing has no line, so the service's own stands for it.
    fn mistake(&mut self, line: usize, code: &'static str, text: impl fmt::Display) {
        let line = if line == 0 { self.node.line } else { line };
        self.findings.push(Finding {
            line,
            code: Some(code),
            text: format!("{}: {text}", self.name),
        });
    }

    fn remark(&mut self, text: &str) {
        self.findings.push(Finding {
            line: self.node.line,
            code: None,
            text: format!("{}: {text}", self.name),
        });
    }

    fn has(&self, variable: &str) -> bool {
        self.variables.iter().any(|it| it.name == variable)
    }

    fn value(&self, variable: &str) -> Option<&str> {
        value_of(&self.variables, variable)
    }

    fn image(&self) -> String {
        let image = self.node["image"].text().unwrap_or_default();
        expand(image).unwrap_or(image.into())
    }

    fn starts_through_slotinit(&self) -> bool {
        self.node["entrypoint"]
            .items()
            .iter()
            .any(|word| word.text().is_some_and(|it| it.contains("slotinit")))
    }

    fn runs_slotinit(&self) -> bool {
        let is_ours = |it: &Variable| settings::has_our_prefix(&it.name);
        self.variables.iter().any(is_ours)
            || self.image().contains("slotinit")
            || self.starts_through_slotinit()
    }

    fn check_keys(&mut self) {
        const UPDATE: &[&str] =
            &["parallelism", "delay", "failure_action", "monitor", "max_failure_ratio", "order"];
        const DEPLOY: &[&str] = &[
            "replicas",
            "endpoint_mode",
            "placement",
            "update_config",
            "rollback_config",
            "restart_policy",
            "resources",
            "labels",
        ];
        let deploy = &self.node["deploy"];
        for (part, known) in [
            (self.node, &SWARM_KEYS[..]),
            (deploy, DEPLOY),
            (&deploy["placement"], &["constraints", "preferences", "max_replicas_per_node"]),
            (&deploy["update_config"], UPDATE),
            (&deploy["rollback_config"], UPDATE),
        ] {
            // Short words are too much alike.
            for (key, node) in part.entries().iter().filter(|(key, _)| key.len() > 5) {
                if let Some(meant) = nearest(key, known.iter().copied()) {
                    self.mistake(
                        node.line,
                        "misspelt",
                        format!("There is no key `{key}`. Did you mean `{meant}`?"),
                    );
                }
            }
        }
    }

    fn check(&mut self) {
        self.driver = self.find_driver();
        if matches!(self.driver, Driver::Unknown) {
            self.remark("Its image sets the driver, so less is checked. Set SLOTINIT_DRIVER here too for the rest");
        }
        let stop_timeout = self.check_settings();
        self.check_secrets();
        if !matches!(self.driver, Driver::None) {
            self.check_as_member(stop_timeout);
        }
    }

    fn find_driver(&self) -> Driver {
        match self.value("SLOTINIT_DRIVER").map(str::to_ascii_lowercase).as_deref() {
            Some("none") => return Driver::None,
            Some("single") => return Driver::Single,
            Some(path) if Mode::names_recipe(path) => return Driver::Recipe,
            Some(name) => return Blueprint::named(name).map_or(Driver::Unknown, Driver::Engine),
            None => {}
        }
        let image = self.image();
        let is_named = |engine: &&Blueprint| {
            engine.images.iter().chain([&engine.driver]).any(|it| bare_name(&image).contains(it))
        };
        let by_image = Blueprint::all().find(is_named);
        // An application that only waits for a database has that one's password too.
        let only_waits = |it: &Variable| {
            !settings::has_our_prefix(&it.name) || settings::needs_no_driver(&it.name)
        };
        if self.variables.iter().all(only_waits) {
            return by_image
                .filter(|_| image.contains("slotinit"))
                .map_or(Driver::None, Driver::Engine);
        }
        let by_password = || {
            Blueprint::all()
                .find(|it| self.has(it.password) || self.has(&format!("{}_FILE", it.password)))
        };
        by_image.or_else(by_password).map_or(Driver::Unknown, Driver::Engine)
    }
}

/// The known word of which `word` is a misspelling, if it is no known word itself.
fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distances =
        known.into_iter().map(|known| (strsim::damerau_levenshtein(word, known), known));
    distances.min().filter(|(distance, _)| (1..=2).contains(distance)).map(|(_, known)| known)
}
