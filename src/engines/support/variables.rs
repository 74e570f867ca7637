//! The variables of an engine's image. Each may be given as `NAME_FILE` instead.

use crate::config::secret;
use crate::config::table::tidy;
use crate::error::EngineError;

/// One that is empty counts as not given.
pub fn get(name: &str) -> Result<Option<String>, EngineError> {
    lookup(name, from_environment)
}

/// Fails if a variable of one of these names is set, with `prefix` before it.
pub fn refuse(prefix: &str, names: &[&str]) -> Result<(), EngineError> {
    let set = names.iter().find(|name| std::env::var_os(format!("{prefix}{name}")).is_some());
    set.map_or(Ok(()), |name| {
        Err(EngineError::Config(format!("unset {prefix}{name}: {}", super::argv::OURS)))
    })
}

/// A variable that says yes or no, in any of the usual words. `None` if it is not given.
pub fn flag(name: &str) -> Result<Option<bool>, EngineError> {
    from_environment(name)?.map_or(Ok(None), |value| parse_flag(name, &value))
}

/// Any other word is refused, since a guess could leave a server open to everyone.
pub fn parse_flag(name: &str, value: &str) -> Result<Option<bool>, EngineError> {
    match tidy(value).to_lowercase().as_str() {
        "" => Ok(None),
        "yes" | "y" | "true" | "on" | "1" => Ok(Some(true)),
        "no" | "n" | "false" | "off" | "0" => Ok(Some(false)),
        _ => Err(EngineError::Config(format!(
            "{name} says neither yes nor no. Set it to one of those"
        ))),
    }
}

pub fn lookup(
    name: &str,
    variable: impl Fn(&str) -> Result<Option<String>, EngineError>,
) -> Result<Option<String>, EngineError> {
    let given =
        |name: &str| Ok::<_, EngineError>(variable(name)?.filter(|value| !value.is_empty()));
    let path = given(&format!("{name}_FILE"))?;
    match (given(name)?, path.as_deref().map(tidy).filter(|path| !path.is_empty())) {
        (Some(_), Some(_)) => {
            Err(EngineError::Config(format!("both {name} and {name}_FILE are set. Unset one")))
        }
        (value, None) => Ok(value),
        (None, Some(path)) => match secret::read_text(path.as_ref()) {
            Ok(text) => Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned())
                .filter(|text| !text.is_empty())),
            Err(error) => Err(EngineError::Config(format!(
                "{name}_FILE: cannot read {path}: {error}. List the secret under the service's `secrets`"
            ))),
        },
    }
}

pub fn from_environment(name: &str) -> Result<Option<String>, EngineError> {
    let value = std::env::var_os(name).map(std::ffi::OsString::into_string).transpose();
    value.map_err(|_| EngineError::Config(format!("{name} is not UTF-8 text")))
}
