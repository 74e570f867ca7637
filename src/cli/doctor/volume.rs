//! The volume, its locks, and the name that goes with it.

use std::io;
use std::net::SocketAddr;

use tokio::time::timeout;

use super::{DoctorInput, Findings};
use crate::core::RunId;
use crate::core::timing;
use crate::net::http;
use crate::runtime::LOCK_PROBE_PATH;
use crate::storage::lock_probe::{self, LockProbe, ProbeAnswer};
use crate::storage::{Layout, VolumeLayout};

pub(super) async fn examine(input: &DoctorInput, peers: &[SocketAddr], findings: &mut Findings) {
    let root = input.settings.volume_or(input.profile.map(|it| it.volume));
    let storage = input.settings.storage;
    let kind = input.profile.map_or(Layout::Whole, |profile| profile.layout());
    let shown = root.display().to_string();
    let look = tokio::task::spawn_blocking(move || -> io::Result<_> {
        let (layout, mount, refusal) =
            VolumeLayout { root, kind, owner: None, shared: false }.examine(storage)?;
        // A lock probe's file would make the volume pass for a used one.
        if let Some(refusal) = refusal {
            return Ok(Err(refusal));
        }
        let probe = LockProbe::place(&layout)?;
        let own = lock_probe::check_lock(&layout, probe.id)?;
        Ok(Ok((mount, probe, own)))
    });
    let (mount, probe, own) = match timeout(timing::STATEMENT, look).await {
        Ok(Ok(Ok(Ok(found)))) => found,
        Ok(Ok(Ok(Err(refusal)))) => return findings.fault("not-mounted", refusal),
        Ok(Ok(Err(error))) => {
            return findings.fault(
                "not-mounted",
                format!("{shown} cannot be used: {error}. Mount a writable volume there"),
            );
        }
        _ => {
            return findings.fault(
                "hung",
                format!("{shown} does not answer. Check this node's link to the storage"),
            );
        }
    };
    for (code, text) in &mount.warnings {
        findings.fault(code, format!("{shown}: {text}"));
    }
    let must_share = input.profile.is_none() || !mount.info.is_local();
    let mut answers = vec![("this task".to_owned(), Some(own))];
    for peer in peers {
        answers.push((peer.ip().to_string(), ask(*peer, probe.id).await));
    }
    for (who, answer) in &answers {
        match answer {
            Some(ProbeAnswer::Locked) => findings.fine(format!("{who} has this volume, and sees a lock on it")),
            Some(ProbeAnswer::Unlocked) => findings.fault(
                "locks",
                format!(
                    "A lock on {shown} does not exclude {who}. Mount it with working locks, and do not set SLOTINIT_STORAGE=local"
                ),
            ),
            Some(ProbeAnswer::Absent) if must_share => findings.fault(
                "not-shared",
                format!("{who} has another volume at {shown}. Mount the same shared one on every node"),
            ),
            Some(ProbeAnswer::Absent) => findings.fine(format!("{who} has a volume of its own")),
            None => findings.unknown(format!("{who} did not say which volume it has")),
        }
    }
    if input.profile.is_some() {
        let stays =
            mount.info.is_local() && answers.iter().any(|(_, it)| *it == Some(ProbeAnswer::Absent));
        examine_name(input, stays, findings);
    }
}

async fn ask(peer: SocketAddr, id: RunId) -> Option<ProbeAnswer> {
    let client = http::builder().timeout(timing::STATEMENT).build().ok()?;
    let response = client.get(format!("http://{peer}{LOCK_PROBE_PATH}/{id}")).send().await.ok()?;
    serde_json::from_slice(&http::body(response, 64).await.ok()??).ok()
}

/// With `stays`, each disk stays on its node while the slots move.
fn examine_name(input: &DoctorInput, stays: bool, findings: &mut Findings) {
    let identity = &input.settings.identity;
    let name = &identity.name;
    let members = || input.status.iter().flat_map(|status| &status.members);
    let seat = members().find(|member| member.this).and_then(|member| member.name.as_ref());
    let is_container_id = name.len() == 12 && name.chars().all(|c| c.is_ascii_hexdigit());
    let by_slot = identity.slot.as_ref().is_some_and(|slot| name.ends_with(&format!("-{slot}")));
    let why = match seat {
        // Elsewhere than on Swarm, a task has no say in its name.
        _ if identity.service.is_none() => return,
        _ if is_container_id => "it is the container's id, which is new in each task".to_owned(),
        Some(seat) if seat != name => format!("this task's seat is named {seat}"),
        _ if stays && by_slot => {
            "it seems to follow the slot, while each disk stays on its node".to_owned()
        }
        _ => return findings.fine(format!("The host name {name} fits the seat")),
    };
    let template = if stays { "{{.Node.Hostname}}" } else { "{{.Task.Slot}}" };
    findings.fault(
        "host-name",
        format!(
            "The host name {name} does not follow the disk: {why}. No data is at risk, but the names \
             in status and commands will mislead. Put {template} in the service's `hostname`"
        ),
    );
}
