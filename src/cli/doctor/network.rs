//! The network, the peers and their secrets.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use reqwest::StatusCode;

use super::{DoctorInput, Findings};
use crate::config::secret::Secrets;
use crate::net::dns::Dns;
use crate::net::wire::{self, Keys, Question};
use crate::net::{address, http};
use crate::random;

/// Docker's own DNS server, which a container has only on a network of the user's.
const DOCKER_DNS: &str = "127.0.0.11";

/// Returns the other tasks that answer.
pub(super) async fn examine(input: &DoctorInput, findings: &mut Findings) -> Vec<SocketAddr> {
    let listed = resolve(input, findings).await;
    // A task that is still starting is not in DNS, and the agent may know it all the same.
    let members = input.status.iter().flat_map(|status| &status.members);
    let known = listed.iter().copied().chain(members.filter_map(|member| member.address));
    let others: BTreeSet<IpAddr> = known.filter(|address| !address::is_own(*address)).collect();
    let client = http::builder().build().expect("it has no TLS to set up");
    let mut peers = Vec::new();
    for peer in others.into_iter().map(|address| SocketAddr::new(address, input.settings.port)) {
        match client.get(format!("http://{peer}/health")).send().await {
            Ok(_) => peers.push(peer),
            Err(_) => findings.fault(
                "unreachable",
                format!("{peer} does not answer. Between Swarm nodes, open 7946 for TCP and UDP, and 4789 for UDP"),
            ),
        }
    }
    if let Some(profile) = input.profile {
        count(input, peers.len() + 1, findings);
        match Secrets::read(&input.settings.secret_file) {
            Ok(secrets) => {
                compare(
                    &client,
                    &Keys::of(&secrets, profile.name, &input.settings),
                    &peers,
                    findings,
                )
                .await
            }
            Err(failure) => findings.fault("secret", failure),
        }
    }
    peers
}

async fn resolve(input: &DoctorInput, findings: &mut Findings) -> Vec<IpAddr> {
    let names = &input.settings.peers;
    let resolver = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let has_docker_dns =
        resolver.lines().any(|line| line.split_whitespace().eq(["nameserver", DOCKER_DNS]));
    if names.iter().any(|name| name.starts_with("tasks.")) && !has_docker_dns {
        findings.fault(
            "no-overlay",
            "This task is on no overlay network, so Swarm's DNS cannot name its peers. List one under the service's `networks`",
        );
        return Vec::new();
    }
    if names.is_empty() {
        findings.unknown("There are no peers to ask. Set SLOTINIT_TASK to \"{{.Task.Name}}\"");
    }
    let mut listed = Vec::new();
    for name in names {
        match &Dns::addresses(name).await.unwrap_or_default()[..] {
            [] => findings.fault(
                "unresolved",
                format!(
                    "DNS gives no address for {name}. Check the name in SLOTINIT_PEERS, and that the \
                     service is on an overlay network. Swarm lists only healthy tasks"
                ),
            ),
            addresses => {
                findings.fine(format!("{name} has {} address(es)", addresses.len()));
                listed.extend(addresses);
            }
        }
    }
    listed
}

fn count(input: &DoctorInput, here: usize, findings: &mut Findings) {
    match input.settings.policy.expected(input.settings.identity.slot.as_ref()) {
        Some(expected) if here >= expected.into() => findings.fine(format!("{here} tasks answer")),
        Some(expected) => findings.fault(
            "too-few",
            format!(
                "{here} of {expected} expected tasks answer. `docker service ps --no-trunc` says why a \
                 task does not run. If its node is gone, add one with the image and the label. If the \
                 service has fewer replicas, raise them, or set SLOTINIT_BOOTSTRAP_EXPECT"
            ),
        ),
        None => findings.fault("setting", "Tasks without slot numbers need SLOTINIT_BOOTSTRAP_EXPECT"),
    }
}

async fn compare(
    client: &reqwest::Client,
    keys: &Keys,
    peers: &[SocketAddr],
    findings: &mut Findings,
) {
    for peer in peers {
        let from = address::towards(peer.ip()).unwrap_or(peer.ip());
        let question = keys.sign(&Question {
            nonce: random::text(),
            from,
            has: None,
            changing: false,
            waits: false,
        });
        let request = client
            .post(format!("http://{peer}{}", wire::PATH))
            .header(wire::SIGNATURE, question.signature);
        match request.body(question.body).send().await.map(|response| response.status()) {
            Ok(StatusCode::OK) => findings.fine(format!("{} accepts this task's secret", peer.ip())),
            Ok(_) => findings.fault(
                "secrets-differ",
                format!(
                    "{} rejects this task's signature. Give every task the same secret, driver and SLOTINIT_CLUSTER",
                    peer.ip()
                ),
            ),
            Err(_) => findings.unknown(format!("{} did not say whether it has the same secret", peer.ip())),
        }
    }
}
