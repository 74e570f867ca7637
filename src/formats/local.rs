//! The messages of the local socket. Both of its ends are the same binary, so they have no version.

use serde::{Deserialize, Serialize};

use crate::config::backup::Location;
use crate::core::backup::Time;
use crate::core::commands::{Action, Command};
use crate::core::step::StepError;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Is answered with a [`Reply`].
    Health,
    Status,
    /// Is answered with the timeline's events.
    Events,
    /// Is answered with a [`Reply`].
    Command(#[serde(with = "CommandMessage")] Command),
    /// Is answered with any number of [`Reply::Progress`], and then with another reply.
    Backup(BackupRequest),
    /// Is answered with a [`SetupReply`].
    ReadingSetup,
}

/// The work is given up if the caller hangs up.
#[derive(Serialize, Deserialize)]
pub enum BackupRequest {
    Take,
    Test,
    Restore { from: Option<Location>, to: Option<Time>, yes: bool },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    #[serde(rename = "Ok")]
    Done(String),
    /// The text says why not, and what to do instead.
    #[serde(rename = "Err")]
    Refused(String),
    Progress(String),
}

#[derive(Serialize, Deserialize)]
pub enum SetupReply<T> {
    Setup(T),
    /// Its name on the wire is that of [`Reply::Refused`], which any request may get.
    #[serde(rename = "Err")]
    Refused(String),
}

impl From<Result<String, StepError>> for Reply {
    fn from(result: Result<String, StepError>) -> Self {
        result.map_or_else(|error| Self::Refused(error.to_string()), Self::Done)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Command")]
struct CommandMessage {
    #[serde(with = "ActionMessage")]
    action: Action,
    yes: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Action", rename_all = "snake_case")]
enum ActionMessage {
    Recover {
        without: Vec<String>,
    },
    Handover {
        name: Option<String>,
    },
    Adopt,
    Discard,
    Forget {
        name: String,
    },
    Prune,
    Upgrade {
        undo: bool,
    },
    /// Only the agent itself knows that a backup has been fetched.
    #[serde(skip)]
    Restore {
        what: String,
        is_ready: bool,
    },
    Bootstrap,
}
