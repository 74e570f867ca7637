//! The replica set's config, and the steps that change it.

use std::net::SocketAddr;

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};

use super::wire::{Client, each, number};
use super::{PORT, first_data};
use crate::core::protocol::voters::VoterChange;
use crate::core::timing;
use crate::core::{EngineId, SeatId};
use crate::engines::support::await_engine;
use crate::engines::{Peer, StartSpec};
use crate::error::EngineError;
use crate::tls::Connector;

/// The codes with which the server refuses a change that comes too soon after the last one.
const TOO_EARLY: [&str; 3] =
    ["ConfigurationInProgress", "CurrentConfigNotCommittedYet", "MaxTimeMSExpired"];

/// Each step makes its own, so that it never meets a connection which the server has closed.
pub(super) struct ReplicaSet {
    client: Client,
}

pub(super) fn host(name: &str) -> String {
    format!("{}:{PORT}", name.to_lowercase())
}

/// A member's tag says which seat it is, since a wiped disk gets the old one's name.
fn member(id: i64, seat: SeatId, name: &str, votes: i32) -> Document {
    doc! {"_id": id, "host": host(name), "votes": votes, "priority": votes, "tags": {"seat": seat.to_string()}}
}

pub(super) fn engine_of(member: &RawDocument) -> EngineId {
    EngineId(number(member, "_id").unwrap_or(-1).to_string())
}

pub(super) fn seat_of(member: &RawDocument) -> Option<SeatId> {
    member.get_document("tags").ok()?.get_str("seat").ok()?.to_owned().try_into().ok()
}

pub(super) async fn config(client: &mut Client) -> Result<RawDocumentBuf, EngineError> {
    let answer = client.query(rawdoc! {"replSetGetConfig": 1}).await?;
    answer.get_document("config").map(RawDocument::to_owned).map_err(EngineError::failed)
}

/// Returns `None` if the server has never been in a replica set.
pub(super) async fn config_if_any(
    client: &mut Client,
) -> Result<Option<RawDocumentBuf>, EngineError> {
    match config(client).await {
        Err(EngineError::Refused { code, .. }) if code == "NotYetInitialized" => Ok(None),
        config => config.map(Some),
    }
}

pub(super) fn has_only(config: &RawDocument, seat: SeatId) -> bool {
    each(config, "members").map(seat_of).eq([Some(seat)])
}

impl ReplicaSet {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// Makes this member the set's only one. Only an operator's `recover` or `restore` leads here with
    /// data that has other members.
    pub async fn found(&mut self, name: &str, spec: &StartSpec) -> Result<(), EngineError> {
        let own = |id| member(id, spec.seat, &spec.name, 1);
        let Some(config) = config_if_any(&mut self.client).await? else {
            // Writes stop for this long when a primary dies. The server's own default is 10 s.
            let settings = doc! {"electionTimeoutMillis": timing::DOWN_AFTER.as_millis() as i64};
            let config = doc! {"_id": name, "members": [own(0)], "settings": settings};
            return self.change(doc! {"replSetInitiate": config}).await;
        };
        if has_only(&config, spec.seat) {
            return Ok(());
        }
        // Restored data knows this host as another seat, and the server lets no host change its id.
        let is_mine = |member: &&RawDocument| {
            seat_of(member) == Some(spec.seat)
                || member.get_str("host").is_ok_and(|it| it == host(&spec.name))
        };
        let listed = each(&config, "members").find(is_mine);
        let id = listed.and_then(|member| number(member, "_id")).unwrap_or(next_id(&config));
        log::warn!("forcing a replica set of this member alone, on the operator's command");
        self.change(doc! {"replSetReconfig": with_members(&config, vec![own(id)])?, "force": true})
            .await
    }

    /// Adopted data may have no account at all, and then nobody could get in.
    pub async fn ensure_root(&mut self) -> Result<(), EngineError> {
        // A plain count goes by an estimate, which a crash can leave at 0.
        let count = rawdoc! {"count": "system.users", "query": {"_id": {"$exists": true}}};
        match number(&self.client.query(count).await?, "n") {
            Some(0) => first_data::make_root(&mut self.client, &first_data::Root::read()?).await,
            _ => Ok(()),
        }
    }

    pub async fn change_voters(&mut self, change: &VoterChange) -> Result<(), EngineError> {
        let config = config(&mut self.client).await?;
        let mut members = Vec::new();
        for raw in each(&config, "members") {
            let mut member = Document::try_from(raw).map_err(EngineError::failed)?;
            match change {
                VoterChange::Remove(engine) if *engine == engine_of(raw) => continue,
                VoterChange::Promote(engine) if *engine == engine_of(raw) => {
                    member.extend(doc! {"votes": 1, "priority": 1})
                }
                _ => {}
            }
            members.push(member);
        }
        if let VoterChange::Admit(seat, name) = change {
            members.push(member(next_id(&config), *seat, name, 0));
        }
        let limit = timing::PROBE.as_millis() as i64;
        let reconfig =
            doc! {"replSetReconfig": with_members(&config, members)?, "maxTimeMS": limit};
        match self.change(reconfig).await {
            Ok(()) => Ok(()),
            Err(EngineError::Refused { code, .. }) if TOO_EARLY.contains(&code.as_str()) => {
                Err(EngineError::NotYet)
            }
            Err(error) => Err(error.within("cannot change the replica set")),
        }
    }

    /// A primary that steps down asks one secondary to stand, and does not know which are frozen.
    /// Unless the successor is asked too, the election may so come only after its time-out.
    pub async fn hand_over(
        &mut self,
        successor: &Peer,
        others: &[Peer],
        tls: Option<Connector>,
    ) -> Result<(), EngineError> {
        let client = |peer: &Peer| self.client.at(SocketAddr::new(peer.address, PORT), tls.clone());
        let mut successor = client(successor);
        let mut others: Vec<_> = others.iter().map(client).collect();
        let wait = timing::SUCCESSOR_CATCHES_UP.as_secs() as i64;
        freeze(&mut others, wait + 1).await;
        let done = self
            .change(doc! {"replSetStepDown": wait + 1, "secondaryCatchUpPeriodSecs": wait})
            .await;
        if done.is_ok() {
            let stand = rawdoc! {"replSetStepUp": 1};
            let stands = async || {
                Ok(successor.call("admin", stand.clone(), timing::HANDOVER_CALL).await.is_ok())
            };
            // If it cannot win, another member does later.
            let _ = await_engine("the successor is elected", timing::PROBE, stands).await;
        }
        freeze(&mut others, 0).await;
        done
    }

    async fn change(&mut self, command: Document) -> Result<(), EngineError> {
        let command = RawDocumentBuf::try_from(&command).map_err(EngineError::failed)?;
        self.client.call("admin", command, timing::STATEMENT).await.map(drop)
    }
}

/// If it fails, another member than the successor may get the role.
async fn freeze(members: &mut [Client], seconds: i64) {
    for member in members {
        let _ =
            member.call("admin", rawdoc! {"replSetFreeze": seconds}, timing::HANDOVER_CALL).await;
    }
}

/// An id is never used twice, as the version only grows.
fn next_id(config: &RawDocument) -> i64 {
    let highest = each(config, "members").filter_map(|member| number(member, "_id")).max();
    highest.max(number(config, "version")).unwrap_or(0) + 1
}

/// The same config under the next version.
pub(super) fn next_config(config: &RawDocument) -> Result<Document, EngineError> {
    let mut next = Document::try_from(config).map_err(EngineError::failed)?;
    next.insert("version", number(config, "version").unwrap_or(0) + 1);
    next.remove("term");
    Ok(next)
}

fn with_members(config: &RawDocument, members: Vec<Document>) -> Result<Document, EngineError> {
    let mut next = next_config(config)?;
    next.insert("members", members.into_iter().map(Bson::from).collect::<Vec<_>>());
    Ok(next)
}
