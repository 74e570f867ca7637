//! The passwords of root and of the application's account. Their notes are in `mysql.slotinit_passwords`.

use async_trait::async_trait;

use super::server::Server;
use super::sql::{Session, text};
use crate::core::timing;
use crate::engines::support::passwords::{Accounts, Password};
use crate::engines::support::variables;
use crate::error::EngineError;

const TABLE: &str = "CREATE TABLE IF NOT EXISTS mysql.slotinit_passwords \
    (account VARBINARY(700) PRIMARY KEY, note VARCHAR(100)) ENGINE=InnoDB";
const NO_SUCH_TABLE: &str = "1146";
const NO_SUCH_ACCOUNT: &str = "1133";

/// Each account is named as in SQL, and its text is what follows `SET PASSWORD FOR account =`.
pub(super) fn read() -> Result<Vec<Password>, EngineError> {
    let get = |key: &str| {
        Ok::<_, EngineError>(
            variables::get(&format!("MARIADB_{key}"))?.or(variables::get(&format!("MYSQL_{key}"))?),
        )
    };
    let value = |key: &str| {
        let hash = get(&format!("{key}_HASH"))?.map(|hash| text(&hash));
        Ok::<_, EngineError>(hash.or(get(key)?.map(|plain| format!("PASSWORD({})", text(&plain)))))
    };
    let account = |user: &str, host: Option<String>| {
        format!("{}@{}", text(user), text(host.as_deref().unwrap_or("%")))
    };
    let is_random = ["MARIADB", "MYSQL"]
        .map(|prefix| variables::flag(&format!("{prefix}_RANDOM_ROOT_PASSWORD")))
        .contains(&Ok(Some(true)));
    let of_root = value("ROOT_PASSWORD")?.filter(|_| !is_random);
    let mut roots =
        vec![account("root", Some("localhost".into())), account("root", get("ROOT_HOST")?)];
    roots.dedup();
    let mut all: Vec<Password> =
        roots.into_iter().map(|account| Password { account, text: of_root.clone() }).collect();
    if let Some(user) = get("USER")? {
        all.push(Password { account: account(&user, get("USER_HOST")?), text: value("PASSWORD")? });
    }
    Ok(all)
}

pub(super) struct GaleraAccounts(Session);

impl GaleraAccounts {
    pub fn new(server: &Server) -> Self {
        Self(
            server.session("SET wsrep_sync_wait=1, sql_log_bin=1, sql_log_off=1, slow_query_log=0"),
        )
    }

    /// It is seldom needed, so it keeps none of the clients' connections.
    async fn run(&mut self, statement: &str) -> Result<Vec<String>, EngineError> {
        let rows = self.0.rows(statement, timing::ACTION).await;
        self.0.close();
        Ok(rows?.into_iter().map(|(text,)| text).collect())
    }
}

#[async_trait]
impl Accounts for GaleraAccounts {
    async fn note(&mut self, account: &str) -> Result<Option<String>, EngineError> {
        let query =
            format!("SELECT note FROM mysql.slotinit_passwords WHERE account = {}", text(account));
        match self.run(&query).await {
            Err(EngineError::Refused { code, .. }) if code == NO_SUCH_TABLE => {
                self.run(TABLE).await.map(|_| None)
            }
            rows => Ok(rows?.pop()),
        }
    }

    async fn keep_note(&mut self, account: &str, note: &str) -> Result<(), EngineError> {
        let values = format!("({}, {})", text(account), text(note));
        self.run(&format!("REPLACE INTO mysql.slotinit_passwords VALUES {values}")).await.map(drop)
    }

    /// Unlike `ALTER USER`, this keeps the account's other ways to log in, and replicates only a hash.
    async fn set_password(&mut self, account: &str, value: &str) -> Result<bool, EngineError> {
        match self.run(&format!("SET PASSWORD FOR {account} = {value}")).await {
            Err(EngineError::Refused { code, .. }) if code == NO_SUCH_ACCOUNT => Ok(false),
            done => done.map(|_| true),
        }
    }
}
