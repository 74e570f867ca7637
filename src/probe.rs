//! One look at whether something serves.

use std::net::{IpAddr, SocketAddr};
use std::process::Stdio;

use reqwest::{Response, Url};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::peers::dns::Dns;
use crate::peers::http;
use crate::process::{Spawn, Supervisor, indirect};
use crate::settings::target::{Target, host_of};
use crate::settings::timing;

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
            Target::Command(argv) => {
                let mut command = indirect::indirect(argv);
                command.stdin(Stdio::null()).stdout(Stdio::null());
                self.supervisor.run_within(command, &self.how, timing::STATEMENT).await
            }
        }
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
    sent.await.map_err(|error| {
        http::causes(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
    })
}
