//! A recipe's probe or action: a command, or a request to the engine of this task.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::template::{Template, TemplateValues};
use crate::core::timing;
use crate::engines::support::registered::Run;
use crate::error::EngineError;
use crate::net::http;
use crate::process::reexec::reexec;

const LARGEST_ANSWER: usize = 1 << 20;

pub(super) struct Step {
    pub target: Target,
    pub send: Option<Template>,
    pub expect: Option<Template>,
}

pub(super) enum Target {
    Run(Vec<Template>),
    Tcp(u16),
    /// A port, and a path other than the root.
    Http(u16, Option<Template>),
}

/// A step with its values filled in.
pub(super) struct Call {
    pub target: CallTarget,
    pub send: Option<String>,
    pub expect: Option<String>,
}

pub(super) enum CallTarget {
    Program { argv: Vec<String>, env: Vec<(String, String)> },
    Tcp(u16),
    Http(u16, String),
}

impl Step {
    pub fn runs_program(&self) -> bool {
        matches!(self.target, Target::Run(_))
    }

    pub fn fill(&self, values: &TemplateValues, member: Option<u32>) -> Result<Call, EngineError> {
        let fill = |template: &Template| template.fill(values, member);
        let optional = |template: &Option<Template>| template.as_ref().map(fill).transpose();
        let target = match &self.target {
            Target::Run(argv) => CallTarget::Program {
                argv: argv.iter().map(fill).collect::<Result<_, _>>()?,
                env: Vec::new(),
            },
            Target::Tcp(port) => CallTarget::Tcp(*port),
            Target::Http(port, path) => {
                CallTarget::Http(*port, optional(path)?.unwrap_or("/".into()))
            }
        };
        Ok(Call { target, send: optional(&self.send)?, expect: optional(&self.expect)? })
    }
}

/// Why a step has not succeeded.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The engine has said no, or nothing listens.
    #[error(transparent)]
    Failed(#[from] EngineError),
    /// Its time ran out, which says neither yes nor no.
    #[error("there is no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
}

impl From<CallError> for EngineError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) => error,
            CallError::TimedOut(_) => Self::Unreachable(error.to_string()),
        }
    }
}

impl Call {
    /// The answer, if it comes within `limit` and is the right one.
    pub async fn make(&self, run: &Run, limit: Duration) -> Result<String, CallError> {
        let mut received = Vec::with_capacity(4096);
        let answer = match timeout(limit, self.answer(run, &mut received)).await {
            Ok(answer) => answer?,
            Err(_) if received.is_empty() => return Err(CallError::TimedOut(limit)),
            // Many an engine keeps the connection open after it has said something else.
            Err(_) => String::from_utf8_lossy(&received).into_owned(),
        };
        match &self.expect {
            Some(words) if !answer.contains(words) => {
                let text = format!("its answer lacks {words:?}");
                Err(EngineError::Refused { code: String::new(), text }.into())
            }
            _ => Ok(answer),
        }
    }

    /// Abandoning it kills a program. What has come over TCP until then is in `received`.
    async fn answer(&self, run: &Run, received: &mut Vec<u8>) -> Result<String, EngineError> {
        match &self.target {
            CallTarget::Program { argv, env } => {
                let mut command = reexec(argv);
                command.envs(env.iter().cloned());
                run.tool(command, Duration::MAX).await
            }
            CallTarget::Tcp(port) => {
                let exchanged = self.exchange(*port, run, received).await;
                exchanged.map_err(|error| EngineError::Unreachable(error.to_string()))?;
                Ok(String::from_utf8_lossy(received).into_owned())
            }
            CallTarget::Http(port, path) => self.request(*port, path, run).await,
        }
    }

    async fn exchange(&self, port: u16, run: &Run, received: &mut Vec<u8>) -> io::Result<()> {
        let mut stream = TcpStream::connect(&addresses(port, run)[..]).await?;
        stream.write_all(self.send.as_deref().unwrap_or_default().as_bytes()).await?;
        let lacks =
            |received: &[u8], words: &String| !String::from_utf8_lossy(received).contains(words);
        while self.expect.as_ref().is_some_and(|words| lacks(received, words))
            && received.len() < LARGEST_ANSWER
            && stream.read_buf(received).await? > 0
        {}
        Ok(())
    }

    async fn request(&self, port: u16, path: &str, run: &Run) -> Result<String, EngineError> {
        let sent = async {
            let client = http::builder()
                .timeout(timing::ACTION)
                .resolve_to_addrs("localhost", &addresses(port, run));
            let client = client.build()?;
            let url = format!("http://localhost:{port}{path}");
            let response = match &self.send {
                Some(body) => client.post(url).body(body.clone()).send().await?,
                None => client.get(url).send().await?,
            };
            Ok((response.status(), http::body(response, LARGEST_ANSWER).await?))
        };
        match sent.await.map_err(|error| EngineError::Unreachable(http::root_cause(error)))? {
            (status, _) if !status.is_success() => Err(EngineError::Refused {
                code: status.as_str().into(),
                text: format!("it answers {status}"),
            }),
            (_, body) => Ok(String::from_utf8_lossy(&body.unwrap_or_default()).into_owned()),
        }
    }
}

/// An engine may listen on either.
fn addresses(port: u16, run: &Run) -> [SocketAddr; 2] {
    [IpAddr::from(Ipv4Addr::LOCALHOST), run.spec.address].map(|ip| SocketAddr::new(ip, port))
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            CallTarget::Program { argv, .. } => write!(f, "run {argv:?}")?,
            CallTarget::Tcp(port) => write!(f, "connect to port {port}")?,
            CallTarget::Http(port, path) => write!(f, "request {path} on port {port}")?,
        }
        self.send.iter().try_for_each(|text| write!(f, ", send {text:?}"))?;
        self.expect.iter().try_for_each(|text| write!(f, ", expect {text:?}"))
    }
}
