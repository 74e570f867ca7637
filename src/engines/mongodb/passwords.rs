//! The root account's password. Its note is in the collection `admin.slotinit_passwords`.

use async_trait::async_trait;
use bson::{RawDocumentBuf, rawdoc};

use super::first_data::{NAME, PASSWORD};
use super::wire::{Client, each};
use crate::core::timing;
use crate::engines::support::passwords::{Accounts, Password};
use crate::engines::support::variables;
use crate::error::EngineError;

const NOTES: &str = "slotinit_passwords";

pub(super) fn read() -> Result<Vec<Password>, EngineError> {
    let text = variables::get(PASSWORD)?;
    Ok(variables::get(NAME)?.map(|account| Password { account, text }).into_iter().collect())
}

pub(super) struct MongoAccounts(pub Client);

impl MongoAccounts {
    async fn call(&self, command: RawDocumentBuf) -> Result<RawDocumentBuf, EngineError> {
        self.0.another().call("admin", command, timing::STATEMENT).await
    }
}

#[async_trait]
impl Accounts for MongoAccounts {
    async fn note(&mut self, account: &str) -> Result<Option<String>, EngineError> {
        let answer = self.call(rawdoc! {"find": NOTES, "filter": {"_id": account}}).await?;
        let cursor = answer.get_document("cursor").map_err(EngineError::failed)?;
        let found = each(cursor, "firstBatch").next().map(|it| it.get_str("note").map(Into::into));
        found.transpose().map_err(EngineError::failed)
    }

    async fn keep_note(&mut self, account: &str, note: &str) -> Result<(), EngineError> {
        let change = rawdoc! {
            "findAndModify": NOTES, "query": {"_id": account}, "update": {"note": note}, "upsert": true,
        };
        self.call(change).await.map(drop)
    }

    async fn set_password(&mut self, account: &str, text: &str) -> Result<bool, EngineError> {
        match self.call(rawdoc! {"updateUser": account, "pwd": text}).await {
            Err(EngineError::Refused { code, .. }) if code == "UserNotFound" => Ok(false),
            done => done.map(|_| true),
        }
    }
}
