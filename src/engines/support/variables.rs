//! The variables of an engine's image. Each may be given as `NAME_FILE` instead.

use crate::config::secret;
use crate::config::table::tidy;
use crate::error::EngineError;

/// One that is empty counts as not given.
pub fn get(name: &str) -> Result<Option<String>, EngineError> {
    lookup(name, from_environment)
}

/// A variable that says yes or no, in any of the usual words. `None` if it is not given.
pub fn flag(name: &str) -> Result<Option<bool>, EngineError> {
    from_environment(name)?.map_or(Ok(None), |value| parse_flag(name, &value))
}

/// Whether some engine's `…_ALLOW_UNSAFE` says yes.
pub fn allow_unsafe() -> bool {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.ends_with("_ALLOW_UNSAFE")).any(|name| flag(&name) == Ok(Some(true)))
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

#[cfg(test)]
mod tests {
    use super::*;

    /// What `PASSWORD` comes to, where only this one variable is set.
    fn password(set: &str, value: &str) -> Option<String> {
        lookup("PASSWORD", |name| Ok((name == set).then(|| value.to_owned()))).unwrap()
    }

    #[test]
    fn a_flag_may_have_quotes_and_any_of_the_usual_words_but_no_other() {
        let flag = |value| parse_flag("ALLOW", value);
        for yes in ["on", "ON", "\"yes\"", " 'true' "] {
            assert_eq!(flag(yes).unwrap(), Some(true), "{yes}");
        }
        for no in ["off", "\"no\"", "'0'"] {
            assert_eq!(flag(no).unwrap(), Some(false), "{no}");
        }
        assert_eq!(flag("\"\"").unwrap(), None);
        assert!(flag("maybe").is_err());
    }

    #[test]
    fn a_files_path_may_have_quotes_or_a_last_space() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hunter2\n").unwrap();
        let path = file.path().display();
        for given in [format!("\"{path}\""), format!("'{path}'"), format!("{path} ")] {
            assert_eq!(password("PASSWORD_FILE", &given).as_deref(), Some("hunter2"), "{given}");
        }
    }

    #[test]
    fn a_password_keeps_its_quotes_and_spaces() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for given in ["\"hunter2\"", "'hunter2'", " hunter2 "] {
            assert_eq!(password("PASSWORD", given).as_deref(), Some(given));
            std::fs::write(&file, format!("{given}\r\n")).unwrap();
            let read = password("PASSWORD_FILE", file.path().to_str().unwrap());
            assert_eq!(read.as_deref(), Some(given));
        }
    }
}
