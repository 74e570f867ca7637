//! The official image's variables for the first accounts and database, as SQL.

use std::collections::BTreeMap;
use std::process::Command;

use super::sql::{name, text};
use crate::drivers::variables::lookup;
use crate::random;

const PREFIXES: [&str; 2] = ["MARIADB_", "MYSQL_"];
const PASSWORDS: [&str; 4] = ["ROOT_PASSWORD", "ROOT_PASSWORD_HASH", "PASSWORD", "PASSWORD_HASH"];
const OTHERS: [&str; 8] = [
    "ROOT_HOST",
    "DATABASE",
    "USER",
    "USER_HOST",
    "ALLOW_EMPTY_ROOT_PASSWORD",
    "ALLOW_EMPTY_PASSWORD",
    "RANDOM_ROOT_PASSWORD",
    "INITDB_SKIP_TZINFO",
];
const UNSUPPORTED: [&str; 3] = ["MASTER_HOST", "REPLICATION_USER", "MYSQL_LOCALHOST_USER"];

/// The values that are not empty, by name without the prefix. It has no `Debug` on purpose.
pub(super) struct Accounts(BTreeMap<&'static str, String>);

impl Accounts {
    pub fn read(variable: impl Fn(&str) -> Result<Option<String>, String>) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        for key in PASSWORDS.into_iter().chain(OTHERS).chain(UNSUPPORTED) {
            let [new, old] = PREFIXES.map(|prefix| lookup(&format!("{prefix}{key}"), &variable));
            values.extend(new?.or(old?).map(|value| (key, value)));
        }
        let mut this = Self(values);
        if let Some(key) = UNSUPPORTED.into_iter().find(|key| this.has(key)) {
            return Err(format!(
                "MARIADB_{key} is not supported. Unset it, and use a script in /docker-entrypoint-initdb.d"
            ));
        }
        let choices = [
            "ROOT_PASSWORD",
            "ROOT_PASSWORD_HASH",
            "ALLOW_EMPTY_ROOT_PASSWORD",
            "ALLOW_EMPTY_PASSWORD",
            "RANDOM_ROOT_PASSWORD",
        ];
        if !choices.into_iter().any(|key| this.has(key)) {
            return Err(
                "the first start needs a root password. Set MARIADB_ROOT_PASSWORD_FILE or \
                        MARIADB_ROOT_PASSWORD, and deploy again"
                    .into(),
            );
        }
        if this.has("RANDOM_ROOT_PASSWORD") {
            this.0.insert("ROOT_PASSWORD", format!("Aa1-{}", random::text()));
            this.0.remove("ROOT_PASSWORD_HASH");
        }
        if this.has("USER") != (this.has("PASSWORD") || this.has("PASSWORD_HASH")) {
            tracing::warn!("no user is made, as that needs both MARIADB_USER and MARIADB_PASSWORD");
            this.0.remove("USER");
        }
        Ok(this)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// Each with what it does, for an error message that must not show the statement.
    pub fn before_scripts(&self) -> Vec<(&'static str, String)> {
        let others = "DELETE FROM mysql.global_priv WHERE user IN ('root', '') AND (user, host) != ('root', 'localhost')";
        let mut steps = vec![
            (
                "remove the accounts without a password",
                format!(
                    "{others}; DELETE FROM mysql.proxies_priv WHERE host != 'localhost'; FLUSH PRIVILEGES"
                ),
            ),
            (
                "set the root password",
                format!(
                    "ALTER USER root@localhost IDENTIFIED BY {}",
                    text(self.get("ROOT_PASSWORD"))
                ),
            ),
        ];
        if self.get("ROOT_HOST") != "localhost" {
            let root = self.account("root", "ROOT_HOST");
            let identified = self.identified("ROOT_PASSWORD");
            steps.push(("make the account of MARIADB_ROOT_HOST", format!(
                "CREATE USER {root} {identified}; GRANT ALL ON *.* TO {root} WITH GRANT OPTION; \
                 GRANT PROXY ON ''@'%' TO {root} WITH GRANT OPTION"
            )));
        }
        let database = self.get("DATABASE");
        if self.has("DATABASE") {
            steps.push((
                "make MARIADB_DATABASE",
                format!("CREATE DATABASE IF NOT EXISTS {}", name(database)),
            ));
        }
        if self.has("USER") {
            let user = self.account(self.get("USER"), "USER_HOST");
            steps.push((
                "make MARIADB_USER",
                format!("CREATE USER {user} {}", self.identified("PASSWORD")),
            ));
            if self.has("DATABASE") {
                // In a grant, a database's name is a pattern.
                let exact = database.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
                steps.push((
                    "give MARIADB_USER its database",
                    format!("GRANT ALL ON {}.* TO {user}", name(&exact)),
                ));
            }
        }
        steps
    }

    /// The scripts could not have logged in with only a hash.
    pub fn after_scripts(&self) -> Vec<(&'static str, String)> {
        let step = (
            "set MARIADB_ROOT_PASSWORD_HASH",
            format!("ALTER USER root@localhost {}", self.identified("ROOT_PASSWORD")),
        );
        self.has("ROOT_PASSWORD_HASH").then_some(step).into_iter().collect()
    }

    /// Init scripts see each value under both names, also one that came from a file.
    pub fn export(&self, command: &mut Command) {
        for (prefix, (key, value)) in
            PREFIXES.iter().flat_map(|prefix| self.0.iter().map(move |entry| (prefix, entry)))
        {
            command.env(format!("{prefix}{key}"), value).env_remove(format!("{prefix}{key}_FILE"));
        }
    }

    fn account(&self, user: &str, host_key: &str) -> String {
        format!("{}@{}", text(user), text(self.0.get(host_key).map_or("%", String::as_str)))
    }

    fn identified(&self, key: &str) -> String {
        match self.0.get(format!("{key}_HASH").as_str()) {
            Some(hash) => format!("IDENTIFIED BY PASSWORD {}", text(hash)),
            None => format!("IDENTIFIED BY {}", text(self.get(key))),
        }
    }
}

pub(super) fn hide_passwords(command: &mut Command) {
    for prefix in PREFIXES {
        for key in PASSWORDS {
            command.env_remove(format!("{prefix}{key}"));
        }
    }
}

pub(super) fn may_upgrade() -> bool {
    std::env::var_os("MARIADB_AUTO_UPGRADE").is_none_or(|value| value != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Accounts, String> {
        Accounts::read(|name| {
            Ok(variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
        })
    }

    #[test]
    fn the_new_name_wins_and_a_file_loses_its_line_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, " pass word \r\n").unwrap();
        let path = file.path().to_str().unwrap();
        let variables = [
            ("MYSQL_ROOT_PASSWORD_FILE", path),
            ("MYSQL_DATABASE", "old"),
            ("MARIADB_DATABASE", "new"),
        ];
        let accounts = read(&variables).unwrap();
        assert_eq!(
            (accounts.get("ROOT_PASSWORD"), accounts.get("DATABASE")),
            (" pass word ", "new")
        );
    }

    #[test]
    fn a_fault_names_its_variable() {
        let fault = |variables| read(variables).err().unwrap();
        assert!(fault(&[("MARIADB_ROOT_PASSWORD", "")]).contains("needs a root password"));
        assert!(
            fault(&[("MARIADB_ROOT_PASSWORD_FILE", "/absent")])
                .contains("MARIADB_ROOT_PASSWORD_FILE: cannot read")
        );
        assert!(
            fault(&[("MYSQL_USER", "a"), ("MYSQL_USER_FILE", "b")]).contains("both MYSQL_USER and")
        );
    }
}
