//! WiredTiger's journal, which has the writes since the last checkpoint.
//!
//! WiredTiger takes a journal that ends early for one that a crash has interrupted, and goes on
//! without a word. The member has then forgotten writes that it confirmed.

use std::io;

use crate::storage::SeatDir;

/// WiredTiger makes each file this long before it writes to it, and cuts it only when it has a newer one.
const FILE_SIZE: u64 = 100 << 20;
const PIECE: u64 = 1 << 20;
/// A record begins with its length and its checksum.
const HEAD: usize = 8;

pub(super) async fn is_whole(seat: &SeatDir) -> io::Result<bool> {
    let Some(turtle) = seat.read(seat.data().join("WiredTiger.turtle")).await? else {
        return Ok(true);
    };
    let (first, offset) = checkpoint(&turtle).unwrap_or((1, 0));
    let mut next = first;
    let mut newest_size = 0;
    for (path, size) in seat.files(seat.data().join("journal")).await? {
        let name = path.file_name().and_then(|name| name.to_str());
        let number = name.and_then(|name| name.strip_prefix("WiredTigerLog.")?.parse::<u64>().ok());
        let Some(number) = number.filter(|number| *number >= first) else { continue };
        let start = if number == first { offset } else { 0 };
        let read = async |offset, length| seat.read_at(path.clone(), offset, length).await;
        if number != next || !has_whole_records(start, size, read).await? {
            return Ok(false);
        }
        next = number + 1;
        newest_size = size;
    }
    Ok(newest_size >= FILE_SIZE)
}

/// The file and the offset from which a recovery reads.
fn checkpoint(turtle: &str) -> Option<(u64, u64)> {
    let (file, offset) =
        turtle.split_once("checkpoint_lsn=(")?.1.split_once(')')?.0.split_once(',')?;
    // Until the first checkpoint, both numbers are the largest there are.
    let file = file.parse().ok().filter(|file| *file < u32::MAX.into())?;
    Some((file, offset.parse().ok()?))
}

/// Whether there are only records from `offset` on, and then zeros.
async fn has_whole_records(
    mut offset: u64,
    size: u64,
    read: impl AsyncFn(u64, u64) -> io::Result<Vec<u8>>,
) -> io::Result<bool> {
    let mut wanted = PIECE;
    while offset < size {
        let mut piece = read(offset, wanted).await?;
        if piece.len() < HEAD {
            return Ok(false);
        }
        let mut rest = piece.as_mut_slice();
        wanted = PIECE;
        while let Some(&[a, b, c, d, e, f, g, h]) = rest.first_chunk::<HEAD>() {
            let length = u32::from_le_bytes([a, b, c, d]) as usize;
            if length == 0 {
                return Ok(rest.iter().all(|byte| *byte == 0));
            }
            if length < HEAD || offset + length as u64 > size {
                return Ok(false);
            }
            if length > rest.len() {
                wanted = PIECE.max(length as u64);
                break;
            }
            let record;
            (record, rest) = rest.split_at_mut(length);
            record[4..HEAD].fill(0);
            if crc32c::crc32c(record) != u32::from_le_bytes([e, f, g, h]) {
                return Ok(false);
            }
            offset += length as u64;
        }
    }
    Ok(offset == size)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(length: usize) -> Vec<u8> {
        let mut record =
            [&(length as u32).to_le_bytes()[..], &[0; 4], &vec![7; length - HEAD]].concat();
        let checksum = crc32c::crc32c(&record);
        record[4..HEAD].copy_from_slice(&checksum.to_le_bytes());
        record
    }

    async fn is_whole(start: u64, file: &[u8]) -> bool {
        let read = async |offset, length| {
            Ok(file.iter().skip(offset as usize).take(length as usize).copied().collect())
        };
        has_whole_records(start, file.len() as u64, read).await.unwrap()
    }

    #[tokio::test]
    async fn a_journal_that_is_cut_holed_or_garbled_is_not_whole() {
        let whole = [record(128), record(256), record(3 << 19), record(128), vec![0; 999]].concat();
        assert!(is_whole(0, &whole).await && is_whole(128, &whole[..384]).await);

        let (mut holed, mut garbled) = (whole.clone(), whole.clone());
        holed[128..384].fill(0);
        garbled[5000] ^= 1;
        for damaged in [&whole[..whole.len() * 6 / 10], &holed, &garbled] {
            assert!(!is_whole(0, damaged).await);
        }
        assert!(!is_whole(384, &whole[..128]).await, "it ends before its checkpoint");
    }

    #[test]
    fn the_turtle_file_gives_the_checkpoint() {
        assert_eq!(checkpoint("a=(b),checkpoint_lsn=(2,47232),c=1"), Some((2, 47232)));
        assert_eq!(checkpoint("checkpoint_lsn=(4294967295,2147483647)"), None);
    }
}
