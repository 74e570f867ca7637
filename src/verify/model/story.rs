//! Puts what happened in the model into words.

use std::collections::BTreeMap;

use super::state::{Deed, name};
use crate::core::Reason;
use crate::core::record::Record;
use crate::core::replication::ReplicaOp;
use crate::core::step::{DiskOp, EngineOp, Step};

/// There is one line for each deed. A reason shows only if it differs from the task's last one.
pub fn tell(log: &[Deed]) -> String {
    let mut reasons: BTreeMap<usize, &Reason> = BTreeMap::new();
    let mut story = String::new();
    for deed in log {
        let (host, text) = match deed {
            Deed::Reason(host, reason) if reasons.insert(*host, reason) == Some(reason) => continue,
            Deed::Reason(host, reason) => {
                let words = reason.explain();
                (host, format!("[{}] {}", words.code, words.text))
            }
            Deed::Step(host, step) => (host, format!("    {}", describe(step))),
            Deed::Reply(host, Ok(done)) => (host, format!("replies: {done}")),
            Deed::Reply(host, Err(error)) => (host, format!("refuses: {error}")),
            Deed::Engine(host, step) => (host, format!("    (the engine: {step:?})")),
        };
        story += &format!("  {}: {text}\n", name(*host));
    }
    story
}

pub fn describe(step: &Step) -> String {
    match step {
        Step::Save(_, record) => format!("saves {}", summary(record)),
        Step::Disk(_, DiskOp::Wipe(_)) => "deletes its data folder's content".into(),
        Step::Disk(_, DiskOp::SetAside(_)) => "sets its data aside".into(),
        Step::Disk(_, op) => format!("on its disk: {op:?}"),
        Step::Engine(EngineOp::Create(_)) => "makes the first data".into(),
        Step::Engine(EngineOp::Start(_, spec)) => format!("starts the engine: {:?}", spec.mode),
        Step::Engine(EngineOp::Open) => "lets clients in".into(),
        Step::Engine(EngineOp::Replica(op)) => match op {
            ReplicaOp::Fence => "fences the engine".into(),
            ReplicaOp::Follow(source) => {
                format!("follows {} in term {}", source.peer.name, source.term)
            }
            ReplicaOp::Promote(quorum) => format!("promotes the engine in term {}", quorum.term),
            ReplicaOp::Confirm(quorum) => format!(
                "has commits wait for {} of {}, and passes a barrier",
                quorum.needed(),
                quorum.standbys.len()
            ),
            ReplicaOp::KeepExcess { .. } => "keeps the end of its log".into(),
            ReplicaOp::Rewind(..) => "rewinds its data".into(),
            ReplicaOp::Copy(..) => "takes a copy".into(),
            ReplicaOp::PlanUpgrade { .. } | ReplicaOp::PrepareUpgrade { .. } => format!("{op:?}"),
        },
        Step::Engine(op) => format!("tells the engine: {op:?}"),
        Step::StartProgram(_) => "starts the program".into(),
        Step::Stop(_) => "stops what it runs".into(),
        step => format!("{step:?}"),
    }
}

fn summary(record: &Record) -> String {
    let membership = &record.membership;
    let roster: Vec<&str> =
        membership.roster.values().map(|entry| entry.name.trim_start_matches('0')).collect();
    let mut text = format!(
        "{:?}, epoch {}, roster [{}]",
        record.stage,
        membership.history.number(),
        roster.join(" ")
    );
    if membership.highest_epoch() > membership.history.number() {
        text += &format!(", a promise for epoch {}", membership.highest_epoch());
    }
    let registry = &membership.voter_state.registry;
    if !registry.is_empty() {
        let mark = |counts| if counts { "" } else { "?" };
        let entries = registry
            .entries
            .iter()
            .map(|(number, it)| format!("{number}={}{}", it.name, mark(it.counts)));
        text +=
            &format!(", registry {} [{}]", registry.version, entries.collect::<Vec<_>>().join(" "));
        text.extend(registry.pending.map(|change| format!(", pending {change:?}")));
    }
    let ballot = membership.ballot();
    if !ballot.voters.seats.is_empty() {
        let (term, edition) = ballot.voters.version();
        text += &format!(", term {}, voters {term}.{edition}", ballot.term);
        text.extend(
            ballot.voters.witness.map(|_| format!(", holders {:?}", ballot.voters.holders)),
        );
        text.extend(ballot.is_copying.then_some(", copying"));
    }
    if membership.voter_state.torn {
        text += ", torn";
    }
    text
}
