//! Requests to the cluster, above all for every server's own copies of the streams.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::replicas::NO_MEMBER;
use super::wire::{Client, Login, OWN_SERVER, refusal, request_error};
use crate::core::timing;
use crate::error::EngineError;

#[derive(Clone, Default)]
pub struct Survey {
    /// Every stream, also one whose servers are all absent. `None` if the cluster does not say.
    pub names: Option<Vec<String>>,
    /// By stream, and then by the host of each server that has answered.
    pub streams: BTreeMap<String, BTreeMap<String, Replica>>,
    /// The cluster as its leader sees it, if that has answered.
    pub cluster: Option<Group>,
}

impl Survey {
    /// Whether the servers that have answered lead the cluster and each of these streams.
    pub fn has_leaders_for(&self, streams: &[String]) -> bool {
        let has_leader = |name| self.streams.get(name).is_some_and(|it| it.iter().any(leads));
        self.cluster.is_some() && streams.iter().all(has_leader)
    }
}

fn leads((host, copy): (&String, &Replica)) -> bool {
    copy.group.leader == *host
}

/// One server's copy of a stream.
#[derive(Clone, Default, Deserialize)]
pub struct Replica {
    pub name: String,
    pub config: Value,
    pub state: State,
    #[serde(default, rename = "cluster")]
    pub group: Group,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct State {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

/// A Raft group. Only its leader knows the others well.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub leader: String,
    #[serde(rename = "replicas")]
    pub followers: Vec<Follower>,
}

impl Group {
    pub fn lists(&self, host: &str) -> bool {
        self.leader == host || self.followers.iter().any(|follower| follower.peer == peer_id(host))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Follower {
    pub peer: String,
    /// The nanoseconds since the leader heard it. Zero stands for never.
    pub active: u64,
}

#[derive(Deserialize)]
struct Answer<T> {
    server: Server,
    data: T,
}

#[derive(Deserialize)]
struct Server {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JetStream {
    meta_cluster: Group,
    account_details: Vec<Account>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Account {
    stream_detail: Vec<Replica>,
}

/// A server forgets an absent peer's name when it restarts, but not the id that it makes of it.
pub fn peer_id(name: &str) -> String {
    let digits: Vec<char> = ('0'..='9').chain('A'..='Z').chain('a'..='z').collect();
    Sha256::digest(name)[..8].iter().map(|byte| digits[usize::from(*byte) % digits.len()]).collect()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Logins {
    pub system: Login,
    pub streams: Login,
}

pub enum Removal {
    Begun,
    NoMember,
}

/// The agent's two connections to its own server.
pub struct Clients {
    pub system: Client,
    pub streams: Client,
}

fn subjects_of(ids: &BTreeSet<String>) -> Vec<String> {
    ids.iter().map(|id| format!("$SYS.REQ.SERVER.{id}")).collect()
}

impl Clients {
    pub fn new(logins: &Logins) -> Self {
        let Logins { system, streams } = logins.clone();
        Self { system: Client::new(system), streams: Client::new(streams) }
    }

    /// What this server says for `JSZ`, `HEALTHZ` or another of its monitoring requests.
    pub async fn monitor(&mut self, kind: &str) -> io::Result<Value> {
        let subject = format!("{OWN_SERVER}.{kind}");
        Ok(self.system.ask::<Answer<Value>>(&subject, &Value::Null, timing::PROBE).await?.data)
    }

    /// The ids of those that this server has a route to.
    pub async fn other_servers(&mut self) -> io::Result<BTreeSet<String>> {
        let routes = self.monitor("ROUTEZ").await?;
        let routes = routes["routes"].as_array().into_iter().flatten();
        Ok(routes.filter_map(|route| Some(route["remote_id"].as_str()?.to_owned())).collect())
    }

    pub async fn remove_server(&mut self, host: &str) -> Result<Removal, EngineError> {
        let peer = json!({"peer": host, "peer_id": peer_id(host)});
        let action = format!("cannot remove {host}");
        let answer = self.system.ask("$JS.API.SERVER.REMOVE", &peer, timing::PROBE).await;
        let answer: Value = answer.map_err(|error| request_error(error).within(&action))?;
        let error = &answer["error"];
        if answer["success"] == true {
            Ok(Removal::Begun)
        } else if error["err_code"] == NO_MEMBER {
            Ok(Removal::NoMember)
        } else {
            Err(refusal(error, format!("{action}: {}", error["description"])))
        }
    }

    /// A server that does not answer counts as absent, and so vouches for nothing.
    pub async fn survey(&mut self) -> io::Result<Survey> {
        let ids = self.other_servers().await?;
        let mut survey =
            self.ask_each([subjects_of(&ids), vec![OWN_SERVER.into()]].concat()).await?;
        if survey.cluster.is_some() {
            survey.names = self.names().await.ok();
        }
        Ok(survey)
    }

    /// The copies on the servers with these ids. It asks nothing of this server, which answers no
    /// request in lame duck mode.
    pub async fn survey_of(&mut self, ids: &BTreeSet<String>) -> io::Result<Survey> {
        self.ask_each(subjects_of(ids)).await
    }

    /// The streams that this server leads, and that another could.
    pub async fn streams_led_here(&mut self) -> io::Result<Vec<String>> {
        let mut own = self.ask_each(vec![OWN_SERVER.into()]).await?.streams;
        own.retain(|_, copies| {
            copies.iter().any(|it| leads(it) && !it.1.group.followers.is_empty())
        });
        Ok(own.into_keys().collect())
    }

    async fn ask_each(&mut self, servers: Vec<String>) -> io::Result<Survey> {
        let question = json!({"accounts": true, "streams": true, "config": true});
        let mut survey = Survey::default();
        for server in servers {
            let subject = format!("{server}.JSZ");
            let Answer { server: Server { name: host }, data } = match self
                .system
                .ask::<Answer<JetStream>>(&subject, &question, timing::PROBE)
                .await
            {
                Ok(answer) => answer,
                Err(error) if server == OWN_SERVER => return Err(error),
                Err(_) => continue,
            };
            if data.meta_cluster.leader == host {
                survey.cluster = Some(data.meta_cluster);
            }
            for replica in data.account_details.into_iter().flat_map(|it| it.stream_detail) {
                let copies = survey.streams.entry(replica.name.clone()).or_default();
                copies.insert(host.clone(), replica);
            }
        }
        Ok(survey)
    }

    pub async fn names(&mut self) -> io::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<String>>,
            error: Option<Value>,
        }
        let mut names = Vec::new();
        loop {
            let question = json!({"offset": names.len()});
            let page: Page =
                self.streams.ask("$JS.API.STREAM.NAMES", &question, timing::PROBE).await?;
            if let Some(error) = page.error {
                return Err(io::Error::other(error.to_string()));
            }
            let streams = page.streams.unwrap_or_default();
            let is_last = streams.is_empty() || names.len() + streams.len() >= page.total;
            names.extend(streams);
            if is_last {
                return Ok(names);
            }
        }
    }
}
