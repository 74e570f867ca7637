//! Talking to the server over its socket.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::wire::{self, Connection, Row};
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::error::EngineError;
use crate::net::forward;

/// Every session's first statement. [`text`] relies on it.
const SETUP: &str = "SET NAMES utf8mb4, sql_mode='NO_BACKSLASH_ESCAPES', autocommit=1";
/// With replication off, a session passes the closed gate and works without quorum. The steps'
/// session may be idle for months, and keeps its connection for when clients have taken all others.
pub(super) const MEMBER_SETUP: &str = "SET wsrep_on=OFF, wsrep_sync_wait=0, wait_timeout=31536000";

/// Only what [`view`] reads, as an idle agent asks each second.
const STATUS: &str = "SHOW GLOBAL STATUS WHERE variable_name IN ('wsrep_gcomm_uuid', \
    'wsrep_cluster_status', 'wsrep_connected', 'wsrep_local_state', 'wsrep_ready', \
    'wsrep_last_committed', 'wsrep_cluster_state_uuid', 'wsrep_evs_evict_list')";

/// A connection that is made when it is needed, and dropped after any error.
pub(super) struct Session {
    socket: PathBuf,
    user: String,
    password: String,
    setup: String,
    connection: Option<Connection>,
}

impl Session {
    pub fn new(socket: &Path, user: &str, password: Option<&str>, setup: &str) -> Self {
        Self {
            socket: socket.into(),
            user: user.into(),
            password: password.unwrap_or_default().into(),
            setup: setup.into(),
            connection: None,
        }
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    /// Drops a connection that the server has closed meanwhile, so that it fails no statement.
    pub async fn drop_if_dead(&mut self) {
        if self.connection.is_some() {
            let _ = self.rows::<()>("DO 1", timing::PROBE).await;
        }
    }

    pub async fn run(&mut self, statement: &str) -> Result<(), EngineError> {
        self.rows::<()>(statement, timing::STATEMENT).await.map(drop)
    }

    pub async fn rows<R: FromRow>(
        &mut self,
        query: &str,
        limit: Duration,
    ) -> Result<Vec<R>, EngineError> {
        let rows = self.query(query, limit).await?;
        rows.iter().map(R::from_row).collect::<Option<_>>().ok_or_else(wire::garbled)
    }

    async fn query(&mut self, query: &str, limit: Duration) -> Result<Vec<Row>, EngineError> {
        let attempt = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let rows = connection.query(query).await?;
            self.connection = Some(connection);
            Ok(rows)
        };
        tokio::time::timeout(limit, attempt)
            .await
            .map_err(|_| EngineError::Unreachable("the engine does not answer in time".into()))?
    }

    async fn connect(&self) -> Result<Connection, EngineError> {
        let mut connection = Connection::open(&self.socket, &self.user, &self.password).await?;
        connection.query(&self.setup).await?;
        connection.query(SETUP).await?;
        Ok(connection)
    }

    /// Returns once every write that the cluster has ordered so far is applied here.
    pub async fn await_cluster(&mut self) -> Result<(), EngineError> {
        let read = "SELECT COUNT(*) FROM mysql.wsrep_cluster";
        self.run(&format!("SET wsrep_on=ON, wsrep_sync_wait=1; {read}")).await?;
        self.run(MEMBER_SETUP).await
    }

    /// Why the server would turn away a client that comes to `address`, if it would.
    pub async fn client_fault(&mut self, address: IpAddr) -> Result<Option<String>, EngineError> {
        let query = "SELECT @@port, @@max_connections, @@wsrep_reject_queries, variable_value \
                     FROM information_schema.global_status WHERE variable_name = 'Threads_connected'";
        let rows: Vec<(u64, u64, String, u64)> = self.rows(query, timing::PROBE).await?;
        let (port, most, rejects, connected) =
            rows.first().ok_or_else(|| EngineError::failed("the engine does not say"))?;
        Ok(if connected >= most {
            Some(format!("all {most} connections of max_connections are in use"))
        } else if rejects != "NONE" {
            Some("wsrep_reject_queries is on".into())
        } else {
            forward::closed_port(SocketAddr::new(address, *port as u16))
        })
    }

    /// Galera drops an applier thread that fails on an entry of its queue, and leaves the group only
    /// with the last thread. Any others wait for that entry for ever, and flow control then stops
    /// the commits of every member.
    pub async fn has_lost_an_applier(&mut self) -> Result<bool, EngineError> {
        let query = "SELECT variable_value, @@wsrep_slave_threads FROM information_schema.global_status \
                     WHERE variable_name = 'wsrep_applier_thread_count'";
        let rows: Vec<(u64, u64)> = self.rows(query, timing::PROBE).await?;
        Ok(rows.iter().any(|(running, wanted)| running < wanted))
    }

    pub async fn view(&mut self) -> Result<EngineView, EngineError> {
        // Galera writes this table in order with the writes, so it never runs ahead of them.
        let members = self
            .rows("SELECT node_uuid, node_name FROM mysql.wsrep_cluster_members", timing::PROBE)
            .await?;
        let status = self.rows(STATUS, timing::PROBE).await?;
        view(&status.into_iter().collect(), members)
    }
}

/// What a row can be read as: a tuple with one type for each column, or `()` to pass over it.
pub(super) trait FromRow: Sized {
    fn from_row(row: &Row) -> Option<Self>;
}

impl FromRow for () {
    fn from_row(_: &Row) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuple {
    ($($kind:ident $cell:ident),+) => {
        impl<$($kind: FromCell),+> FromRow for ($($kind,)+) {
            fn from_row(row: &Row) -> Option<Self> {
                let [$($cell),+] = &row[..] else { return None };
                Some(($($kind::from_cell($cell.as_ref())?,)+))
            }
        }
    };
}

tuple!(A a);
tuple!(A a, B b);
tuple!(A a, B b, C c);
tuple!(A a, B b, C c, D d);

/// Only an `Option` can be read from NULL.
pub(super) trait FromCell: Sized {
    fn from_cell(cell: Option<&Bytes>) -> Option<Self>;
}

impl FromCell for String {
    fn from_cell(cell: Option<&Bytes>) -> Option<Self> {
        Self::from_utf8(cell?.to_vec()).ok()
    }
}

impl FromCell for u64 {
    fn from_cell(cell: Option<&Bytes>) -> Option<Self> {
        str::from_utf8(cell?).ok()?.parse().ok()
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Option<&Bytes>) -> Option<Self> {
        if cell.is_none() { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

fn view(
    status: &HashMap<String, String>,
    members: Vec<(String, String)>,
) -> Result<EngineView, EngineError> {
    let value = |name: &str| status.get(name).map_or("", String::as_str);
    let member = |(uuid, name): (String, String)| {
        let seat = name.rsplit_once('.').and_then(|(_, id)| SeatId::try_from(id.to_owned()).ok());
        Some((EngineId(uuid), seat?))
    };
    let me = EngineId(value("wsrep_gcomm_uuid").into());
    let mut members: BTreeMap<EngineId, SeatId> = members.into_iter().filter_map(member).collect();
    if !members.contains_key(&me) {
        // The table is still the one that came with the data.
        members.clear();
    }
    let quorum = value("wsrep_cluster_status") == "Primary" && value("wsrep_connected") == "ON";
    let progress = match value("wsrep_local_state") {
        _ if members.is_empty() || value("wsrep_ready") != "ON" => Progress::CatchingUp,
        "4" => Progress::Synced,
        "2" => Progress::Donating,
        _ => Progress::CatchingUp,
    };
    let position = match value("wsrep_last_committed").parse() {
        Ok(position) => position,
        Err(_) if quorum => return Err(EngineError::Failed("the engine gives no position".into())),
        Err(_) => 0,
    };
    let evicted = match status.get("wsrep_evs_evict_list") {
        Some(list) if quorum => Some(
            list.split(',').filter(|id| !id.is_empty()).map(|id| EngineId(id.into())).collect(),
        ),
        _ => None,
    };
    Ok(EngineView {
        list: None,
        evicted,
        me,
        quorum,
        progress,
        position,
        origin: value("wsrep_cluster_state_uuid").into(),
        members,
    })
}

/// A string literal.
pub(super) fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// A quoted identifier.
pub(super) fn name(value: &str) -> String {
    format!("`{}`", value.replace('`', "``"))
}
