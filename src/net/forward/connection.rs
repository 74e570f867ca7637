//! One client's connection: finding its server, carrying its bytes, and ending it after a failover.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::end::End;
use super::scratch::Scratch;
use super::{proxy, socket};
use crate::config::forward::Pair;
use crate::core::report::Topology;
use crate::core::timing;
use crate::counters::{self, GaugeGuard};

pub const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// What all connections share.
pub struct Common {
    pub registry: Registry,
    pub topology: Topology,
    /// For the connections to a primary that has a successor, and still answers.
    pub grace: Duration,
    pub scratch: Scratch,
    pub complained_at: Option<Instant>,
}

pub struct Connection {
    client: End,
    pair: Pair,
    /// The poll's name for the socket to the server.
    server_token: Token,
    gives_up_at: Instant,
    state: State,
    /// It is there from the first failure until a server has answered.
    waiting: Option<GaugeGuard>,
}

/// No byte is read from the client until a server has answered, so each failure can be tried again.
enum State {
    Pausing { chosen: Option<IpAddr>, until: Instant },
    Connecting { server: End, member: IpAddr, until: Instant },
    Carrying { server: End, member: IpAddr, cut_at: Option<Instant>, _open: GaugeGuard },
}

pub enum Progress {
    Idle,
    HasMore,
    Finished,
}

impl Connection {
    pub fn new(client: TcpStream, pair: Pair, server_token: Token, patience: Duration) -> Self {
        let now = Instant::now();
        let state = State::Pausing { chosen: None, until: now };
        Self {
            client: End::new(client),
            pair,
            server_token,
            gives_up_at: now + patience,
            state,
            waiting: None,
        }
    }

    /// When it next needs a [`Self::review`], if the topology stays as it is.
    pub fn due(&self) -> Option<Instant> {
        match self.state {
            State::Pausing { until, .. } | State::Connecting { until, .. } => {
                Some(until.min(self.gives_up_at))
            }
            State::Carrying { cut_at, .. } => cut_at,
        }
    }

    /// Its place among those that wait. The oldest has the least.
    pub fn place(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|_| self.gives_up_at)
    }

    /// Acts on the time and on the topology. An error means that the connection is to be reset.
    pub fn review(&mut self, common: &mut Common) -> io::Result<()> {
        let (now, topology) = (Instant::now(), &common.topology);
        let wanted = if self.pair.reads { topology.reader() } else { topology.primary };
        match &mut self.state {
            State::Carrying { cut_at: Some(time), .. } if now >= *time => {
                return Err(io::Error::other("the primary has changed"));
            }
            State::Carrying { member, cut_at, .. } => {
                // A primary that is only paused keeps its connections. One with a successor does
                // not. A reader stays for as long as its member answers.
                let is_over = match self.pair.reads {
                    true => !topology.tasks.contains(member),
                    false => topology.primary.is_some_and(|primary| primary != *member),
                };
                if is_over {
                    let answers = topology.tasks.contains(member);
                    let grace = if answers { common.grace } else { timing::DRAIN_DEPOSED };
                    cut_at.get_or_insert(now + grace);
                }
            }
            State::Pausing { chosen, until } if *chosen != wanted || now >= *until => {
                self.connect(wanted, common)?;
            }
            State::Connecting { member, .. } if Some(*member) != wanted => {
                self.connect(wanted, common)?
            }
            &mut State::Connecting { member, until, .. } if now >= until => {
                self.fail(member, &io::ErrorKind::TimedOut.into(), common);
            }
            State::Pausing { .. } | State::Connecting { .. } => {}
        }
        if now >= self.gives_up_at && !self.is_carried() {
            return Err(io::Error::other("no server has taken it in time"));
        }
        Ok(())
    }

    pub fn is_carried(&self) -> bool {
        matches!(self.state, State::Carrying { .. })
    }

    fn connect(&mut self, member: Option<IpAddr>, common: &mut Common) -> io::Result<()> {
        let Some(member) = member else {
            self.pause(None);
            return Ok(());
        };
        let begun =
            TcpStream::connect(SocketAddr::new(member, self.pair.target)).and_then(|mut stream| {
                socket::tune(&stream)?;
                common.registry.register(&mut stream, self.server_token, BOTH_WAYS).map(|()| stream)
            });
        match begun {
            Ok(stream) => {
                let until = Instant::now() + timing::EXCHANGE;
                // A server in this very task has answered already.
                let is_connected = stream.peer_addr().is_ok();
                self.state = State::Connecting { server: End::new(stream), member, until };
                if is_connected {
                    self.client.expect_news();
                    return self.begin_to_carry();
                }
            }
            Err(error) => self.fail(member, &error, common),
        }
        Ok(())
    }

    /// Each waiting connection tries five times a second, so the log has only one failure in a while.
    fn fail(&mut self, member: IpAddr, error: &io::Error, common: &mut Common) {
        if common.complained_at.is_none_or(|last| last.elapsed() >= timing::REMIND) {
            common.complained_at = Some(Instant::now());
            let target = SocketAddr::new(member, self.pair.target);
            log::warn!("forwarded connections wait, since {target} takes none: {error}");
        }
        self.pause(Some(member));
    }

    fn pause(&mut self, chosen: Option<IpAddr>) {
        self.waiting.get_or_insert_with(|| counters::WAITING.enter());
        self.state = State::Pausing { chosen, until: Instant::now() + timing::FORWARD_RETRY };
    }

    /// Takes in what the poll says of one of its sockets.
    pub fn note(&mut self, event: &Event, common: &mut Common) -> io::Result<()> {
        match &mut self.state {
            _ if event.token() != self.server_token => self.client.note(event),
            State::Carrying { server, .. } => server.note(event),
            // A child that has just been forked keeps closed sockets in the poll for a moment, so
            // the event may be of an older one. Only the socket's own word counts.
            State::Connecting { server, .. } if server.stream.peer_addr().is_ok() => {
                server.note(event);
                self.begin_to_carry()?;
            }
            State::Connecting { server, member, .. } => {
                if let (Some(error), member) = (server.stream.take_error()?, *member) {
                    self.fail(member, &error, common);
                }
            }
            State::Pausing { .. } => {}
        }
        Ok(())
    }

    fn begin_to_carry(&mut self) -> io::Result<()> {
        let none = State::Pausing { chosen: None, until: self.gives_up_at };
        if let State::Connecting { mut server, member, .. } =
            std::mem::replace(&mut self.state, none)
        {
            if let Some(version) = self.pair.proxy {
                let client = &self.client.stream;
                server.unsent = proxy::header(version, client.peer_addr()?, client.local_addr()?);
            }
            counters::FORWARDED.add(1);
            self.waiting = None;
            self.state =
                State::Carrying { server, member, cut_at: None, _open: counters::OPEN.enter() };
        }
        Ok(())
    }

    pub fn carry(&mut self, scratch: &mut Scratch) -> io::Result<Progress> {
        let (State::Carrying { server, .. }, client) = (&mut self.state, &mut self.client) else {
            return Ok(Progress::Idle);
        };
        let has_more = client.pass(server, scratch)? | server.pass(client, scratch)?;
        if client.is_read_to_end && server.is_read_to_end {
            socket::reset_on_close(&client.stream, false)?;
            socket::reset_on_close(&server.stream, false)?;
            return Ok(Progress::Finished);
        }
        Ok(if has_more { Progress::HasMore } else { Progress::Idle })
    }
}
