//! What runs around the engine: the targets to wait for, the sidecars and the hooks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::table::{Values, tidy};
use super::target::{self, Target};
use super::{InvalidValue, duration};
use crate::error::FatalError;

#[derive(Clone, Default)]
pub struct HookConfig {
    pub targets: Vec<Target>,
    pub wait_timeout: Option<Duration>,
    pub sidecars: Vec<Sidecar>,
    pub hooks: BTreeMap<HookPoint, Hook>,
}

#[derive(Clone)]
pub struct Sidecar {
    pub name: String,
    pub argv: Vec<String>,
    /// It runs only in the primary.
    pub primary: bool,
    /// It runs only beside the engine, and shares its fate.
    pub volume: bool,
}

#[derive(Clone)]
pub struct Hook {
    pub argv: Vec<String>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookPoint {
    BeforeStart,
    AfterBootstrap,
    Promoted,
    Demoted,
    BeforeStop,
    Evict,
    Fence,
}

impl HookPoint {
    const ALL: [Self; 7] = [
        Self::BeforeStart,
        Self::AfterBootstrap,
        Self::Promoted,
        Self::Demoted,
        Self::BeforeStop,
        Self::Evict,
        Self::Fence,
    ];

    pub fn setting(self) -> &'static str {
        match self {
            Self::BeforeStart => "HOOK_BEFORE_START",
            Self::AfterBootstrap => "HOOK_AFTER_BOOTSTRAP",
            Self::Promoted => "HOOK_PROMOTED",
            Self::Demoted => "HOOK_DEMOTED",
            Self::BeforeStop => "HOOK_BEFORE_STOP",
            Self::Evict => "HOOK_EVICT",
            Self::Fence => "HOOK_FENCE",
        }
    }
}

impl HookConfig {
    pub fn read(values: &Values) -> Result<Self, FatalError> {
        let usual = values.get("HOOK_TIMEOUT", duration)?.unwrap_or(Duration::from_secs(30));
        let mut hooks = BTreeMap::new();
        for point in HookPoint::ALL {
            let timeout =
                values.get(&format!("{}_TIMEOUT", point.setting()), duration)?.unwrap_or(usual);
            let argv = values.get_line(point.setting(), target::command)?;
            if let Some(argv) = argv {
                hooks.insert(point, Hook { argv, timeout });
            }
        }
        Ok(Self {
            targets: values.get_line("WAIT_FOR", targets)?.unwrap_or_default(),
            wait_timeout: values.get("WAIT_TIMEOUT", duration)?.filter(|time| !time.is_zero()),
            sidecars: sidecars(values)?,
            hooks,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.sidecars.is_empty() && self.hooks.is_empty()
    }
}

/// Commas or spaces part the targets. A command runs up to the next comma outside quotes.
fn targets(text: &str) -> Result<Vec<Target>, InvalidValue> {
    let mut quote = None;
    let is_free_comma = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        c == ',' && quote.is_none()
    };
    let mut words = Vec::new();
    for part in text.split(is_free_comma).map(str::trim) {
        if part.to_ascii_lowercase().starts_with("exec:") {
            words.push(part.to_owned());
        } else {
            words.extend(shlex::split(part).ok_or(InvalidValue::OpenQuote)?);
        }
    }
    Target::parse_all(&words)
}

fn sidecars(values: &Values) -> Result<Vec<Sidecar>, FatalError> {
    let mut sidecars = Vec::new();
    for setting in values.names().filter(|name| name.starts_with("SIDECAR_")) {
        if let Some(of) = setting.strip_suffix("_WITH") {
            // A mistake here would leave a sidecar on the volume unguarded.
            if !values.names().any(|name| name == of) {
                values.get::<()>(setting, |_| {
                    Err(InvalidValue::NoSuchSidecar { setting: of.into() })
                })?;
            }
        } else if let Some(argv) = values.get_line(setting, target::command)? {
            let (primary, volume) =
                values.get(&format!("{setting}_WITH"), conditions)?.unwrap_or_default();
            let name = setting["SIDECAR_".len()..].to_ascii_lowercase();
            sidecars.push(Sidecar { name, argv, primary, volume });
        }
    }
    Ok(sidecars)
}

/// Returns whether the sidecar runs only in the primary, and whether only beside the engine.
fn conditions(text: &str) -> Result<(bool, bool), InvalidValue> {
    let text = text.to_ascii_lowercase();
    let words: Vec<&str> =
        text.split([',', ' ']).map(tidy).filter(|word| !word.is_empty()).collect();
    if words.iter().any(|word| !["primary", "volume"].contains(word)) {
        return Err(InvalidValue::NotASidecarCondition);
    }
    Ok((words.contains(&"primary"), words.contains(&"volume")))
}
