//! The user's settings, from the command line and the variables, as entries of one config.

use std::ffi::OsString;
use std::path::Path;

use super::grammar::{self, Entry, Value};
use crate::config::table::tidy;
use crate::engines::support::{argv, variables};
use crate::error::EngineError;

/// The user's config, and the options that are passed on to the server as they are.
pub fn read(arguments: &[OsString]) -> Result<(Vec<Entry>, Vec<OsString>), EngineError> {
    argv::refuse(argv::options(arguments), |name| match name {
        "user" | "pass" | "auth" => Some("set NATS_USER and NATS_PASSWORD_FILE"),
        "n" | "name" | "server_name" | "routes" => Some(argv::OURS),
        _ if name.starts_with("cluster") => Some(argv::OURS),
        _ if name.starts_with("tls") => Some("give the config file a `tls` block instead"),
        _ => None,
    })?;
    let mut entries = from_variables()?;
    let mut overrides = Vec::new();
    let mut others = Vec::new();
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let word = argument.to_str().unwrap_or_default();
        let (option, joined) = match word.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (word, None),
        };
        let name = option.strip_prefix('-').unwrap_or_default().trim_start_matches('-');
        let Some(key) = key_of(name) else {
            others.push(argument.clone());
            continue;
        };
        let value = joined.or_else(|| arguments.next()?.to_str());
        let Some(value) = value else {
            return Err(EngineError::Config(format!("give the engine's option {option} a value")));
        };
        if key == "config" {
            entries.extend(grammar::read_file(value.as_ref())?);
            continue;
        }
        let value = match value.parse::<i32>() {
            Ok(port) if key.ends_with("port") => Value::bare(port),
            _ => Value::string(value),
        };
        let origin = format!("the engine's option {option}");
        overrides.push(Entry { origin, ..Entry::new(key, value) });
    }
    let mut config = Vec::new();
    entries.into_iter().chain(overrides).for_each(|entry| grammar::put(&mut config, entry));
    Ok((config, others))
}

fn from_variables() -> Result<Vec<Entry>, EngineError> {
    let Some(text) = variables::get("NATS_CONFIG")? else { return Ok(Vec::new()) };
    match variables::from_environment("NATS_CONFIG_FILE")?.as_deref().map(tidy) {
        Some(path) if !path.is_empty() => grammar::read_file(Path::new(path)),
        _ => grammar::read(&text, "NATS_CONFIG"),
    }
}

/// The config's key for an option that slotinit must know of.
fn key_of(option: &str) -> Option<&'static str> {
    Some(match option {
        "c" | "config" => "config",
        "p" | "port" => "port",
        "a" | "addr" | "net" => "host",
        "m" | "http_port" => "http_port",
        "ms" | "https_port" => "https_port",
        "sd" | "store_dir" => "store_dir",
        "l" | "log" => "log_file",
        "P" | "pid" => "pid_file",
        "ports_file_dir" => "ports_file_dir",
        _ => return None,
    })
}
