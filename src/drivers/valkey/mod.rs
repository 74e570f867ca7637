//! Valkey or Redis, with a Sentinel beside each server. `docs/valkey.md` says what it sets, and why.

mod config;
mod mark;
mod member;
mod resp;

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::private::Private;
use super::processes::Processes;
use super::{Context, Driver, Found, Launch, Peer, Profile, argv, has};
use crate::decide::{Scheme, SeatId, View};
use crate::failure::Failure;
use crate::process::Exit;
use crate::volume::{SeatDir, Version};
use config::Config;
use mark::Mark;
use member::Member;

const SNAPSHOT: &str = "dump.rdb";
/// The log of writes, as a folder or in its older form.
const LOGS: [&str; 2] = ["appendonlydir", "appendonly.aof"];

pub const PROFILE: Profile = Profile {
    name: "valkey",
    volume: "/data",
    user: Some("valkey"),
    scheme: Scheme::Led,
    stray_folders: &["", "data"],
    stray_names: &[SNAPSHOT, LOGS[0], LOGS[1]],
    command: |line| argv::command(line, &["valkey-server", "redis-server"]),
    is_query: argv::is_query,
};

pub const REDIS: Profile = Profile {
    name: "redis",
    user: Some("redis"),
    command: |line| argv::command(line, &["redis-server"]),
    ..PROFILE
};

pub struct Valkey {
    context: Context,
    version: Version,
    config: Config,
    private: Private,
    processes: Processes,
    member: Option<Member>,
}

impl Valkey {
    pub async fn prepare(context: Context) -> Result<Self, Failure> {
        let config = Config::read(&context.argv[1..]).map_err(Failure::Settings)?;
        let mut ask = context.program();
        ask.arg("--version");
        let (version, private) =
            (context.version(ask, " v=").await?, Private::new(context.owner())?);
        if version < [7, 0] {
            return Err(Failure::Settings("this driver needs Valkey, or Redis 7 or later".into()));
        }
        Ok(Self {
            context,
            version,
            config,
            private,
            processes: Processes::default(),
            member: None,
        })
    }

    /// Both programs rewrite their file, which so cannot be the user's own.
    fn command(&self, name: &str, config: &str) -> Result<Command, String> {
        self.private.write(name, config).map_err(|error| error.to_string())?;
        let mut command = self.context.program();
        config::PASSWORDS.iter().fold(command.arg(self.private.join(name)), Command::env_remove);
        Ok(command)
    }

    /// A server that keeps a log passes over a snapshot, and would start empty. A log may begin with one.
    async fn make_snapshot_a_log(&self, seat: &SeatDir) -> Result<(), String> {
        if has(seat, LOGS[0]).await? || has(seat, LOGS[1]).await? || !has(seat, SNAPSHOT).await? {
            return Ok(());
        }
        let moved = seat.rename(seat.data().join(SNAPSHOT), seat.data().join(LOGS[1])).await;
        moved.map_err(|error| error.to_string())
    }
}

impl Driver for Valkey {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.version
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Found, String> {
        let Some(mark) = Mark::load(seat).await? else { return Ok(Found::Unreplicated) };
        // The server would start empty, and its replicas would copy that.
        if !has(seat, LOGS[0]).await? && !has(seat, LOGS[1]).await? {
            return Ok(Found::Incomplete);
        }
        let doubtful = mark.primary && !mark.flushed;
        Ok(Found::At { origin: String::new(), position: mark.position(), doubtful })
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), Failure> {
        let log = seat.replace(seat.data().join(LOGS[1]), String::new()).await;
        log.map_err(|error| Failure::Volume(error.to_string()))
    }

    async fn start(&mut self, seat: &SeatDir, launch: &Launch) -> Result<(), String> {
        let old = Mark::load(seat).await?.unwrap_or_default();
        let (primary, mark, term) = match &launch.join {
            None => {
                self.make_snapshot_a_log(seat).await?;
                let mark = Mark { term: old.term + 1, primary: true, ..Mark::default() };
                (launch.address, mark, mark.term)
            }
            Some(peers) => {
                let leader = peers.iter().find(|peer| Some(peer.seat) == launch.leader);
                let mark = Mark { term: old.term, offset: old.offset, ..Mark::default() };
                (leader.ok_or("the primary has not given its address")?.address, mark, 0)
            }
        };
        if mark != old {
            mark.save(seat).await?;
        }
        let passwords = self.context.passwords("slotinit valkey account", launch.epoch);
        let mut server =
            self.command("server.conf", &self.config.server(launch, &passwords, primary))?;
        server.args(&self.config.options).args(["--appendonly", "yes", "--dir"]).arg(seat.data());
        let mut sentinel = self
            .command("sentinel.conf", &self.config.sentinel(launch, &passwords, primary, term))?;
        sentinel.args(["--sentinel", "--dir"]).arg(&*self.private);
        self.member = Some(Member::new(seat, launch, &passwords[0], mark));
        [server, sentinel]
            .into_iter()
            .try_for_each(|it| self.processes.start(&self.context, seat, it))
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, members: &BTreeSet<SeatId>) -> Option<View> {
        let view = self.member.as_mut()?.view(members).await;
        view.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        self.member.as_mut().ok_or("it does not run")?.open().await
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        let start = Instant::now();
        if let Some(mut member) = self.member.take()
            && let Ok(Err(error)) = timeout(limit / 2, member.flush(None)).await
        {
            tracing::debug!("the last writes may be only here: {error}");
        }
        self.processes.stop(&self.context, limit.saturating_sub(start.elapsed())).await
    }

    async fn prefer(&mut self, heir: &Peer) -> Result<(), String> {
        self.member.as_mut().ok_or("it does not run")?.prefer(heir).await
    }

    async fn hand_over(&mut self, heir: &Peer, _: &[Peer]) -> Result<(), String> {
        self.member.as_mut().ok_or("it does not run")?.hand_over(heir).await
    }
}
