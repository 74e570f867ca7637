//! Root's password. Its note is the name of an empty role, since every key is the clients'.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::api::Api;
use super::options;
use crate::engines::support::passwords::{Accounts, Password};
use crate::engines::support::variables;
use crate::error::EngineError;

const ROLE: &str = "slotinit-password-";

pub(super) fn read() -> Result<Vec<Password>, EngineError> {
    Ok(vec![Password { account: "root".into(), text: variables::get(options::HIDDEN[0])? }])
}

pub(super) struct EtcdAccounts(pub Api);

impl EtcdAccounts {
    /// `kind` is `role` or `user`.
    async fn list(&mut self, kind: &str) -> Result<Vec<String>, EngineError> {
        let answer = self.0.change(&format!("auth/{kind}/list"), json!({})).await?;
        let names = answer[format!("{kind}s")].as_array().into_iter().flatten();
        Ok(names.filter_map(Value::as_str).map(Into::into).collect())
    }

    async fn notes(&mut self) -> Result<Vec<String>, EngineError> {
        let roles = self.list("role").await?;
        Ok(roles.iter().filter_map(|role| role.strip_prefix(ROLE)).map(Into::into).collect())
    }
}

#[async_trait]
impl Accounts for EtcdAccounts {
    /// A change that was cut short has left two. Joined, they fit no password, so it is made again.
    async fn note(&mut self, _: &str) -> Result<Option<String>, EngineError> {
        Ok(Some(self.notes().await?.concat()).filter(|note| !note.is_empty()))
    }

    async fn keep_note(&mut self, _: &str, note: &str) -> Result<(), EngineError> {
        let earlier = self.notes().await?;
        self.0.change("auth/role/add", json!({"name": format!("{ROLE}{note}")})).await?;
        for note in earlier {
            self.0.change("auth/role/delete", json!({"role": format!("{ROLE}{note}")})).await?;
        }
        Ok(())
    }

    /// A cluster that has run without accounts gets them now.
    async fn set_password(&mut self, account: &str, text: &str) -> Result<bool, EngineError> {
        if self.list("user").await?.iter().any(|user| user == account) {
            self.0.change("auth/user/changepw", json!({"name": account, "password": text})).await?;
        } else {
            self.0.secure(text).await?;
        }
        Ok(true)
    }
}
