//! etcd. `docs/etcd.md` says what it sets, and why.

mod agreement;
mod api;
mod archive;
pub(super) mod blueprint;
mod data;
mod database;
mod metrics;
mod observer;
mod options;
mod passwords;
mod refusal;
mod release;
#[cfg(test)]
mod tests;
mod upkeep;
mod veto;
mod wal;

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::support::passwords::Passwords;
use super::support::private::Private;
use super::support::processes::Processes;
use super::support::{KEEPS_THE_LOG, any_address, argv, await_engine, has, not_running, tls};
use super::{
    Context, Engine, EngineTraits, Handover, HostNames, Inspection, Member, Peer, Profile, Running,
    StartSpec, Upkeep, VoterEngine,
};
use crate::core::protocol::voters::VoterChange;
use crate::core::timing;
use crate::core::{EngineId, Scheme, SeatId};
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::random;
use crate::storage::{SeatDir, Version};
use api::Api;
pub use archive::Archive;
use observer::EtcdObserver;
use passwords::EtcdAccounts;
use release::Release;
use veto::Veto;

pub const PROFILE: Profile = Profile {
    name: "etcd",
    volume: "/var/lib/etcd",
    // The official image's "nonroot".
    user: Some("65532"),
    cannot_have_witness: Some(KEEPS_THE_LOG),
    scheme: Scheme::Voters,
    // Debian's service and Bitnami's image keep the data a level down.
    forwarded: &[],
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

struct Etcd {
    context: Context,
    release: Release,
    private: Private,
    /// It reaches a server on loopback.
    api: Api,
    passwords: Passwords,
    processes: Processes,
    run: Option<Run>,
}

struct Run {
    /// Only the steps use this login.
    api: Api,
    seat: SeatId,
    /// The run begins an epoch, and has not been opened yet.
    is_founding: bool,
    /// slotinit's account is made anew at most once in a run, and not while the run is founding.
    may_repair_account: Rc<Cell<bool>>,
    veto: Veto,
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

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    options::check(&context.argv[1..], std::env::vars_os(), &context.volume)?;
    // etcd reads its flags before it answers this, so a mistyped one fails here.
    let mut ask = command(&context);
    ask.arg("--version");
    let (exit, said) = context.supervisor.capture(ask, &context.spawn(None)).await?;
    if !exit.success() {
        let first = said.lines().next().unwrap_or_default();
        let failure = format!("the engine ended with {exit}: {first}. Mend the command");
        return Err(FatalError::Settings(failure));
    }
    let release = Release::read(&said)?;
    if !release.guards_maintenance() {
        log::warn!(
            "before etcd 3.5.28, anyone on the network can compact the history or stop all \
                 writes (CVE-2026-33413). Build the image on a current official one"
        );
    }
    let private = Private::new(context.owner())?;
    let loopback = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), CLIENT_PORT);
    let api = Api::new(loopback, &context.secrets, &context.cluster)?;
    let passwords = Passwords::new(passwords::read());
    let etcd = Etcd {
        context,
        release,
        private,
        api,
        passwords,
        processes: Processes::default(),
        run: None,
    };
    Ok(Member::Voters(Box::new(etcd)))
}

impl Etcd {
    fn run(&mut self) -> Result<&mut Run, EngineError> {
        self.run.as_mut().ok_or_else(not_running)
    }

    /// Runs `work` on a server that is its cluster's only member, and that no client can reach.
    async fn alone(
        &mut self,
        seat: &SeatDir,
        flag: &str,
        work: impl AsyncFnOnce(&mut Api) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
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
            // It has applied its whole log by then.
            await_engine("etcd answers", timing::FIRST_ANSWER, async || {
                let health = self.api.pages().catch_up().await;
                self.processes.check().map(|()| health.is_ok())
            })
            .await?;
            work(&mut self.api).await
        };
        let done = done.await;
        match self.stop(timing::FIRST_ANSWER).await? {
            Some(exit) if done.is_ok() && !exit.success() => {
                Err(EngineError::Failed(format!("etcd ended with {exit}")))
            }
            _ => done,
        }
    }

    /// The lost members may have given out later revisions. If those were used again, a client that
    /// watches from one of them would miss changes. This way it gets an error, and lists anew.
    async fn skip_revisions(
        &mut self,
        seat: &SeatDir,
        spec: &StartSpec,
    ) -> Result<(), EngineError> {
        self.alone(seat, "--force-new-cluster", async |_| Ok(())).await?;
        let mut restore = Command::new("etcdutl");
        restore.args(["snapshot", "restore"]).arg(seat.data().join(data::DATABASE));
        restore.arg("--data-dir").arg(seat.data().join(data::RESTORED)).args([
            "--skip-hash-check".into(),
            format!("--bump-revision={REVISION_BUMP}"),
            "--mark-compacted".into(),
            format!("--name={}", spec.name),
            format!("--initial-advertise-peer-urls={}", peer_url(spec.seat)),
            format!("--initial-cluster={}={}", spec.name, peer_url(spec.seat)),
            format!("--initial-cluster-token={}", spec.epoch),
        ]);
        self.context.finish("etcdutl", restore, seat).await?;
        Ok(data::take_restored(seat).await?)
    }
}

fn command(context: &Context) -> Command {
    let mut command = context.program();
    options::HIDDEN.iter().fold(command.args(&context.argv[1..]), Command::env_remove);
    command
}

async fn secure(api: &mut Api) -> Result<(), EngineError> {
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

#[async_trait(?Send)]
impl Engine for Etcd {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: self.release.series(),
            host_names: HostNames::BySeatId(DOMAIN),
            passwords: self.passwords.stamp(&self.context.secrets),
            ..EngineTraits::default()
        }
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        last: Option<Version>,
    ) -> Result<(), EngineError> {
        if last == Some(self.release.series()) {
            return Ok(());
        }
        let found = data::cluster_version(seat, folder).await;
        let found = found.map_err(|error| {
            let text = format!("its version cannot be read: {error}");
            match error.kind() {
                std::io::ErrorKind::InvalidData => EngineError::BadData(text),
                _ => EngineError::Failed(text),
            }
        })?;
        // A cluster says 3.0 until its members have agreed on a version.
        match found.filter(|version| *version > [3, 0]).or(last) {
            Some(version) => self.release.can_open(version),
            None => Ok(()),
        }
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, EngineError> {
        Ok(data::is_log_whole(seat).await?)
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        data::finish_restore(seat).await?;
        if !has(seat, data::LOG).await? {
            return Ok(Inspection::Incomplete);
        }
        let mut status = Command::new("etcdutl");
        status
            .args(["snapshot", "status", "--write-out=json"])
            .arg(seat.data().join(data::DATABASE));
        let ran = self.context.supervisor.capture(status, &self.context.spawn(Some(seat))).await;
        let (exit, output) = ran.map_err(EngineError::failed)?;
        let position = output.lines().find_map(|line| {
            serde_json::from_slice::<Value>(line.as_bytes()).ok()?["revision"].as_u64()
        });
        let position = position.ok_or_else(|| {
            let last_line = output.lines().last().unwrap_or_default();
            EngineError::BadData(format!("etcdutl ended with {exit}: {last_line}"))
        })?;
        Ok(Inspection::At { origin: String::new(), position, doubtful: false })
    }

    /// The server is on loopback only, so that no client gets in before there are accounts.
    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        options::root_password()?;
        let token = format!("--initial-cluster-token={}", random::text());
        self.alone(seat, &token, secure).await
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        let begins_epoch = spec.mode.begins_epoch();
        let recovers = spec.history.0.len() > 1;
        data::finish_restore(seat).await?;
        if begins_epoch {
            data::commit_whole_log(seat).await?;
        }
        if begins_epoch && recovers {
            self.skip_revisions(seat, spec).await?;
        }
        let Context { secrets, cluster, .. } = &self.context;
        let hosts = format!("*.{DOMAIN}");
        let identity = tls::derive_for(secrets, cluster, &spec.history, Some(&hosts));
        identity
            .write(&self.private)
            .map_err(|error| EngineError::failed(error).within("cannot write the keys"))?;
        self.context.write_certificates(&self.private, std::slice::from_ref(&spec.name))?;

        let members = spec.listed.iter().filter(|other| **other != spec.seat);
        let members = members.map(|other| format!("{other}={}", peer_url(*other)));
        let own = format!("{}={}", spec.name, peer_url(spec.seat));
        let any = |port| SocketAddr::new(any_address(spec.address), port);
        // etcd tells the two apart by a connection's first bytes.
        let mut urls = vec![format!("http://{}", any(CLIENT_PORT))];
        if options::demands_client_certificates(&self.context.argv[1..]) {
            log::warn!(
                "clients get no TLS beside trusted-ca-file or client-cert-auth. Remove those"
            );
        } else {
            urls.push(format!("https://{}", any(CLIENT_PORT)));
        }
        let clients = SocketAddr::new(spec.address, CLIENT_PORT);
        let private = self.private.display();
        let mut command = command(&self.context);
        command.arg("--data-dir").arg(seat.data()).args([
            format!("--name={}", spec.name),
            format!("--listen-client-urls={}", urls.join(",")),
            format!("--cert-file={private}/{}", crate::tls::SERVER),
            format!("--key-file={private}/{}", crate::tls::SERVER),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=https://{}", any(PEER_PORT)),
            format!("--initial-advertise-peer-urls={}", peer_url(spec.seat)),
            // With this, an empty folder never becomes a cluster of its own.
            "--initial-cluster-state=existing".into(),
            format!("--initial-cluster={}", members.chain([own]).collect::<Vec<_>>().join(",")),
            format!("--force-new-cluster={}", begins_epoch && !recovers),
            format!("--peer-cert-file={private}/cert.pem"),
            format!("--peer-key-file={private}/key.pem"),
            format!("--peer-trusted-ca-file={private}/ca.pem"),
            "--peer-client-cert-auth".into(),
            self.release.skip_san_flag().into(),
        ]);
        self.processes.start(&self.context, seat, command)?;
        let may_repair_account = Rc::new(Cell::new(!begins_epoch));
        let observer =
            EtcdObserver::new(self.api.at(clients), spec.seat, may_repair_account.clone());
        let (api, veto) = (self.api.at(clients), observer.veto.clone());
        self.run =
            Some(Run { api, seat: spec.seat, is_founding: begins_epoch, may_repair_account, veto });
        Ok(self.processes.running(observer))
    }

    /// Makes slotinit's account anew, after someone has deleted it or has replaced the secret in one
    /// step. That can happen at any time in a run. A failure only gets a warning, since the member
    /// may serve its clients without the account.
    async fn finish_start(&mut self) -> Result<(), EngineError> {
        let run = self.run()?;
        if run.may_repair_account.replace(false) {
            match secure(&mut run.api).await {
                Ok(()) => {
                    log::info!("slotinit's account in etcd did not open, and is made anew")
                }
                Err(why) => log::warn!("slotinit's account in etcd does not open: {why}"),
            }
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let run = self.run()?;
        if run.is_founding {
            secure(&mut run.api).await?;
            // First or adopted data still has the address that it was made with.
            let id = run.api.status().await?.header.member_id;
            let update = json!({"ID": id, "peerURLs": [peer_url(run.seat)]});
            run.api.change("cluster/member/update", update).await?;
            run.is_founding = false;
            run.may_repair_account.set(true);
        } else if let Err(error) = run.api.follow_secret().await {
            log::warn!("{error}. This member serves all the same, but cannot admit others");
        }
        let (upkeep, accounts) = (upkeep::start(run.api.clone()), EtcdAccounts(run.api.clone()));
        Ok(Some(upkeep.with_passwords(self.passwords.clone(), accounts)))
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        self.run = None;
        self.processes.stop(&self.context, limit).await
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        let api = self.run.as_ref().map_or(&self.api, |run| &run.api);
        Ok(super::Archive::Etcd(api.archive(self.context.argv[0].clone())))
    }

    fn handover(&mut self) -> Option<&mut dyn Handover> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl VoterEngine for Etcd {
    async fn change_voters(&mut self, change: &VoterChange) -> Result<(), EngineError> {
        let (path, body) = match change {
            VoterChange::Admit(seat, _) => {
                ("add", json!({"peerURLs": [peer_url(*seat)], "isLearner": true}))
            }
            VoterChange::Promote(EngineId(id)) => ("promote", json!({"ID": id})),
            VoterChange::Remove(EngineId(id)) => ("remove", json!({"ID": id})),
        };
        let run = self.run()?;
        let answer = run.api.change(&format!("cluster/member/{path}"), body).await;
        run.veto.note(answer.as_ref().err());
        match answer {
            Ok(_) => Ok(()),
            Err(error) if refusal::is_too_early(&error) => Err(EngineError::NotYet),
            Err(error) => Err(error.within(format!("cannot {path} a member"))),
        }
    }
}

#[async_trait(?Send)]
impl Handover for Etcd {
    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), EngineError> {
        let api = &mut self.run()?.api;
        let members = api.members().await?;
        let Some(target) = members.iter().find(|it| seat_of(it) == Some(successor.seat)) else {
            return Err(EngineError::failed("it is no member"));
        };
        api.change("maintenance/transfer-leadership", json!({"targetID": target.id})).await?;
        Ok(())
    }
}
