//! The official image's variables for the first accounts and database, as SQL.

use std::collections::BTreeMap;
use std::process::Command;

use super::server::new_password;
use super::sql::{name, text};
use crate::config::table::tidy;
use crate::engines::support::variables::{self, lookup, parse_flag};
use crate::error::EngineError;

const PREFIXES: [&str; 2] = ["MARIADB_", "MYSQL_"];
const PASSWORDS: [&str; 6] = [
    "ROOT_PASSWORD",
    "ROOT_PASSWORD_HASH",
    "PASSWORD",
    "PASSWORD_HASH",
    "REPLICATION_PASSWORD",
    "REPLICATION_PASSWORD_HASH",
];
const OTHERS: [&str; 6] =
    ["ROOT_HOST", "DATABASE", "USER", "USER_HOST", "REPLICATION_USER", "MASTER_HOST"];
/// Each is kept only if it says yes.
const FLAGS: [&str; 5] = [
    "ALLOW_EMPTY_ROOT_PASSWORD",
    "ALLOW_EMPTY_PASSWORD",
    "RANDOM_ROOT_PASSWORD",
    "INITDB_SKIP_TZINFO",
    "MYSQL_LOCALHOST_USER",
];

/// The values that are not empty, by name without the prefix.
/// It has no `Debug`, so that no password can reach a log.
pub(super) struct Accounts(BTreeMap<&'static str, String>);

impl Accounts {
    pub fn read(
        variable: impl Fn(&str) -> Result<Option<String>, EngineError>,
    ) -> Result<Self, EngineError> {
        let mut values = BTreeMap::new();
        for key in PASSWORDS.into_iter().chain(OTHERS).chain(FLAGS) {
            let [new, old] = PREFIXES.map(|prefix| lookup(&format!("{prefix}{key}"), &variable));
            if let Some(value) = new?.or(old?)
                && (!FLAGS.contains(&key)
                    || parse_flag(&format!("MARIADB_{key}"), &value)? == Some(true))
            {
                values.insert(key, value);
            }
        }
        values.insert("MYSQL_LOCALHOST_GRANTS", privileges("MYSQL_LOCALHOST_GRANTS", &variable)?);
        let mut this = Self(values);
        this.check()?;
        if this.has("RANDOM_ROOT_PASSWORD") {
            this.0.insert("ROOT_PASSWORD", new_password());
        }
        if this.has("USER") != this.has_password("PASSWORD") {
            log::warn!("no user is made, as that needs both MARIADB_USER and MARIADB_PASSWORD");
            this.0.remove("USER");
        }
        Ok(this)
    }

    fn check(&self) -> Result<(), EngineError> {
        let without_one =
            ["ALLOW_EMPTY_ROOT_PASSWORD", "ALLOW_EMPTY_PASSWORD", "RANDOM_ROOT_PASSWORD"];
        let conflicts = [
            ("ROOT_PASSWORD_HASH", "ROOT_PASSWORD"),
            ("ROOT_PASSWORD_HASH", "RANDOM_ROOT_PASSWORD"),
            ("PASSWORD_HASH", "PASSWORD"),
        ];
        if self.has("MASTER_HOST") {
            Err(EngineError::Config("MARIADB_MASTER_HOST would make every member a replica of that server. Unset it, and \
                 run CHANGE MASTER on one member"
                .into()))
        } else if !self.has_password("ROOT_PASSWORD")
            && !without_one.iter().any(|key| self.has(key))
        {
            Err(EngineError::Config(
                "the first start needs a root password. Set MARIADB_ROOT_PASSWORD_FILE or \
                 MARIADB_ROOT_PASSWORD, and deploy again"
                    .into(),
            ))
        } else if let Some((one, other)) =
            conflicts.iter().find(|(a, b)| self.has(a) && self.has(b))
        {
            Err(EngineError::Config(format!(
                "both MARIADB_{one} and MARIADB_{other} are set. Unset one"
            )))
        } else if self.has("REPLICATION_USER") && !self.has_password("REPLICATION_PASSWORD") {
            Err(EngineError::Config(
                "MARIADB_REPLICATION_USER needs a password. Set MARIADB_REPLICATION_PASSWORD"
                    .into(),
            ))
        } else {
            Ok(())
        }
    }

    fn has_password(&self, key: &str) -> bool {
        self.has(key) || self.has(&format!("{key}_HASH"))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// Returns each statement with what it does, for an error message that must not show the statement.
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
        if self.has("REPLICATION_USER") {
            let user = format!("{}@'%'", text(self.get("REPLICATION_USER")));
            let identified = self.identified("REPLICATION_PASSWORD");
            steps.push((
                "make MARIADB_REPLICATION_USER",
                format!(
                    "CREATE USER {user} {identified}; GRANT REPLICATION SLAVE ON *.* TO {user}"
                ),
            ));
        }
        if self.has("MYSQL_LOCALHOST_USER") {
            let grants = self.get("MYSQL_LOCALHOST_GRANTS");
            steps.push(("make the account of MARIADB_MYSQL_LOCALHOST_USER", format!(
                "CREATE USER mysql@localhost IDENTIFIED VIA unix_socket; GRANT {grants} ON *.* TO mysql@localhost"
            )));
        }
        steps
    }

    /// The scripts could not have logged in with only a hash.
    pub fn after_scripts(&self) -> Vec<(&'static str, String)> {
        if !self.has("ROOT_PASSWORD_HASH") {
            return Vec::new();
        }
        let statement = format!("ALTER USER root@localhost {}", self.identified("ROOT_PASSWORD"));
        vec![("set MARIADB_ROOT_PASSWORD_HASH", statement)]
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

pub(super) fn may_upgrade() -> Result<bool, EngineError> {
    Ok(variables::flag("MARIADB_AUTO_UPGRADE")?.unwrap_or(true))
}

/// A variable that lists privileges, and so cannot be quoted.
pub(super) fn privileges(
    key: &str,
    variable: impl Fn(&str) -> Result<Option<String>, EngineError>,
) -> Result<String, EngineError> {
    let value = lookup(&format!("MARIADB_{key}"), variable)?.unwrap_or("USAGE".into());
    let value = tidy(&value);
    if value.chars().all(|c| c.is_ascii_alphabetic() || " ,_".contains(c)) {
        Ok(value.into())
    } else {
        Err(EngineError::Config(format!(
            "MARIADB_{key} must list privileges with commas, as in PROCESS, RELOAD"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Accounts, EngineError> {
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
    fn no_means_no() {
        assert!(read(&[("MARIADB_ALLOW_EMPTY_ROOT_PASSWORD", "no")]).is_err());
        assert!(read(&[("MYSQL_ALLOW_EMPTY_PASSWORD", "\"Yes\"")]).is_ok());
        let given =
            read(&[("MARIADB_RANDOM_ROOT_PASSWORD", "no"), ("MARIADB_ROOT_PASSWORD", "mine")]);
        assert_eq!(given.unwrap().get("ROOT_PASSWORD"), "mine");
    }

    #[test]
    fn a_fault_names_its_variable() {
        let fault = |variables| read(variables).err().unwrap().to_string();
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
