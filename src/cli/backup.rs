//! `slotinit backup` and `slotinit restore`.

use bytesize::ByteSize;
use clap::{Args, Subcommand};
use serde_json::json;

use super::status::table;
use super::{Consent, say, typed_time};
use crate::api::local::{self, BackupRequest, Reply, Request};
use crate::backup::{self, BackupError, Keys, Repository};
use crate::config::backup::{BackupConfig, Location};
use crate::config::table::Values;
use crate::config::{self, Cluster};
use crate::core::backup::{Full, Holdings};
use crate::error::FatalError;

#[derive(Args)]
pub struct Backup {
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// Show the backups, and the times that can be restored
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Another cluster's backups
        #[arg(long, value_name = "REPOSITORY/CLUSTER")]
        from: Option<String>,
    },
    /// Restore the newest backup into a scratch folder, and check it
    Test,
    /// Print a new key. Keep a copy outside the Swarm, since no backup opens without it
    Key,
}

#[derive(Args)]
pub struct Restore {
    /// Such as "2026-12-31 14:05:09", which is in UTC, or "10 minutes ago" [default: the latest]
    #[arg(long, value_name = "TIME", num_args = 1..)]
    to: Vec<String>,
    /// Another cluster's backups
    #[arg(long, value_name = "REPOSITORY/CLUSTER")]
    from: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Backup {
    pub fn run(self, values: &Values) -> Result<u8, FatalError> {
        match self.part {
            None => follow(BackupRequest::Take),
            Some(Part::Test) => follow(BackupRequest::Test),
            Some(Part::Key) => Ok(say(&Keys::generate())),
            Some(Part::List { json, from }) => list(values, json, location(from)?),
        }
    }
}

impl Restore {
    pub fn run(self) -> Result<u8, FatalError> {
        let zone = std::env::var("TZ").unwrap_or_default();
        let to = (!self.to.is_empty())
            .then(|| typed_time::parse(&self.to.join(" "), backup::now(), &zone));
        let to = to.transpose().map_err(|why| FatalError::Usage(format!("--to: {why}")))?;
        follow(BackupRequest::Restore { from: location(self.from)?, to, yes: self.consent.yes })
    }
}

/// The backup settings of a task, with its key and its access checked.
pub fn settings(
    values: &Values,
    cluster: &str,
    volume: &std::path::Path,
) -> Result<Option<BackupConfig>, FatalError> {
    let Some(config) = BackupConfig::read(values, cluster, Some(volume))? else { return Ok(None) };
    for location in config.own.iter().chain(&config.source) {
        Repository::open(&config, location)
            .map_err(|error| FatalError::Settings(error.to_string()))?;
    }
    Ok(Some(config))
}

fn location(from: Option<String>) -> Result<Option<Location>, FatalError> {
    let parsed = from.map(|text| Location::of_cluster(text.trim())).transpose();
    parsed.map_err(|why| FatalError::Usage(format!("--from: {why}")))
}

fn follow(request: BackupRequest) -> Result<u8, FatalError> {
    let request = Request::Backup(request);
    let mut next = local::answers(&request)?;
    loop {
        match next()? {
            Reply::Progress(text) => _ = say(&text),
            Reply::Done(text) => return Ok(say(&text)),
            Reply::Refused(text) => return Err(FatalError::Refused(text)),
        }
    }
}

/// It needs no agent, so it also runs in a container of its own.
fn list(values: &Values, json: bool, from: Option<Location>) -> Result<u8, FatalError> {
    let cluster = Cluster::read_peerless(values, &config::host_name()?)?;
    let config = BackupConfig::read(values, &cluster.name, None)?;
    let config =
        config.ok_or(FatalError::Settings("there is no repository. Set SLOTINIT_BACKUP".into()))?;
    let location = from.as_ref().unwrap_or(config.usual());
    let holdings = Repository::open(&config, location).and_then(|it| it.holdings());
    let holdings = holdings.map_err(|error: BackupError| FatalError::Refused(error.to_string()))?;
    Ok(say(&if json { as_json(location, &holdings) } else { as_text(location, &holdings) }))
}

fn as_json(location: &Location, holdings: &Holdings) -> String {
    let backup = |full: &Full| {
        let Full { path, began, ended, bytes, stored_bytes, .. } = full;
        json!({"path": path, "began": began, "ended": ended, "bytes": bytes, "stored_bytes": stored_bytes})
    };
    let ranges =
        holdings.restorable().into_iter().map(|(from, to)| json!({"from": from, "to": to}));
    let test = holdings.tests.last().map(|test| {
        json!({"time": test.time, "backup": test.backup, "passed": test.failure.is_none(), "failure": test.failure})
    });
    let listing = json!({
        "repository": location.to_string(),
        "backups": holdings.fulls.iter().map(backup).collect::<Vec<_>>(),
        "restorable": ranges.collect::<Vec<_>>(),
        "last_test": test,
        "unusable": holdings.faults().collect::<Vec<_>>(),
    });
    listing.to_string()
}

fn as_text(location: &Location, holdings: &Holdings) -> String {
    let row = |full: &Full| {
        let sizes = [full.bytes, full.stored_bytes].map(|bytes| ByteSize(bytes).to_string());
        [full.ended.to_string()].into_iter().chain(sizes).chain([full.path.clone()]).collect()
    };
    let mut lines = vec![match holdings.fulls.len() {
        0 => format!("{location} has no finished backup."),
        _ => format!(
            "Backups in {location}\n\n{}\n",
            table(&["TAKEN", "SIZE", "STORED", "PATH"], holdings.fulls.iter().map(row).collect())
        ),
    }];
    lines.extend(holdings.restorable().iter().map(|(from, to)| match from == to {
        true => format!("Restorable: {from}"),
        false => format!("Restorable: {from} to {to}"),
    }));
    lines.extend(holdings.tests.last().map(|test| match &test.failure {
        None => format!("Last test restore: passed at {}", test.time),
        Some(why) => format!("Last test restore: FAILED at {}: {why}", test.time),
    }));
    lines.extend(holdings.faults().map(|fault| format!("UNUSABLE: {fault}")));
    lines.join("\n")
}
