//! What the entrypoints of the official images do before they run the server.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::options::{COMMAND, EXTRA_FLAGS, Given, Options};
use crate::engines::support::{Context, argv, variables};
use crate::error::EngineError;
use crate::storage::files;

pub(super) const PASSWORDS: [&str; 2] = ["VALKEY_PASSWORD", "REDIS_PASSWORD"];
/// Where the image of Redis 8 has JSON, search, time series and filters.
const MODULES: &str = "/usr/local/lib/redis/modules";

/// The server's command line. A config file alone is one too.
pub(super) fn command(line: &[OsString], programs: &[&str]) -> Option<Vec<OsString>> {
    let is_entrypoint = |word: &OsString| Path::new(word).ends_with("docker-entrypoint.sh");
    match line {
        [first, rest @ ..] if is_entrypoint(first) => command(rest, programs),
        [first, ..] if first.as_bytes().ends_with(b".conf") => {
            Some([&[programs[0].into()], line].concat())
        }
        _ => argv::command(line, programs),
    }
}

/// The server takes these only as its first argument.
pub(super) fn is_query(line: &[OsString]) -> bool {
    let queries = ["-h", "--help", "-v", "--version", "--test-memory", "--check-system"];
    line.get(1).is_some_and(|first| queries.iter().any(|query| first == query))
}

pub(super) fn options(context: &Context) -> Result<Options, EngineError> {
    let flags = std::env::var_os(EXTRA_FLAGS).unwrap_or_default();
    // The shell splits that variable at white space, and gives quotes no meaning.
    let flags = flags.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let command = context.argv[1..].iter().map(|word| (COMMAND, word.as_bytes()));
    let options = Options::read(Given {
        arguments: command.chain(flags.map(|word| (EXTRA_FLAGS, word))).collect(),
        password: variables::get(PASSWORDS[0])?.or(variables::get(PASSWORDS[1])?),
        allows_empty: variables::flag("ALLOW_EMPTY_PASSWORD")? == Some(true),
        allows_unsafe: variables::flag("VALKEY_ALLOW_UNSAFE")?
            .or(variables::flag("REDIS_ALLOW_UNSAFE")?)
            == Some(true),
        modules: modules()?,
        volume: &context.volume,
        working_folder: std::env::current_dir()
            .map_err(|error| EngineError::failed(error).within("no working folder"))?,
    })?;
    options.names.refuse_data_elsewhere()?;
    Ok(options)
}

fn modules() -> std::io::Result<Vec<PathBuf>> {
    // The server refuses a module that is not executable, and the image then passes over it.
    let is_program = |meta: Metadata| meta.is_file() && meta.len() > 0 && meta.mode() & 0o111 != 0;
    let is_module = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "so")
            && path.metadata().is_ok_and(is_program)
    };
    Ok(files::list(MODULES.as_ref())?.into_iter().filter(is_module).collect())
}
