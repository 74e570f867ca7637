//! The server's config: the user's own, checked, with what a member needs.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::access::{self, Access, STREAMS_USER, SYSTEM_USER};
use super::grammar::{Entry, Value, put};
use super::relay;
use crate::engines::support::argv::{LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};
use crate::error::EngineError;
use crate::tls;

const CLIENT_PORT: u16 = 4222;
const ROUTE_PORT: u16 = 6222;
const EXTRA_VOTER_PORT: u16 = 6223;
const WEBSOCKET_PORT: u16 = 8223;
const MONITOR: [&str; 5] = ["http", "https", "http_port", "monitor_port", "https_port"];
pub const UNSYNCED: &str = "NATS_ALLOW_UNSAFE";

pub struct Config {
    /// The entries that need no change.
    others: Vec<Entry>,
    jetstream: Vec<Entry>,
    mappings: Vec<Entry>,
    pub access: Access,
    pub port: u16,
    /// Where the clients' port needs TLS, the agent talks through this port without it.
    pub websocket: Option<u16>,
}

/// What one run of a server is told of itself.
#[derive(Clone)]
pub struct ServerSpec<'a> {
    pub host: String,
    /// Every member's host name.
    pub hosts: Vec<String>,
    pub store: &'a Path,
    /// The bytes that the streams may take.
    pub room: u64,
    pub keys: &'a Keys,
    /// The token that marks the requests for this member's own relay. It is no secret.
    pub relay: &'a str,
}

/// The passwords that the members of one epoch share, and this member's certificates.
#[derive(Clone, Default)]
pub struct Keys {
    pub system: String,
    pub streams: String,
    pub routes: String,
    /// The folder with this member's certificates, if the routes use TLS.
    pub of_routes: Option<PathBuf>,
    /// The same if clients are offered TLS.
    pub of_clients: Option<PathBuf>,
}

fn refusal(entry: &Entry, why: &str) -> EngineError {
    EngineError::Config(format!("{}: take `{}` out: {why}", entry.origin, entry.key))
}

fn block(entry: Entry) -> Result<Vec<Entry>, EngineError> {
    match entry.value {
        Value::Map(entries) => Ok(entries),
        _ => Err(EngineError::Config(format!(
            "{}: give `{}` a block, in {{ }}",
            entry.origin, entry.key
        ))),
    }
}

/// The port of `4222`, `:4222` or `host:4222`.
fn port_of(entry: &Entry) -> Result<u16, EngineError> {
    let port = entry.value.text().rsplit(':').next().and_then(|port| port.parse().ok());
    let port = port.filter(|port| *port != 0);
    port.ok_or_else(|| {
        EngineError::Config(format!(
            "{}: give `{}` a port from 1 to 65535",
            entry.origin, entry.key
        ))
    })
}

fn need_every_address(entry: &Entry, host: &str) -> Result<(), EngineError> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if host.is_empty() || address.is_ok_and(|address| address.is_unspecified()) {
        return Ok(());
    }
    Err(refusal(entry, "a task's address changes, so the server must listen on 0.0.0.0"))
}

/// The seat takes the place of any folder in the volume. Another may be a mount with old streams.
fn check_store(entry: &Entry, volume: &Path) -> Result<(), EngineError> {
    let folder = Path::new(entry.value.text());
    if folder.is_relative() || folder.starts_with(volume) {
        log::info!("{}: the streams are kept in the seat, in place of that", entry.origin);
        return Ok(());
    }
    let folder = folder.display();
    let volume = volume.display();
    let why = format!(
        "the streams are kept in the volume at {volume}. If yours is at {folder}, set SLOTINIT_VOLUME to that"
    );
    Err(refusal(entry, &why))
}

/// The official image's file has a block that names no other server, and so asks for nothing.
fn check_cluster(entry: &Entry) -> Result<(), EngineError> {
    let routes = entry.value.find(&["routes"]).map(|routes| &routes.value);
    let has_routes = routes.is_some_and(|routes| *routes != Value::List(Vec::new()));
    if has_routes || entry.value.find(&["tls", "permissions"]).is_some() {
        return Err(refusal(entry, "slotinit sets up the routes between the members"));
    }
    log::info!("{}: slotinit's own `cluster` block is used in place of that", entry.origin);
    Ok(())
}

fn jetstream(entry: Entry, volume: &Path, unsynced: bool) -> Result<Vec<Entry>, EngineError> {
    const NEEDED: &str = "the members find their leader through JetStream";
    if matches!(entry.value, Value::Scalar(_)) {
        return if entry.value.is_yes() { Ok(Vec::new()) } else { Err(refusal(&entry, NEEDED)) };
    }
    let mut kept = Vec::new();
    for entry in block(entry)? {
        match entry.key.to_lowercase().as_str() {
            "store" | "store_dir" | "storedir" => check_store(&entry, volume)?,
            "enable" | "enabled" if !entry.value.is_yes() => return Err(refusal(&entry, NEEDED)),
            "sync" | "sync_interval"
                if !unsynced && !entry.value.text().eq_ignore_ascii_case("always") =>
            {
                let why =
                    format!("{LOSES_WRITES} in a power cut. To accept that, set {UNSYNCED}=yes");
                return Err(refusal(&entry, &why));
            }
            "meta_compact" | "meta_compact_size" => {
                let why = "it delays the snapshots without which a crash deletes new replicas";
                return Err(refusal(&entry, why));
            }
            _ => kept.push(entry),
        }
    }
    Ok(kept)
}

impl Config {
    /// With `unsynced`, the user's own `sync_interval` holds.
    pub fn new(entries: Vec<Entry>, volume: &Path, unsynced: bool) -> Result<Self, EngineError> {
        let mut others = Vec::new();
        let mut streams = Vec::new();
        let mut mappings = Vec::new();
        let mut authorization = Vec::new();
        let mut port = CLIENT_PORT;
        for entry in entries {
            let text = entry.value.text();
            match entry.key.to_lowercase().as_str() {
                "server_name" => return Err(refusal(&entry, OURS)),
                "cluster" => check_cluster(&entry)?,
                "gateway" => {
                    return Err(refusal(&entry, "other clusters' servers would vote in this one"));
                }
                "accounts" | "system_account" | "system" | "no_system_account" | "no_system"
                | "no_sys_acc" | "operator" | "operators" | "root" | "roots" | "root_operator"
                | "root_operators" | "trusted" | "trusted_keys" | "resolver" => {
                    let why = "all clients share one account. List them under `authorization`";
                    return Err(refusal(&entry, why));
                }
                "log_file" | "logfile" | "pid_file" | "pidfile" | "ports_file_dir"
                    if Path::new(text).starts_with(volume) =>
                {
                    return Err(refusal(&entry, OUTSIDE_THE_SEAT));
                }
                "store_dir" | "storedir" => check_store(&entry, volume)?,
                "host" | "net" => need_every_address(&entry, text)?,
                "port" => port = port_of(&entry)?,
                "listen" => {
                    need_every_address(&entry, text.rsplit_once(':').unwrap_or_default().0)?;
                    port = port_of(&entry)?;
                }
                "jetstream" => streams.extend(jetstream(entry, volume, unsynced)?),
                "authorization" => authorization.extend(block(entry)?),
                "mappings" | "maps" => mappings.extend(block(entry)?),
                _ => others.push(entry),
            }
        }
        let websocket = plain_websocket(&mut others)?;
        let access = Access::new(authorization)?;
        Ok(Self { others, jetstream: streams, mappings, access, port, websocket })
    }

    pub fn of_member(&self, member: &ServerSpec) -> Vec<Entry> {
        let mut entries = self.others.clone();
        // The monitoring port has no login.
        if !entries.iter().any(|entry| entry.is(&MONITOR)) {
            entries.push(Entry::new("http", Value::string("127.0.0.1:8222")));
        }
        if let Some(folder) = member.keys.of_clients.as_ref().filter(|_| self.websocket.is_none()) {
            entries.push(Entry::new("tls", Value::Map(tls_block(folder, tls::SERVER))));
            entries.push(Entry::new("allow_non_tls", Value::bare(true)));
        }
        let domain = self.jetstream.iter().find(|entry| entry.is(&["domain"]));
        let mut mappings = self.mappings.clone();
        for (from, to) in relay::mappings(member.relay, domain.map(|it| it.value.text())) {
            put(&mut mappings, Entry::new(&from, Value::string(&to)));
        }
        entries.extend([
            Entry::new("server_name", Value::string(&member.host)),
            Entry::new("port", Value::bare(self.port)),
            Entry::new("authorization", self.access.block(member.relay, &member.keys.streams)),
            Entry::new("mappings", Value::Map(mappings)),
        ]);
        entries.extend(self.shared(member, ROUTE_PORT));
        entries
    }

    /// The extra voter takes no clients, and its tag keeps streams away from it.
    pub fn of_extra_voter(&self, member: &ServerSpec, name: &str) -> Vec<Entry> {
        let users = Value::List(vec![access::user(STREAMS_USER, &member.keys.streams)]);
        let mut entries = vec![
            Entry::new("server_name", Value::string(name)),
            Entry::new("listen", Value::string("127.0.0.1:-1")),
            Entry::new("authorization", Value::map([("users", users)])),
            Entry::new("server_tags", Value::string("!jetstream")),
        ];
        entries.extend(self.shared(member, EXTRA_VOTER_PORT));
        entries
    }

    fn shared(&self, member: &ServerSpec, route_port: u16) -> [Entry; 3] {
        let mut jetstream = self.jetstream.clone();
        let mut default = |names: &[&str], value| {
            if !jetstream.iter().any(|entry| entry.is(names)) {
                jetstream.push(Entry::new(names[0], value));
            }
        };
        default(&["sync_interval", "sync"], Value::bare("always"));
        // The server's own default is a share of what is free at each start, which its own streams
        // make smaller until they no longer fit.
        default(&["max_file_store", "max_file"], Value::bare(member.room / 4 * 3));
        jetstream.push(Entry::new("store_dir", Value::string(&member.store.to_string_lossy())));

        let Keys { system, routes: password, .. } = member.keys;
        let route = |host| Value::string(&format!("nats://route:{password}@{host}:{ROUTE_PORT}"));
        let mut cluster = Value::map([
            ("name", Value::bare("nats")),
            ("port", Value::bare(route_port)),
            // With a pool of routes, a restarted 2.10 server hangs more often.
            ("pool_size", Value::bare(-1)),
            ("advertise", Value::string(&format!("{}:{route_port}", member.host))),
            ("no_advertise", Value::bare(route_port == EXTRA_VOTER_PORT)),
            ("authorization", access::user("route", password)),
            ("routes", Value::List(member.hosts.iter().map(route).collect())),
        ]);
        if let (Some(folder), Value::Map(cluster)) = (&member.keys.of_routes, &mut cluster) {
            // Each end of a route verifies the other by this file.
            let mut block = tls_block(folder, tls::MEMBER);
            block.push(Entry::new(
                "ca_file",
                Value::string(&folder.join(tls::TRUSTED).to_string_lossy()),
            ));
            cluster.push(Entry::new("tls", Value::Map(block)));
        }
        let system = Value::map([("users", Value::List(vec![access::user(SYSTEM_USER, system)]))]);
        [
            Entry::new("jetstream", Value::Map(jetstream)),
            Entry::new("accounts", Value::map([("$SYS", system)])),
            Entry::new("cluster", cluster),
        ]
    }
}

fn tls_block(folder: &Path, identity: &str) -> Vec<Entry> {
    let file = || Value::string(&folder.join(identity).to_string_lossy());
    vec![Entry::new("cert_file", file()), Entry::new("key_file", file())]
}

/// The agent's client speaks no TLS. Where the clients must, it needs the server's one WebSocket port.
fn plain_websocket(entries: &mut Vec<Entry>) -> Result<Option<u16>, EngineError> {
    if !entries.iter().any(|entry| entry.is(&["tls"])) {
        return Ok(None);
    }
    let Some(theirs) = entries.iter().find(|entry| entry.is(&["websocket", "ws"])) else {
        let listen = Value::string(&format!("127.0.0.1:{WEBSOCKET_PORT}"));
        let own = Value::map([("listen", listen), ("no_tls", Value::bare(true))]);
        entries.push(Entry::new("websocket", own));
        return Ok(Some(WEBSOCKET_PORT));
    };
    match (theirs.value.find(&["tls"]), theirs.value.find(&["port", "listen"])) {
        (None, Some(port)) => Ok(Some(port_of(port)?)),
        _ => Err(EngineError::Config(format!(
            "{}: slotinit needs one port without TLS. Give `{}` a port and `no_tls: true`, behind a proxy, or take it out",
            theirs.origin, theirs.key
        ))),
    }
}
