//! `seat.json`: versioned, checksummed, and replaced in one step.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::files;
use crate::decide::{Membership, SeatId, Slot};

pub(super) const FILE: &str = "seat.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seat: SeatId,
    pub name: String,
    /// The slot that last wrote here. It only guides the choice of a seat.
    pub slot: Option<Slot>,
    pub driver: String,
    pub cluster_name: String,
    pub stage: Stage,
    /// The newest release series of the engine that has opened the data.
    pub engine_version: Option<Version>,
    pub membership: Membership,
}

/// Major and minor.
pub type Version = [u32; 2];

/// What the data folder holds. A stage is saved before the step that it names begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing. Whatever is there is not ours.
    Blank,
    /// A first data set that no client has seen, whole or not.
    Scratch,
    Adopting,
    /// Whole data from elsewhere, without a history.
    Adopted,
    /// Whole data. Its last epoch has not taken a client or a joiner yet.
    Founding,
    /// Old data, new data or half a copy. It has no write that the cluster lacks.
    Joining,
    Member,
    SettingAside,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    /// Of the exact text of `record`.
    sha256: String,
    #[serde(borrow)]
    record: &'a RawValue,
}

impl Record {
    /// `None` only if there is no such file. Unreadable is never read as empty.
    pub(super) fn load(seat: &Path) -> Result<Option<Self>, String> {
        let path = seat.join(FILE);
        match std::fs::read(&path) {
            Ok(bytes) => Self::decode(&bytes).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|why| format!("{} is unreadable: {why}", path.display()))
    }

    pub(super) fn save(&self, seat: &Path, owner: files::Owner) -> io::Result<()> {
        files::replace(&seat.join(FILE), &self.encode(), owner)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let record = serde_json::value::to_raw_value(self).expect("a record is plain data");
        let envelope = Envelope { format: FORMAT, sha256: checksum(&record), record: &record };
        let mut bytes = serde_json::to_vec_pretty(&envelope).expect("so is its envelope");
        bytes.push(b'\n');
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if format != FORMAT {
            return Err(format!("it has format {format}, which needs a newer slotinit"));
        }
        let envelope: Envelope =
            serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if envelope.sha256 != checksum(envelope.record) {
            return Err("its checksum is wrong".into());
        }
        serde_json::from_str(envelope.record.get()).map_err(|error| error.to_string())
    }
}

fn checksum(record: &RawValue) -> String {
    hex::encode(Sha256::digest(record.get()))
}
