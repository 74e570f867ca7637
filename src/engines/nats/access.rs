//! Who may log in, and to what: the user's `authorization` block, with slotinit's own user added.

use super::grammar::{Entry, Value};
use crate::error::EngineError;

pub const SYSTEM_USER: &str = "slotinit";
/// It is in the clients' account, since only that may manage their streams.
pub const STREAMS_USER: &str = "slotinit-streams";

/// The block with all of its users in a list.
pub struct Access {
    others: Vec<Entry>,
    users: Vec<Value>,
}

impl Access {
    pub fn new(block: Vec<Entry>) -> Result<Self, EngineError> {
        let mut others = Vec::new();
        let mut users = Vec::new();
        let mut single = Vec::new();
        for entry in block {
            let Entry { key, origin, .. } = &entry;
            match (key.to_lowercase().as_str(), &entry.value) {
                ("token", _) => {
                    return Err(EngineError::Config(format!(
                        "{origin}: the server takes no token beside users, and slotinit needs a \
                         user of its own. Give the clients a user and a password instead"
                    )));
                }
                ("auth_callout" | "auth_hook", _) => {
                    return Err(EngineError::Config(format!(
                        "{origin}: take `{key}` out, and list the users. slotinit must see their \
                         permissions, since it creates streams on their behalf"
                    )));
                }
                // The server takes no single user beside a list, either.
                ("user" | "username" | "pass" | "password", _) => single.push(entry),
                ("users", Value::List(listed)) => users.extend(listed.iter().cloned()),
                ("users", _) => {
                    return Err(EngineError::Config(format!(
                        "{origin}: put the users in a list, in [ ]"
                    )));
                }
                _ => others.push(entry),
            }
        }
        // Without a name, such a key is a variable, like `PASS`.
        if single.iter().any(|entry| entry.is(&["user", "username"])) {
            users.push(Value::Map(single));
        }
        Ok(Self { others, users })
    }

    pub fn has_users(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn add_user(&mut self, name: &str, password: &str) {
        self.users.push(user(name, password));
    }

    /// The server checks a permission after it has mapped the subject. So each rule for JetStream's
    /// API is repeated for the subjects whose second token is `relay`.
    pub fn block(&self, relay: &str, own_password: &str) -> Value {
        let all = || Value::string(">");
        let own = Value::map([
            ("user", Value::string(STREAMS_USER)),
            ("password", Value::string(own_password)),
            ("permissions", Value::map([("publish", all()), ("subscribe", all())])),
        ]);
        let users = Value::List(self.users.iter().cloned().chain([own]).collect());
        let mut block = Value::Map([&self.others[..], &[Entry::new("users", users)]].concat());
        add_relay_rules(&mut block, relay, false);
        block
    }
}

pub fn user(name: &str, password: &str) -> Value {
    Value::map([("user", Value::string(name)), ("password", Value::string(password))])
}

fn add_relay_rules(value: &mut Value, relay: &str, is_rule: bool) {
    let relay_rule = |subject: &Value| {
        if !is_rule {
            return None;
        }
        let (first, rest) = subject.text().split_once('.')?;
        let rest = rest.strip_prefix("API.")?;
        Some(Value::string(&format!("{first}.{relay}.{rest}")))
    };
    match value {
        Value::Scalar(_) => {
            if let Some(relay_rule) = relay_rule(value) {
                *value = Value::List(vec![value.clone(), relay_rule]);
            }
        }
        Value::List(items) => {
            let relay_rules: Vec<Value> = items.iter().filter_map(relay_rule).collect();
            let maps = items.iter_mut().filter(|item| matches!(item, Value::Map(_)));
            maps.for_each(|map| add_relay_rules(map, relay, is_rule));
            items.extend(relay_rules);
        }
        Value::Map(entries) => {
            let names = [
                "permission",
                "permissions",
                "authorization",
                "default_permission",
                "default_permissions",
            ];
            for entry in entries {
                let is_rule = is_rule || entry.is(&names);
                add_relay_rules(&mut entry.value, relay, is_rule);
            }
        }
    }
}
