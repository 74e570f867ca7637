//! The thread that serves the forwarded ports.
//!
//! Every request and every answer passes through it, so it has a poll of its own. A message then
//! costs three system calls and little else, and a busy port does not slow the agent.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;
use tokio::sync::watch;

use super::Route;
use super::connection::{BOTH_WAYS, Common, Connection, Progress};
use super::scratch::Scratch;
use crate::config::forward::{Forwarding, Pair};
use crate::core::timing;
use crate::{counters, process};

const MOST_WAITING: usize = 1024;
const MOST_CONNECTIONS: u64 = 16_384;
/// Descriptors that forwarding leaves to the health check, the peers, the page and the lease.
const RESERVED_FILES: u64 = 704;

/// The connection with the index N has the tokens 2N and 2N + 1. The ports' tokens follow this one.
const WAKER: Token = Token(2 * MOST_CONNECTIONS as usize);

struct Port {
    listener: TcpListener,
    pair: Pair,
    may_have_clients: bool,
}

pub struct Relay {
    poll: Poll,
    common: Common,
    route: Route,
    closing: watch::Receiver<bool>,
    patience: Duration,
    most: usize,
    ports: Vec<Port>,
    connections: Slab<Connection>,
    /// The connections that have something to pass on.
    busy: Vec<usize>,
    /// The connections that wait for a server, oldest first.
    waiting: BTreeSet<(Instant, usize)>,
    next_review: Option<Instant>,
}

impl Relay {
    /// The waker must be used after each change of `route` or `closing`.
    pub fn new(
        listeners: Vec<TcpListener>,
        settings: &Forwarding,
        mut route: Route,
        closing: watch::Receiver<bool>,
        grace: Duration,
    ) -> io::Result<(Self, Waker)> {
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let waker = Waker::new(&registry, WAKER)?;
        let mut ports = Vec::new();
        for (mut listener, &pair) in listeners.into_iter().zip(&settings.pairs) {
            registry.register(
                &mut listener,
                Token(WAKER.0 + 1 + ports.len()),
                Interest::READABLE,
            )?;
            ports.push(Port { listener, pair, may_have_clients: false });
        }
        let topology = route.borrow_and_update().clone();
        let files = process::raise_file_limit();
        let relay = Self {
            poll,
            common: Common {
                registry,
                topology,
                grace,
                scratch: Scratch::new()?,
                complained_at: None,
            },
            route,
            closing,
            patience: settings.patience,
            most: (files.saturating_sub(RESERVED_FILES) / 2).clamp(16, MOST_CONNECTIONS) as usize,
            ports,
            connections: Slab::new(),
            busy: Vec::new(),
            waiting: BTreeSet::new(),
            next_review: None,
        };
        Ok((relay, waker))
    }

    /// Returns once the ports are closed and the last connection has ended.
    pub fn run(mut self) {
        let mut events = Events::with_capacity(256);
        while !(self.ports.is_empty() && self.connections.is_empty()) {
            let now = Instant::now();
            let wake_at = if self.busy.is_empty() { self.next_review } else { Some(now) };
            match self
                .poll
                .poll(&mut events, wake_at.map(|time| time.saturating_duration_since(now)))
            {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled.expect("the poll is open"),
            }
            let mut is_woken = false;
            for event in &events {
                match event.token().0.checked_sub(WAKER.0) {
                    Some(0) => is_woken = true,
                    Some(port) => self.ports[port - 1].may_have_clients = true,
                    None => {
                        let index = event.token().0 / 2;
                        self.act(index, |connection, common| connection.note(event, common));
                        self.busy.push(index);
                    }
                }
            }
            self.carry();
            if is_woken || self.next_review.is_some_and(|time| time <= Instant::now()) {
                self.review();
            }
            // The kernel has already said yes to some clients, and closing a port would reset them.
            let is_closing = is_woken && *self.closing.borrow();
            (0..self.ports.len()).for_each(|port| self.accept(port, is_closing));
            if is_closing {
                self.ports.clear();
            }
        }
    }

    fn carry(&mut self) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.sort_unstable();
        busy.dedup();
        busy.retain(|&index| {
            let Some(connection) = self.connections.get_mut(index) else { return false };
            match connection.carry(&mut self.common.scratch) {
                Ok(Progress::Idle) => {}
                Ok(Progress::HasMore) => return true,
                Ok(Progress::Finished) => drop(self.connections.remove(index)),
                Err(error) => self.reset(index, &error),
            }
            false
        });
        self.busy = busy;
    }

    fn review(&mut self) {
        self.common.topology = self.route.borrow().clone();
        self.next_review = None;
        (0..self.connections.capacity()).for_each(|index| self.act(index, Connection::review));
        // A review looks at every connection, so those that are due at about the same time share one.
        self.next_review =
            self.next_review.map(|time| time.max(Instant::now() + timing::FORWARD_REVIEW));
    }

    fn accept(&mut self, port: usize, is_last_call: bool) {
        self.ports[port].may_have_clients |= is_last_call;
        while self.ports[port].may_have_clients && self.connections.len() < self.most {
            let index = self.connections.vacant_key();
            let accepted = self.ports[port].listener.accept().and_then(|(mut client, _)| {
                self.common
                    .registry
                    .register(&mut client, Token(2 * index), BOTH_WAYS)
                    .map(|()| client)
            });
            match accepted {
                Ok(client) => {
                    let (pair, server) = (self.ports[port].pair, Token(2 * index + 1));
                    self.connections.insert(Connection::new(client, pair, server, self.patience));
                    self.act(index, Connection::review);
                    // The server then finds the first request waiting, and is woken only once.
                    self.busy.push(index);
                    self.carry();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.ports[port].may_have_clients = false;
                }
                Err(_) => return self.review_by(Instant::now() + timing::ACCEPT_RETRY),
            }
        }
    }

    /// Lets a connection act, if it is still there, and keeps track of what it then waits for.
    fn act(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Connection, &mut Common) -> io::Result<()>,
    ) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        if let Some(place) = connection.place() {
            self.waiting.remove(&(place, index));
        }
        if let Err(error) = action(connection, &mut self.common) {
            return self.reset(index, &error);
        }
        self.waiting.extend(connection.place().map(|place| (place, index)));
        if let Some(due) = connection.due() {
            self.review_by(due);
        }
        // A client that has given up looks like one that has half closed, so the oldest makes room.
        if self.waiting.len() > MOST_WAITING
            && let Some((_, oldest)) = self.waiting.pop_first()
        {
            self.reset(oldest, &io::Error::other("too many wait"));
        }
    }

    fn review_by(&mut self, time: Instant) {
        self.next_review = Some(self.next_review.map_or(time, |next| next.min(time)));
    }

    fn reset(&mut self, index: usize, error: &io::Error) {
        log::debug!("a forwarded connection is reset: {error}");
        if !self.connections.remove(index).is_carried() {
            counters::TURNED_AWAY.add(1);
        }
    }
}
