//! A running server and its Sentinel: what they say, and the gate for writes.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use tokio::time::Instant;

use super::config::{CLOSED, PORT, SENTINEL_PORT, SET};
use super::resp::{Client, Fields};
use super::term_file::TermFile;
use crate::core::VoterView;
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::engines::support::await_engine;
use crate::engines::{Peer, StartSpec};
use crate::error::EngineError;
use crate::storage::SeatDir;

pub(super) struct Instance {
    seat: SeatDir,
    id: SeatId,
    address: IpAddr,
    server: Client,
    sentinel: Client,
    /// It is the same as on the disk.
    term_file: TermFile,
    saved_at: Instant,
    /// Since when it has been the successor of a handover.
    successor_since: Option<Instant>,
    /// Since the link came up, this replica's copy has been on its disk.
    has_copy: bool,
    /// What `min-replicas-to-write` is set to, if that is known.
    gate: Option<usize>,
    /// The members that the Sentinel was last set up for.
    members: BTreeSet<SeatId>,
}

impl Instance {
    pub fn new(seat: &SeatDir, spec: &StartSpec, password: &str, term_file: TermFile) -> Self {
        let client = |port| Client::new(SocketAddr::new(spec.address, port), password);
        Self {
            seat: seat.clone(),
            id: spec.seat,
            address: spec.address,
            server: client(PORT),
            sentinel: client(SENTINEL_PORT),
            term_file,
            saved_at: Instant::now(),
            successor_since: None,
            has_copy: false,
            gate: Some(CLOSED),
            members: BTreeSet::new(),
        }
    }

    pub async fn view(&mut self, members: &BTreeSet<SeatId>) -> Result<EngineView, EngineError> {
        let info = self.server.info().await?;
        let set = self.set().await?;
        let term = set.number("config-epoch");
        let needed = members.len() / 2;
        // In a failover, a Sentinel has the new term beside the old address.
        let settled = !set.text("flags").contains("failover_in_progress");
        let loaded = info.text("loading") == "0";
        let is_master = info.text("role") == "master";
        let leads = is_master && set.text("ip") == self.address.to_string();
        let linked = info.text("master_link_status") == "up";
        let copies = info.number("master_sync_in_progress") + info.number("aof_rewrite_scheduled");
        let rewrites = info.number("aof_rewrite_in_progress") > 0;
        self.has_copy = linked && loaded && copies == 0 && (self.has_copy || !rewrites);
        let follows =
            self.has_copy && settled && term > 0 && info.text("master_host") == set.text("ip");

        if leads && settled {
            self.save(TermFile { term, primary: true, ..TermFile::default() }).await?;
        } else if follows && !self.term_file.primary {
            if term != self.term_file.term || self.saved_at.elapsed() > timing::OFFSET {
                self.save(TermFile { term, offset: offset(&info), ..TermFile::default() }).await?;
            }
        } else if !is_master && !linked && !self.term_file.primary {
            self.save(TermFile {
                offset: self.term_file.offset.max(offset(&info)),
                ..self.term_file
            })
            .await?;
        }
        self.set_gate(if leads && settled { needed } else { CLOSED }).await?;
        self.expire_priority(&info).await?;
        let steady = if leads { settled } else { follows };
        self.update_sentinel(members, &set, steady).await?;

        let backed = if leads {
            info.number("min_slaves_good_slaves") >= needed as u64
        } else {
            set.number("num-slaves") > 0 && set.number("num-other-sentinels") >= needed as u64
        };
        let engine = |seat: &SeatId| (EngineId(seat.to_string()), *seat);
        let is_primary = self.term_file.primary && (loaded || !leads);
        Ok(EngineView {
            evicted: None,
            me: engine(&self.id).0,
            quorum: if self.term_file.primary {
                leads && loaded
            } else {
                linked || copies > 0 || leads
            },
            progress: if steady && backed { Progress::Synced } else { Progress::CatchingUp },
            position: self.term_file.position(),
            origin: String::new(),
            members: members.iter().map(engine).collect(),
            list: Some(VoterView {
                leads: is_primary,
                term: self.term_file.term,
                ..VoterView::default()
            }),
        })
    }

    /// From now on a failover may choose this member.
    pub async fn open(&mut self) -> Result<(), EngineError> {
        self.server.call("CONFIG SET replica-priority 100").await.map(drop)
    }

    pub async fn send(&mut self, command: &str) -> Result<(), EngineError> {
        self.server.call(command).await.map(drop)
    }

    /// Shuts writes out, and notes when the replicas have them all, the `successor` among them.
    pub async fn flush(&mut self, successor: Option<&str>) -> Result<(), EngineError> {
        if !self.term_file.primary {
            let offset = self.term_file.offset.max(offset(&self.server.info().await?));
            return if self.has_copy {
                self.save(TermFile { offset, ..self.term_file }).await
            } else {
                Ok(())
            };
        }
        self.set_gate(CLOSED).await?;
        let end = self.server.info().await?.number("master_repl_offset");
        // Unless a client waits for more of them than there are, replicas report once a second.
        let _ = self.server.call("WAIT 1000 1").await;
        await_engine("the replicas have caught up", timing::PROBE, async || {
            let replicas = self.server.info().await?.replicas();
            let has_successor = successor
                .is_none_or(|successor| replicas.iter().any(|it| it.text("ip") == successor));
            let enough = has_successor && replicas.len() >= self.members.len() / 2;
            if !enough {
                return Err(EngineError::failed("too few replicas follow"));
            }
            Ok(replicas.iter().all(|replica| replica.number("offset") >= end))
        })
        .await?;
        self.save(TermFile { flushed: true, ..self.term_file }).await
    }

    /// Sentinel does the failover, and picks the replica whose priority is lowest.
    pub async fn prefer(&mut self, successor: &Peer) -> Result<(), EngineError> {
        self.set_priority(successor, 1).await?;
        let successor = successor.address.to_string();
        await_engine("the Sentinel prefers the heir", timing::PROBE, async || {
            let words = self.sentinel.call(&format!("SENTINEL REPLICAS {SET}")).await?;
            let mut rest = words.chunks_exact(2).skip_while(|pair| *pair != ["ip", &successor]);
            Ok(rest.find(|pair| pair[0] == "slave-priority").is_some_and(|pair| pair[1] == "1"))
        })
        .await
    }

    pub async fn hand_over(&mut self, successor: &Peer) -> Result<(), EngineError> {
        let moved = self.fail_over(&successor.address.to_string()).await;
        moved.and(self.set_priority(successor, 100).await)
    }

    /// On a new connection, as Sentinel closes all of a server's when it promotes it.
    async fn set_priority(&self, peer: &Peer, priority: u32) -> Result<(), EngineError> {
        let mut theirs = self.server.at(SocketAddr::new(peer.address, PORT));
        theirs.call(&format!("CONFIG SET replica-priority {priority}")).await.map(drop)
    }

    async fn fail_over(&mut self, successor: &str) -> Result<(), EngineError> {
        self.flush(Some(successor)).await?;
        self.sentinel.call(&format!("SENTINEL FAILOVER {SET}")).await?;
        let mut primary = self.address.to_string();
        await_engine("the failover is done", timing::DOWN_AFTER, async || {
            let named =
                self.sentinel.call(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SET}")).await?;
            primary = named.into_iter().next().unwrap_or_default();
            Ok(primary != self.address.to_string())
        })
        .await?;
        // Sentinel would say so only after 8 s. Clients that stay would get an error for each write.
        self.server.call(&format!("REPLICAOF {primary} {PORT}")).await?;
        self.save(TermFile { term: self.term_file.term, ..TermFile::default() }).await?;
        self.server.call("CLIENT KILL TYPE normal").await.map(drop)
    }

    /// Sentinel goes by priority before freshness, so a handover that broke off must leave none.
    async fn expire_priority(&mut self, info: &Fields) -> Result<(), EngineError> {
        if info.number("slave_priority") != 1 {
            self.successor_since = None;
            return Ok(());
        }
        let since = self.successor_since.get_or_insert_with(Instant::now);
        if since.elapsed() > timing::DOWN_AFTER - timing::ROUND_STEADY {
            self.open().await?;
        }
        Ok(())
    }

    /// A Sentinel forgets no member by itself, nor a replica's old address.
    async fn update_sentinel(
        &mut self,
        members: &BTreeSet<SeatId>,
        set: &Fields,
        steady: bool,
    ) -> Result<(), EngineError> {
        if self.members != *members {
            self.sentinel
                .call(&format!("SENTINEL SET {SET} quorum {}", members.len() / 2 + 1))
                .await?;
            // By default it takes 10 s to learn of a replica, which a failover would pass over.
            let pace = timing::ENGINE_POLL_FAST.as_millis();
            self.sentinel.call(&format!("SENTINEL DEBUG INFO-PERIOD {pace}")).await?;
            self.members.clone_from(members);
        }
        let known = set.number("num-slaves").max(set.number("num-other-sentinels"));
        if steady && known >= members.len() as u64 && set.text("flags") == "master" {
            let words = self.sentinel.call(&format!("SENTINEL REPLICAS {SET}")).await?;
            let more = self.sentinel.call(&format!("SENTINEL SENTINELS {SET}")).await?;
            if words.iter().chain(&more).any(|word| word.contains("s_down")) {
                self.sentinel.call(&format!("SENTINEL RESET {SET}")).await?;
            }
        }
        Ok(())
    }

    async fn set(&mut self) -> Result<Fields, EngineError> {
        self.sentinel.fields(&format!("SENTINEL MASTER {SET}")).await
    }

    async fn set_gate(&mut self, replicas: usize) -> Result<(), EngineError> {
        if self.gate != Some(replicas) {
            self.gate = None;
            self.server.call(&format!("CONFIG SET min-replicas-to-write {replicas}")).await?;
            self.gate = Some(replicas);
        }
        Ok(())
    }

    async fn save(&mut self, term_file: TermFile) -> Result<(), EngineError> {
        if term_file != self.term_file {
            term_file.save(&self.seat).await?;
            self.term_file = term_file;
            self.saved_at = Instant::now();
        }
        Ok(())
    }
}

/// A replica that has not been linked since its start says 1.
fn offset(info: &Fields) -> u64 {
    match info.number("slave_repl_offset") {
        1 => 0,
        offset => offset,
    }
}
