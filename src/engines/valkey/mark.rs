//! What the data is a copy of. The server's own files do not say.

use serde::{Deserialize, Serialize};

use crate::storage::SeatDir;

const OFFSET_BITS: u32 = 39;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// Sentinel's `config-epoch`.
    pub term: u64,
    /// It is the primary of that term, which takes no write before this is saved.
    pub primary: bool,
    /// Since its last write, its replicas have caught up.
    pub flushed: bool,
    /// A replica's place in the primary's stream, which may be some seconds old.
    pub offset: u64,
}

impl Mark {
    pub const FILE: &str = "slotinit-term.json";

    pub async fn load(seat: &SeatDir) -> Result<Option<Self>, String> {
        let text =
            seat.read(seat.data().join(Self::FILE)).await.map_err(|error| error.to_string())?;
        let mark = text.map(|text| serde_json::from_str(&text)).transpose();
        mark.map_err(|error| format!("{} is unreadable: {error}", Self::FILE))
    }

    pub async fn save(&self, seat: &SeatDir) -> Result<(), String> {
        let text = serde_json::to_string(self).expect("a mark is plain data");
        seat.replace(seat.data().join(Self::FILE), text).await.map_err(|error| error.to_string())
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
        let at = |term, primary, offset| Mark { term, primary, flushed: false, offset }.position();
        assert!(
            [at(1, false, 5), at(1, false, u64::MAX), at(1, true, 0), at(2, false, 0)].is_sorted()
        );
    }
}
