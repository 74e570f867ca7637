//! Which ports are carried to the primary.

use std::time::Duration;

use super::table::{Values, tidy};
use super::{InvalidValue, duration_from, number};
use crate::error::FatalError;

#[derive(Clone, Debug, PartialEq)]
pub struct Forwarding {
    pub pairs: Vec<Pair>,
    /// For how long a new connection waits for a primary.
    pub patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub listen: u16,
    pub target: u16,
    pub proxy: Option<Proxy>,
    /// Its connections go to a standby while there is one.
    pub reads: bool,
}

/// The two versions of the PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proxy {
    Text,
    Binary,
}

impl Forwarding {
    pub(super) fn read(values: &Values, own_port: u16) -> Result<Self, FatalError> {
        let patience = |text: &str| duration_from(text, 1);
        Ok(Self {
            pairs: values.get("FORWARD", |text| pairs(text, own_port))?.unwrap_or_default(),
            patience: values.get("FORWARD_WAIT", patience)?.unwrap_or(Duration::from_secs(120)),
        })
    }

    /// Adds a driver's own ports, unless the user has given those another use.
    pub fn add_defaults(&mut self, defaults: &[Pair]) {
        let is_free =
            |new: &&Pair| self.pairs.iter().all(|it| ![it.listen, it.target].contains(&new.listen));
        let free: Vec<Pair> = defaults.iter().filter(is_free).copied().collect();
        self.pairs.extend(free);
    }

    /// Carries the engine's own ports too, for a task in which no engine listens on them.
    pub fn add_own_ports(&mut self, ports: &[u16]) {
        let same = |port: &u16| Pair { listen: *port, target: *port, proxy: None, reads: false };
        self.pairs.extend(ports.iter().map(same));
    }
}

fn pairs(text: &str, own_port: u16) -> Result<Vec<Pair>, InvalidValue> {
    let words = text.split([',', ' ', '\n']).map(tidy).filter(|word| !word.is_empty());
    let pairs: Vec<Pair> = words.map(pair).collect::<Result<_, _>>()?;
    for (index, Pair { listen, .. }) in pairs.iter().enumerate() {
        if pairs.iter().any(|other| other.target == *listen) {
            return Err(InvalidValue::PortOfProgram(*listen));
        }
        if *listen == own_port || pairs[..index].iter().any(|other| other.listen == *listen) {
            return Err(InvalidValue::PortTwice(*listen));
        }
    }
    Ok(pairs)
}

fn pair(word: &str) -> Result<Pair, InvalidValue> {
    let word = word.to_ascii_lowercase();
    let (word, reads) = word.strip_suffix(":standby").map_or((&*word, false), |rest| (rest, true));
    let (listen, target, proxy) =
        match word.trim_end_matches("/tcp").split(':').collect::<Vec<_>>()[..] {
            [listen, target] => (listen, target, None),
            [listen, target, "proxy" | "proxy-v1"] => (listen, target, Some(Proxy::Text)),
            [listen, target, "proxy-v2"] => (listen, target, Some(Proxy::Binary)),
            _ => return Err(InvalidValue::NotAPortPair),
        };
    let port = |text| number(text, u16::MAX).map_err(|_| InvalidValue::NotAPortPair);
    Ok(Pair { listen: port(listen)?, target: port(target)?, proxy, reads })
}
