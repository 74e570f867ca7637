//! JSON with a format number and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    /// Of the exact text of `record`.
    sha256: String,
    #[serde(borrow)]
    record: &'a RawValue,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let record = serde_json::value::to_raw_value(value).expect("a record is plain data");
    let envelope = Envelope { format: FORMAT, sha256: checksum(&record), record: &record };
    let mut bytes = serde_json::to_vec_pretty(&envelope).expect("so is its envelope");
    bytes.push(b'\n');
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Header { format } = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if format != FORMAT {
        return Err(format!("it has format {format}, which needs a newer slotinit"));
    }
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if envelope.sha256 != checksum(envelope.record) {
        return Err("its checksum is wrong".into());
    }
    serde_json::from_str(envelope.record.get()).map_err(|error| error.to_string())
}

fn checksum(record: &RawValue) -> String {
    hex::encode(Sha256::digest(record.get()))
}
