//! `slotinit status`: the cluster as one task sees it.

use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use clap::Args;
use tabwriter::TabWriter;

use crate::api::advice;
use crate::api::local::{self, Request};
use crate::api::status::{MemberState, Status};
use crate::api::summary::Summary;
use crate::core::backup::{BackupState, Time};
use crate::core::timing;
use crate::error::FatalError;
use crate::storage::Kind;

#[derive(Args)]
pub struct Options {
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
    /// Print again after each change, until interrupted
    #[arg(long)]
    watch: bool,
}

pub fn run(options: &Options) -> Result<u8, FatalError> {
    let redraws = options.watch && !options.json && std::io::stdout().is_terminal();
    let clear = if redraws { "\x1b[H\x1b[2J" } else { "" };
    let mut shown = String::new();
    loop {
        let status: Status = local::ask(&Request::Status)?;
        let text = if options.json {
            serde_json::to_string(&status).expect("a status is plain data")
        } else {
            render(&status, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
        };
        let gone = text != shown && writeln!(std::io::stdout(), "{clear}{text}").is_err();
        if gone || !options.watch {
            return Ok(0);
        }
        shown = text;
        std::thread::sleep(timing::WATCH);
    }
}

/// The verdict comes first, and what a person must do comes last, next to the prompt.
fn render(status: &Status, now: u64) -> String {
    let (serving, all) = status.copies();
    let has_witness = status.members.iter().any(|it| it.state == MemberState::Witness);
    let verdict = match serving {
        _ if status.members.is_empty() => return status.reason.to_string(),
        0 => "NOT SERVING".to_owned(),
        _ if status.members.iter().any(|member| member.state == MemberState::Serving) => {
            "serving".into()
        }
        _ => format!(
            "{serving} of {all} members serve{}",
            if has_witness { ", beside a witness" } else { "" }
        ),
    };
    let members = status.members.iter().map(|member| {
        vec![
            format!("{}{}", member.label(), if member.this { " *" } else { "" }),
            format!("{}{}", member.state, if member.primary { ", primary" } else { "" }),
            cell(&member.slot),
            cell(&member.address),
            cell(&member.epoch),
            cell(&member.position),
            member
                .lease_number
                .map_or(cell(&member.lease), |number| format!("{} #{number}", cell(&member.lease))),
            cell(&member.engine_version),
        ]
    });
    let missing = status
        .missing_slots
        .iter()
        .map(|slot| vec!["-".into(), "missing".into(), slot.to_string()]);
    let members = members.chain(missing);
    let heads = ["NAME", "STATE", "SLOT", "ADDRESS", "EPOCH", "POSITION", "LEASE", "ENGINE"];
    let title = format!("Cluster {}", status.cluster);
    let Summary { sentence, .. } = Summary::of(status, Time(now));
    let mut parts = vec![
        format!("{}: {verdict}\n{sentence}", title.trim_end()),
        table(&heads, members.collect()),
    ];
    let stored = stored(status, now);
    if !stored.is_empty() {
        parts.push(table(&["ON THE VOLUME OF", "KIND", "SIZE", "CHANGED", "PATH"], stored));
    }
    let all = status.members.iter().flat_map(|member| &member.stored);
    let notes: std::collections::BTreeSet<String> = all
        .filter_map(|it| Some(format!("{} is set aside, since {}.", it.name, it.why.as_ref()?)))
        .collect();
    if !notes.is_empty() {
        parts.push(Vec::from_iter(notes).join("\n"));
    }
    parts.extend(status.backups.as_ref().map(|state| backups(state, now)));
    let risks: Vec<String> = status.risks().iter().map(|risk| format!("AT RISK: {risk}")).collect();
    if !risks.is_empty() {
        parts.push(risks.join("\n"));
    }
    // In an outage, the members' own reasons say more.
    if let Some(absence) = advice::of_absence(status).filter(|_| serving > 0) {
        let command = absence.command.map(|it| format!("\nOn a manager: {}", it.line));
        parts.push(format!(
            "{}. {}.{}",
            absence.problem,
            absence.remedy,
            command.unwrap_or_default()
        ));
    }
    let waiting = status.members.iter().filter(|member| !member.this).filter_map(|member| {
        let reason = member
            .reason
            .as_ref()
            .filter(|reason| !reason.is_at_rest() && **reason != status.reason)?;
        Some(format!("{}: {reason}\n", member.label()))
    });
    parts.push(format!("{}This task (*): {}", waiting.collect::<String>(), status.reason));
    parts.join("\n\n")
}

pub(super) fn backups(state: &BackupState, now: u64) -> String {
    let when = |time: Time| format!("{time} ({})", age(now.saturating_sub(time.0)));
    let none = || if state.backup_due.is_some() { "none yet" } else { "not known" }.to_owned();
    let test = |(time, has_passed)| {
        format!("{} at {}", if has_passed { "passed" } else { "FAILED" }, when(time))
    };
    let mut lines = vec![
        format!("Last backup: {}", state.last_backup.map_or_else(none, when)),
        format!("Restorable up to: {}", state.restorable.map_or_else(none, |(_, to)| when(to))),
        format!("Last test restore: {}", state.last_test.map_or_else(none, test)),
    ];
    if state.last_backup.is_none() && state.backup_due.is_none() {
        lines.push("No member has read the repository yet. `slotinit backup list` does.".into());
    }
    lines.extend(state.work.iter().map(|work| format!("Now {work}")));
    lines.extend(state.faults().iter().map(|fault| format!("BACKUPS AT RISK: {fault}.")));
    lines.join("\n")
}

/// Tasks that share a volume all report its folders. Each is listed once.
fn stored(status: &Status, now: u64) -> Vec<Vec<String>> {
    let mut seen = std::collections::BTreeSet::new();
    let mut shown = std::collections::BTreeSet::new();
    let mut rows = Vec::new();
    for member in &status.members {
        let paths: Vec<&String> = member.stored.iter().map(|stored| &stored.path).collect();
        if !seen.insert(paths) {
            continue;
        }
        rows.extend(
            member
                .stored
                .iter()
                .filter(|stored| shown.insert((&stored.path, stored.bytes, stored.changed)))
                .map(|stored| {
                    let kind = match stored.kind {
                        Kind::Seat => "seat",
                        Kind::FreeSeat => "free seat",
                        Kind::SetAside => "SET ASIDE",
                    };
                    let age = age(now.saturating_sub(stored.changed));
                    vec![
                        member.label(),
                        kind.into(),
                        ByteSize(stored.bytes).to_string(),
                        age,
                        stored.path.clone(),
                    ]
                }),
        );
    }
    rows
}

fn age(seconds: u64) -> String {
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit);
    unit.map_or("just now".into(), |unit| {
        format!("{} ago", humantime::format_duration(Duration::from_secs(seconds / unit * unit)))
    })
}

fn cell(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

pub(super) fn table(heads: &[&str], rows: Vec<Vec<String>>) -> String {
    // A tab or a line break in a cell would start another cell.
    let cell = |text: &String| text.replace(char::is_control, " ");
    let rows = rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join("\t"));
    let text = std::iter::once(heads.join("\t")).chain(rows).collect::<Vec<_>>().join("\n");
    let mut table = TabWriter::new(Vec::new());
    table.write_all(text.as_bytes()).expect("memory takes every write");
    let table = table.into_inner().expect("memory takes every write");
    String::from_utf8_lossy(&table).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}
