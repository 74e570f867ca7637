//! A recipe's probe or action: a command, or a request to the engine of this task.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::template::{Filling, Template};
use crate::core::timing;
use crate::engines::numbered::Run;
use crate::net::http;
use crate::process::reexec::reexec;

const LARGEST_ANSWER: usize = 1 << 20;

pub(super) struct Step {
    pub reach: Reach,
    pub send: Option<Template>,
    pub expect: Option<Template>,
}

pub(super) enum Reach {
    Run(Vec<Template>),
    Tcp(u16),
    /// With a path.
    Http(u16, Option<Template>),
}

/// A step with its values filled in.
pub(super) struct Call {
    pub to: Callee,
    pub send: Option<String>,
    pub expect: Option<String>,
}

pub(super) enum Callee {
    Program { argv: Vec<String>, env: Vec<(String, String)> },
    Tcp(u16),
    Http(u16, String),
}

impl Step {
    pub fn fill(&self, filling: &Filling, member: Option<u32>) -> Result<Call, String> {
        let fill = |template: &Template| template.fill(filling, member);
        let optional = |template: &Option<Template>| template.as_ref().map(fill).transpose();
        let to = match &self.reach {
            Reach::Run(argv) => Callee::Program {
                argv: argv.iter().map(fill).collect::<Result<_, _>>()?,
                env: Vec::new(),
            },
            Reach::Tcp(port) => Callee::Tcp(*port),
            Reach::Http(port, path) => Callee::Http(*port, optional(path)?.unwrap_or("/".into())),
        };
        Ok(Call { to, send: optional(&self.send)?, expect: optional(&self.expect)? })
    }
}

/// Why a step has not succeeded.
#[derive(Debug, thiserror::Error)]
pub(super) enum Miss {
    /// The engine has said no, or nothing listens.
    #[error("{0}")]
    No(String),
    /// Its time ran out, which says neither yes nor no.
    #[error("there is no answer within {}", humantime::format_duration(*.0))]
    Silence(Duration),
}

impl Call {
    /// The answer, if it comes within `limit` and is the right one.
    pub async fn make(&self, run: &Run, limit: Duration) -> Result<String, Miss> {
        let mut heard = Vec::with_capacity(4096);
        let answer = match timeout(limit, self.answer(run, &mut heard)).await {
            Ok(answer) => answer.map_err(Miss::No)?,
            Err(_) if heard.is_empty() => return Err(Miss::Silence(limit)),
            // Many an engine keeps the connection open after it has said something else.
            Err(_) => String::from_utf8_lossy(&heard).into_owned(),
        };
        match &self.expect {
            Some(words) if !answer.contains(words) => {
                Err(Miss::No(format!("its answer lacks {words:?}")))
            }
            _ => Ok(answer),
        }
    }

    /// Abandoning it kills a program. What has come over TCP until then is in `heard`.
    async fn answer(&self, run: &Run, heard: &mut Vec<u8>) -> Result<String, String> {
        match &self.to {
            Callee::Program { argv, env } => {
                let mut command = reexec(argv);
                command.envs(env.iter().cloned());
                run.tool(command, Duration::MAX).await
            }
            Callee::Tcp(port) => {
                self.talk(*port, run, heard).await.map_err(|error| error.to_string())?;
                Ok(String::from_utf8_lossy(heard).into_owned())
            }
            Callee::Http(port, path) => self.request(*port, path, run).await,
        }
    }

    async fn talk(&self, port: u16, run: &Run, heard: &mut Vec<u8>) -> io::Result<()> {
        let mut stream = TcpStream::connect(&addresses(port, run)[..]).await?;
        stream.write_all(self.send.as_deref().unwrap_or_default().as_bytes()).await?;
        let lacks = |heard: &[u8], words: &String| !String::from_utf8_lossy(heard).contains(words);
        while self.expect.as_ref().is_some_and(|words| lacks(heard, words))
            && heard.len() < LARGEST_ANSWER
            && stream.read_buf(heard).await? > 0
        {}
        Ok(())
    }

    async fn request(&self, port: u16, path: &str, run: &Run) -> Result<String, String> {
        let sent = async {
            let client = http::builder()
                .timeout(timing::ACTION)
                .resolve_to_addrs("localhost", &addresses(port, run));
            let (client, url) = (client.build()?, format!("http://localhost:{port}{path}"));
            let response = match &self.send {
                Some(body) => client.post(url).body(body.clone()).send().await?,
                None => client.get(url).send().await?,
            };
            Ok((response.status(), http::body(response, LARGEST_ANSWER).await?))
        };
        match sent.await.map_err(http::root_cause)? {
            (status, _) if !status.is_success() => Err(format!("it answers {status}")),
            (_, body) => Ok(String::from_utf8_lossy(&body.unwrap_or_default()).into_owned()),
        }
    }
}

/// An engine may listen on either.
fn addresses(port: u16, run: &Run) -> [SocketAddr; 2] {
    [IpAddr::from(Ipv4Addr::LOCALHOST), run.launch.address].map(|ip| SocketAddr::new(ip, port))
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.to {
            Callee::Program { argv, .. } => write!(f, "run {argv:?}")?,
            Callee::Tcp(port) => write!(f, "connect to port {port}")?,
            Callee::Http(port, path) => write!(f, "request {path} on port {port}")?,
        }
        self.send.iter().try_for_each(|text| write!(f, ", send {text:?}"))?;
        self.expect.iter().try_for_each(|text| write!(f, ", expect {text:?}"))
    }
}
