//! Reading an engine's command line.

use std::ffi::OsString;
use std::path::Path;

use crate::error::EngineError;

/// `argv` if it runs one of `programs`. Bare options are for the first of them.
pub fn command(argv: &[OsString], programs: &[&str]) -> Option<Vec<OsString>> {
    let (first, rest) = argv.split_first()?;
    if first.as_encoded_bytes().starts_with(b"-") {
        return Some([&[programs[0].into()], argv].concat());
    }
    match Path::new(first).file_name()?.to_str()? {
        "docker-entrypoint.sh" => command(rest, programs),
        name => programs.contains(&name).then(|| argv.to_vec()),
    }
}

pub fn is_query(argv: &[OsString]) -> bool {
    options(argv).any(|name| ["h", "help", "version"].contains(&name.as_str()))
}

/// The options' names in lower case, without dashes and without values, which may be secrets.
pub fn options(argv: &[OsString]) -> impl Iterator<Item = String> {
    argv.iter().filter_map(|arg| {
        let option = arg.to_str()?.strip_prefix('-')?.trim_start_matches('-');
        Some(option.split(['=', ' ']).next()?.to_ascii_lowercase())
    })
}

/// Fails at the first option for which `objection` has a reason.
pub fn refuse(
    mut names: impl Iterator<Item = String>,
    objection: fn(&str) -> Option<&'static str>,
) -> Result<(), EngineError> {
    let found = names.find_map(|name| Some((objection(&name)?, name)));
    found.map_or(Ok(()), |(why, name)| {
        Err(EngineError::Config(format!("remove the engine's option --{name}: {why}")))
    })
}

pub const OURS: &str = "slotinit sets it";
pub const OUTSIDE_THE_SEAT: &str =
    "the lease covers only the seat. Mount the volume elsewhere with SLOTINIT_VOLUME";
pub const LOSES_WRITES: &str = "acknowledged writes could be lost";
