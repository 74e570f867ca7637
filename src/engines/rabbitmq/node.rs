//! The Erlang modules in `node/`, which run inside the engine, and the requests that they answer.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::engines::Context;
use crate::engines::support::private::Private;
use crate::error::{EngineError, FatalError};

macro_rules! modules {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("node/", $name)))),+] };
}

const MODULES: &[(&str, &str)] = modules![
    "slotinit.erl",
    "slotinit_classic.erl",
    "slotinit_config.erl",
    "slotinit_control.erl",
    "slotinit_dets.erl",
    "slotinit_discovery.erl",
    "slotinit_global.erl",
    "slotinit_lost_write.erl",
    "slotinit_names.erl",
    "slotinit_removal.erl",
    "slotinit_replicas.erl",
    "slotinit_risks.erl",
    "slotinit_watchdog.erl",
];
const COMPILE: &str = r#"[{ok, _} = compile:file(File, [report_errors]) || File <- filelib:wildcard("*.erl")], halt()."#;
/// The modules read their settings from this file in the private folder.
pub const SETTINGS: &str = "settings.json";

#[derive(Serialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Request {
    /// The answer is a [`State`].
    State,
    /// Lets the clients of a founder log in.
    Open,
    /// Fails if a queue needs that node's disk.
    Spare {
        node: String,
    },
    Forget {
        node: String,
    },
    /// One round of upkeep. The answer is a list of risks.
    Upkeep {
        is_coordinator: bool,
        is_settled: bool,
    },
    Drain,
    /// The answer is the note of this account's password, if there is one.
    Note {
        account: String,
    },
    KeepNote {
        account: String,
        note: String,
    },
    /// The answer says whether there is such an account.
    SetPassword {
        account: String,
        password: String,
    },
    /// The answer is the definitions.
    Export,
    /// Loads the definitions in this file.
    Import {
        path: PathBuf,
    },
}

#[derive(Default, Deserialize)]
pub struct State {
    /// The node has booted, is not drained, and is connected to a majority of its cluster.
    pub serves: bool,
    /// Its cluster has other members.
    pub is_clustered: bool,
    /// Since its boot, it has caught up with every queue.
    pub synced: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Ok(T),
    Error(String),
}

/// Erlang takes the cookie from `HOME`, which so must not be the user's own, on the volume.
pub fn program(private: &Path, name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.stdin(Stdio::null()).env("HOME", private).current_dir(private);
    command
}

/// The server's own command, which boots through one of the modules.
pub fn server(context: &Context, private: &Path, module: &str) -> Command {
    let mut command = program(private, &context.argv[0]);
    command.args(&context.argv[1..]).arg("-pa").arg(private).env("RABBITMQ_BOOT_MODULE", module);
    command
}

/// Compiled code does not run on an older Erlang, so the image's own compiler makes it. RabbitMQ
/// needs that compiler too.
pub async fn compile(context: &Context, private: &Private) -> Result<(), FatalError> {
    for (name, source) in MODULES {
        private.write(name, source).map_err(FatalError::internal("write an Erlang module"))?;
    }
    let mut command = program(private, "erl");
    command.args(["-noshell", "-eval", COMPILE]);
    match context.supervisor.capture(command, &context.spawn(None)).await? {
        (exit, _) if exit.success() => Ok(()),
        (exit, output) => Err(FatalError::Settings(format!(
            "the image's Erlang compiler ended with {exit}: {}. Build on an image of RabbitMQ 4",
            output.trim()
        ))),
    }
}

/// The socket on which the running node answers. Only its user and root can reach it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Socket(PathBuf);

impl Socket {
    pub fn new(private: &Path) -> Self {
        Self(private.join("control.sock"))
    }

    /// `None` if nothing listens, as in the first seconds of a boot.
    pub async fn try_ask<T: DeserializeOwned>(
        &self,
        request: Request,
        limit: Duration,
    ) -> Result<Option<T>, EngineError> {
        let exchange = async {
            let mut stream = UnixStream::connect(&self.0).await?;
            stream.write_all(&[serde_json::to_vec(&request)?, vec![b'\n']].concat()).await?;
            let mut reply = Vec::new();
            stream.read_to_end(&mut reply).await?;
            io::Result::Ok(serde_json::from_slice(&reply)?)
        };
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
        };
        match timeout(limit, exchange).await {
            Ok(Ok(Reply::Ok(answer))) => Ok(Some(answer)),
            Ok(Ok(Reply::Error(text))) => Err(EngineError::Refused { code: String::new(), text }),
            Ok(Err(error)) if is_absent(&error) => Ok(None),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Err(EngineError::Failed(format!("cannot ask the engine: {error}")))
            }
            Ok(Err(error)) => {
                Err(EngineError::Unreachable(format!("cannot ask the engine: {error}")))
            }
            Err(_) => Err(EngineError::Unreachable(format!(
                "the engine gave no answer in {} s",
                limit.as_secs()
            ))),
        }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
        limit: Duration,
    ) -> Result<T, EngineError> {
        let answer = self.try_ask(request, limit).await?;
        answer.ok_or_else(|| EngineError::Unreachable("the engine is not running".into()))
    }

    /// For a request that has no answer but its success.
    pub async fn tell(&self, request: Request, limit: Duration) -> Result<(), EngineError> {
        self.ask::<serde::de::IgnoredAny>(request, limit).await.map(drop)
    }
}
