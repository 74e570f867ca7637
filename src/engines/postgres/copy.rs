//! Getting a stopped seat's data from the primary, in whole or in part.

use std::rc::Rc;

use super::programs::Tools;
use super::{Setup, access};
use crate::engines::StartSpec;
use crate::engines::support::has;
use crate::error::EngineError;
use crate::storage::SeatDir;

fn connection(tools: &Tools, spec: &StartSpec) -> Result<String, EngineError> {
    let source = spec.replica.source.as_ref();
    let source = source.ok_or_else(|| EngineError::failed("a copy needs a source"))?;
    access::connection(tools, spec.epoch, spec.seat, source)
}

/// Runs one statement on the primary, and returns what it prints.
async fn ask(tools: &Tools, spec: &StartSpec, sql: &str) -> Result<String, EngineError> {
    let mut psql = tools.command("psql");
    psql.args(["--no-psqlrc", "--no-password", "--tuples-only", "--command", sql]);
    psql.arg(connection(tools, spec)?);
    match tools.capture(psql).await? {
        (exit, output) if exit.success() => Ok(output.trim().into()),
        (_, output) => {
            Err(EngineError::Failed(format!("the primary cannot be asked: {}", output.trim())))
        }
    }
}

pub(super) async fn base_backup(
    setup: &Rc<Setup>,
    seat: &SeatDir,
    spec: &StartSpec,
) -> Result<(), EngineError> {
    let version =
        ask(&setup.tools(seat, setup.programs.newest())?, spec, "SHOW server_version_num").await?;
    let number: u32 =
        version.lines().last().unwrap_or_default().trim().parse().map_err(EngineError::failed)?;
    let tools = setup.tools(seat, number / 10_000)?;
    let mut backup = tools.command("pg_basebackup");
    backup.args(["--checkpoint=fast", "--wal-method=stream", "--no-manifest", "--no-password"]);
    // A copy that fills the disk's queue can stall for longer than a standby may.
    backup.env("PGOPTIONS", "-c wal_sender_timeout=0");
    backup.arg("--pgdata").arg(&tools.data).arg("--dbname").arg(connection(&tools, spec)?);
    tools.finish("pg_basebackup", backup).await
}

pub(super) async fn rewind(tools: &Tools, spec: &StartSpec) -> Result<(), EngineError> {
    // Up to version 15, the tool finds the primary's timeline only in its last checkpoint.
    if tools.major < 16 {
        ask(tools, spec, "CHECKPOINT").await?;
    }
    let mut rewind = tools.command("pg_rewind");
    rewind.arg("--no-ensure-shutdown").arg("--target-pgdata").arg(&tools.data);
    rewind.arg("--source-server").arg(connection(tools, spec)?);
    tools.finish("pg_rewind", rewind).await?;
    if !has(&tools.seat, "backup_label").await? {
        return Err(EngineError::failed(
            "pg_rewind has found nothing to do, so a full copy follows",
        ));
    }
    Ok(())
}
