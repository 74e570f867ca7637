//! One look at whether something serves.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use reqwest::{Response, StatusCode, Url};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::config::target::{Target, host_of};
use crate::core::ReasonCode;
use crate::core::timing;
use crate::net::dns::{Dns, DnsError};
use crate::net::http;
use crate::process::{RunError, Spawn, Supervisor, reexec};

/// What a probe has found to be lacking.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Dns(#[from] DnsError),
    #[error("DNS gives no address for {host}")]
    NoAddress { host: String },
    #[error("{found} of {needed} addresses")]
    TooFewAddresses { found: usize, needed: u16 },
    #[error("DNS lists no task")]
    NoTask,
    #[error("{ready} of {needed} tasks serve")]
    TooFewServe { ready: usize, needed: usize },
    #[error("no answer")]
    NoAnswer,
    #[error(transparent)]
    Io(io::Error),
    /// Only the root cause is kept, since the client's own error has the URL and so any password.
    #[error("{cause}")]
    Http { cause: String },
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Command(#[from] RunError),
}

#[derive(Clone)]
pub struct Prober {
    pub supervisor: Supervisor,
    /// How to run a command.
    pub how: Spawn,
}

impl Prober {
    pub async fn check(&self, target: &Target) -> Result<(), ProbeError> {
        match target {
            Target::Tcp { host, port } => {
                any_address(host, |address| connect(address, *port)).await
            }
            Target::Http(url) => {
                let host = host_of(url).unwrap_or_default();
                any_address(&host, |address| answers(url.clone(), address)).await
            }
            Target::Unix(path) => touch(path, |path| UnixStream::connect(path).map(drop)).await,
            Target::File(path) => touch(path, |path| path.metadata().map(drop)).await,
            Target::Dns { name, count } => match Dns::addresses(name).await?.len() {
                found if found >= usize::from(*count) => Ok(()),
                found => Err(ProbeError::TooFewAddresses { found, needed: *count }),
            },
            Target::Ready { service, port, members } => serves(service, *port, *members).await,
            Target::Command(argv) => {
                let mut command = reexec::reexec(argv);
                command.stdin(Stdio::null()).stdout(Stdio::null());
                Ok(self.supervisor.run_within(command, &self.how, timing::STATEMENT).await?)
            }
        }
    }
}

/// The path may lie on a mount that hangs.
async fn touch(path: &Path, look: fn(PathBuf) -> io::Result<()>) -> Result<(), ProbeError> {
    let path = path.to_owned();
    let found = spawn_blocking(move || look(path)).await;
    found.unwrap_or_else(|error| Err(error.into())).map_err(ProbeError::Io)
}

/// A Swarm service's own name can be one virtual address, so its tasks are looked up first.
async fn serves(service: &str, port: u16, members: Option<u16>) -> Result<(), ProbeError> {
    let mut tasks = match service.parse() {
        Ok(address) => vec![address],
        Err(_) => Dns::addresses(&format!("tasks.{service}")).await?,
    };
    if tasks.is_empty() {
        tasks = Dns::addresses(service).await?;
    }
    let ask = |address: &IpAddr| {
        let url = Url::parse(&format!("http://{}/ready", SocketAddr::new(*address, port)));
        let answer = get(url.expect("an address makes a URL"), *address);
        async {
            let answer = answer.await.ok()?;
            if answer.status().is_success() {
                return Some((true, false));
            }
            let code = ReasonCode::at_start_of(&answer.text().await.ok()?);
            Some((false, code == Some(ReasonCode::StandingBy)))
        }
    };
    let answers = tasks.iter().map(ask).collect::<JoinSet<_>>().join_all().await;
    let ready = answers.iter().flatten().filter(|(ready, _)| *ready).count();
    let standbys = answers.iter().flatten().filter(|(_, stands_by)| *stands_by).count();
    match members.map_or((tasks.len() - standbys).max(1), usize::from) {
        _ if tasks.is_empty() => Err(ProbeError::NoTask),
        needed if ready >= needed => Ok(()),
        needed => Err(ProbeError::TooFewServe { ready, needed }),
    }
}

async fn any_address<F>(host: &str, check: impl Fn(IpAddr) -> F) -> Result<(), ProbeError>
where
    F: Future<Output = Result<(), ProbeError>>,
{
    let mut outcome = Err(ProbeError::NoAddress { host: host.into() });
    for address in Dns::addresses(host).await? {
        outcome = timeout(timing::PROBE, check(address)).await.unwrap_or(Err(ProbeError::NoAnswer));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn connect(address: IpAddr, port: u16) -> Result<(), ProbeError> {
    TcpStream::connect((address, port)).await.map(drop).map_err(ProbeError::Io)
}

/// A redirect counts, as to a login page.
async fn answers(url: Url, address: IpAddr) -> Result<(), ProbeError> {
    match get(url, address).await?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(ProbeError::Status(status)),
    }
}

async fn get(url: Url, address: IpAddr) -> Result<Response, ProbeError> {
    let client = http::builder().timeout(timing::PROBE);
    let client = client.resolve(url.host_str().unwrap_or_default(), SocketAddr::new(address, 0));
    let sent = async { client.build()?.get(url).send().await };
    sent.await.map_err(|error| ProbeError::Http { cause: http::root_cause(error) })
}
