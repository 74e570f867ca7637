//! One look at whether something serves.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use reqwest::{Response, Url};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::config::target::{Target, host_of};
use crate::core::Reason;
use crate::core::timing;
use crate::net::dns::Dns;
use crate::net::http;
use crate::process::{Spawn, Supervisor, reexec};

#[derive(Clone)]
pub struct Prober {
    pub supervisor: Supervisor,
    /// How to run a command.
    pub how: Spawn,
}

impl Prober {
    /// The error says what is not there yet.
    pub async fn check(&self, target: &Target) -> Result<(), String> {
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
                found => Err(format!("{found} of {count} addresses")),
            },
            Target::Ready { service, port, members } => serves(service, *port, *members).await,
            Target::Command(argv) => {
                let mut command = reexec::reexec(argv);
                command.stdin(Stdio::null()).stdout(Stdio::null());
                self.supervisor.run_within(command, &self.how, timing::STATEMENT).await
            }
        }
    }
}

/// The path may lie on a mount that hangs.
async fn touch(path: &Path, look: fn(PathBuf) -> io::Result<()>) -> Result<(), String> {
    let path = path.to_owned();
    let found = spawn_blocking(move || look(path)).await;
    found.unwrap_or_else(|error| Err(error.into())).map_err(|error| error.to_string())
}

/// A Swarm service's own name can be one virtual address, so its tasks are looked up first.
async fn serves(service: &str, port: u16, members: Option<u16>) -> Result<(), String> {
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
            let stands_by = Reason::StandingBy { holder: String::new() }.explain().code;
            let ready = answer.status().is_success();
            Some((
                ready,
                !ready && answer.text().await.ok()?.starts_with(&format!("[{stands_by}]")),
            ))
        }
    };
    let answers = tasks.iter().map(ask).collect::<JoinSet<_>>().join_all().await;
    let ready = answers.iter().flatten().filter(|(ready, _)| *ready).count();
    let standbys = answers.iter().flatten().filter(|(_, stands_by)| *stands_by).count();
    match members.map_or((tasks.len() - standbys).max(1), usize::from) {
        _ if tasks.is_empty() => Err("DNS lists no task".into()),
        needed if ready >= needed => Ok(()),
        needed => Err(format!("{ready} of {needed} tasks serve")),
    }
}

async fn any_address<F>(host: &str, check: impl Fn(IpAddr) -> F) -> Result<(), String>
where
    F: Future<Output = Result<(), String>>,
{
    let mut outcome = Err(format!("DNS gives no address for {host}"));
    for address in Dns::addresses(host).await? {
        outcome = timeout(timing::PROBE, check(address)).await.unwrap_or(Err("no answer".into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn connect(address: IpAddr, port: u16) -> Result<(), String> {
    TcpStream::connect((address, port)).await.map(drop).map_err(|error| error.to_string())
}

/// A redirect counts, as to a login page.
async fn answers(url: Url, address: IpAddr) -> Result<(), String> {
    match get(url, address).await?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("it answers {status}")),
    }
}

async fn get(url: Url, address: IpAddr) -> Result<Response, String> {
    let client = http::builder().timeout(timing::PROBE);
    let client = client.resolve(url.host_str().unwrap_or_default(), SocketAddr::new(address, 0));
    let sent = async { client.build()?.get(url).send().await };
    sent.await.map_err(http::root_cause)
}
