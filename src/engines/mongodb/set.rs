//! The replica set, as one running member sees and changes it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};

use super::wire::{Client, each, number};
use super::{PORT, first_data, position};
use crate::core::listed::{VoterChange, VoterView};
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::engines::{Peer, StartSpec, await_engine};

const PRIMARY: i64 = 1;
const SECONDARY: i64 = 2;
/// A secondary that is this many seconds behind the primary is catching up.
const MOST_LAG: u32 = 30;

pub(super) struct Set {
    client: Client,
    name: String,
    own: Document,
    seat: SeatId,
    /// It is to be the only member, and is not that yet.
    founds: bool,
    /// No other member's oplog goes back as far as this member's last entry.
    pub is_off_the_oplog: bool,
}

/// A member's tag says which seat it is, since a wiped disk gets the old one's name.
fn member(id: i64, seat: SeatId, name: &str, votes: i32) -> Document {
    let host = format!("{}:{PORT}", name.to_lowercase());
    doc! {"_id": id, "host": host, "votes": votes, "priority": votes, "tags": {"seat": seat.to_string()}}
}

fn engine_of(member: &RawDocument) -> EngineId {
    EngineId(number(member, "_id").unwrap_or(-1).to_string())
}

fn seat_of(member: &RawDocument) -> Option<SeatId> {
    member.get_document("tags").ok()?.get_str("seat").ok()?.to_owned().try_into().ok()
}

impl Set {
    pub fn new(name: &str, launch: &StartSpec, key: &str) -> Self {
        Self {
            client: Client::new(SocketAddr::new(launch.address, PORT), Some(key.into())),
            name: name.into(),
            own: member(0, launch.seat, &launch.name, 1),
            seat: launch.seat,
            founds: launch.join.is_none(),
            is_off_the_oplog: false,
        }
    }

    pub fn another_client(&self) -> Client {
        self.client.another()
    }

    pub async fn view(&mut self) -> Result<EngineView, String> {
        if self.founds {
            self.found().await.inspect_err(|error| {
                if !error.contains("refused") {
                    tracing::warn!("cannot found the replica set yet: {error}");
                }
            })?;
            self.founds = false;
        }
        let (status, config) =
            (self.look(rawdoc! {"replSetGetStatus": 1}).await?, self.config().await?);
        let (mut list, mut members) = (VoterView::default(), BTreeMap::new());
        for member in each(&config, "members") {
            // One that a person has added has no seat. It counts all the same, and can be forgotten.
            let seat = seat_of(member).unwrap_or(SeatId(number(member, "_id").unwrap_or(0) as u64));
            list.learners.extend((number(member, "votes") == Some(0)).then(|| engine_of(member)));
            let host = member.get_str("host").unwrap_or_default();
            list.names.insert(seat, host.trim_end_matches(&format!(":{PORT}")).into());
            members.insert(engine_of(member), seat);
        }
        let own = each(&status, "members").find(|member| member.get_bool("self").is_ok());
        let own = own.ok_or("the status lacks this member")?;
        let primary =
            each(&status, "members").find(|member| number(member, "state") == Some(PRIMARY));
        let time =
            |member: &RawDocument| member.get_document("optime").ok()?.get_timestamp("ts").ok();
        let seconds = |member| time(member).map_or(0, |time| time.time);
        let (me, state) = (engine_of(own), number(own, "state"));
        list.term = number(&status, "term").unwrap_or(0).max(0) as u64;
        if state == Some(PRIMARY) {
            let hello = self.look(rawdoc! {"hello": 1}).await?;
            list.leads = hello.get_bool("isWritablePrimary").unwrap_or(false);
        }
        self.is_off_the_oplog = primary.is_some() && status.get_bool("tooStale").unwrap_or(false);
        let lags = primary.is_some_and(|primary| seconds(own) + MOST_LAG < seconds(primary));
        let learns = lags || list.learners.contains(&me);
        Ok(EngineView {
            evicted: None,
            quorum: list.leads || (state == Some(SECONDARY) && primary.is_some()),
            progress: if learns { Progress::CatchingUp } else { Progress::Synced },
            position: time(own).map_or(0, |time| position(list.term, time)),
            origin: String::new(),
            me,
            members,
            list: Some(list),
        })
    }

    /// Only an operator's `recover` leads here with data that has other members.
    async fn found(&mut self) -> Result<(), String> {
        let config = match self.config().await {
            Err(error) if error.starts_with("NotYetInitialized") => {
                let config = doc! {"_id": &self.name, "members": [&self.own]};
                return self.change(doc! {"replSetInitiate": config}).await;
            }
            config => config?,
        };
        let mut members: Vec<_> = each(&config, "members").collect();
        let count = members.len();
        members.retain(|member| seat_of(member) == Some(self.seat));
        if count == 1 && members.len() == 1 {
            return Ok(());
        }
        let mut own = self.own.clone();
        own.insert(
            "_id",
            members.first().and_then(|member| number(member, "_id")).unwrap_or(next_id(&config)),
        );
        tracing::warn!("forcing a replica set of this member alone, on the operator's command");
        self.change(doc! {"replSetReconfig": amended(&config, vec![own])?, "force": true}).await
    }

    /// Adopted data may have no account at all, and then nobody could get in.
    pub async fn ensure_root(&mut self) -> Result<(), String> {
        // A plain count goes by an estimate, which a crash can leave at 0.
        let count = rawdoc! {"count": "system.users", "query": {"_id": {"$exists": true}}};
        match number(&self.look(count).await?, "n") {
            Some(0) => first_data::make_root(&mut self.client, &first_data::Root::read()?).await,
            _ => Ok(()),
        }
    }

    pub async fn amend(&mut self, amendment: &VoterChange) -> Result<(), String> {
        let (config, mut members) = (self.config().await?, Vec::new());
        for raw in each(&config, "members") {
            let mut member = Document::try_from(raw).map_err(|error| error.to_string())?;
            match amendment {
                VoterChange::Remove(engine) if *engine == engine_of(raw) => continue,
                VoterChange::Promote(engine) if *engine == engine_of(raw) => {
                    member.extend(doc! {"votes": 1, "priority": 1})
                }
                _ => {}
            }
            members.push(member);
        }
        if let VoterChange::Admit(seat, name) = amendment {
            members.push(member(next_id(&config), *seat, name, 0));
        }
        let limit = timing::PROBE.as_millis() as i64;
        let early = ["ConfigurationInProgress", "CurrentConfigNotCommittedYet", "MaxTimeMSExpired"];
        match self
            .change(doc! {"replSetReconfig": amended(&config, members)?, "maxTimeMS": limit})
            .await
        {
            Err(error) if !early.iter().any(|code| error.starts_with(code)) => {
                Err(format!("cannot change the replica set: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// A primary that steps down asks one secondary to stand, and does not know which are frozen.
    /// Unless the heir is asked too, the election may so come only after its time-out of 10 s.
    pub async fn hand_over(&mut self, successor: &Peer, others: &[Peer]) -> Result<(), String> {
        let client = |peer: &Peer| self.client.at(SocketAddr::new(peer.address, PORT));
        let (mut successor, mut others): (_, Vec<_>) =
            (client(successor), others.iter().map(client).collect());
        let wait = timing::DOWN_AFTER.as_secs() as i64;
        freeze(&mut others, wait + 1).await;
        let done = self
            .change(doc! {"replSetStepDown": wait + 1, "secondaryCatchUpPeriodSecs": wait})
            .await;
        if done.is_ok() {
            let stand = rawdoc! {"replSetStepUp": 1};
            let stands =
                async || Ok(successor.call("admin", stand.clone(), timing::STEADY).await.is_ok());
            // If it cannot win, another member does later.
            let _ = await_engine("the heir is elected", timing::PROBE, stands).await;
        }
        freeze(&mut others, 0).await;
        done
    }

    async fn config(&mut self) -> Result<RawDocumentBuf, String> {
        let answer = self.look(rawdoc! {"replSetGetConfig": 1}).await?;
        answer.get_document("config").map(RawDocument::to_owned).map_err(|error| error.to_string())
    }

    async fn look(&mut self, command: RawDocumentBuf) -> Result<RawDocumentBuf, String> {
        self.client.call("admin", command, timing::PROBE).await
    }

    async fn change(&mut self, command: Document) -> Result<(), String> {
        let command = RawDocumentBuf::try_from(&command).map_err(|error| error.to_string())?;
        self.client.call("admin", command, timing::STATEMENT).await.map(drop)
    }
}

/// If it fails, another member than the heir may get the role.
async fn freeze(members: &mut [Client], seconds: i64) {
    for member in members {
        let _ = member.call("admin", rawdoc! {"replSetFreeze": seconds}, timing::STEADY).await;
    }
}

/// An id is never used twice, as the version only grows.
fn next_id(config: &RawDocument) -> i64 {
    let highest = each(config, "members").filter_map(|member| number(member, "_id")).max();
    highest.max(number(config, "version")).unwrap_or(0) + 1
}

/// The same config under the next version.
pub(super) fn successor(config: &RawDocument) -> Result<Document, String> {
    let mut next = Document::try_from(config).map_err(|error| error.to_string())?;
    next.insert("version", number(config, "version").unwrap_or(0) + 1);
    next.remove("term");
    Ok(next)
}

fn amended(config: &RawDocument, members: Vec<Document>) -> Result<Document, String> {
    let mut amended = successor(config)?;
    amended.insert("members", members.into_iter().map(Bson::from).collect::<Vec<_>>());
    Ok(amended)
}
