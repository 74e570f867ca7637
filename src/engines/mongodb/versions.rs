//! Which versions of the server open which data.
//!
//! The data has a feature compatibility version, which stays behind after an upgrade until it is
//! raised. A server opens only data of its own series, and of one step before.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use bson::RawDocument;

use super::config;
use crate::engines::support::series;
use crate::error::EngineError;
use crate::process::Exit;
use crate::storage::{SeatDir, Version};

/// Before it, a client's write is by default acknowledged by one member alone.
const OLDEST: Version = [5, 0];
/// How the version's document begins, after its length.
const DOCUMENT: &[u8] = b"\x02_id\0\x1c\0\0\0featureCompatibilityVersion\0";
/// The collection that has it is a few pages long.
const LARGEST_FILE: u64 = 128 << 10;

const ILLEGAL_INSTRUCTION: Exit = Exit(128 + libc::SIGILL as u8);

/// `said` is the output of `mongod --version`.
pub(super) fn of_server(exit: Exit, said: &str) -> Result<Version, EngineError> {
    if exit == ILLEGAL_INSTRUCTION {
        return Err(EngineError::Config(
            "MongoDB needs a processor with AVX, or with ARMv8.2-A. Move the task to a \
                    node that has one"
                .into(),
        ));
    }
    match said.split_once("version v").and_then(|(_, rest)| series(rest)) {
        Some(version) if version >= OLDEST => Ok(version),
        Some([major, minor]) => Err(EngineError::Config(format!(
            "MongoDB {major}.{minor} is too old: by default it acknowledges a write that only one \
             disk has. Build the image on 5.0 or later"
        ))),
        None => Err(EngineError::Config(format!(
            "mongod ended with {exit}: {}",
            config::first_message(said)
        ))),
    }
}

/// Only a server could say which file has the document, and a server's start would change the data.
/// A page this small is never compressed, so the document can be found as it is. Free pages may
/// still have earlier values.
pub(super) async fn stored(seat: &SeatDir, folder: &Path) -> io::Result<BTreeSet<Version>> {
    let mut versions = BTreeSet::new();
    for (path, size) in seat.files(folder.into()).await? {
        // With `directoryPerDB` and `directoryForIndexes`, the file is up to two folders down.
        let inner = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy();
        if inner.trim_start_matches("admin/").starts_with("collection") && size <= LARGEST_FILE {
            versions.extend(in_file(&seat.read_at(path, 0, size).await?));
        }
    }
    Ok(versions)
}

fn in_file(file: &[u8]) -> impl Iterator<Item = Version> {
    let starts = (4..file.len()).filter(|at| file[*at..].starts_with(DOCUMENT));
    starts.filter_map(|at| {
        let length = u32::from_le_bytes(*file[at - 4..].first_chunk()?) as usize;
        let document = RawDocument::from_bytes(file[at - 4..].get(..length)?).ok()?;
        series(document.get_str("version").ok()?)
    })
}

/// `stored` are the values that the data may have.
pub(super) fn can_open(server: Version, stored: &BTreeSet<Version>) -> Result<(), EngineError> {
    let Some(&[major, minor]) = stored.last() else { return Ok(()) };
    if stored.iter().any(|data| opens(server, *data)) {
        return Ok(());
    }
    let facts = format!(
        "its data has the feature compatibility version {major}.{minor}, which MongoDB {}.{} cannot open",
        server[0], server[1]
    );
    Err(EngineError::Config(if [major, minor] > server {
        format!("{facts}. Deploy {major}.{minor}")
    } else if [major, minor] < [4, 4] {
        format!("{facts}. Upgrade it to 4.4 with plain servers first")
    } else if major == server[0] {
        format!("{facts}. Update through each series between them")
    } else {
        format!("{facts}. Deploy {}.0 first, and wait until it has raised that version", major + 1)
    }))
}

fn opens(server: Version, data: Version) -> bool {
    match server {
        _ if server == data => true,
        OLDEST => data == [4, 4],
        [major, 0] => data[0] + 1 == major,
        [major, minor] => data == [major, 0] || data == [major, minor - 1],
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_server_that_is_too_old_or_cannot_run_is_refused_with_the_cause() {
        assert_eq!(of_server(Exit(0), "db version v8.3.2\n"), Ok([8, 3]));
        for (exit, said, cause) in [
            (Exit(0), "db version v4.4.29\n", "4.4 is too old"),
            (ILLEGAL_INSTRUCTION, "", "AVX"),
            (Exit(1), r#"{"s":"F","msg":"not on this kernel"}"#, "status 1: not on this kernel"),
        ] {
            assert!(of_server(exit, said).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_server_is_at_most_one_step_past_its_data() {
        let document =
            |version: &str| rawdoc! {"_id": "featureCompatibilityVersion", "version": version};
        let opens = |server, versions: &[&str]| {
            let pages = versions.iter().flat_map(|it| [&[9; 40], document(it).as_bytes()].concat());
            can_open(server, &in_file(&pages.collect::<Vec<u8>>()).collect())
        };
        for (server, data) in [([8, 0], "8.0"), ([8, 0], "7.0"), ([8, 3], "8.0"), ([8, 3], "8.2")] {
            assert_eq!(opens(server, &[data]), Ok(()));
        }
        assert_eq!(opens([8, 3], &["7.0", "8.0"]), Ok(()));
        assert!(opens([8, 3], &["7.0"]).unwrap_err().to_string().contains("Deploy 8.0 first"));
        assert!(opens([8, 0], &["6.0"]).unwrap_err().to_string().contains("Deploy 7.0 first"));
        assert!(opens([8, 0], &["8.3"]).unwrap_err().to_string().ends_with("Deploy 8.3"));
    }
}
