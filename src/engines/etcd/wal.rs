//! The newest file of etcd's write-ahead log.
//!
//! A file is a row of frames, and then zeros. A frame is a length, a record in protobuf, and padding
//! to a multiple of eight. Each record's checksum goes on from the one before.

use std::io;

const PIECE: u64 = 1 << 20;
const ENTRY: u64 = 2;
const HARD_STATE: u64 = 3;
const CHECKSUM: u64 = 4;
const SNAPSHOT: u64 = 5;

/// How a whole file ends.
#[derive(Debug, Default, PartialEq)]
pub(super) struct End {
    pub offset: u64,
    checksum: u32,
    last_entry: u64,
    last_term: u64,
    snapshot: u64,
    state: Option<HardState>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct HardState {
    term: u64,
    vote: u64,
    commit: u64,
}

/// The index of a file's first entry, if it has a name such as `0000000000000001-00000000000186a0.wal`.
pub(super) fn first_index(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(".wal")?.split_once('-')?.1, 16).ok()
}

/// `None` if the file is cut short, torn or garbled. `read` takes an offset and a length.
pub(super) async fn scan(
    first_index: u64,
    size: u64,
    read: impl AsyncFn(u64, u64) -> io::Result<Vec<u8>>,
) -> io::Result<Option<End>> {
    let mut end = End { last_entry: first_index.saturating_sub(1), ..End::default() };
    let mut wanted = PIECE;
    loop {
        let piece = read(end.offset, wanted).await?;
        let is_last = (piece.len() as u64) < wanted;
        let mut rest = piece.as_slice();
        wanted = PIECE;
        while let Some(head) = rest.first_chunk().map(|head| u64::from_le_bytes(*head)) {
            if head == 0 {
                // Anything after the zeros is what a hole has cut off.
                let is_whole = end.offset > 0 && rest.iter().all(|byte| *byte == 0);
                return Ok(if is_whole { Some(end) } else { None });
            }
            let length = head & (u64::MAX >> 8);
            let frame = 8 + length + (head >> 56 & 7);
            if end.offset + frame > size {
                return Ok(None);
            }
            if frame > rest.len() as u64 {
                wanted = frame.max(PIECE);
                break;
            }
            if end.take(&rest[8..][..length as usize]).is_none() {
                return Ok(None);
            }
            end.offset += frame;
            rest = &rest[frame as usize..];
        }
        if is_last {
            let is_whole = end.offset > 0 && rest.iter().all(|byte| *byte == 0);
            return Ok(if is_whole { Some(end) } else { None });
        }
    }
}

impl End {
    /// The index up to which the log has the cluster's history.
    pub fn index(&self) -> u64 {
        self.last_entry.max(self.snapshot)
    }

    /// The frame that marks all entries as committed, unless they are.
    pub fn commit_all(&self) -> Option<Vec<u8>> {
        let state = self.state.filter(|state| state.commit < self.last_entry)?;
        let data = encode(&[state.term.max(self.last_term), state.vote, self.last_entry], None);
        Some(frame(HARD_STATE, crc32c::crc32c_append(self.checksum, &data), &data))
    }

    fn take(&mut self, record: &[u8]) -> Option<()> {
        let ([kind, checksum, _], data) = decode(record)?;
        if kind == CHECKSUM {
            self.checksum = u32::try_from(checksum).ok()?;
            return Some(());
        }
        self.checksum = crc32c::crc32c_append(self.checksum, data);
        if u64::from(self.checksum) != checksum {
            return None;
        }
        match kind {
            // A new leader's entries replace those from their index on.
            ENTRY => [_, self.last_term, self.last_entry] = decode(data)?.0,
            HARD_STATE => {
                let [term, vote, commit] = decode(data)?.0;
                self.state = Some(HardState { term, vote, commit });
            }
            SNAPSHOT => self.snapshot = self.snapshot.max(decode(data)?.0[0]),
            _ => {}
        }
        Some(())
    }
}

fn frame(kind: u64, checksum: u32, data: &[u8]) -> Vec<u8> {
    let record = encode(&[kind, checksum.into()], Some(data));
    let padding = record.len().next_multiple_of(8) - record.len();
    let mut head = (record.len() as u64).to_le_bytes();
    if padding > 0 {
        head[7] = 0x80 | padding as u8;
    }
    [&head[..], &record, &vec![0; padding]].concat()
}

/// Each message of the log has up to three numbers as its first fields, and at most one of bytes.
fn decode(mut message: &[u8]) -> Option<([u64; 3], &[u8])> {
    let mut numbers = [0; 3];
    let mut bytes = &[][..];
    while !message.is_empty() {
        let tag = take_varint(&mut message)?;
        let value = take_varint(&mut message)?;
        match (tag >> 3, tag & 7) {
            (field @ 1..=3, 0) => numbers[field as usize - 1] = value,
            (_, 0) => {}
            (_, 2) => bytes = message.split_off(..usize::try_from(value).ok()?)?,
            _ => return None,
        }
    }
    Some((numbers, bytes))
}

fn encode(numbers: &[u64], bytes: Option<&[u8]>) -> Vec<u8> {
    let mut message = Vec::new();
    for (field, number) in (1..).zip(numbers) {
        message.push(field << 3);
        put_varint(&mut message, *number);
    }
    if let Some(bytes) = bytes {
        message.push((numbers.len() as u8 + 1) << 3 | 2);
        put_varint(&mut message, bytes.len() as u64);
        message.extend(bytes);
    }
    message
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let digits = bytes.split_off(..=last)?;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f)))
}

fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries 1 to 5, of which 3 are committed. The fourth is larger than a piece.
    fn log() -> Vec<u8> {
        let entry = |index, size| (ENTRY, encode(&[0, 2, index], Some(&vec![7; size])));
        let state = (HARD_STATE, encode(&[2, 9, 3], None));
        let records =
            [entry(1, 10), entry(2, 300), entry(3, 0), state, entry(4, 3 << 19), entry(5, 99)];
        let (mut file, mut checksum) = (frame(CHECKSUM, 77, &[]), 77);
        for (kind, data) in records {
            checksum = crc32c::crc32c_append(checksum, &data);
            file.extend(frame(kind, checksum, &data));
        }
        file
    }

    async fn end_of(file: &[u8]) -> Option<End> {
        let read = async |offset, length| {
            Ok(file.iter().skip(offset as usize).take(length as usize).copied().collect())
        };
        scan(0, file.len() as u64, read).await.unwrap()
    }

    #[tokio::test]
    async fn a_log_that_is_cut_holed_or_garbled_is_not_whole() {
        let whole = [log(), vec![0; 4096]].concat();
        let end = end_of(&whole).await.unwrap();
        assert_eq!((end.index(), end.offset), (5, log().len() as u64));
        assert_eq!(end_of(&log()).await, Some(end));

        let (mut holed, mut garbled) = (whole.clone(), whole.clone());
        holed[16..200].fill(0);
        garbled[5000] ^= 1;
        for damaged in [&whole[..whole.len() * 6 / 10], &holed, &garbled, &[], &[0; 64]] {
            assert_eq!(end_of(damaged).await, None);
        }
    }

    #[tokio::test]
    async fn one_more_frame_commits_every_entry() {
        let frame = end_of(&log()).await.unwrap().commit_all().unwrap();
        let end = end_of(&[log(), frame].concat()).await.unwrap();
        assert_eq!(end.state, Some(HardState { term: 2, vote: 9, commit: 5 }));
        assert_eq!(end.commit_all(), None);
    }
}
