//! One run of the server, and the tasks that work beside it.

use std::net::SocketAddr;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::access::{STREAMS_USER, SYSTEM_USER};
use super::compare::Comparison;
use super::config::{Config, ServerSpec};
use super::extra_voter::ExtraVoter;
use super::inspector::{self, Latest};
use super::meta_snapshot::MetaSnapshots;
use super::survey::{Clients, Logins};
use super::wire::Login;
use super::{relay, upkeep};
use crate::background;
use crate::engines::support::registered::Run;
use crate::engines::{StartMode, Upkeep};
use crate::error::EngineError;
use crate::storage::Version;

/// Dropping it ends the tasks. They cannot be part of the upkeep, since the server does not serve
/// before the relay listens, and is not synced before the inspector has compared its streams.
pub struct Server {
    pub run: Run,
    pub logins: Logins,
    pub extra_voter: Option<ExtraVoter>,
    /// The relay and the inspector take the number of members from here.
    pub member_count: watch::Sender<usize>,
    pub relay_listens: watch::Receiver<bool>,
    pub latest: Latest,
    snapshots: MetaSnapshots,
    is_open: watch::Sender<bool>,
    _tasks: JoinSet<()>,
}

impl Server {
    pub fn new(
        run: &Run,
        config: &Config,
        spec: &ServerSpec,
        version: Version,
        extra_voter: Option<ExtraVoter>,
    ) -> Self {
        let login = |user: &str, password: &String| Login {
            address: SocketAddr::new(run.spec.address, config.port),
            websocket: config.websocket,
            user: user.into(),
            password: password.clone(),
        };
        let logins = Logins {
            system: login(SYSTEM_USER, &spec.keys.system),
            streams: login(STREAMS_USER, &spec.keys.streams),
        };
        let snapshots = MetaSnapshots::new(logins.clone(), version);
        let (member_count, count) = watch::channel(run.members().count());
        let (is_open, opened) = watch::channel(false);
        let (listens, relay_listens) = watch::channel(false);
        let (found, latest) = watch::channel(None);
        let mut tasks = JoinSet::new();
        let token = spec.relay.to_owned();
        // In a new cluster, a restore may be about to make the very stream that a client asks for.
        let may_make = if run.spec.mode == StartMode::Resume {
            watch::channel(true).1
        } else {
            opened.clone()
        };
        let login = logins.streams.clone();
        let relay = relay::serve(login, snapshots.clone(), token, count.clone(), may_make, listens);
        background::spawn_in(&mut tasks, relay);
        let inspector = inspector::inspect(logins.clone(), run.host(), count, opened, found);
        background::spawn_in(&mut tasks, inspector);
        Self {
            run: run.clone(),
            logins,
            extra_voter,
            member_count,
            relay_listens,
            latest,
            snapshots,
            is_open,
            _tasks: tasks,
        }
    }

    pub async fn remove(&self, host: &str) -> Result<(), EngineError> {
        Clients::new(&self.logins).remove_server(host).await.map(drop)
    }

    pub async fn compare(&self) -> Result<Comparison, EngineError> {
        inspector::compare(&mut Clients::new(&self.logins)).await
    }

    pub fn open(&self) -> Upkeep {
        self.is_open.send_replace(true);
        upkeep::start(
            &self.logins,
            self.snapshots.clone(),
            self.latest.clone(),
            self.extra_voter.clone(),
        )
    }
}
