//! The settings' values, as flags and variables give them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::InvalidValue;
use super::settings::{self, Setting};
use crate::error::FatalError;

const PREFIX: &str = "SLOTINIT_";

/// What slotinit tells its children. One of them may be slotinit again.
const TOLD: &[&str] = &[
    "DATA",
    "INSIDE",
    "LEASE",
    "PEER_ADDRESSES",
    "ROLE",
    "VANISHED_LEASE",
    "VANISHED_NAME",
    "VANISHED_SLOT",
];

/// A sidecar's variables and a hook's own time-out have no flags.
fn is_setting(name: &str) -> bool {
    let listed = |name: &str| settings::all().any(|setting| setting.name == name);
    let times_hook = name.starts_with("HOOK_") && name.strip_suffix("_TIMEOUT").is_some_and(listed);
    listed(name) || times_hook || name.strip_prefix("SIDECAR_").is_some_and(|rest| !rest.is_empty())
}

/// The settings that were given, as text.
#[derive(Clone, Default)]
pub struct Values {
    /// By name: how the user wrote the setting, and its value.
    given: BTreeMap<String, (String, OsString)>,
    pub warnings: Vec<String>,
    pub in_kubernetes: bool,
    /// This process was started by a slotinit, and has inherited its variables.
    nested: bool,
}

impl Values {
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut values = Self::default();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let upper = variable.trim().to_ascii_uppercase();
            values.in_kubernetes |= variable == "KUBERNETES_SERVICE_HOST";
            let Some(name) = upper.strip_prefix(PREFIX) else { continue };
            values.nested |= name == "INSIDE";
            // A sidecar's name is the user's own, in any letter case.
            let exact = variable == upper || variable.starts_with("SLOTINIT_SIDECAR_");
            if exact && is_setting(name) {
                values.given.insert(name.into(), (variable.into_owned(), value));
            } else if !TOLD.contains(&name) {
                let distance = |setting: &&Setting| strsim::damerau_levenshtein(setting.name, name);
                let nearest =
                    settings::all().min_by_key(distance).expect("there are settings").name;
                let nearest = if name.starts_with("SIDECAR") { "SIDECAR_NAME" } else { nearest };
                values.warnings.push(format!(
                    "{variable} is not a setting and has no effect. Did you mean {PREFIX}{nearest}?"
                ));
            }
        }
        values
    }

    /// Without what it has inherited from a slotinit above, which has acted on that already.
    pub fn own(&self) -> Self {
        let mut own = self.clone();
        own.given.retain(|name, (spelling, _)| {
            !self.nested || spelling.starts_with("--") || name.ends_with("_TIMEOUT")
        });
        own
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.given.keys().map(String::as_str)
    }

    /// A flag wins over its variable.
    pub fn set_flag(&mut self, setting: &Setting, value: OsString) {
        let spelling = format!("--{}", setting.flag().unwrap_or_default());
        self.given.insert(setting.name.into(), (spelling, value));
    }

    /// Parses a setting. One that is empty counts as not given.
    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, FatalError> {
        self.parse(name, tidy, parse).map_err(|(spelling, value, why)| {
            FatalError::Settings(format!("{spelling}={value:?}: {why}"))
        })
    }

    /// The same for a command or a URL. Its own quotes stay, and no error shows it, as it may
    /// hold a password.
    pub fn get_line<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, FatalError> {
        self.parse(name, unwrap, parse)
            .map_err(|(spelling, _, why)| FatalError::Settings(format!("{spelling}: {why}")))
    }

    fn parse<T>(
        &self,
        name: &str,
        trim: fn(&str) -> &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, (&String, &OsString, InvalidValue)> {
        debug_assert!(is_setting(name));
        let Some((spelling, value)) = self.given.get(name) else { return Ok(None) };
        let parsed = match value.to_str().map(trim) {
            Some("") => return Ok(None),
            Some(text) if text.contains("{{") => Err(InvalidValue::UnexpandedTemplate),
            Some(text) => parse(text),
            None => Err(InvalidValue::NotUtf8),
        };
        parsed.map(Some).map_err(|why| (spelling, value, why))
    }

    /// Parses a setting that is one of a few words, in any letter case.
    pub fn choice<T: Copy>(
        &self,
        name: &str,
        words: &[(&str, T)],
    ) -> Result<Option<T>, FatalError> {
        self.get(name, |text| {
            let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found.map(|(_, value)| *value).ok_or_else(|| {
                InvalidValue::NotOneOf(words.iter().map(|(word, _)| word.to_string()).collect())
            })
        })
    }
}

/// A stack file's list form (`- NAME="value"`) and env files keep quotes as part of the value.
pub fn tidy(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’".contains(c))
}

/// Takes off one pair of quotes that is around the whole text.
fn unwrap(text: &str) -> &str {
    let text = text.trim();
    let inside = |(open, close): (char, char)| {
        text.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains(close))
    };
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(inside).unwrap_or(text).trim()
}
