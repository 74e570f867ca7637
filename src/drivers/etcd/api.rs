//! etcd's JSON gateway on loopback, and slotinit's own account in it.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::peers::http;
use crate::settings::secret::Secrets;
use crate::timing;

const ACCOUNT: &str = "slotinit";
const LARGEST_ANSWER: usize = 1 << 20;

/// The gateway leaves out what is zero or false, and gives 64-bit numbers as text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub header: Header,
    pub leader: String,
    pub raft_term: String,
    pub raft_index: String,
    pub raft_applied_index: String,
    pub is_learner: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    pub member_id: String,
    pub revision: String,
}

#[derive(Deserialize)]
pub(super) struct Members {
    pub members: Vec<Member>,
}

#[derive(Deserialize)]
pub(super) struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

pub(super) struct Api {
    client: reqwest::Client,
    port: u16,
    /// One for each of the cluster's secrets.
    passwords: Vec<String>,
    token: Option<String>,
}

impl Api {
    pub fn new(port: u16, secrets: &Secrets) -> Result<Self, Failure> {
        let client = http::client()?;
        let passwords = secrets.keys("slotinit etcd account").iter().map(hex::encode).collect();
        Ok(Self { client, port, passwords, token: None })
    }

    /// Logs in if it has to.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: Value,
    ) -> Result<T, String> {
        let needs_login = |error: &String| {
            ["user name is empty", "auth token", "auth store"]
                .iter()
                .any(|words| error.contains(words))
        };
        let answer = match self.send(path, &body).await {
            Err(error) if needs_login(&error) => {
                self.log_in().await?;
                self.send(path, &body).await
            }
            answer => answer,
        };
        serde_json::from_value(answer?).map_err(|error| format!("{path}: {error}"))
    }

    /// Also moves the account on to the first secret, so that the others can be retired.
    pub async fn log_in(&mut self) -> Result<(), String> {
        let mut refusal = String::new();
        for (index, password) in self.passwords.clone().iter().enumerate() {
            match self.log_in_as(ACCOUNT, password).await {
                Ok(()) if index > 0 => {
                    let first = self.passwords[0].clone();
                    self.send("auth/user/changepw", &json!({"name": ACCOUNT, "password": first}))
                        .await?;
                    return self.log_in_as(ACCOUNT, &first).await;
                }
                Ok(()) => return Ok(()),
                Err(error) => refusal = error,
            }
        }
        Err(format!("cannot log in as {ACCOUNT}: {refusal}"))
    }

    /// Makes the two accounts where they are missing, and turns authentication on.
    pub async fn secure(&mut self, root_password: &str) -> Result<(), String> {
        let was_on = self.log_in().await.map(|()| self.token.is_some());
        if was_on == Ok(true) {
            return Ok(());
        }
        let as_root = self.log_in_as("root", root_password).await;
        as_root.map_err(|why| format!("ETCD_ROOT_PASSWORD does not open this data: {why}"))?;
        let mut steps = vec![("auth/role/add", json!({"name": "root"}))];
        for (name, password) in [("root", root_password), (ACCOUNT, &self.passwords[0])] {
            steps.push(("auth/user/add", json!({"name": name, "password": password})));
            steps.push(("auth/user/grant", json!({"user": name, "role": "root"})));
        }
        steps.push(("auth/user/changepw", json!({"name": ACCOUNT, "password": self.passwords[0]})));
        if was_on.is_ok() {
            steps.push(("auth/user/changepw", json!({"name": "root", "password": root_password})));
            steps.push(("auth/enable", json!({})));
        }
        for (path, body) in steps {
            match self.send(path, &body).await {
                Err(error) if !error.contains("already exists") => {
                    return Err(format!("{path}: {error}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// With authentication off, it succeeds and leaves no token.
    async fn log_in_as(&mut self, name: &str, password: &str) -> Result<(), String> {
        self.token = None;
        match self.send("auth/authenticate", &json!({"name": name, "password": password})).await {
            Ok(answer) => self.token = answer["token"].as_str().map(str::to_owned),
            Err(error) if error.contains("authentication is not enabled") => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn send(&self, path: &str, body: &Value) -> Result<Value, String> {
        let is_look = path.ends_with("status") || path.ends_with("list");
        let mut request = self.client.post(format!("http://127.0.0.1:{}/v3/{path}", self.port));
        if let Some(token) = &self.token {
            request = request.header("authorization", token);
        }
        let exchange = async {
            let limit = if is_look { timing::PROBE } else { timing::STATEMENT };
            let response = request.timeout(limit).body(body.to_string()).send().await?;
            reqwest::Result::Ok((response.status(), http::body(response, LARGEST_ANSWER).await?))
        };
        let (status, answer) = exchange.await.map_err(|_| "etcd does not answer")?;
        let answer: Value = serde_json::from_slice(&answer.unwrap_or_default())
            .map_err(|_| format!("etcd answers {status}"))?;
        if status.is_success() {
            Ok(answer)
        } else {
            Err(answer["message"].as_str().unwrap_or(status.as_str()).into())
        }
    }
}
