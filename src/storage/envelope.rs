//! JSON with a format number and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::formats::record_v1::UnknownStage;

const FORMAT: u32 = 1;

/// Why a record, or another file in the same envelope, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("it has format {0}, which needs a newer slotinit")]
    UnknownFormat(u32),
    #[error("its checksum is wrong")]
    WrongChecksum,
    #[error(transparent)]
    UnknownStage(#[from] UnknownStage),
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    /// Of the exact text of `record`.
    sha256: String,
    #[serde(borrow)]
    record: &'a RawValue,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let record = serde_json::value::to_raw_value(value).expect("a record is plain data");
    let envelope = Envelope { format: FORMAT, sha256: checksum(&record), record: &record };
    let mut bytes = serde_json::to_vec_pretty(&envelope).expect("so is its envelope");
    bytes.push(b'\n');
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, RecordError> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Header { format } = serde_json::from_slice(bytes)?;
    if format != FORMAT {
        return Err(RecordError::UnknownFormat(format));
    }
    let envelope: Envelope = serde_json::from_slice(bytes)?;
    if envelope.sha256 != checksum(envelope.record) {
        return Err(RecordError::WrongChecksum);
    }
    Ok(serde_json::from_slice(envelope.record.get().as_bytes())?)
}

fn checksum(record: &RawValue) -> String {
    hex::encode(Sha256::digest(record.get()))
}
