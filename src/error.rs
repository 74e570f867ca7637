//! slotinit's own failures, and the exit code of each kind.

/// An error that ends the process. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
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
