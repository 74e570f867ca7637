//! The variables of an engine's image. Each may be given as `NAME_FILE` instead.

use crate::settings::secret;

/// One that is empty counts as not given.
pub(super) fn get(name: &str) -> Result<Option<String>, String> {
    lookup(name, from_environment)
}

/// Fails if a variable of one of these names is set, with `prefix` before it.
pub(super) fn refuse(prefix: &str, names: &[&str]) -> Result<(), String> {
    let set = names.iter().find(|name| std::env::var_os(format!("{prefix}{name}")).is_some());
    set.map_or(Ok(()), |name| Err(format!("unset {prefix}{name}: {}", super::argv::OURS)))
}

pub(super) fn is_yes(name: &str) -> bool {
    let value = std::env::var(name).unwrap_or_default().to_lowercase();
    ["yes", "true", "1"].contains(&value.trim())
}

pub(super) fn lookup(
    name: &str,
    variable: impl Fn(&str) -> Result<Option<String>, String>,
) -> Result<Option<String>, String> {
    let given = |name: &str| Ok::<_, String>(variable(name)?.filter(|value| !value.is_empty()));
    match (given(name)?, given(&format!("{name}_FILE"))?) {
        (Some(_), Some(_)) => Err(format!("both {name} and {name}_FILE are set. Unset one")),
        (value, None) => Ok(value),
        (None, Some(path)) => match secret::read_text(path.as_ref()) {
            Ok(text) => Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned())
                .filter(|text| !text.is_empty())),
            Err(error) => Err(format!(
                "{name}_FILE: cannot read {path}: {error}. List the secret under the service's `secrets`"
            )),
        },
    }
}

pub(super) fn from_environment(name: &str) -> Result<Option<String>, String> {
    let value = std::env::var_os(name).map(std::ffi::OsString::into_string).transpose();
    value.map_err(|_| format!("{name} is not UTF-8 text"))
}
