//! The superuser's password. Its note is in the table `passwords` of slotinit's own database.

use std::path::PathBuf;

use async_trait::async_trait;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password;

use super::wire::{Client, Row};
use crate::core::timing;
use crate::engines::support::passwords::{Accounts, Password};
use crate::engines::support::variables;
use crate::error::EngineError;

const TABLE: &str = "SET client_min_messages = warning; \
    CREATE TABLE IF NOT EXISTS public.passwords (account text PRIMARY KEY, note text)";

pub(super) fn read() -> Result<Vec<Password>, EngineError> {
    let account = variables::get("POSTGRES_USER")?.unwrap_or("postgres".into());
    Ok(vec![Password { account, text: variables::get("POSTGRES_PASSWORD")? }])
}

/// It has the server's socket.
pub(super) struct PostgresAccounts(pub PathBuf);

impl PostgresAccounts {
    /// It is seldom needed, so it keeps none of the clients' connections.
    async fn run(&self, sql: &str) -> Result<Option<Row>, EngineError> {
        Ok(Client::new(self.0.clone()).rows_within(sql, timing::STATEMENT).await?.pop())
    }
}

#[async_trait]
impl Accounts for PostgresAccounts {
    async fn note(&mut self, account: &str) -> Result<Option<String>, EngineError> {
        let account = escape_literal(account);
        let sql = format!("{TABLE}; SELECT note FROM public.passwords WHERE account = {account}");
        self.run(&sql).await?.map(|row| row.value(0)).transpose()
    }

    async fn keep_note(&mut self, account: &str, note: &str) -> Result<(), EngineError> {
        let sql = format!(
            "INSERT INTO public.passwords VALUES ({}, {}) \
             ON CONFLICT (account) DO UPDATE SET note = excluded.note",
            escape_literal(account),
            escape_literal(note)
        );
        self.run(&sql).await.map(drop)
    }

    /// The server is given only a hash, of the kind that its settings ask for.
    async fn set_password(&mut self, account: &str, text: &str) -> Result<bool, EngineError> {
        let sql = format!(
            "SELECT current_setting('password_encryption') = 'md5' FROM pg_roles WHERE rolname = {}",
            escape_literal(account)
        );
        let Some(wants_md5) = self.run(&sql).await? else { return Ok(false) };
        let hash = if wants_md5.is_true(0)? {
            password::md5(text.as_bytes(), account)
        } else {
            password::scram_sha_256(text.as_bytes())
        };
        let role = escape_identifier(account);
        self.run(&format!("ALTER ROLE {role} PASSWORD {}", escape_literal(&hash)))
            .await
            .map(|_| true)
    }
}
