//! etcd's JSON gateway, and slotinit's own account in it.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::metrics::Metrics;
use super::refusal::{self, is_locked_out};
use crate::config::secret::Secrets;
use crate::core::timing;
use crate::error::{EngineError, FatalError};
use crate::net::http;

const ACCOUNT: &str = "slotinit";
const LARGEST_ANSWER: usize = 4 << 20;

/// The gateway leaves out what is zero or false, and gives 64-bit numbers as text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub header: Header,
    pub leader: String,
    pub raft_term: String,
    pub is_learner: bool,
    /// It includes the cluster's alarms.
    pub errors: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    pub member_id: String,
    pub revision: String,
}

#[derive(Deserialize)]
pub(super) struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty until the member has run.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

pub(super) fn number(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Password {
    text: String,
    is_from_first_secret: bool,
}

/// It logs in without TLS, so it is only for this task's own server.
#[derive(Clone)]
pub(super) struct Api {
    client: reqwest::Client,
    address: SocketAddr,
    /// What the account gets when it is made, or when the secret is rotated.
    newest: String,
    /// All that it may have. The one that worked last comes first.
    passwords: Vec<Password>,
    token: Option<String>,
}

impl Api {
    /// The cluster's name keeps the password from opening another cluster that has the same secret.
    /// An account that was made without the name keeps its password until the secret is rotated,
    /// since members of an earlier release, and so a rollback, know no other.
    pub fn new(address: SocketAddr, secrets: &Secrets, cluster: &str) -> Result<Self, FatalError> {
        let mut passwords = Vec::new();
        for purpose in [&format!("slotinit etcd account of {cluster}"), "slotinit etcd account"] {
            for (index, key) in secrets.keys(purpose).iter().enumerate() {
                passwords
                    .push(Password { text: hex::encode(key), is_from_first_secret: index == 0 });
            }
        }
        Self::with_passwords(address, passwords)
    }

    pub fn with_passwords(
        address: SocketAddr,
        passwords: Vec<Password>,
    ) -> Result<Self, FatalError> {
        let newest = passwords[0].text.clone();
        Ok(Self { client: http::client()?, address, newest, passwords, token: None })
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self { address, token: None, ..self.clone() }
    }

    pub fn archive(&self, program: std::ffi::OsString) -> super::Archive {
        super::Archive { program, address: self.address, passwords: self.passwords.clone() }
    }

    /// Begins the stream of a snapshot, which may take any time. Another call must have logged in.
    pub async fn snapshot(&self) -> Result<reqwest::Response, EngineError> {
        let request = self.post("maintenance/snapshot").body("{}").timeout(timing::ABANDONED);
        let response = tokio::time::timeout(timing::ACTION, request.send()).await;
        let response = response.ok().and_then(|it| it.and_then(|it| it.error_for_status()).ok());
        response.ok_or_else(|| EngineError::failed("etcd gives no snapshot. Its own log says why"))
    }

    pub async fn status(&mut self) -> Result<Status, EngineError> {
        self.call("maintenance/status", json!({}), timing::PROBE).await
    }

    pub async fn members(&mut self) -> Result<Vec<Member>, EngineError> {
        #[derive(Deserialize)]
        struct Answer {
            members: Vec<Member>,
        }
        Ok(self.call::<Answer>("cluster/member/list", json!({}), timing::PROBE).await?.members)
    }

    /// A client's default read, which is linearizable. The member answers only once a majority has
    /// confirmed the leader, and it has itself applied all that the leader had committed.
    pub async fn read(&mut self) -> Result<Header, EngineError> {
        // The key is "slotinit" in base64. It need not exist.
        let range = json!({"key": "c2xvdGluaXQ=", "count_only": true});
        Ok(self.call::<Status>("kv/range", range, timing::PROBE).await?.header)
    }

    pub async fn change(&mut self, path: &str, body: Value) -> Result<Value, EngineError> {
        self.call(path, body, timing::STATEMENT).await
    }

    pub fn pages(&self) -> Pages {
        self.pages_at(self.address)
    }

    pub fn pages_at(&self, address: SocketAddr) -> Pages {
        Pages { client: self.client.clone(), address }
    }

    /// Logs in if it has to.
    async fn call<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: Value,
        limit: Duration,
    ) -> Result<T, EngineError> {
        let answer = match self.send(path, &body, limit).await {
            Err(refused) if refusal::needs_login(&refused) => match self.log_in().await {
                Ok(()) => self.send(path, &body, limit).await,
                // etcd has answered the request itself, which is known to have had no effect.
                Err(EngineError::Unreachable(text)) => {
                    Err(EngineError::Refused { code: refusal::code(&refused).into(), text })
                }
                Err(error) => Err(error),
            },
            answer => answer,
        };
        serde_json::from_value(answer?).map_err(|error| EngineError::failed(error).within(path))
    }

    async fn log_in(&mut self) -> Result<(), EngineError> {
        let mut index = 0;
        while let Err(error) = self.log_in_as(ACCOUNT, &self.passwords[index].text.clone()).await {
            index += 1;
            if !is_locked_out(&error) || index == self.passwords.len() {
                return Err(error.within(format!("cannot log in as {ACCOUNT}")));
            }
        }
        self.passwords.swap(0, index);
        Ok(())
    }

    /// Moves the account on to the first secret, so that the others can be retired. It is done once
    /// for each start, as members that differ on the first secret would undo each other's change.
    pub async fn follow_secret(&mut self) -> Result<(), EngineError> {
        self.log_in().await?;
        if self.token.is_some() && !self.passwords[0].is_from_first_secret {
            let change = json!({"name": ACCOUNT, "password": self.newest});
            self.change("auth/user/changepw", change).await?;
        }
        Ok(())
    }

    /// Makes the two accounts where they are missing, and turns authentication on.
    pub async fn secure(&mut self, root_password: &str) -> Result<(), EngineError> {
        let is_off = match self.log_in().await {
            Ok(()) if self.token.is_some() => return self.follow_secret().await,
            Ok(()) => true,
            Err(error) if is_locked_out(&error) => false,
            Err(error) => return Err(error),
        };
        let as_root = self.log_in_as("root", root_password).await;
        as_root.map_err(|error| error.within("ETCD_ROOT_PASSWORD does not open this data"))?;
        let mut steps = vec![("auth/role/add", json!({"name": "root"}))];
        for (name, password) in [("root", root_password), (ACCOUNT, &self.newest)] {
            steps.push(("auth/user/add", json!({"name": name, "password": password})));
            steps.push(("auth/user/grant", json!({"user": name, "role": "root"})));
        }
        steps.push(("auth/user/changepw", json!({"name": ACCOUNT, "password": self.newest})));
        if is_off {
            steps.push(("auth/user/changepw", json!({"name": "root", "password": root_password})));
            steps.push(("auth/enable", json!({})));
        }
        for (path, body) in steps {
            match self.send(path, &body, timing::STATEMENT).await {
                Err(error) if !refusal::exists_already(&error) => {
                    return Err(error.within(path));
                }
                _ => {}
            }
        }
        self.token = None;
        Ok(())
    }

    /// With authentication off, it succeeds and leaves no token.
    async fn log_in_as(&mut self, name: &str, password: &str) -> Result<(), EngineError> {
        self.token = None;
        let login = json!({"name": name, "password": password});
        match self.send("auth/authenticate", &login, timing::STATEMENT).await {
            Ok(answer) => self.token = answer["token"].as_str().map(str::to_owned),
            Err(error) if refusal::is_auth_off(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn post(&self, path: &str) -> RequestBuilder {
        let request = self.client.post(format!("http://{}/v3/{path}", self.address));
        self.token.iter().fold(request, |request, token| request.header("authorization", token))
    }

    async fn send(&self, path: &str, body: &Value, limit: Duration) -> Result<Value, EngineError> {
        let mut request = self.post(path);
        // Without this, a request to a member that has no leader would wait for its time-out.
        if path == "auth/authenticate" {
            request = request.header("grpc-metadata-hasleader", "true");
        }
        let (status, answer) = exchange(request.body(body.to_string()), limit).await?;
        let answer: Value = serde_json::from_slice(&answer)
            .map_err(|_| EngineError::Failed(format!("etcd answers {status}")))?;
        if status.is_success() {
            Ok(answer)
        } else {
            let message = answer["message"].as_str().unwrap_or(status.as_str());
            Err(refusal::from_reply(status.as_str(), message))
        }
    }
}

/// The pages that need no login. Another member is asked only through these, so that no password
/// or token leaves this task.
pub(super) struct Pages {
    client: reqwest::Client,
    address: SocketAddr,
}

impl Pages {
    /// The member answers its health check after a linearizable read.
    pub async fn catch_up(&self) -> Result<(), EngineError> {
        self.get("health?exclude=NOSPACE&exclude=CORRUPT").await.map(drop)
    }

    pub async fn metrics(&self) -> Result<Metrics, EngineError> {
        Metrics::parse(&self.get("metrics").await?)
    }

    async fn get(&self, path: &str) -> Result<String, EngineError> {
        let request = self.client.get(format!("http://{}/{path}", self.address));
        match exchange(request, timing::PROBE).await? {
            (status, page) if status.is_success() => Ok(String::from_utf8_lossy(&page).into()),
            (status, _) => Err(EngineError::Refused {
                code: status.as_str().into(),
                text: format!("etcd answers {status}"),
            }),
        }
    }
}

async fn exchange(
    request: RequestBuilder,
    limit: Duration,
) -> Result<(reqwest::StatusCode, Vec<u8>), EngineError> {
    let no_answer = || EngineError::Unreachable("etcd does not answer".into());
    let response = request.timeout(limit).send().await.map_err(|_| no_answer())?;
    let status = response.status();
    let body = http::body(response, LARGEST_ANSWER).await.map_err(|_| no_answer())?;
    Ok((status, body.ok_or_else(|| EngineError::failed("etcd's answer is too large"))?))
}
