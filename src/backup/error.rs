//! Why a backup or a restore has failed.

use std::io;

use bytesize::ByteSize;

use crate::core::backup::NoPoint;
use crate::error::{EngineError, FatalError};

pub type Result<T> = std::result::Result<T, BackupError>;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// It did not answer, or has refused. Nothing is then known of its content.
    #[error("the repository cannot be used: {0}")]
    Repository(String),
    #[error("the repository lacks {0}, which has been deleted")]
    Missing(String),
    #[error("{0} in the repository is cut short or altered")]
    Altered(String),
    #[error(
        "{path} was made with another key, whose public half is {recipient}. Add that key to \
         SLOTINIT_BACKUP_KEY_FILE"
    )]
    OtherKey { path: String, recipient: String },
    #[error("{0} was made by a later slotinit. Use that version")]
    LaterFormat(String),
    #[error(
        "the volume has {} free, and this needs {}. Enlarge it, or run `slotinit prune`",
        ByteSize(*.free), ByteSize(*.needed)
    )]
    NoRoom { free: u64, needed: u64 },
    #[error(transparent)]
    NoPoint(#[from] NoPoint),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Fatal(#[from] FatalError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl BackupError {
    /// The engine or one of its tools has not done its part.
    pub fn failed(why: impl std::fmt::Display) -> Self {
        EngineError::failed(why).into()
    }
}
