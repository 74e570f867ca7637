//! Making a member's data from that of a plain server, of Bitnami's image, of Patroni, or of initdb.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::programs::{Tools, major_of};
use super::settings::option;
use super::{Setup, access};
use crate::engines::support::argv;
use crate::error::EngineError;
use crate::storage::SeatDir;

/// The data has slotinit's roles once it has this file.
const TAKEN_OVER: &str = "slotinit-roles";
const TAKE_OVER: &str = include_str!("take_over.sh");

/// Refuses data that this image cannot open, or of which a member would have less than all.
pub(super) async fn check(setup: &Setup, seat: &SeatDir, folder: &Path) -> Result<(), EngineError> {
    if folder != seat.data() && seat.exists(folder.join("postmaster.pid")).await? {
        return Err(EngineError::config(
            "a server may still use the data. Stop it, or delete postmaster.pid if it has crashed",
        ));
    }
    // Half a copy may have no version yet.
    if !seat.exists(folder.join("PG_VERSION")).await? {
        return Ok(());
    }
    setup.programs.folder(major_of(seat, folder).await?)?;
    if seat.exists(folder.join(TAKEN_OVER)).await? {
        return Ok(());
    }
    let mut links = seat.links(folder.into()).await?;
    links.retain(|link| link.ends_with("pg_wal"));
    links.extend(seat.links(folder.join("pg_tblspc")).await?);
    if let Some(link) = links.first() {
        return Err(EngineError::Config(format!(
            "{} leads out of the data folder, and the lease covers only that. Move its content in, \
             with the old server",
            link.display()
        )));
    }
    match unlogged_with_rows(seat.files(folder.join("base")).await?) {
        Some(file) if !setup.options.allows_unsafe => Err(EngineError::Config(format!(
            "{} belongs to an unlogged table, which every start would empty: {}. With the old \
             server, run ALTER TABLE … SET LOGGED on each that matters, and TRUNCATE on the others. \
             POSTGRES_ALLOW_UNSAFE=yes gives up on them",
            file.display(),
            argv::LOSES_WRITES
        ))),
        _ => Ok(()),
    }
}

/// An unlogged relation has a second file, with the content that it is reset to.
fn unlogged_with_rows(files: Vec<(PathBuf, u64)>) -> Option<PathBuf> {
    let sizes: BTreeMap<PathBuf, u64> = files.into_iter().collect();
    sizes.iter().find_map(|(path, empty_size)| {
        let main = PathBuf::from(path.to_str()?.strip_suffix("_init")?);
        (sizes.get(&main)? > empty_size).then_some(main)
    })
}

/// A standby takes no write, so the roles are made before the first start, by a server that takes
/// no connection.
pub(super) async fn take_over(tools: &Tools) -> Result<(), EngineError> {
    if !tools.seat.exists(tools.data.join(TAKEN_OVER)).await? {
        tools.finish("the making of slotinit's roles", run_alone(tools)?).await?;
        tools.seat.replace(tools.data.join(TAKEN_OVER), String::new()).await?;
    }
    Ok(())
}

/// It leaves the data as a primary does that has stopped in good order.
pub(super) fn run_alone(tools: &Tools) -> Result<Command, EngineError> {
    let mut script = tools.command("/bin/sh");
    script.args(["-c", TAKE_OVER, "slotinit"]).arg(tools.folder.join("postgres")).arg("--single");
    script.args(tools.setup.options.arguments_for(&tools.data));
    for (name, value) in [
        ("exit_on_error", "on"),
        ("wal_level", "replica"),
        ("wal_log_hints", "on"),
        ("synchronous_commit", "local"),
        ("default_transaction_read_only", "off"),
    ] {
        script.args(option(name, value));
    }
    script.env("SLOTINIT_SQL", access::roles_script()).env("PGDATABASE", access::DATABASE);
    access::name_the_user(&tools.setup.private, &mut script)?;
    Ok(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unlogged_table_with_rows_is_in_the_way() {
        let found = |files: &[(&str, u64)]| {
            unlogged_with_rows(files.iter().map(|(name, size)| (name.into(), *size)).collect())
        };
        assert_eq!(
            found(&[("1", 8192), ("2", 0), ("2_init", 0), ("3", 8192), ("3_init", 8192)]),
            None
        );
        assert_eq!(found(&[("2", 8192), ("2_init", 0)]), Some("2".into()));
    }
}
