//! etcd's JSON gateway, and slotinit's own account in it.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::secret::Secrets;
use crate::core::timing;
use crate::error::FatalError;
use crate::net::http;

const ACCOUNT: &str = "slotinit";
const LARGEST_ANSWER: usize = 4 << 20;
pub(super) const NO_ANSWER: &str = "etcd does not answer";
const WRONG_PASSWORD: &str = "authentication failed";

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
    pub cluster_id: String,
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

/// Whether etcd has answered, and slotinit's account is gone or has another password.
pub(super) fn is_locked_out(error: &str) -> bool {
    error.contains(WRONG_PASSWORD)
}

#[derive(Clone)]
struct Password {
    text: String,
    is_from_first_secret: bool,
}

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
        let newest = passwords[0].text.clone();
        Ok(Self { client: http::client()?, address, newest, passwords, token: None })
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self { address, token: None, ..self.clone() }
    }

    pub async fn status(&mut self) -> Result<Status, String> {
        self.call("maintenance/status", json!({}), timing::PROBE).await
    }

    pub async fn members(&mut self) -> Result<Vec<Member>, String> {
        #[derive(Deserialize)]
        struct Answer {
            members: Vec<Member>,
        }
        Ok(self.call::<Answer>("cluster/member/list", json!({}), timing::PROBE).await?.members)
    }

    /// A client's default read, which is linearizable. The member answers only once a majority has
    /// confirmed the leader, and it has itself applied all that the leader had committed.
    pub async fn read(&mut self) -> Result<Header, String> {
        // The key is "slotinit" in base64. It need not exist.
        let range = json!({"key": "c2xvdGluaXQ=", "count_only": true});
        Ok(self.call::<Status>("kv/range", range, timing::PROBE).await?.header)
    }

    pub async fn change(&mut self, path: &str, body: Value) -> Result<Value, String> {
        self.call(path, body, timing::STATEMENT).await
    }

    /// One of the pages that need no login.
    pub async fn page(&self, path: &str) -> Result<String, String> {
        let request = self.client.get(format!("http://{}/{path}", self.address));
        match exchange(request, timing::PROBE).await? {
            (status, page) if status.is_success() => Ok(String::from_utf8_lossy(&page).into()),
            (status, _) => Err(format!("etcd answers {status}")),
        }
    }

    /// Logs in if it has to.
    async fn call<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: Value,
        limit: Duration,
    ) -> Result<T, String> {
        let needs_login = |error: &String| {
            ["user name is empty", "auth token", "auth store"]
                .iter()
                .any(|words| error.contains(words))
        };
        let answer = match self.send(path, &body, limit).await {
            Err(error) if needs_login(&error) => {
                self.log_in().await?;
                self.send(path, &body, limit).await
            }
            answer => answer,
        };
        serde_json::from_value(answer?).map_err(|error| format!("{path}: {error}"))
    }

    async fn log_in(&mut self) -> Result<(), String> {
        let mut refusal = String::new();
        for index in 0..self.passwords.len() {
            match self.log_in_as(ACCOUNT, &self.passwords[index].text.clone()).await {
                Ok(()) => {
                    self.passwords.swap(0, index);
                    return Ok(());
                }
                Err(error) => refusal = error,
            }
            if !is_locked_out(&refusal) {
                break;
            }
        }
        Err(format!("cannot log in as {ACCOUNT}: {refusal}"))
    }

    /// Moves the account on to the first secret, so that the others can be retired. It is done once
    /// for each start, as members that differ on the first secret would undo each other's change.
    pub async fn follow_secret(&mut self) -> Result<(), String> {
        self.log_in().await?;
        if self.token.is_some() && !self.passwords[0].is_from_first_secret {
            let change = json!({"name": ACCOUNT, "password": self.newest});
            self.change("auth/user/changepw", change).await?;
        }
        Ok(())
    }

    /// Makes the two accounts where they are missing, and turns authentication on.
    pub async fn secure(&mut self, root_password: &str) -> Result<(), String> {
        let is_off = match self.log_in().await {
            Ok(()) if self.token.is_some() => return self.follow_secret().await,
            Ok(()) => true,
            Err(error) if is_locked_out(&error) => false,
            Err(error) => return Err(error),
        };
        let as_root = self.log_in_as("root", root_password).await;
        as_root.map_err(|why| format!("ETCD_ROOT_PASSWORD does not open this data: {why}"))?;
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
                Err(error) if !error.contains("already exists") => {
                    return Err(format!("{path}: {error}"));
                }
                _ => {}
            }
        }
        self.token = None;
        Ok(())
    }

    /// With authentication off, it succeeds and leaves no token.
    async fn log_in_as(&mut self, name: &str, password: &str) -> Result<(), String> {
        self.token = None;
        let login = json!({"name": name, "password": password});
        match self.send("auth/authenticate", &login, timing::STATEMENT).await {
            Ok(answer) => self.token = answer["token"].as_str().map(str::to_owned),
            Err(error) if error.contains("authentication is not enabled") => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn send(&self, path: &str, body: &Value, limit: Duration) -> Result<Value, String> {
        let mut request = self.client.post(format!("http://{}/v3/{path}", self.address));
        // Without this, a request to a member that has no leader would wait for its time-out.
        if path == "auth/authenticate" {
            request = request.header("grpc-metadata-hasleader", "true");
        }
        if let Some(token) = &self.token {
            request = request.header("authorization", token);
        }
        let (status, answer) = exchange(request.body(body.to_string()), limit).await?;
        let answer: Value =
            serde_json::from_slice(&answer).map_err(|_| format!("etcd answers {status}"))?;
        if status.is_success() {
            Ok(answer)
        } else {
            Err(answer["message"].as_str().unwrap_or(status.as_str()).into())
        }
    }
}

async fn exchange(
    request: RequestBuilder,
    limit: Duration,
) -> Result<(reqwest::StatusCode, Vec<u8>), String> {
    let response = request.timeout(limit).send().await.map_err(|_| NO_ANSWER)?;
    let status = response.status();
    let body = http::body(response, LARGEST_ANSWER).await.map_err(|_| NO_ANSWER)?;
    Ok((status, body.ok_or("etcd's answer is too large")?))
}
