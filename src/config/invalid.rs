//! Why a setting's value cannot be used.

use std::fmt::Display;

use crate::process::UserError;

const TARGET_FORMS: &str = "use tcp://HOST:PORT, http://HOST:PORT/PATH, unix:///PATH, file:///PATH, \
                            dns://NAME?count=N, ready://SERVICE?members=N or exec:COMMAND";

/// Each text gives the remedy. [`Values`](super::table::Values) puts the setting's name before it.
#[derive(Debug, thiserror::Error)]
pub enum InvalidValue {
    #[error("use UTF-8 text")]
    NotUtf8,
    #[error(
        "this template was not expanded. Only Swarm expands templates, and only in a service's \
         variables. Deploy with `docker stack deploy`, or give a plain value"
    )]
    UnexpandedTemplate,
    #[error("use one of: {}", .0.join(", "))]
    NotOneOf(Vec<String>),
    #[error("use a whole number from 1 to {most}")]
    NotANumber { most: u16 },
    #[error("use a time such as 90s or 2m, of at most 24h")]
    NotATime,
    #[error("use at least {least_seconds}s")]
    TimeTooShort { least_seconds: u64 },
    #[error("list DNS names or addresses with commas, and without ports")]
    NotPeers,
    #[error("use an address, a CIDR such as 10.0.1.0/24, or an interface's name")]
    NotAnAddress,
    #[error("expected SERVICE.SLOT.ID. Set it to \"{{{{.Task.Name}}}}\" in the stack file")]
    NotATaskName,
    #[error("a slot is a number from 1, or a node id in global mode")]
    NotASlot,
    #[error("use up to 100 letters, digits, '-', '_' and '.', with a letter or digit first")]
    NotASeatName,
    #[error("with SLOTINIT_TAKEOVER=manual it would never run. Remove one of them")]
    FenceNeverRuns,

    #[error(
        "use LISTEN:TARGET, such as 8000:8080, with commas. Add :proxy or :proxy-v2 for the PROXY \
         protocol, or :standby for readers"
    )]
    NotAPortPair,
    #[error("the program itself listens on {0}. Give slotinit another port, as in 8000:8080")]
    PortOfProgram(u16),
    #[error("slotinit would listen on {0} twice. Choose another port")]
    PortTwice(u16),

    #[error("close each quote")]
    OpenQuote,
    #[error("close each quote, and give at least one word")]
    NotACommand,
    #[error("no shell runs it, so put `env` before a variable's value")]
    NeedsShell,
    #[error("there is no SLOTINIT_{setting}. Correct the name")]
    NoSuchSidecar { setting: String },
    #[error("use primary, volume, or both with a comma")]
    NotASidecarCondition,

    #[error("{TARGET_FORMS}")]
    NotATarget,
    #[error("{0}: {TARGET_FORMS}")]
    NotAUrl(<reqwest::Url as std::str::FromStr>::Err),
    #[error("its only option is {only}=N")]
    UnknownOption { only: &'static str },
    #[error("a wait or a probe does not speak TLS. Use tcp://HOST:443, or exec:curl")]
    NeedsTls,
    /// The number counts from 1. It stands in for the text, which may hold a password.
    #[error("target {number}: {why}")]
    InTarget { number: usize, why: Box<InvalidValue> },

    #[error(transparent)]
    User(#[from] UserError),
    /// A reason from a module that parses a setting of its own.
    #[error("{0}")]
    Other(String),
}

impl InvalidValue {
    pub fn new(why: impl Display) -> Self {
        Self::Other(why.to_string())
    }
}
