//! etcd. `docs/etcd.md` says what it sets, and why.

mod api;
mod options;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::private::Private;
use super::processes::Processes;
use super::{Context, Driver, Found, Launch, Peer, Profile, any_address, argv, await_engine, tls};
use crate::decide::listed::{Amendment, List};
use crate::decide::{EngineId, Progress, Scheme, SeatId, View};
use crate::failure::Failure;
use crate::process::Exit;
use crate::random;
use crate::timing;
use crate::volume::{SeatDir, Version};
use api::{Api, Members, Status};

pub const PROFILE: Profile = Profile {
    name: "etcd",
    volume: "/var/lib/etcd",
    // The official image's "nonroot".
    user: Some("65532"),
    scheme: Scheme::Listed,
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
/// A member that has this many committed entries still to apply is catching up.
const MOST_LAG: u64 = 1000;

pub struct Etcd {
    context: Context,
    version: Version,
    private: Private,
    api: Api,
    processes: Processes,
    run: Option<Run>,
}

struct Run {
    seat: SeatId,
    founds: bool,
}

impl Etcd {
    pub async fn prepare(context: Context) -> Result<Self, Failure> {
        options::check(&context.argv[1..], std::env::vars_os().map(|(name, _)| name))
            .map_err(Failure::Settings)?;
        let private = Private::new(context.owner())?;
        let identity = tls::derive(&context.secrets, Some(&format!("*.{DOMAIN}")));
        identity.write(&private).map_err(Failure::internal("write the engine's keys"))?;
        let api = Api::new(CLIENT_PORT, &context.secrets)?;
        let mut etcd = Self {
            context,
            version: [0, 0],
            private,
            api,
            processes: Processes::default(),
            run: None,
        };
        // etcd reads its flags before it answers this, so a mistyped one fails here.
        let mut ask = etcd.command();
        ask.arg("--version");
        etcd.version = etcd.context.version(ask, "Version:").await?;
        Ok(etcd)
    }

    fn command(&self) -> Command {
        let mut command = self.context.program();
        options::HIDDEN.iter().fold(command.args(&self.context.argv[1..]), Command::env_remove);
        command
    }

    fn peer_url(&self, seat: SeatId) -> String {
        format!("https://{seat}.{DOMAIN}:{PEER_PORT}")
    }

    async fn view(&mut self) -> Result<View, String> {
        let own = self.run.as_ref().ok_or("it does not run")?.seat;
        let status: Status = self.api.call("maintenance/status", json!({})).await?;
        let number = |text: &str| text.parse::<u64>().unwrap_or(0);
        let me = EngineId(status.header.member_id.clone());
        let mut list = List {
            leads: status.leader == me.0,
            term: number(&status.raft_term),
            ..List::default()
        };
        let mut members = BTreeMap::from([(me.clone(), own)]);
        // A learner does not answer this.
        let listed = match status.is_learner {
            true => Vec::new(),
            false => self.api.call::<Members>("cluster/member/list", json!({})).await?.members,
        };
        for member in listed {
            let named = |url: &String| {
                SeatId::try_from(url.strip_prefix("https://")?.split_once('.')?.0.to_owned()).ok()
            };
            let seat =
                member.peer_urls.iter().find_map(named).unwrap_or(SeatId(number(&member.id)));
            list.learners.extend(member.is_learner.then(|| EngineId(member.id.clone())));
            members.entry(EngineId(member.id)).or_insert(seat);
        }
        let lags = number(&status.raft_applied_index) + MOST_LAG < number(&status.raft_index);
        Ok(View {
            evicted: None,
            me,
            quorum: !status.leader.is_empty(),
            progress: if status.is_learner || lags {
                Progress::CatchingUp
            } else {
                Progress::Synced
            },
            position: number(&status.header.revision),
            origin: String::new(),
            members,
            list: Some(list),
        })
    }

    async fn secure(&mut self) -> Result<(), String> {
        match options::root_password() {
            Ok(Some(password)) => self.api.secure(&password).await,
            Ok(None) => self.api.log_in().await,
            // Data that has its accounts needs the root password no more.
            Err(why) => self
                .api
                .call::<Value>("auth/status", json!({}))
                .await
                .ok()
                .filter(|it| it["enabled"] == true)
                .map(drop)
                .ok_or(why),
        }
    }
}

impl Driver for Etcd {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.version
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Found, String> {
        if !super::has(seat, "member/wal").await? {
            return Ok(Found::Incomplete);
        }
        let mut status = Command::new("etcdutl");
        status
            .args(["snapshot", "status", "--write-out=json"])
            .arg(seat.data().join("member/snap/db"));
        let ran = self.context.supervisor.capture(status, &self.context.spawn(Some(seat))).await;
        let (exit, output) = ran.map_err(|failure| failure.to_string())?;
        let position = output
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).ok()?["revision"].as_u64());
        let position = position.ok_or_else(|| {
            format!("etcdutl ended with {exit}: {}", output.lines().last().unwrap_or_default())
        })?;
        Ok(Found::At { origin: String::new(), position, doubtful: false })
    }

    /// On loopback only, so that no client gets in before there are accounts.
    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), Failure> {
        options::root_password().map_err(Failure::Settings)?;
        let [client, peer] =
            [CLIENT_PORT, PEER_PORT].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = self.command();
        command.arg("--data-dir").arg(seat.data()).args([
            "--name=first",
            "--initial-cluster-token",
            &random::text(),
        ]);
        command.args([
            "--listen-client-urls",
            &client,
            "--advertise-client-urls",
            &client,
            "--listen-peer-urls",
            &peer,
        ]);
        command.args([
            "--initial-advertise-peer-urls",
            &peer,
            "--initial-cluster",
            &format!("first={peer}"),
        ]);
        let filled = async {
            self.processes.start(&self.context, seat, command)?;
            await_engine("etcd answers", timing::FIRST_ANSWER, async || {
                let status = self.api.call::<Status>("maintenance/status", json!({})).await;
                self.processes.check().map(|()| status.is_ok_and(|it| !it.leader.is_empty()))
            })
            .await?;
            self.secure().await
        };
        let filled = filled.await.and(self.stop(timing::FIRST_ANSWER).await.map(drop));
        filled.map_err(super::no_first_data)
    }

    async fn start(&mut self, seat: &SeatDir, launch: &Launch) -> Result<(), String> {
        let members = launch.listed.iter().filter(|other| **other != launch.seat);
        let members = members.map(|other| format!("{other}={}", self.peer_url(*other)));
        let own = format!("{}={}", launch.name, self.peer_url(launch.seat));
        let any = |port| SocketAddr::new(any_address(launch.address), port);
        let private = self.private.display();
        let mut command = self.command();
        command.arg("--data-dir").arg(seat.data()).args([
            format!("--name={}", launch.name),
            format!("--listen-client-urls=http://{}", any(CLIENT_PORT)),
            format!(
                "--advertise-client-urls=http://{}",
                SocketAddr::new(launch.address, CLIENT_PORT)
            ),
            format!("--listen-peer-urls=https://{}", any(PEER_PORT)),
            format!("--initial-advertise-peer-urls={}", self.peer_url(launch.seat)),
            // With this, an empty folder never becomes a cluster of its own.
            "--initial-cluster-state=existing".into(),
            format!("--initial-cluster={}", members.chain([own]).collect::<Vec<_>>().join(",")),
            format!("--force-new-cluster={}", launch.join.is_none()),
            format!("--peer-cert-file={private}/cert.pem"),
            format!("--peer-key-file={private}/key.pem"),
            format!("--peer-trusted-ca-file={private}/ca.pem"),
            "--peer-client-cert-auth".into(),
            // It would look a caller's address up, which has no name before its task is healthy.
            "--experimental-peer-skip-client-san-verification".into(),
        ]);
        self.run = Some(Run { seat: launch.seat, founds: launch.join.is_none() });
        self.processes.start(&self.context, seat, command)
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<View> {
        self.view().await.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        let Some(Run { seat, founds: true, .. }) = self.run else {
            if let Err(error) = self.api.log_in().await {
                tracing::warn!("{error}. This member serves all the same, but cannot admit others");
            }
            return Ok(());
        };
        self.secure().await?;
        // First or adopted data still has the address that it was made with.
        let update = json!({"ID": self.view().await?.me.0, "peerURLs": [self.peer_url(seat)]});
        self.api.call::<Value>("cluster/member/update", update).await.map(drop)
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        self.run = None;
        self.processes.stop(&self.context, limit).await
    }

    fn host(&self, seat: SeatId, _: &str) -> Option<String> {
        Some(format!("{seat}.{DOMAIN}"))
    }

    async fn amend(&mut self, amendment: &Amendment) -> Result<(), String> {
        let (path, body) = match amendment {
            Amendment::Admit(seat, _) => {
                ("add", json!({"peerURLs": [self.peer_url(*seat)], "isLearner": true}))
            }
            Amendment::Promote(EngineId(id)) => ("promote", json!({"ID": id})),
            Amendment::Remove(EngineId(id)) => ("remove", json!({"ID": id})),
        };
        // etcd wants each voter to have been connected for 5 s, and a learner to have caught up.
        let is_early = |error: &String| {
            ["unhealthy cluster", "in sync with leader"].iter().any(|words| error.contains(words))
        };
        match self.api.call::<Value>(&format!("cluster/member/{path}"), body).await {
            Err(error) if !is_early(&error) => Err(format!("cannot {path} a member: {error}")),
            _ => Ok(()),
        }
    }

    async fn hand_over(&mut self, heir: &Peer, _: &[Peer]) -> Result<(), String> {
        let mut members = self.view().await?.members.into_iter();
        let (id, _) = members.find(|(_, seat)| *seat == heir.seat).ok_or("it is no member")?;
        let moved =
            self.api.call::<Value>("maintenance/transfer-leadership", json!({"targetID": id.0}));
        moved.await.map(drop)
    }
}
