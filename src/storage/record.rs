//! `seat.json`: versioned, checksummed, and replaced in one step.

use std::io;
use std::path::Path;

use super::envelope::{self, RecordError};
use super::{Record, files};
use crate::core::record::Unreadable;
use crate::formats::record_v1;

pub(super) const FILE: &str = "seat.json";

impl Record {
    /// `None` only if there is no such file. Unreadable is never read as empty.
    pub(super) fn load(seat: &Path) -> Result<Option<Self>, RecordError> {
        let bytes = match std::fs::read(seat.join(FILE)) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let stored: record_v1::Record = envelope::decode(&bytes)?;
        Ok(Some(stored.try_into()?))
    }

    /// The same as `load`, with the error in the words that the seat's holder shows.
    pub(super) fn open(seat: &Path) -> Result<Option<Self>, Unreadable> {
        Self::load(seat).map_err(|error| {
            Unreadable(format!("{} is unreadable: {error}", seat.join(FILE).display()))
        })
    }

    pub(super) fn save(&self, seat: &Path, owner: files::Owner) -> io::Result<()> {
        files::replace(&seat.join(FILE), &envelope::encode(self), owner)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_record_with_an_unknown_stage_is_unreadable_and_stays_as_it_is() {
        let mut record: Value =
            envelope::decode(include_bytes!("../../tests/formats/seat-1.json")).unwrap();
        record["stage"] = "later".into();
        let (seat, bytes) = (tempfile::tempdir().unwrap(), envelope::encode(&record));
        std::fs::write(seat.path().join(FILE), &bytes).unwrap();

        assert!(matches!(Record::load(seat.path()), Err(RecordError::UnknownStage(_))));
        let Unreadable(why) = Record::open(seat.path()).unwrap_err();
        assert!(
            why.ends_with(r#"it has the stage "later", which needs a newer slotinit"#),
            "{why}"
        );
        assert_eq!(std::fs::read(seat.path().join(FILE)).unwrap(), bytes);
    }
}
