//! Flags, variables and the task's identity, checked before anything starts.

pub mod backup;
pub mod companions;
mod fingerprint;
pub mod forward;
mod identity;
mod invalid;
pub mod page;
pub mod secret;
pub mod settings;
pub mod table;
pub mod target;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use log::Level;

use crate::core::lease::Takeover;
use crate::core::{Policy, Scheme};
use crate::error::FatalError;
use crate::logger;
use crate::process::User;
pub use fingerprint::fingerprint;
use forward::Forwarding;
pub use identity::Identity;
pub use invalid::InvalidValue;
use table::{Values, tidy};

/// The default for peers and the HTTP routes.
const PORT: u16 = 7468;

/// Far longer than an update or a reboot keeps a task away.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// What a plain init needs too.
pub struct Basics {
    pub stop_timeout: Duration,
    /// `Some(None)` if a user was named and this process is that user already.
    pub user: Option<Option<User>>,
}

impl Basics {
    pub fn read(values: &Values) -> Result<Self, FatalError> {
        Ok(Self {
            stop_timeout: stop_timeout(values)?,
            user: values.get("USER", |spec| Ok(User::switch_to(spec)?))?,
        })
    }
}

pub fn stop_timeout(values: &Values) -> Result<Duration, FatalError> {
    Ok(values.get("STOP_TIMEOUT", duration)?.unwrap_or(Duration::from_secs(100)))
}

pub fn log_level(values: &Values) -> Result<Level, FatalError> {
    let levels = [
        ("error", Level::Error),
        ("warn", Level::Warn),
        ("warning", Level::Warn),
        ("info", Level::Info),
        ("debug", Level::Debug),
        ("trace", Level::Trace),
    ];
    Ok(values.choice("LOG", &levels)?.unwrap_or(Level::Info))
}

pub fn log_format(values: &Values) -> Result<logger::Format, FatalError> {
    let formats = [("text", logger::Format::Text), ("json", logger::Format::Json)];
    Ok(values.choice("LOG_FORMAT", &formats)?.unwrap_or(logger::Format::Text))
}

pub fn port(values: &Values) -> Result<u16, FatalError> {
    Ok(values.get("PORT", |text| number(text, u16::MAX))?.unwrap_or(PORT))
}

/// Whether this task is part of a service, where no engine may run unguarded.
pub fn in_service(values: &Values) -> bool {
    ["TASK", "SLOT", "PEERS"].iter().any(|name| !matches!(values.get(name, |_| Ok(())), Ok(None)))
}

/// What a task under a driver needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub identity: Identity,
    pub peers: Vec<String>,
    pub address: Option<AddressChoice>,
    pub port: u16,
    pub policy: Policy,
    pub volume: Option<PathBuf>,
    /// `None` leaves it to the mount table.
    pub storage: Option<Storage>,
    pub lease_ttl: Duration,
    pub takeover: Takeover,
    /// An unclean takeover needs the consent of an operator or a hook.
    pub asks_first: bool,
    pub evicts: bool,
    pub forwarding: Forwarding,
    pub secret_file: PathBuf,
    /// `None` if only an operator removes members.
    pub forget_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AddressChoice {
    Fixed(IpAddr),
    Within(IpNet),
    Interface(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Local,
    Shared,
    /// The data may go with the task.
    Ephemeral,
}

impl Cluster {
    pub fn read(values: &Values, host_name: &str) -> Result<Self, FatalError> {
        let unnamed = |setting: &str| {
            FatalError::Settings(format!(
                "SLOTINIT_TASK is not set. On Swarm, add `SLOTINIT_TASK: \"{{{{.Task.Name}}}}\"` \
                 to the service's environment. Elsewhere, set SLOTINIT_{setting}"
            ))
        };
        let cluster = Self::read_peerless(values, host_name)?;
        match (cluster.peers.is_empty(), cluster.name.is_empty()) {
            (true, _) => Err(unnamed("PEERS")),
            (_, true) => Err(unnamed("CLUSTER")),
            _ => Ok(cluster),
        }
    }

    /// `single` can do without peers and a cluster's name, but has no volume of its own.
    pub fn read_single(values: &Values, host_name: &str) -> Result<Self, FatalError> {
        let cluster = Self::read_peerless(values, host_name)?;
        if cluster.volume.is_none() {
            return Err(FatalError::Settings(
                "SLOTINIT_VOLUME is not set. Set it to where the program's volume is mounted"
                    .into(),
            ));
        }
        Ok(cluster)
    }

    pub fn volume_or(&self, usual: Option<&str>) -> PathBuf {
        self.volume.clone().unwrap_or_else(|| usual.unwrap_or_default().into())
    }

    pub fn read_peerless(values: &Values, host_name: &str) -> Result<Self, FatalError> {
        let identity = Identity::read(values, host_name)?;
        let service = identity.service.clone();
        let peers = values.get("PEERS", peers)?;
        let peers = peers.or_else(|| Some(vec![format!("tasks.{}", service.as_ref()?)]));
        let name =
            values.get("CLUSTER", |name| Ok(name.to_owned()))?.or(service).or(identity.set.clone());
        let port = port(values)?;
        let takeovers =
            [("safe", Takeover::Safe), ("fast", Takeover::Fast), ("manual", Takeover::Manual)];
        let takeover = values.choice("TAKEOVER", &takeovers)?.unwrap_or(Takeover::Safe);
        let fences = values.get_line("HOOK_FENCE", |_| match takeover {
            Takeover::Manual => Err(InvalidValue::FenceNeverRuns),
            _ => Ok(()),
        })?;
        let storage = [
            ("auto", None),
            ("local", Some(Storage::Local)),
            ("shared", Some(Storage::Shared)),
            ("ephemeral", Some(Storage::Ephemeral)),
        ];
        let modes = [("auto", true), ("never", false)];
        let is_this_task = |name: &str| {
            Ok([host_name, &identity.name].iter().any(|own| own.eq_ignore_ascii_case(name)))
        };
        let is_witness = values.get("WITNESS", is_this_task)?;
        Ok(Self {
            forget_after: values.get("FORGET_AFTER", forget_after)?.unwrap_or(Some(FORGET_AFTER)),
            peers: peers.unwrap_or_default(),
            name: name.unwrap_or_default(),
            address: values.get("ADDRESS", address)?,
            port,
            policy: Policy {
                expect: values.get("BOOTSTRAP_EXPECT", |text| number(text, 99))?,
                bootstrap: values.choice("BOOTSTRAP", &modes)?.unwrap_or(true),
                has_witness: is_witness.is_some(),
                is_witness: is_witness == Some(true),
                ..Policy::new(Scheme::Group)
            },
            volume: values.get("VOLUME", path)?,
            storage: values.choice("STORAGE", &storage)?.flatten(),
            lease_ttl: values.get("LEASE_TTL", lease_ttl)?.unwrap_or(Duration::from_secs(15)),
            takeover,
            asks_first: takeover == Takeover::Manual || fences.is_some(),
            evicts: values.get_line("HOOK_EVICT", |_| Ok(()))?.is_some(),
            forwarding: Forwarding::read(values, port)?,
            secret_file: values.get("SECRET_FILE", path)?.unwrap_or("/run/secrets/slotinit".into()),
            identity,
        })
    }
}

pub fn host_name() -> Result<String, FatalError> {
    let name = nix::unistd::gethostname().map_err(FatalError::internal("read the host name"))?;
    Ok(name.to_string_lossy().into_owned())
}

fn number(text: &str, most: u16) -> Result<u16, InvalidValue> {
    let number = text.parse().ok().filter(|number| (1..=most).contains(number));
    number.ok_or(InvalidValue::NotANumber { most })
}

fn duration(text: &str) -> Result<Duration, InvalidValue> {
    let seconds = text.parse().map(Duration::from_secs);
    let time = seconds.or_else(|_| humantime::parse_duration(&text.to_ascii_lowercase()));
    let time = time.ok().filter(|time| *time <= Duration::from_secs(24 * 3600));
    time.ok_or(InvalidValue::NotATime)
}

fn duration_from(text: &str, least_seconds: u64) -> Result<Duration, InvalidValue> {
    let time = duration(text)?;
    if time < Duration::from_secs(least_seconds) {
        return Err(InvalidValue::TimeTooShort { least_seconds });
    }
    Ok(time)
}

/// The last third of a lease's time must outlast a client's cache.
fn lease_ttl(text: &str) -> Result<Duration, InvalidValue> {
    duration_from(text, 5)
}

fn forget_after(text: &str) -> Result<Option<Duration>, InvalidValue> {
    if text.eq_ignore_ascii_case("never") { Ok(None) } else { duration_from(text, 10).map(Some) }
}

fn path(text: &str) -> Result<PathBuf, InvalidValue> {
    std::path::absolute(text).map_err(InvalidValue::new)
}

fn peers(text: &str) -> Result<Vec<String>, InvalidValue> {
    let names = text.split([',', ' ', '\n']).map(tidy).filter(|name| !name.is_empty());
    let names: Vec<String> = names.map(str::to_owned).collect();
    let valid = |name: &String| {
        name.parse::<IpAddr>().is_ok()
            || name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if names.is_empty() || !names.iter().all(valid) {
        return Err(InvalidValue::NotPeers);
    }
    Ok(names)
}

fn address(text: &str) -> Result<AddressChoice, InvalidValue> {
    if let Ok(address) = text.parse() {
        Ok(AddressChoice::Fixed(address))
    } else if let Ok(range) = text.parse() {
        Ok(AddressChoice::Within(range))
    } else if text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.len() < libc::IFNAMSIZ {
        Ok(AddressChoice::Interface(text.to_ascii_lowercase()))
    } else {
        Err(InvalidValue::NotAnAddress)
    }
}
