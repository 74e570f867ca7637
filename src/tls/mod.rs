//! The certificates that a task's engine shows to the other members and to its clients.

mod authority;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::config::secret::{self, Secrets};
use crate::config::table::Values;
use crate::config::{self, Cluster, InvalidValue};
use crate::error::FatalError;
use crate::net::address;
use authority::Authority;
pub use stream::{Acceptor, Connector, Stream, client_config};

/// The file with this member's key and chain, for the other members.
pub const MEMBER: &str = "member.pem";
/// The same for clients. It has the user's own certificate, if there is one.
pub const SERVER: &str = "server.pem";
/// The file with the authorities that a member's certificate can come from.
pub const TRUSTED: &str = "trusted.pem";
/// Every member's certificate has this name, by which the agents verify each other.
const ANY_MEMBER: &str = "member.slotinit";

/// It has no `Debug`, so that no key can reach a log.
#[derive(Clone)]
pub struct Tls {
    /// The first one issues.
    authorities: Arc<[Authority]>,
    /// What a client may call this task.
    names: Vec<String>,
    /// The user's own key and chain, in PEM.
    own: Option<String>,
}

/// The certificates of a cluster's authorities, in PEM.
pub fn trusted(secrets: &Secrets, cluster: &str) -> String {
    certificates(&Authority::all(secrets, cluster))
}

fn certificates(authorities: &[Authority]) -> String {
    authorities.iter().map(|authority| &*authority.certificate).collect()
}

impl Tls {
    pub fn new(values: &Values, settings: &Cluster, secrets: &Secrets) -> Result<Self, FatalError> {
        let mut names = vec![ANY_MEMBER.into(), "localhost".into(), config::host_name()?];
        // Within a stack, the service `shop_db` is also `db`. The stack's name may have a `_` too.
        for service in settings.identity.service.iter().chain([&settings.name]) {
            let short = service.match_indices('_').map(|(at, _)| &service[at + 1..]);
            for name in short.chain([&**service]) {
                names.extend([name.into(), format!("tasks.{name}")]);
            }
        }
        names.extend(settings.peers.iter().cloned());
        names.extend(address::all().map(|address| address.to_string()));
        let authorities = Authority::all(secrets, &settings.name).into();
        Ok(Self { authorities, names, own: read_own(values)? })
    }

    pub fn has_own_certificate(&self) -> bool {
        self.own.is_some()
    }

    /// Each file's name with its text. The member's certificate is new, and also has `more_names`.
    pub fn files(&self, more_names: &[String]) -> [(&'static str, String); 3] {
        let member = self.issue(more_names);
        let server = self.own.clone().unwrap_or_else(|| member.clone());
        [(MEMBER, member), (SERVER, server), (TRUSTED, certificates(&self.authorities))]
    }

    fn issue(&self, more_names: &[String]) -> String {
        let is_fit = |name: &&String| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        };
        let all = self.names.iter().chain(more_names).filter(is_fit);
        let mut names: Vec<String> = all.map(|name| name.to_ascii_lowercase()).collect();
        names.sort();
        names.dedup();
        self.authorities[0].issue(names)
    }

    /// For a port that the agent itself serves to clients.
    pub fn for_clients(&self) -> Acceptor {
        let identity = self.own.clone().unwrap_or_else(|| self.issue(&[]));
        Acceptor::new(&identity).expect("it has been checked, or was made here")
    }

    /// The two ends of a connection between agents. Only the one that listens is verified.
    pub fn between_members(&self) -> (Acceptor, Connector) {
        let acceptor = Acceptor::new(&self.issue(&[])).expect("it was made here");
        (acceptor, Connector::new(&certificates(&self.authorities)))
    }
}

fn read_own(values: &Values) -> Result<Option<String>, FatalError> {
    let read = |path: &str| {
        secret::read_text(path.as_ref()).map_err(|error| {
            InvalidValue::new(format!("{error}. List the file under the service's `secrets`"))
        })
    };
    let (key, chain) = match (values.get("TLS_KEY_FILE", read)?, values.get("TLS_CERT_FILE", read)?)
    {
        (None, None) => return Ok(None),
        (Some(key), Some(chain)) => (key, chain),
        _ => {
            let why = "set both SLOTINIT_TLS_CERT_FILE and SLOTINIT_TLS_KEY_FILE, or neither";
            return Err(FatalError::Settings(why.into()));
        }
    };
    // The chain comes first, since the key's file may have the certificate too.
    let identity = if key == chain { key } else { format!("{}\n{}\n", chain.trim(), key.trim()) };
    match Acceptor::new(&identity) {
        Ok(_) => Ok(Some(identity)),
        Err(why) => Err(FatalError::Settings(format!(
            "cannot use SLOTINIT_TLS_CERT_FILE and SLOTINIT_TLS_KEY_FILE: {why}. Give them in PEM, \
             with your own certificate first, and its key without a passphrase"
        ))),
    }
}
