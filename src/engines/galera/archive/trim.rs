//! Deleting the files of slotinit's own binary log once the repository has them.

use std::collections::VecDeque;

use crate::core::timing;
use crate::engines::galera::sql::{self, Session};
use crate::error::EngineError;

pub struct Trimmer {
    /// While the repository is away, the log may grow to this size.
    most_bytes: u64,
    /// Each file that was seen to be the newest, with a transaction from before it was closed.
    seen: VecDeque<(String, u64)>,
}

impl Trimmer {
    pub fn new(volume_bytes: u64) -> Self {
        Self { most_bytes: volume_bytes / 4, seen: VecDeque::new() }
    }

    pub async fn round(
        &mut self,
        session: &mut Session,
        needed_from: u64,
    ) -> Result<(), EngineError> {
        let files: Vec<(String, u64)> = session.rows("SHOW BINARY LOGS", timing::STATEMENT).await?;
        let position = session.view().await?.position;
        if let Some(first) = self.first_to_keep(&files, position, needed_from) {
            session.run(&format!("PURGE BINARY LOGS TO {}", sql::text(&first))).await?;
        }
        Ok(())
    }

    /// `position` is from after the listing, so every transaction beyond it is in the last file or
    /// a later one.
    fn first_to_keep(
        &mut self,
        files: &[(String, u64)],
        position: u64,
        needed_from: u64,
    ) -> Option<String> {
        let (newest, _) = files.last()?;
        if self.seen.back().is_none_or(|(name, _)| name != newest) {
            self.seen.push_back((newest.clone(), position));
        }
        let index_of = |name: &String| files.iter().position(|(other, _)| other == name);
        self.seen.retain(|(name, _)| index_of(name).is_some());
        let shipped = self.seen.iter().rfind(|(_, position)| *position < needed_from);
        let mut first = shipped.and_then(|(name, _)| index_of(name)).unwrap_or(0);
        while first + 1 < files.len()
            && files[first..].iter().map(|it| it.1).sum::<u64>() > self.most_bytes
        {
            first += 1;
        }
        (first > 0).then(|| files[first].0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_goes_once_it_is_shipped_or_the_log_fills_a_quarter_of_the_volume() {
        let files =
            |count: u32| (1..=count).map(|it| (format!("bin.{it}"), 10)).collect::<Vec<_>>();
        let mut trimmer = Trimmer::new(4 * 35);
        assert_eq!(trimmer.first_to_keep(&files(2), 100, 0), None);
        assert_eq!(trimmer.first_to_keep(&files(3), 200, 100), None);
        assert_eq!(trimmer.first_to_keep(&files(3), 300, 101).as_deref(), Some("bin.2"));
        assert_eq!(trimmer.first_to_keep(&files(6), 400, 0).as_deref(), Some("bin.4"));
    }
}
