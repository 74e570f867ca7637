//! Finds damage in the files of Ra, the Raft library under the metadata store and the quorum queues.
//!
//! Ra passes over a log that ends in the middle of a record without a word. The node then votes as
//! if it had never confirmed what is missing.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::SeatDir;

const CHUNK: u64 = 1 << 20;

/// Reads parts of one file. A part is shorter than asked only at the file's end.
trait Source {
    async fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>>;
}

impl Source for (&SeatDir, &Path) {
    async fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        self.0.read_at(self.1.into(), offset, length).await
    }
}

/// The first damaged file, or the first of Ra's folders that has no log at all.
pub async fn find_damage(seat: &SeatDir) -> io::Result<Option<PathBuf>> {
    let files = seat.files(seat.data()).await?;
    let has_extension = |path: &Path, wanted: &str| path.extension().is_some_and(|it| it == wanted);
    let has_log = |folder: &Path| {
        files.iter().any(|(path, _)| path.parent() == Some(folder) && has_extension(path, "wal"))
    };
    // Each of Ra's systems has this file beside its log. Streams have segments of another format.
    let systems = files.iter().filter(|(path, _)| path.ends_with("names.dets"));
    let systems: Vec<&Path> = systems.filter_map(|(path, _)| path.parent()).collect();
    if let Some(folder) = systems.iter().find(|folder| !has_log(folder)) {
        return Ok(Some(folder.into()));
    }
    for (path, size) in &files {
        let source = (seat, path.as_path());
        let is_whole = if !systems.iter().any(|folder| path.starts_with(folder)) {
            true
        } else if has_extension(path, "wal") {
            is_wal_whole(&source, *size).await?
        } else if has_extension(path, "segment") {
            is_segment_whole(&source, *size).await?
        } else {
            true
        };
        if !is_whole {
            return Ok(Some(path.clone()));
        }
    }
    Ok(None)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// A write-ahead log is a header and then records, and must end where a record does.
async fn is_wal_whole(source: &impl Source, size: u64) -> io::Result<bool> {
    const HEADER: &[u8] = b"RAWA\x01";
    let header = source.read(0, HEADER.len() as u64).await?;
    if header != HEADER {
        // A later format is not this code's to judge.
        return Ok(header.len() == HEADER.len() && header.starts_with(b"RAWA"));
    }
    let mut offset = HEADER.len() as u64;
    let mut wanted = CHUNK;
    while offset < size {
        let chunk = source.read(offset, wanted).await?;
        let mut rest = chunk.as_slice();
        wanted = loop {
            match check_record(rest) {
                Record::Good { length } => rest = &rest[length..],
                Record::Partial { needs } => break CHUNK.max(needs as u64),
                Record::Garbled => return Ok(false),
            }
        };
        let read = (chunk.len() - rest.len()) as u64;
        let is_cut = !rest.is_empty() && offset + chunk.len() as u64 >= size;
        if is_cut || chunk.is_empty() || (wanted > CHUNK && offset + read + wanted > size) {
            return Ok(false);
        }
        offset += read;
    }
    Ok(true)
}

enum Record {
    Good {
        length: usize,
    },
    /// It is at least this long.
    Partial {
        needs: usize,
    },
    Garbled,
}

/// A record has three bytes for its writer, whose name follows the first time. Then come an Adler-32
/// checksum and the entry's length, and, under that checksum, the index, the term and the entry.
fn check_record(bytes: &[u8]) -> Record {
    const IS_KNOWN_WRITER: u8 = 0x40;
    let Some(start) = bytes.get(..5) else { return Record::Partial { needs: 5 } };
    let writer = match start[0] & IS_KNOWN_WRITER {
        0 => 5 + number(&start[3..5]) as usize,
        _ => 3,
    };
    let Some(head) = bytes.get(writer..writer + 8) else {
        return Record::Partial { needs: writer + 8 };
    };
    let checksum = number(&head[..4]);
    let entry = number(&head[4..]) as usize;
    let length = writer + 8 + 16 + entry;
    let Some(covered) = bytes.get(writer + 8..length) else {
        return Record::Partial { needs: length };
    };
    // No entry is empty, so that is a run of zeros. A checksum of zero means that they are turned off.
    if entry == 0 || (checksum != 0 && checksum != u64::from(adler2::adler32_slice(covered))) {
        return Record::Garbled;
    }
    Record::Good { length }
}

/// A segment is a header, an index of fixed size and the entries. It must hold all that its index
/// points to. Ra itself checks an entry's checksum when it reads it.
async fn is_segment_whole(source: &impl Source, size: u64) -> io::Result<bool> {
    const HEADER: u64 = 8;
    /// A row has the entry's index, term, offset, length and checksum.
    const ROW: usize = 32;
    let header = source.read(0, HEADER).await?;
    if header.len() < HEADER as usize || !header.starts_with(b"RASG") {
        return Ok(false);
    }
    if number(&header[4..6]) != 2 {
        return Ok(true);
    }
    let index = source.read(HEADER, number(&header[6..]) * ROW as u64).await?;
    let end = |row: &[u8]| number(&row[16..24]).saturating_add(number(&row[24..28]));
    Ok(index.len() % ROW == 0 && index.chunks(ROW).all(|row| end(row) <= size))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Source for &[u8] {
        async fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
            Ok(self.iter().skip(offset as usize).take(length as usize).copied().collect())
        }
    }

    /// Returns the log, and the offsets at which its records end.
    fn wal(entry_sizes: &[usize]) -> (Vec<u8>, Vec<usize>) {
        let mut log = b"RAWA\x01".to_vec();
        let mut ends = vec![5];
        for (index, size) in (1u64..).zip(entry_sizes) {
            log.extend(if index == 1 { &b"\0\0\0\0\x04uid1"[..] } else { b"\x40\0\0" });
            let covered = [&index.to_be_bytes()[..], &1u64.to_be_bytes(), &vec![7; *size]].concat();
            log.extend(adler2::adler32_slice(&covered).to_be_bytes());
            log.extend((*size as u32).to_be_bytes());
            log.extend(covered);
            ends.push(log.len());
        }
        (log, ends)
    }

    async fn is_whole(log: &[u8]) -> bool {
        is_wal_whole(&log, log.len() as u64).await.unwrap()
    }

    #[tokio::test]
    async fn a_log_is_whole_only_if_it_ends_with_a_record() {
        let (log, ends) = wal(&[10, 1, 30]);
        for length in 0..=log.len() {
            assert_eq!(is_whole(&log[..length]).await, ends.contains(&length), "{length}");
        }
    }

    #[tokio::test]
    async fn records_may_cross_chunks_and_be_larger_than_one() {
        let (log, _) = wal(&[700_000, 700_000, 1_500_000, 9]);
        assert!(is_whole(&log).await);
        assert!(!is_whole(&log[..2_800_000]).await);
    }

    #[tokio::test]
    async fn a_garbled_or_zeroed_end_is_damage() {
        let (mut log, ends) = wal(&[10, 40]);
        *log.last_mut().unwrap() ^= 1;
        assert!(!is_whole(&log).await);
        log[ends[1]..].fill(0);
        assert!(!is_whole(&log).await);
    }

    #[tokio::test]
    async fn a_segment_must_hold_what_its_index_lists() {
        let row = [&[0; 16][..], &72u64.to_be_bytes(), &20u32.to_be_bytes(), &[0; 4]].concat();
        let segment = [&b"RASG\0\x02\0\x02"[..], &row, &[0; 32], &[7; 20]].concat();
        for (length, expected) in [(92, true), (91, false), (40, false), (20, false), (3, false)] {
            let found = is_segment_whole(&&segment[..length], length as u64).await;
            assert_eq!(found.unwrap(), expected, "{length}");
        }
    }
}
