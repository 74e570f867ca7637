//! `/metrics`, in Prometheus's text format. What is unknown is left out, and never shown as zero.

use std::collections::BTreeMap;
use std::time::Duration;

use super::status::Status;
use crate::tally;
use crate::volume::Kind;

/// The labels, and the value.
type Sample = (String, f64);

pub(super) fn render(status: &Status, lease_age: Option<Duration>) -> String {
    let own = status.members.iter().find(|member| member.this);
    let mut states = BTreeMap::new();
    status.members.iter().for_each(|member| *states.entry(&member.state).or_insert(0.0) += 1.0);
    let members = states.into_iter().map(|(state, count)| (label("state", state), count));
    let state = own.map(|own| {
        (format!("{},{}", label("state", &own.state), label("reason", &status.reason.code)), 1.0)
    });
    // An engine that has quorum is a member that serves, or one that catches up with those.
    let quorum =
        own.filter(|own| own.engine_version.is_some() && own.state != "unknown").map(|own| {
            let joins =
                own.state == "joining" && status.members.iter().any(|member| member.serves());
            own.serves() || joins
        });
    let stored = own.map(|own| &own.stored).filter(|stored| !stored.is_empty());
    let aside = stored.map(|all| {
        all.iter().filter(|it| it.kind == Kind::SetAside).map(|it| it.bytes).sum::<u64>()
    });
    let flag = |flag: bool| plain(Some(f64::from(flag)));
    let count = |tally: &tally::Tally| plain(Some(tally.get() as f64));

    #[rustfmt::skip]
    let families = [
        ("state", "This task's state and reason, as labels", state.into_iter().collect()),
        ("healthy", "Whether the health check passes", flag(status.healthy)),
        ("ready", "Whether this task serves", flag(status.ready)),
        ("primary", "Whether this task is the primary", flag(status.primary)),
        ("members", "The members that this task knows of, by state", members.collect()),
        ("quorum", "Whether this task's engine is in a group that has quorum", plain(quorum.map(f64::from))),
        ("lease_number", "The number of this task's lease", plain(own.and_then(|own| own.lease_number).map(|it| it as f64))),
        ("lease_age_seconds", "Time since the last renewal on shared storage began", plain(lease_age.map(|age| age.as_secs_f64()))),
        ("set_aside_bytes", "Data that waits for `slotinit prune`", plain(aside.map(|bytes| bytes as f64))),
        ("freezes_total", "Times that the engine was frozen for its lease", count(&tally::FREEZES)),
        ("recoveries_total", "Times that this task started the cluster again after an outage", count(&tally::RECOVERIES)),
        ("engine_restarts_total", "Times that the engine ended unasked", count(&tally::ENGINE_RESTARTS)),
        ("sidecar_restarts_total", "Times that a sidecar ended unasked", count(&tally::SIDECAR_RESTARTS)),
        ("forwarded_connections_total", "Connections that were carried to a primary", count(&tally::FORWARDED)),
        ("failed_connections_total", "Connections that were reset for want of a primary", count(&tally::TURNED_AWAY)),
        ("open_connections", "Connections that are carried now", count(&tally::OPEN)),
        ("waiting_connections", "Connections that wait for a primary", count(&tally::WAITING)),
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

/// Every value is one of slotinit's own words, so none needs an escape.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{value}\"")
}
