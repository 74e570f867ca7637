//! The clients' accounts, from the password's variable and from the user's settings.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::config::ACCOUNT;
use super::grammar::Directive;
use crate::error::EngineError;

const EVERYTHING: &str = "~* &* +@all";
/// With these a client could hold up or undo the barriers, or make an account that only one member
/// has. The user's other accounts keep them.
const FOR_ADMINISTRATORS: &str = "-config|rewrite -acl|setuser -acl|deluser -acl|load -acl|save \
    -replicaof -slaveof -failover -debug -client|pause";

/// What the user has said of accounts.
/// It has no `Debug`, so that no password can reach a log.
#[derive(Default)]
pub(super) struct AccountSettings {
    /// From the variable.
    pub password: Option<String>,
    pub allows_empty: bool,
    pub requirepass: Option<Directive>,
    pub users: Vec<Directive>,
    /// Each `rename-command` that disables a command which the members need.
    pub disabled: Vec<Directive>,
}

pub(super) struct Accounts {
    /// A `user` line for each account of the server.
    pub users: Vec<Directive>,
    /// The account `default` may lack a right that another has.
    limits_default: bool,
    /// Sentinel's clients log in as `default` does.
    pub of_sentinel: Credentials,
}

impl Accounts {
    /// The `user` lines with which the server starts.
    ///
    /// Valkey replays a transaction from its log with the rights of `default`, and drops one that
    /// exceeds them. So until the log is loaded, that account has every right, and nobody can use it.
    pub fn at_start(&self) -> Vec<Directive> {
        let shut = |user: &Directive| {
            if self.limits_default && is_named(user, "default") {
                default_account("off")
            } else {
                user.clone()
            }
        };
        self.users.iter().map(shut).collect()
    }

    /// The command that then gives `default` the user's rules.
    pub fn once_loaded(&self) -> Option<Vec<Vec<u8>>> {
        if !self.limits_default {
            return None;
        }
        let default = self.users.iter().find(|user| is_named(user, "default"))?;
        let head = ["ACL", "SETUSER", "default", "reset"].map(Vec::from);
        Some([&head, &default.values[1..]].concat())
    }
}

/// How an account logs in, once the server has applied its rules in order.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    is_on: bool,
    takes_any_password: bool,
    hashes: BTreeSet<String>,
}

impl AccountSettings {
    pub fn resolve(mut self) -> Result<Accounts, EngineError> {
        if let Some(ours) = self.users.iter().find(|user| is_named(user, ACCOUNT)) {
            return Err(ours.refuse("slotinit logs in under this name. Take the line out"));
        }
        let own_rules = self.users.iter().position(|user| is_named(user, "default"));
        let index = own_rules.unwrap_or_else(|| {
            self.users.push(default_account("on nopass"));
            self.users.len() - 1
        });
        let password = self.password()?;
        let default = &mut self.users[index];
        let login = Credentials::of(default);
        match password {
            Some(hash) if login.hashes.is_empty() => default.values.push(hash.into()),
            Some(hash) if !login.hashes.contains(&hash) => {
                return Err(default.refuse(
                    "this line lacks the password that VALKEY_PASSWORD or `requirepass` gives. Keep only one of them",
                ));
            }
            None if login.is_open() && !self.allows_empty => {
                return Err(EngineError::Config("no password is set. Set VALKEY_PASSWORD_FILE, or `requirepass` in the config file, or ALLOW_EMPTY_PASSWORD=yes to let anyone in".into()));
            }
            _ => {}
        }
        if !self.users.iter().map(Credentials::of).any(|login| login.is_possible()) {
            return Err(self.users[index]
                .refuse("no client could log in. Give an account `on` and a password"));
        }
        let of_sentinel = Credentials::of(&self.users[index]);
        for disabled in &self.disabled {
            self.users.iter_mut().try_for_each(|user| forbid(user, disabled))?;
        }
        self.users[index].values.extend(FOR_ADMINISTRATORS.split_whitespace().map(Vec::from));
        let limits_default = own_rules.is_some() || !self.disabled.is_empty();
        Ok(Accounts { users: self.users, limits_default, of_sentinel })
    }

    /// The hash of the one password that the variable and `requirepass` give.
    fn password(&self) -> Result<Option<String>, EngineError> {
        let variable = self.password.as_ref().map(|password| hashed(password.as_bytes()));
        let Some(requirepass) = &self.requirepass else { return Ok(variable) };
        match (variable, requirepass.only_value()?) {
            (variable, []) => Ok(variable),
            (Some(variable), password) if variable != hashed(password) => Err(requirepass
                .refuse("`requirepass` differs from VALKEY_PASSWORD or REDIS_PASSWORD. Keep only the one that clients use")),
            (_, password) => Ok(Some(hashed(password))),
        }
    }
}

/// Takes a command from an account, and also the one command that could give it back.
fn forbid(user: &mut Directive, disabled: &Directive) -> Result<(), EngineError> {
    if user.values.iter().any(|rule| rule.starts_with(b"(")) {
        return Err(disabled.refuse(&format!(
            "the members need this command, and a selector ({}) keeps slotinit from forbidding it to clients. Forbid it in each account's rules instead",
            user.place
        )));
    }
    user.values.extend([[b"-", &disabled.values[0][..]].concat(), "-acl|setuser".into()]);
    Ok(())
}

fn default_account(login: &str) -> Directive {
    let words = format!("default {login} {EVERYTHING}");
    let words: Vec<&[u8]> = words.split(' ').map(str::as_bytes).collect();
    Directive::new("the account default", "user", &words)
}

fn is_named(user: &Directive, name: &str) -> bool {
    user.values.first().is_some_and(|first| first == name.as_bytes())
}

impl Credentials {
    fn of(user: &Directive) -> Self {
        let mut login = Self::default();
        for rule in user.values.iter().skip(1) {
            let hash = || format!("#{}", String::from_utf8_lossy(&rule[1..]));
            match &rule.to_ascii_lowercase()[..] {
                b"on" => login.is_on = true,
                b"off" => login.is_on = false,
                b"reset" => login = Self::default(),
                b"nopass" => {
                    login.takes_any_password = true;
                    login.hashes = BTreeSet::new();
                }
                b"resetpass" => {
                    login.takes_any_password = false;
                    login.hashes = BTreeSet::new();
                }
                [b'>', ..] => login.add(hashed(&rule[1..])),
                [b'#', ..] => login.add(hash()),
                [b'<', ..] => drop(login.hashes.remove(&hashed(&rule[1..]))),
                [b'!', ..] => drop(login.hashes.remove(&hash())),
                _ => {}
            }
        }
        login
    }

    fn add(&mut self, hash: String) {
        self.takes_any_password = false;
        self.hashes.insert(hash);
    }

    fn is_possible(&self) -> bool {
        self.is_on && (self.takes_any_password || !self.hashes.is_empty())
    }

    pub fn is_open(&self) -> bool {
        self.is_on && self.takes_any_password
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        self.is_open() || (self.is_on && self.hashes.contains(&hashed(password)))
    }
}

/// A password as a rule of an account.
pub(super) fn hashed(password: &[u8]) -> String {
    format!("#{}", hex::encode(Sha256::digest(password)))
}
