//! slotinit's own failures, and the exit code of each kind.

/// An error that ends the process. Its text names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum FatalError {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoAgent(String),
    #[error("{0}")]
    Internal(String),
    #[error("{0}")]
    Volume(String),
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    CannotRun(String),
    #[error("{0}")]
    NotFound(String),
}

impl FatalError {
    /// The codes from 64 to 78 are those of `sysexits.h`; 126 and 127 are the shell's.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Refused(_) => 1,
            Self::Usage(_) => 64,
            Self::NoAgent(_) => 69,
            Self::Internal(_) => 70,
            Self::Volume(_) => 74,
            Self::TimedOut(_) => 75,
            Self::Settings(_) => 78,
            Self::CannotRun(_) => 126,
            Self::NotFound(_) => 127,
        }
    }

    /// For `map_err`, where a system call that should always work did not.
    pub fn internal<E: std::fmt::Display>(action: &str) -> impl FnOnce(E) -> Self + '_ {
        move |error| Self::Internal(format!("cannot {action}: {error}"))
    }
}

/// Why a step of an engine's did not work. The kind tells the core whether to wait, retry or halt.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum EngineError {
    /// The engine did not answer, or not in time. Whether the request took effect is unknown.
    #[error("{0}")]
    Unreachable(String),
    /// The engine finds it too early for this step, and nothing is wrong.
    #[error("the engine is not ready for this step yet")]
    NotYet,
    /// The engine has answered with an error. `code` is its own name or number for that, if any.
    #[error("{text}")]
    Refused { code: String, text: String },
    /// The engine cannot work from the seat's data.
    #[error("{0}")]
    BadData(String),
    /// The user's settings, files or image are at fault. The text names the remedy.
    #[error("{0}")]
    Config(String),
    /// The step would lose data. The text names that data, and the way on.
    #[error("{0}")]
    WouldLose(String),
    /// A tool or a system call has failed, or an answer could not be understood.
    #[error("{0}")]
    Failed(String),
}

impl EngineError {
    /// For `map_err`, where the cause is neither the engine nor the user.
    pub fn failed(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }

    /// For `map_err`, where the cause is in the user's settings.
    pub fn config(error: impl std::fmt::Display) -> Self {
        Self::Config(error.to_string())
    }

    /// The same kind of error, with `context` and a colon before its text.
    pub fn within(mut self, context: impl std::fmt::Display) -> Self {
        match &mut self {
            Self::NotYet => {}
            Self::Unreachable(text)
            | Self::Refused { text, .. }
            | Self::BadData(text)
            | Self::Config(text)
            | Self::WouldLose(text)
            | Self::Failed(text) => *text = format!("{context}: {text}"),
        }
        self
    }
}

impl From<std::io::Error> for EngineError {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

/// An engine that cannot be set up ends the task, since only a new deploy can mend that.
impl From<EngineError> for FatalError {
    fn from(error: EngineError) -> Self {
        Self::Settings(error.to_string())
    }
}
