//! Carrying the primary's log to a replica, from agent to agent.
//!
//! The replica's agent verifies the primary's by TLS, and then proves its own seat and the term that
//! it follows. The primary's agent logs in for it, and reads its confirmations on their way.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::gate;
use super::resp::{Login, encode, read_command};
use crate::background;
use crate::core::replication::Source;
use crate::core::{SeatId, timing};
use crate::error::FatalError;
use crate::random;
use crate::tls::{Acceptor, Connector, Stream};

const PORT: u16 = 16379;
const BUFFER: usize = 64 << 10;

/// It has no `Debug`, so that its secrets can reach no log.
#[derive(Clone)]
pub(super) struct Identity {
    pub seat: SeatId,
    /// There is one for each of the cluster's secrets.
    pub keys: Vec<String>,
    /// With this the server gets into its own task's tunnel. It opens nothing else.
    pub token: String,
    pub connector: Connector,
}

fn proof(key: &str, nonce: &[u8], term: u64, claim: &[Vec<u8>]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    mac.chain_update(encode(&[nonce, term.to_string().as_bytes(), &encode(claim)]))
}

/// What the replica's end has seen of the stream.
#[derive(Default)]
pub(super) struct Pulse {
    heard: Mutex<Option<Instant>>,
    may_lack_log: AtomicBool,
}

impl Pulse {
    fn set(&self, heard: Option<Instant>) {
        *self.heard.lock().expect("a panic ends the process") = heard;
    }

    /// The server has asked for the stream, and has not said since that it keeps a log. It may have
    /// taken a full copy, which is on its disk only once the log has been written anew.
    pub fn may_lack_log(&self) -> bool {
        self.may_lack_log.load(Relaxed)
    }

    pub fn is_alive(&self) -> bool {
        let heard = *self.heard.lock().expect("a panic ends the process");
        heard.is_some_and(|heard| heard.elapsed() < timing::STREAM_SILENCE)
    }
}

/// The replica's end, which its server takes for the primary. Dropping it closes every connection.
pub(super) struct Tunnel {
    pub port: u16,
    _task: JoinSet<()>,
}

impl Tunnel {
    /// Without a source it answers nothing, so the server waits and does not fill its log with errors.
    pub fn open(
        identity: &Identity,
        source: Option<&Source>,
        pulse: &Arc<Pulse>,
    ) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let listener = TcpListener::from_std(listener)?;
        pulse.set(None);
        let (identity, source, pulse) = (identity.clone(), source.cloned(), pulse.clone());
        let mut task = JoinSet::new();
        background::spawn_in(&mut task, async move {
            let mut connections = JoinSet::new();
            loop {
                let server = gate::accept(&listener).await;
                background::spawn_in(
                    &mut connections,
                    follow(server, identity.clone(), source.clone(), pulse.clone()),
                );
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { port, _task: task })
    }
}

async fn follow(
    server: TcpStream,
    identity: Identity,
    source: Option<Source>,
    pulse: Arc<Pulse>,
) -> io::Result<()> {
    let mut server = BufReader::new(server);
    let Some(source) = source else {
        return tokio::io::copy(&mut server, &mut tokio::io::sink()).await.map(drop);
    };
    loop {
        match &read_command(&mut server).await?[..] {
            [_] => server.write_all(b"+PONG\r\n").await?,
            [_, token] if *token == identity.token.as_bytes() => break,
            _ => return Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
    // The server would try again only after a second.
    let mut tries = 0;
    let primary = loop {
        match timeout(timing::EXCHANGE, dial(&identity, &source))
            .await
            .map_err(io::Error::from)
            .flatten()
        {
            Ok(primary) => break primary,
            Err(error) if tries == 10 => return Err(error),
            Err(_) => tries += 1,
        }
        sleep(timing::POLL).await;
    };
    server.write_all(b"+OK\r\n").await?;
    pulse.may_lack_log.store(true, Relaxed);
    let (from_server, mut to_server) = tokio::io::split(server);
    let (mut from_primary, mut to_primary) = tokio::io::split(primary);
    let down = async {
        let mut buffer = vec![0; BUFFER];
        while let size @ 1.. = from_primary.read(&mut buffer).await? {
            to_server.write_all(&buffer[..size]).await?;
            pulse.set(Some(Instant::now()));
        }
        Ok(())
    };
    let confirms = |_| pulse.may_lack_log.store(false, Relaxed);
    tokio::select! {
        ended = down => ended,
        ended = pass_up(from_server, &mut to_primary, confirms) => ended,
    }
}

/// Passes a replica's commands on, and tells `confirms` of each offset that is on its disk.
async fn pass_up(
    replica: impl AsyncRead + Unpin,
    primary: &mut (impl AsyncWrite + Unpin),
    confirms: impl Fn(u64),
) -> io::Result<()> {
    let mut replica = BufReader::new(replica);
    loop {
        let words = read_command(&mut replica).await?;
        durable_offset(&words).into_iter().for_each(&confirms);
        // A replica that is loading sends empty lines, to show that it is alive.
        primary.write_all(&if words.is_empty() { b"\n".into() } else { encode(&words) }).await?;
        primary.flush().await?;
    }
}

async fn dial(identity: &Identity, source: &Source) -> io::Result<BufReader<Stream>> {
    let primary = TcpStream::connect((source.peer.address, PORT)).await?;
    primary.set_nodelay(true)?;
    let mut primary = BufReader::new(identity.connector.connect(primary).await?);
    let nonce = read_command(&mut primary).await?.concat();
    let mut words =
        vec![identity.seat.to_string().into_bytes(), source.confirms.to_string().into()];
    words.push(
        proof(&identity.keys[0], &nonce, source.term, &words).finalize().into_bytes().to_vec(),
    );
    primary.write_all(&encode(&words)).await?;
    primary.flush().await?;
    read_command(&mut primary).await?;
    Ok(primary)
}

/// What a replica has confirmed last.
#[derive(Clone, Copy)]
pub(super) struct Confirmation {
    /// Its disk has the log up to here.
    pub offset: u64,
    pub time: Instant,
    connection: u64,
}

pub(super) type Followers = BTreeMap<SeatId, Confirmation>;

/// The term in which replicas are let in, and the keys that they may prove it with.
type Admission = Option<(u64, Vec<String>)>;

/// The primary's end of the tunnels.
#[derive(Clone, Default)]
pub(super) struct Entrance {
    admission: watch::Sender<Admission>,
    followers: watch::Sender<Followers>,
}

impl Entrance {
    pub fn listen(&self, login: &Login, acceptor: Acceptor) -> Result<(), FatalError> {
        let (this, login) = (self.clone(), login.clone());
        gate::serve(PORT, move |replica| {
            this.clone().receive(replica, acceptor.clone(), login.clone())
        })
    }

    /// Every open tunnel closes.
    pub fn admit(&self, admission: Admission) {
        self.admission.send_replace(admission);
        self.followers.send_replace(Followers::new());
    }

    pub fn is_primary(&self) -> bool {
        self.admission.borrow().is_some()
    }

    pub fn followers(&self) -> watch::Receiver<Followers> {
        self.followers.subscribe()
    }

    async fn receive(self, replica: TcpStream, acceptor: Acceptor, login: Login) -> io::Result<()> {
        let mut admission = self.admission.subscribe();
        let (term, keys) =
            admission.borrow_and_update().clone().ok_or(io::ErrorKind::NotConnected)?;
        let connection = random::number();
        let work = async {
            let mut replica = BufReader::new(acceptor.accept(replica).await?);
            let voter = timeout(timing::EXCHANGE, check(&mut replica, term, &keys)).await??;
            let server = login.connect().await.map_err(io::Error::other)?;
            replica.write_all(b"\n").await?;
            replica.flush().await?;
            self.carry(replica, server, voter, connection).await
        };
        let ended = tokio::select! {
            biased;
            _ = admission.changed() => Ok(()),
            ended = work => ended,
        };
        self.followers.send_modify(|all| all.retain(|_, it| it.connection != connection));
        ended
    }

    async fn carry(
        &self,
        replica: BufReader<Stream>,
        server: BufReader<tokio::net::UnixStream>,
        voter: Option<SeatId>,
        connection: u64,
    ) -> io::Result<()> {
        let (from_replica, mut to_replica) = tokio::io::split(replica);
        let (mut from_server, mut to_server) = tokio::io::split(server);
        let confirms = |offset| {
            let confirmation = Confirmation { offset, time: Instant::now(), connection };
            self.followers.send_modify(|all| all.extend(voter.map(|seat| (seat, confirmation))));
        };
        let down = tokio::io::copy(&mut from_server, &mut to_replica);
        tokio::select! {
            ended = pass_up(from_replica, &mut to_server, confirms) => ended,
            ended = down => ended.map(drop),
        }
    }
}

/// Returns the replica's seat if its confirmations may count.
async fn check(
    replica: &mut BufReader<Stream>,
    term: u64,
    keys: &[String],
) -> io::Result<Option<SeatId>> {
    let nonce = random::text();
    replica.write_all(&encode(&[&nonce])).await?;
    replica.flush().await?;
    let words = read_command(replica).await?;
    let [seat, confirms, given] = &words[..] else { return Err(io::ErrorKind::InvalidData.into()) };
    let is_proved =
        |key: &String| proof(key, nonce.as_bytes(), term, &words[..2]).verify_slice(given).is_ok();
    if !keys.iter().any(is_proved) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let seat =
        SeatId::try_from(String::from_utf8_lossy(seat).into_owned()).map_err(io::Error::other)?;
    Ok((confirms == b"true").then_some(seat))
}

/// Under `appendfsync always`, a server sends nothing before its log is flushed. So `ACK` is on its
/// disk, though `FACK` is one flush behind. But that is 0 or missing while the server has no log, as
/// after a full copy.
fn durable_offset(words: &[Vec<u8>]) -> Option<u64> {
    let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u64>().ok();
    match words {
        [_, ack, offset, fack, flushed]
            if ack == b"ACK" && fack == b"FACK" && number(flushed)? > 0 =>
        {
            number(offset)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_without_a_log_confirms_nothing() {
        let offset =
            |line: &str| durable_offset(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert_eq!(offset("REPLCONF ACK 90 FACK 50"), Some(90));
        assert_eq!(
            ["REPLCONF ACK 90 FACK 0", "REPLCONF ACK 90", "PSYNC ? -1"].map(offset),
            [None; 3]
        );
    }
}
