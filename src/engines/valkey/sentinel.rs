//! Answering the commands with which Sentinel's clients find the primary.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::accounts::Credentials;
use super::config::PORT;
use super::gate;
use super::resp::read_command;
use crate::background;
use crate::core::report::Topology;
use crate::core::timing;
use crate::error::FatalError;
use crate::tls::{Acceptor, Stream};

const SENTINEL_PORT: u16 = 26379;
/// What clients ask for.
const SET: &str = "mymaster";
const SWITCH: &str = "+switch-master";
const MOST_CLIENTS: usize = 4096;
const MOST_SUBSCRIPTIONS: usize = 64;

/// The members as they are now, and the last primary that there was.
#[derive(Clone, Default)]
struct Known {
    now: Topology,
    primary: Option<IpAddr>,
}

pub(super) fn listen(
    credentials: Credentials,
    acceptor: Acceptor,
    mut topology: watch::Receiver<Topology>,
) -> Result<(), FatalError> {
    static ROOM: Semaphore = Semaphore::const_new(MOST_CLIENTS);
    let (knowing, known) = watch::channel(Known::default());
    background::spawn(async move {
        while topology.changed().await.is_ok() {
            let now = topology.borrow_and_update().clone();
            knowing.send_modify(|known| {
                *known = Known { primary: now.primary.or(known.primary), now }
            });
        }
    });
    gate::serve(SENTINEL_PORT, move |client| {
        let (session, known, acceptor) =
            (Session::new(credentials.clone()), known.clone(), acceptor.clone());
        async move {
            let _place = ROOM.try_acquire().map_err(io::Error::other)?;
            talk(acceptor.accept_or_pass(client).await?, session, known).await
        }
    })
}

async fn talk(
    client: Stream,
    mut session: Session,
    mut known: watch::Receiver<Known>,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (sender, mut commands) = mpsc::channel(1);
    // Reading half a command must not be cut off by an event.
    let read = async move {
        let mut from_client = BufReader::new(from_client);
        while let Ok(words) = read_command(&mut from_client).await {
            let _ = sender.send(words).await;
        }
    };
    let answer = async {
        let mut primary = known.borrow_and_update().primary;
        let connected = Instant::now();
        while !session.has_quit {
            let replies = tokio::select! {
                () = sleep_until(connected + timing::CONNECTION), if !session.is_logged_in => break,
                words = commands.recv() => match words {
                    Some(words) => session.answer(&words, &known.borrow()),
                    None => break,
                },
                Ok(()) = known.changed() => {
                    let now = known.borrow_and_update().primary;
                    std::mem::replace(&mut primary, now).zip(now).map_or(Vec::new(), |(old, new)| session.announce(old, new))
                }
            };
            let mut bytes = Vec::new();
            replies.iter().for_each(|reply| reply.encode(session.has_maps, &mut bytes));
            to_client.write_all(&bytes).await?;
            to_client.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = answer => ended,
        ended = async { read.await; std::future::pending().await } => ended,
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Reply {
    Status(&'static str),
    Error(&'static str),
    Text(String),
    Number(usize),
    Null,
    List(Vec<Reply>),
    Map(Vec<(&'static str, Reply)>),
    Push(Vec<Reply>),
}

fn text(value: impl ToString) -> Reply {
    Reply::Text(value.to_string())
}

impl Reply {
    /// Version 3 of the protocol `has_maps`, and the other types that came with them.
    fn encode(&self, has_maps: bool, bytes: &mut Vec<u8>) {
        let head = match self {
            Self::Status(words) => format!("+{words}"),
            Self::Error(words) => format!("-{words}"),
            Self::Text(text) => format!("${}\r\n{text}", text.len()),
            Self::Number(number) => format!(":{number}"),
            Self::Null => if has_maps { "_" } else { "*-1" }.into(),
            Self::Push(items) if has_maps => format!(">{}", items.len()),
            Self::List(items) | Self::Push(items) => format!("*{}", items.len()),
            Self::Map(pairs) if has_maps => format!("%{}", pairs.len()),
            Self::Map(pairs) => format!("*{}", 2 * pairs.len()),
        };
        bytes.extend([head.as_bytes(), b"\r\n"].concat());
        match self {
            Self::List(items) | Self::Push(items) => {
                items.iter().for_each(|it| it.encode(has_maps, bytes))
            }
            Self::Map(pairs) => {
                let items = pairs.iter().flat_map(|(name, value)| [text(name), value.clone()]);
                items.for_each(|it| it.encode(has_maps, bytes));
            }
            _ => {}
        }
    }
}

struct Session {
    credentials: Credentials,
    is_logged_in: bool,
    has_maps: bool,
    has_quit: bool,
    channels: BTreeSet<String>,
    patterns: BTreeSet<String>,
}

const WRONG_PASSWORD: Reply =
    Reply::Error("WRONGPASS invalid username-password pair or user is disabled.");
const UNKNOWN: Reply =
    Reply::Error("ERR unknown command. slotinit answers only what a client asks of a Sentinel");

impl Session {
    fn new(credentials: Credentials) -> Self {
        let (channels, patterns) = Default::default();
        Self {
            is_logged_in: credentials.is_open(),
            credentials,
            has_maps: false,
            has_quit: false,
            channels,
            patterns,
        }
    }

    fn answer(&mut self, raw: &[Vec<u8>], known: &Known) -> Vec<Reply> {
        let words: Vec<_> =
            raw.iter().map(|word| String::from_utf8_lossy(word).to_lowercase()).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let reply = match words[..] {
            [] => return Vec::new(),
            ["auth", _] | ["auth", "default", _] if self.log_in(&raw[raw.len() - 1]) => {
                Reply::Status("OK")
            }
            ["auth", ..] => WRONG_PASSWORD,
            ["hello", _, "auth", user, _, ..] if user != "default" || !self.log_in(&raw[4]) => {
                WRONG_PASSWORD
            }
            ["quit"] => {
                self.has_quit = true;
                Reply::Status("OK")
            }
            _ if !self.is_logged_in => Reply::Error("NOAUTH Authentication required."),
            ["hello", ref rest @ ..] => self.greet(rest.first().copied()),
            ["ping", ..] if self.subscriptions() > 0 && !self.has_maps => Reply::List(vec![
                text("pong"),
                text(raw.get(1).map(|it| String::from_utf8_lossy(it)).unwrap_or_default()),
            ]),
            ["ping"] => Reply::Status("PONG"),
            ["ping" | "echo", _] => text(String::from_utf8_lossy(&raw[1])),
            ["client", "setname" | "setinfo", ..] => Reply::Status("OK"),
            ["role"] => Reply::List(vec![text("sentinel"), Reply::List(vec![text(SET)])]),
            ["info", ..] => text(info(known)),
            ["subscribe" | "psubscribe", _, ..] | ["unsubscribe" | "punsubscribe", ..] => {
                let names = raw[1..].iter().map(|name| String::from_utf8_lossy(name).into_owned());
                return self.subscribe(words[0], names.collect());
            }
            ["sentinel", ref rest @ ..] => query(rest, known),
            _ => UNKNOWN,
        };
        vec![reply]
    }

    fn log_in(&mut self, password: &[u8]) -> bool {
        let is_right = self.credentials.accepts(password);
        self.is_logged_in |= is_right;
        is_right
    }

    fn greet(&mut self, version: Option<&str>) -> Reply {
        match version {
            Some("2" | "3") => self.has_maps = version == Some("3"),
            Some(_) => return Reply::Error("NOPROTO unsupported protocol version"),
            None => {}
        }
        Reply::Map(vec![
            ("server", text("redis")),
            ("version", text("7.2.0")),
            ("proto", Reply::Number(2 + usize::from(self.has_maps))),
            ("id", Reply::Number(1)),
            ("mode", text("sentinel")),
            ("modules", Reply::List(Vec::new())),
        ])
    }

    fn subscriptions(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    fn subscribe(&mut self, verb: &str, mut names: Vec<String>) -> Vec<Reply> {
        let (is_pattern, adds) = (verb.starts_with('p'), !verb.contains("un"));
        if adds && self.subscriptions() + names.len() > MOST_SUBSCRIPTIONS {
            return vec![Reply::Error(
                "ERR too many subscriptions. The only event is +switch-master",
            )];
        }
        if names.is_empty() {
            names.extend(if is_pattern { &self.patterns } else { &self.channels }.iter().cloned());
        }
        let mut replies = Vec::new();
        for name in names {
            let set = if is_pattern { &mut self.patterns } else { &mut self.channels };
            _ = if adds { set.insert(name.clone()) } else { set.remove(&name) };
            replies.push(Reply::Push(vec![
                text(verb),
                text(name),
                Reply::Number(self.subscriptions()),
            ]));
        }
        if replies.is_empty() {
            replies.push(Reply::Push(vec![
                text(verb),
                Reply::Null,
                Reply::Number(self.subscriptions()),
            ]));
        }
        replies
    }

    fn announce(&self, old: IpAddr, new: IpAddr) -> Vec<Reply> {
        let event = || [text(SWITCH), text(format!("{SET} {old} {PORT} {new} {PORT}"))];
        let fits =
            |pattern: &&String| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(SWITCH));
        let direct = self.channels.get(SWITCH).map(|_| vec![text("message")]);
        let matched =
            self.patterns.iter().filter(fits).map(|pattern| vec![text("pmessage"), text(pattern)]);
        let heads = direct.into_iter().chain(matched).filter(|_| old != new);
        heads.map(|head| Reply::Push([head, event().into()].concat())).collect()
    }
}

fn query(words: &[&str], known: &Known) -> Reply {
    let Known { now, primary } = known;
    let peers = || now.tasks.iter().skip(1);
    match words {
        ["masters" | "primaries"] => {
            Reply::List(primary.iter().map(|it| describe_primary(*it, now)).collect())
        }
        ["myid"] => text(now.tasks.first().map(|own| id_of(*own)).unwrap_or_default()),
        ["get-master-addr-by-name" | "get-primary-addr-by-name", name] => match primary {
            Some(address) if *name == SET => Reply::List(vec![text(address), text(PORT)]),
            _ => Reply::Null,
        },
        ["failover", _] => Reply::Error("ERR slotinit elects the primary. Run `slotinit handover`"),
        [_, name] if *name != SET => Reply::Error("ERR No such master with that name"),
        ["master" | "primary", _] => primary
            .map_or(Reply::Error("ERR No such master with that name"), |it| {
                describe_primary(it, now)
            }),
        ["replicas" | "slaves", _] => {
            Reply::List(now.standbys.iter().map(|it| describe_replica(*it, *primary)).collect())
        }
        ["sentinels", _] => Reply::List(
            peers().map(|it| Reply::Map(describe(*it, SENTINEL_PORT, "sentinel"))).collect(),
        ),
        ["ckquorum", _] if now.primary.is_some() => {
            Reply::Status("OK A majority follows the primary")
        }
        ["ckquorum", _] => Reply::Error("NOQUORUM There is no primary just now"),
        _ => UNKNOWN,
    }
}

/// Clients tell the servers and the Sentinels apart by 40 hexadecimal digits.
fn id_of(address: IpAddr) -> String {
    let bits = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    format!("{bits:040x}")
}

fn describe(address: IpAddr, port: u16, flags: &str) -> Vec<(&'static str, Reply)> {
    vec![
        ("name", text(format!("{address}:{port}"))),
        ("ip", text(address)),
        ("port", text(port)),
        ("runid", text(id_of(address))),
        ("flags", text(flags)),
    ]
}

fn describe_primary(address: IpAddr, now: &Topology) -> Reply {
    let flags = if now.primary.is_some() { "master" } else { "master,s_down,o_down" };
    let mut fields = describe(address, PORT, flags);
    fields[0].1 = text(SET);
    fields.extend([
        ("role-reported", text("master")),
        ("config-epoch", text(now.term)),
        ("num-slaves", text(now.standbys.len())),
        ("num-other-sentinels", text(now.tasks.len().saturating_sub(1))),
        ("quorum", text(now.tasks.len() / 2 + 1)),
    ]);
    Reply::Map(fields)
}

fn describe_replica(address: IpAddr, primary: Option<IpAddr>) -> Reply {
    let mut fields = describe(address, PORT, "slave");
    fields.extend([
        ("role-reported", text("slave")),
        ("master-link-status", text("ok")),
        ("master-host", text(primary.map(|it| it.to_string()).unwrap_or_default())),
        ("master-port", text(PORT)),
        ("slave-priority", text(100)),
    ]);
    Reply::Map(fields)
}

fn info(Known { now, primary }: &Known) -> String {
    let status = if now.primary.is_some() { "ok" } else { "odown" };
    let set = primary.map(|address| {
        let (replicas, sentinels) = (now.standbys.len(), now.tasks.len());
        format!("master0:name={SET},status={status},address={address}:{PORT},slaves={replicas},sentinels={sentinels}\r\n")
    });
    format!(
        "# Server\r\nredis_version:7.2.0\r\nredis_mode:sentinel\r\n\r\n# Sentinel\r\nsentinel_masters:{}\r\n{}",
        usize::from(set.is_some()),
        set.unwrap_or_default()
    )
}
