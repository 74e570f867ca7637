//! The administrator's password. Its note is a global parameter, and so is part of the definitions.

use async_trait::async_trait;

use super::node::{Request, Socket};
use super::{PASSWORD, USER};
use crate::core::timing;
use crate::engines::support::passwords::{Accounts, Password};
use crate::engines::support::variables;
use crate::error::EngineError;

/// `configured` is the account that a first start makes, unless a variable names another.
pub(super) fn read(configured: &str) -> Result<Vec<Password>, EngineError> {
    let account = variables::get(USER)?.unwrap_or(configured.into());
    Ok(vec![Password { account, text: variables::get(PASSWORD)? }])
}

#[async_trait]
impl Accounts for Socket {
    async fn note(&mut self, account: &str) -> Result<Option<String>, EngineError> {
        self.ask(Request::Note { account: account.into() }, timing::STATEMENT).await
    }

    async fn keep_note(&mut self, account: &str, note: &str) -> Result<(), EngineError> {
        let request = Request::KeepNote { account: account.into(), note: note.into() };
        self.tell(request, timing::STATEMENT).await
    }

    async fn set_password(&mut self, account: &str, text: &str) -> Result<bool, EngineError> {
        let request = Request::SetPassword { account: account.into(), password: text.into() };
        self.ask(request, timing::STATEMENT).await
    }
}
