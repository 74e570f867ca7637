//! etcd. `docs/etcd.md` says what it sets, and why.

mod agreement;
mod api;
mod data;
mod database;
mod member;
mod options;
mod release;
#[cfg(test)]
mod tests;
mod wal;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::private::Private;
use super::processes::Processes;
use super::upkeep::Round;
use super::{
    Context, Driver, Inspection, Peer, Profile, StartSpec, Upkeep, any_address, argv, await_engine,
    tls,
};
use crate::core::listed::VoterChange;
use crate::core::timing;
use crate::core::{EngineId, EngineView, Scheme, SeatId};
use crate::error::FatalError;
use crate::process::Exit;
use crate::random;
use crate::storage::{SeatDir, Version};
use agreement::Agreement;
use api::Api;
use member::Member;
use release::Release;

pub const PROFILE: Profile = Profile {
    name: "etcd",
    volume: "/var/lib/etcd",
    // The official image's "nonroot".
    user: Some("65532"),
    scheme: Scheme::Voters,
    // Debian's service and Bitnami's image keep the data a level down.
    stray_folders: &["", "default", "default.etcd", "data"],
    stray_names: &["member"],
    command: |line| argv::command(line, &["etcd"]),
    is_query: argv::is_query,
};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
/// A member is named after its seat's id, so a wiped disk can never pass for the old member.
const DOMAIN: &str = "seat.slotinit";
/// Far more revisions than the lost members can have had beyond the survivor's.
const REVISION_BUMP: u64 = 1_000_000_000;
const STOPPED: &str = "it does not run";

pub struct Etcd {
    context: Context,
    release: Release,
    private: Private,
    /// For a server on loopback.
    api: Api,
    processes: Processes,
    run: Option<Run>,
}

struct Run {
    member: Member,
    founds: bool,
    has_mended_account: bool,
    upkeep: Option<Upkeep>,
}

fn host_of(seat: SeatId) -> String {
    format!("{seat}.{DOMAIN}")
}

fn peer_url(seat: SeatId) -> String {
    format!("https://{}:{PEER_PORT}", host_of(seat))
}

/// `None` for a member that slotinit has not added.
fn seat_of(member: &api::Member) -> Option<SeatId> {
    member.peer_urls.iter().find_map(|url| {
        SeatId::try_from(url.strip_prefix("https://")?.split_once('.')?.0.to_owned()).ok()
    })
}

impl Etcd {
    pub async fn prepare(context: Context) -> Result<Self, FatalError> {
        options::check(&context.argv[1..], std::env::vars_os(), &context.volume)
            .map_err(FatalError::Settings)?;
        // etcd reads its flags before it answers this, so a mistyped one fails here.
        let mut ask = command(&context);
        ask.arg("--version");
        let (exit, said) = context.supervisor.capture(ask, &context.spawn(None)).await?;
        if !exit.success() {
            let first = said.lines().next().unwrap_or_default();
            let failure = format!("the engine ended with {exit}: {first}. Mend the command");
            return Err(FatalError::Settings(failure));
        }
        let release = Release::read(&said).map_err(FatalError::Settings)?;
        if !release.guards_maintenance() {
            tracing::warn!(
                "before etcd 3.5.28, anyone on the network can compact the history or stop all \
                 writes (CVE-2026-33413). Build the image on a current official one"
            );
        }
        let private = Private::new(context.owner())?;
        let loopback = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), CLIENT_PORT);
        let api = Api::new(loopback, &context.secrets, &context.cluster)?;
        Ok(Self { context, release, private, api, processes: Processes::default(), run: None })
    }

    fn member(&mut self) -> Result<&mut Member, String> {
        Ok(&mut self.run.as_mut().ok_or(STOPPED)?.member)
    }

    /// Runs `work` on a server that is its cluster's only member, and that no client can reach.
    async fn alone(
        &mut self,
        seat: &SeatDir,
        flag: &str,
        work: impl AsyncFnOnce(&mut Api) -> Result<(), String>,
    ) -> Result<(), String> {
        let [client, peer] =
            [CLIENT_PORT, PEER_PORT].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = command(&self.context);
        command.arg("--data-dir").arg(seat.data()).args([
            "--name=first".into(),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=first={peer}"),
            flag.into(),
        ]);
        let done = async {
            self.processes.start(&self.context, seat, command)?;
            // It answers this with a linearizable read, and so has applied its whole log by then.
            await_engine("etcd answers", timing::FIRST_ANSWER, async || {
                let health = self.api.page("health?exclude=NOSPACE&exclude=CORRUPT").await;
                self.processes.check().map(|()| health.is_ok())
            })
            .await?;
            work(&mut self.api).await
        };
        let done = done.await;
        match self.stop(timing::FIRST_ANSWER).await? {
            Some(exit) if done.is_ok() && !exit.success() => Err(format!("etcd ended with {exit}")),
            _ => done,
        }
    }

    /// The lost members may have given out later revisions. If those were used again, a client that
    /// watches from one of them would miss changes. This way it gets an error, and lists anew.
    async fn skip_revisions(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        self.alone(seat, "--force-new-cluster", async |_| Ok(())).await?;
        let mut restore = Command::new("etcdutl");
        restore.args(["snapshot", "restore"]).arg(seat.data().join(data::DATABASE));
        restore.arg("--data-dir").arg(seat.data().join(data::RESTORED)).args([
            "--skip-hash-check".into(),
            format!("--bump-revision={REVISION_BUMP}"),
            "--mark-compacted".into(),
            format!("--name={}", launch.name),
            format!("--initial-advertise-peer-urls={}", peer_url(launch.seat)),
            format!("--initial-cluster={}={}", launch.name, peer_url(launch.seat)),
            format!("--initial-cluster-token={}", launch.epoch),
        ]);
        self.context.finish("etcdutl", restore, seat).await?;
        data::take_restored(seat).await.map_err(|error| error.to_string())
    }
}

fn command(context: &Context) -> Command {
    let mut command = context.program();
    options::HIDDEN.iter().fold(command.args(&context.argv[1..]), Command::env_remove);
    command
}

async fn secure(api: &mut Api) -> Result<(), String> {
    match options::root_password() {
        Ok(Some(password)) => api.secure(&password).await,
        Ok(None) => api.follow_secret().await,
        // Data that has its accounts needs the root password no more.
        Err(why) => match api.change("auth/status", json!({})).await {
            Ok(status) if status["enabled"] == true => Ok(()),
            _ => Err(why),
        },
    }
}

impl Driver for Etcd {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.release.series()
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        last: Option<Version>,
    ) -> Result<(), String> {
        if last == Some(self.version()) {
            return Ok(());
        }
        let found = data::cluster_version(seat, folder).await;
        let found = found.map_err(|error| format!("its version cannot be read: {error}"))?;
        // A cluster says 3.0 until its members have agreed on a version.
        match found.filter(|version| *version > [3, 0]).or(last) {
            Some(version) => self.release.can_open(version),
            None => Ok(()),
        }
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, String> {
        data::is_log_whole(seat).await.map_err(|error| error.to_string())
    }

    fn needs_full_copy(&self) -> bool {
        self.run.as_ref().and_then(|run| run.member.agreement.latest()) == Some(Agreement::Outvoted)
    }

    fn upkeep(&self) -> Option<&Upkeep> {
        self.run.as_ref()?.upkeep.as_ref()
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> {
        data::finish_restore(seat).await.map_err(|error| error.to_string())?;
        if !super::has(seat, data::LOG).await? {
            return Ok(Inspection::Incomplete);
        }
        let mut status = Command::new("etcdutl");
        status
            .args(["snapshot", "status", "--write-out=json"])
            .arg(seat.data().join(data::DATABASE));
        let ran = self.context.supervisor.capture(status, &self.context.spawn(Some(seat))).await;
        let (exit, output) = ran.map_err(|failure| failure.to_string())?;
        let position = output
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).ok()?["revision"].as_u64());
        let position = position.ok_or_else(|| {
            format!("etcdutl ended with {exit}: {}", output.lines().last().unwrap_or_default())
        })?;
        Ok(Inspection::At { origin: String::new(), position, doubtful: false })
    }

    /// On loopback only, so that no client gets in before there are accounts.
    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> {
        options::root_password().map_err(FatalError::Settings)?;
        let token = format!("--initial-cluster-token={}", random::text());
        self.alone(seat, &token, secure).await.map_err(super::no_first_data)
    }

    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        let founds = launch.join.is_none();
        data::finish_restore(seat).await.map_err(|error| error.to_string())?;
        if founds {
            data::commit_whole_log(seat).await.map_err(|error| error.to_string())?;
        }
        if founds && launch.recovers {
            self.skip_revisions(seat, launch).await?;
        }
        let Context { secrets, cluster, .. } = &self.context;
        let hosts = format!("*.{DOMAIN}");
        let identity = tls::derive_for(secrets, cluster, &launch.history, Some(&hosts));
        identity.write(&self.private).map_err(|error| format!("cannot write the keys: {error}"))?;

        let members = launch.listed.iter().filter(|other| **other != launch.seat);
        let members = members.map(|other| format!("{other}={}", peer_url(*other)));
        let own = format!("{}={}", launch.name, peer_url(launch.seat));
        let any = |port| SocketAddr::new(any_address(launch.address), port);
        let clients = SocketAddr::new(launch.address, CLIENT_PORT);
        let private = self.private.display();
        let mut command = command(&self.context);
        command.arg("--data-dir").arg(seat.data()).args([
            format!("--name={}", launch.name),
            format!("--listen-client-urls=http://{}", any(CLIENT_PORT)),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=https://{}", any(PEER_PORT)),
            format!("--initial-advertise-peer-urls={}", peer_url(launch.seat)),
            // With this, an empty folder never becomes a cluster of its own.
            "--initial-cluster-state=existing".into(),
            format!("--initial-cluster={}", members.chain([own]).collect::<Vec<_>>().join(",")),
            format!("--force-new-cluster={}", founds && !launch.recovers),
            format!("--peer-cert-file={private}/cert.pem"),
            format!("--peer-key-file={private}/key.pem"),
            format!("--peer-trusted-ca-file={private}/ca.pem"),
            "--peer-client-cert-auth".into(),
            self.release.skip_san_flag().into(),
        ]);
        let member = Member::new(self.api.at(clients), launch.seat);
        self.run = Some(Run { member, founds, has_mended_account: false, upkeep: None });
        self.processes.start(&self.context, seat, command)
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<EngineView> {
        let run = self.run.as_mut()?;
        // Someone has deleted the account, or has replaced the secret in one step.
        if run.member.is_locked_out && !run.founds && !run.has_mended_account {
            run.has_mended_account = true;
            match secure(&mut run.member.api).await {
                Ok(()) => {
                    tracing::info!("slotinit's account in etcd did not open, and is made anew")
                }
                Err(why) => tracing::warn!("slotinit's account in etcd does not open: {why}"),
            }
        }
        run.member.view().await.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        let Run { member, founds, upkeep, .. } = self.run.as_mut().ok_or(STOPPED)?;
        if *founds {
            secure(&mut member.api).await?;
            // First or adopted data still has the address that it was made with.
            let id = member.api.status().await?.header.member_id;
            let update = json!({"ID": id, "peerURLs": [peer_url(member.seat)]});
            member.api.change("cluster/member/update", update).await?;
            *founds = false;
        } else if let Err(error) = member.api.follow_secret().await {
            tracing::warn!("{error}. This member serves all the same, but cannot admit others");
        }
        member.is_locked_out = false;
        let api = member.api.clone();
        *upkeep = Some(Upkeep::start(move |_| {
            let mut api = api.clone();
            async move {
                Ok(Round { risks: member::risks(&api.status().await?), pause: timing::INVENTORY })
            }
        }));
        Ok(())
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        self.run = None;
        self.processes.stop(&self.context, limit).await
    }

    fn host(&self, seat: SeatId, _: &str) -> Option<String> {
        Some(host_of(seat))
    }

    async fn amend(&mut self, amendment: &VoterChange) -> Result<(), String> {
        let (path, body) = match amendment {
            VoterChange::Admit(seat, _) => {
                ("add", json!({"peerURLs": [peer_url(*seat)], "isLearner": true}))
            }
            VoterChange::Promote(EngineId(id)) => ("promote", json!({"ID": id})),
            VoterChange::Remove(EngineId(id)) => ("remove", json!({"ID": id})),
        };
        // etcd wants each voter to have been connected for 5 s, a learner to have caught up, and
        // only one learner at a time.
        let early = ["unhealthy cluster", "in sync with leader", "too many learner"];
        match self.member()?.api.change(&format!("cluster/member/{path}"), body).await {
            Err(error) if !early.iter().any(|words| error.contains(words)) => {
                Err(format!("cannot {path} a member: {error}"))
            }
            _ => Ok(()),
        }
    }

    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), String> {
        let api = &mut self.member()?.api;
        let mut members = api.members().await?.into_iter();
        let successor =
            members.find(|it| seat_of(it) == Some(successor.seat)).ok_or("it is no member")?;
        api.change("maintenance/transfer-leadership", json!({"targetID": successor.id}))
            .await
            .map(drop)
    }
}
