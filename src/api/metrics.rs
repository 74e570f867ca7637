//! `/metrics`, in Prometheus's text format. What is unknown is left out, and never shown as zero.

use std::collections::BTreeMap;
use std::time::Duration;

use super::status::{Member, MemberState, Status};
use crate::core::backup::{BackupState, Time};
use crate::counters;
use crate::storage::Kind;

/// The labels, and the value.
type Sample = (String, f64);

pub fn render(status: &Status, lease_age: Option<Duration>) -> String {
    let own = status.own();
    let members = counted("state", status.members.iter().map(|member| member.state.as_str()));
    let state = own.map(|own| {
        (
            format!(
                "{},{}",
                label("state", own.state.as_str()),
                label("reason", status.reason.code.as_str())
            ),
            1.0,
        )
    });
    // An engine that has quorum is a member that serves, or one that catches up with those.
    let is_known =
        |own: &&Member| !matches!(own.state, MemberState::Unknown | MemberState::NotReady);
    let quorum = own.filter(|own| own.engine_version.is_some()).filter(is_known).map(|own| {
        let joins = own.state == MemberState::Joining
            && status.members.iter().any(|member| member.serves());
        own.serves() || joins || own.state == MemberState::Witness
    });
    let aside = own.and_then(set_aside_bytes);
    // Tasks that share a volume all report its folders, so a sum would count them twice.
    let most_aside = status.members.iter().filter_map(set_aside_bytes).max();
    let reasons = status.members.iter().filter_map(|member| member.reason.as_ref());
    let in_need = reasons.filter(|reason| reason.needs_help()).map(|reason| reason.code.as_str());
    let risks = status.risks().into_iter().map(|risk| risk.code.as_str());
    let flag = |flag: bool| plain(Some(f64::from(flag)));
    let count = |tally: &counters::Counter| plain(Some(tally.get() as f64));
    let backups = status.backups.as_ref();
    let time =
        |of: fn(&BackupState) -> Option<Time>| plain(backups.and_then(of).map(|it| it.0 as f64));
    let of_backups =
        |of: fn(&BackupState) -> Option<bool>| plain(backups.and_then(of).map(f64::from));

    #[rustfmt::skip]
    let families = [
        ("state", "This task's state and reason, as labels", state.into_iter().collect()),
        ("healthy", "Whether the health check passes", flag(status.healthy)),
        ("ready", "Whether this task serves", flag(status.ready)),
        ("primary", "Whether this task is the primary", flag(status.primary)),
        ("members", "The members that this task knows of, by state", members),
        ("copies", "The members that this task knows of, and that serve from their own copy of the data", plain(Some(status.copies().0 as f64))),
        ("missing_slots", "Expected tasks that no member accounts for", plain(Some(status.missing_slots.len() as f64))),
        ("tasks_needing_help", "The tasks that this task knows of and that may need a person, by reason", counted("reason", in_need)),
        ("risks", "Data that would not survive the loss of one disk, by kind", counted("risk", risks)),
        ("report_age_seconds", "Time since this task last looked at its engine", plain(own.and_then(|own| own.age_seconds).map(|it| it as f64))),
        ("quorum", "Whether this task's engine is in a group that has quorum", plain(quorum.map(f64::from))),
        ("lease_number", "The number of this task's lease", plain(own.and_then(|own| own.lease_number).map(|it| it as f64))),
        ("lease_age_seconds", "Time since the last renewal on shared storage began", plain(lease_age.map(|age| age.as_secs_f64()))),
        ("set_aside_bytes", "Data that waits for `slotinit prune`", plain(aside.map(|bytes| bytes as f64))),
        ("most_set_aside_bytes", "The same on the volume that has the most, of any task that this one knows of", plain(most_aside.map(|bytes| bytes as f64))),
        ("backup_failing", "Whether the last backup or the shipping of the log has failed, or no member does them", of_backups(|it| Some(!it.keeps || !it.failures.is_empty()))),
        ("backup_timestamp_seconds", "When the newest full backup ended", time(|it| it.last_backup)),
        ("backup_due_timestamp_seconds", "When the next full backup is due, or has been", time(|it| it.backup_due)),
        ("backup_restorable_timestamp_seconds", "The latest time that can be restored", time(|it| Some(it.restorable?.1))),
        ("backup_has_log", "Whether the repository gets a continuous log", of_backups(|it| it.backup_due.map(|_| it.shipped.is_some()))),
        ("backup_test_timestamp_seconds", "When the last test restore ended", time(|it| Some(it.last_test?.0))),
        ("backup_test_due_timestamp_seconds", "When the next test restore is due, or has been", time(|it| it.test_due)),
        ("backup_test_passed", "Whether the last test restore passed", of_backups(|it| Some(it.last_test?.1))),
        ("freezes_total", "Times that the engine was frozen for its lease", count(&counters::FREEZES)),
        ("recoveries_total", "Times that this task started the cluster again after an outage", count(&counters::RECOVERIES)),
        ("engine_restarts_total", "Times that the engine ended unasked", count(&counters::ENGINE_RESTARTS)),
        ("sidecar_restarts_total", "Times that a sidecar ended unasked", count(&counters::SIDECAR_RESTARTS)),
        ("forwarded_connections_total", "Connections that were carried to a primary", count(&counters::FORWARDED)),
        ("failed_connections_total", "Connections that were reset for want of a primary", count(&counters::TURNED_AWAY)),
        ("open_connections", "Connections that are carried now", count(&counters::OPEN)),
        ("waiting_connections", "Connections that wait for a primary", count(&counters::WAITING)),
    ];
    families.into_iter().map(|(name, help, samples)| family(name, help, &samples)).collect()
}

fn family(name: &str, help: &str, samples: &[Sample]) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines = samples.iter().map(|(labels, value)| match labels.as_str() {
        "" => format!("slotinit_{name} {value}\n"),
        _ => format!("slotinit_{name}{{{labels}}} {value}\n"),
    });
    format!(
        "# HELP slotinit_{name} {help}.\n# TYPE slotinit_{name} {kind}\n{}",
        lines.collect::<String>()
    )
}

fn plain(value: Option<f64>) -> Vec<Sample> {
    value.map(|value| (String::new(), value)).into_iter().collect()
}

/// `None` until the member has measured its volume.
fn set_aside_bytes(member: &Member) -> Option<u64> {
    let aside = member.stored.iter().filter(|stored| stored.kind == Kind::SetAside);
    (!member.stored.is_empty()).then(|| aside.map(|stored| stored.bytes).sum())
}

fn counted<'a>(name: &str, values: impl Iterator<Item = &'a str>) -> Vec<Sample> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(label(name, value)).or_insert(0.0) += 1.0);
    counts.into_iter().collect()
}

/// A peer's words are not this task's own, and a stray quote would spoil the whole answer.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace(['"', '\\', '\n'], "_"))
}
