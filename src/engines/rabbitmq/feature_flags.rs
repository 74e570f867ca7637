//! Keeps a copy of the node's list of feature flags.
//!
//! RabbitMQ rewrites that file in place and never flushes it. A power loss or a full disk can so
//! leave it empty, and the node then fails at every boot. Without the file it would not know that
//! its metadata is in Khepri.

use std::io;
use std::path::PathBuf;

use crate::storage::SeatDir;

const COPY: &str = "slotinit-feature-flags";

#[derive(Clone)]
pub struct FeatureFlags {
    seat: SeatDir,
    file: PathBuf,
}

impl FeatureFlags {
    pub fn of(seat: &SeatDir, node: &str) -> Self {
        Self { seat: seat.clone(), file: seat.data().join(format!("{node}-feature_flags")) }
    }

    /// Brings the copy up to date, unless the node's file is not whole just now.
    pub async fn back_up(&self) -> io::Result<()> {
        let copy = self.seat.data().join(COPY);
        match self.read_whole(self.file.clone()).await? {
            Some(list) if self.read_whole(copy.clone()).await?.as_ref() != Some(&list) => {
                self.seat.replace(copy, list).await
            }
            _ => Ok(()),
        }
    }

    /// The node must be stopped. If the copy lacks the latest flags, it turns them on again.
    pub async fn mend(&self) -> io::Result<()> {
        if self.read_whole(self.file.clone()).await?.is_none()
            && let Some(list) = self.read_whole(self.seat.data().join(COPY)).await?
        {
            log::warn!("{} is cut short, so its last copy replaces it", self.file.display());
            return self.seat.replace(self.file.clone(), list).await;
        }
        self.back_up().await
    }

    /// The file has one Erlang list, and a full stop.
    async fn read_whole(&self, path: PathBuf) -> io::Result<Option<String>> {
        let text = self.seat.read(path).await?;
        Ok(text.filter(|text| text.starts_with('[') && text.trim_end().ends_with("].")))
    }
}
