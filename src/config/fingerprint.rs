//! A number that changes when a deploy changes what the engine is told.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::secret::Secrets;

const CONFIG_ENDINGS: [&str; 6] = ["conf", "cnf", "config", "toml", "yaml", "yml"];
const PER_TASK: [&str; 4] = ["HOSTNAME", "SLOTINIT_TASK", "SLOTINIT_SLOT", "SLOTINIT_HOST"];
const LARGEST_CONFIG: u64 = 1 << 20;

/// It covers the command, the variables, the files that those name, and the config files in `/etc`.
/// It is keyed, since some of that is secret.
pub fn fingerprint(argv: &[OsString], volume: &Path, secrets: &Secrets) -> String {
    let is_per_task = |name: &OsStr| PER_TASK.iter().any(|it| name == *it);
    let variables = std::env::vars_os().filter(|(name, _)| !is_per_task(name));
    let mut words: Vec<OsString> =
        variables.map(|(name, value)| [name, value].join("=".as_ref())).collect();
    words.sort();
    words.extend(argv.iter().cloned());
    let digest = digest(&words, "/etc".as_ref(), volume);
    hex::encode(&secrets.keys(&format!("slotinit settings {digest}"))[0][..8])
}

fn digest(words: &[OsString], folder: &Path, volume: &Path) -> String {
    let named = words.iter().filter_map(|word| Some(word.to_str()?.rsplit('=').next()?.into()));
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let configs = entries.map(walkdir::DirEntry::into_path).filter(|path| {
        let is_config =
            path.extension().is_some_and(|end| CONFIG_ENDINGS.iter().any(|it| end == *it));
        is_config && !path.ends_with("resolv.conf")
    });
    // The volume may hang, and its files are no part of a deploy.
    let is_small_file = |path: &PathBuf| {
        !path.starts_with(volume)
            && path.metadata().is_ok_and(|meta| meta.is_file() && meta.len() <= LARGEST_CONFIG)
    };
    let mut hash = Sha256::new();
    words.iter().for_each(|word| hash.update([word.as_encoded_bytes(), b"\0"].concat()));
    for path in named.chain(configs).filter(is_small_file) {
        hash.update(std::fs::read(path).unwrap_or_default());
    }
    hex::encode(hash.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_a_named_file_and_a_config_file_each_count() {
        let dir = tempfile::tempdir().unwrap();
        let named = format!("--config={}", dir.path().join("own").display());
        let after = |file: &str, text: &str, word: &str| {
            std::fs::write(dir.path().join(file), text).unwrap();
            digest(&[named.clone().into(), word.into()], dir.path(), "/volume".as_ref())
        };
        let first = after("own", "a", "x");
        assert_eq!(first, after("resolv.conf", "nameserver", "x"));
        let changed = [after("own", "a", "y"), after("own", "b", "x"), after("my.cnf", "c", "x")];
        assert!(!changed.contains(&first) && changed[1] != changed[2]);
    }
}
