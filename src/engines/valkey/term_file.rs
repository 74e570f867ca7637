//! What the data is a copy of. The server's own files do not say.

use serde::{Deserialize, Serialize};

use crate::error::EngineError;
use crate::storage::SeatDir;

const OFFSET_BITS: u32 = 39;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TermFile {
    /// Sentinel's `config-epoch`.
    pub term: u64,
    /// It is the primary of that term, which takes no write before this is saved.
    pub primary: bool,
    /// Since its last write, its replicas have caught up.
    pub flushed: bool,
    /// A replica's place in the primary's stream, which may be some seconds old.
    pub offset: u64,
}

impl TermFile {
    pub const NAME: &str = "slotinit-term.json";

    pub async fn load(seat: &SeatDir) -> Result<Option<Self>, EngineError> {
        let text = seat.read(seat.data().join(Self::NAME)).await?;
        let term_file = text.map(|text| serde_json::from_str(&text)).transpose();
        term_file
            .map_err(|error| EngineError::BadData(format!("{} is unreadable: {error}", Self::NAME)))
    }

    pub async fn save(&self, seat: &SeatDir) -> Result<(), EngineError> {
        let text = serde_json::to_string(self).expect("a term file is plain data");
        seat.replace(seat.data().join(Self::NAME), text).await.map_err(EngineError::failed)
    }

    /// The offset wraps after 512 GiB, which can misorder only two replicas on either side of that.
    pub fn position(&self) -> u64 {
        let rank = 2 * self.term + u64::from(self.primary);
        (rank << OFFSET_BITS) + self.offset % (1 << OFFSET_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_is_ahead_of_its_replicas_and_behind_those_of_a_later_term() {
        let at =
            |term, primary, offset| TermFile { term, primary, flushed: false, offset }.position();
        assert!(
            [at(1, false, 5), at(1, false, u64::MAX), at(1, true, 0), at(2, false, 0)].is_sorted()
        );
    }
}
