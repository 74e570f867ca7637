//! Finding the transactions in a file of the binary log.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

pub(super) const MAGIC: &[u8; 4] = b"\xfebin";
/// An event begins with its time, its kind, a server's id, its size, its end and its flags.
const HEADER: usize = 19;
const FORMAT: u8 = 15;
const XID: u8 = 16;
const GTID: u8 = 162;
const ENCRYPTION: u8 = 164;
/// Stop, rotate, checkpoint and the list of GTIDs are part of no transaction.
const BETWEEN: [u8; 5] = [3, 4, FORMAT, 161, 163];

/// A transaction, a DDL statement, or the description of the events that follow.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub bytes: Range<u64>,
    pub is_format: bool,
    /// The latest time of its events, in seconds since 1970.
    pub time: u64,
    pub xid: Option<u64>,
}

pub(super) struct Reader {
    file: BufReader<File>,
    offset: u64,
    end: u64,
}

impl Reader {
    /// It reads from `start`, where an entry begins, to `end` or the file's end.
    pub fn open(path: &Path, start: u64, end: u64) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let offset = file.seek(SeekFrom::Start(start.max(MAGIC.len() as u64)))?;
        let end = end.min(file.metadata()?.len());
        Ok(Self { file: BufReader::with_capacity(256 << 10, file), offset, end })
    }

    pub fn next(&mut self) -> io::Result<Option<Entry>> {
        let mut entry: Option<Entry> = None;
        while self.offset < self.end {
            let mut header = [0; HEADER];
            self.file.read_exact(&mut header)?;
            let number =
                |at: usize| u64::from(u32::from_le_bytes([0, 1, 2, 3].map(|it| header[at + it])));
            let (time, kind, size) = (number(0), header[4], number(9));
            if kind == ENCRYPTION {
                return Err(io::Error::new(
                    ErrorKind::InvalidData,
                    "the binary log is encrypted. Take encrypt_binlog out",
                ));
            } else if size < HEADER as u64 || self.offset + size > self.end {
                return Err(io::Error::new(ErrorKind::InvalidData, "the binary log is garbled"));
            } else if entry.is_some() && (kind == GTID || BETWEEN.contains(&kind)) {
                self.file.seek_relative(-(HEADER as i64))?;
                break;
            }
            let mut xid = [0; 8];
            let read =
                if kind == XID { self.file.read_exact(&mut xid).map(|()| xid.len())? } else { 0 };
            self.file.seek_relative(size as i64 - (HEADER + read) as i64)?;
            let bytes = self.offset..self.offset + size;
            self.offset = bytes.end;
            if kind == GTID || kind == FORMAT {
                entry = Some(Entry { bytes, is_format: kind == FORMAT, time, xid: None });
            } else if let Some(entry) = &mut entry {
                entry.bytes.end = bytes.end;
                entry.time = entry.time.max(time);
                entry.xid = entry.xid.or((kind == XID).then_some(u64::from_le_bytes(xid)));
            }
        }
        Ok(entry)
    }
}

pub(super) fn copy(mut file: &File, bytes: Range<u64>, out: &mut dyn Write) -> io::Result<()> {
    file.seek(SeekFrom::Start(bytes.start))?;
    let length = bytes.end - bytes.start;
    if io::copy(&mut file.take(length), out)? < length {
        Err(ErrorKind::UnexpectedEof.into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn event(kind: u8, time: u32, body: &[u8]) -> Vec<u8> {
        let size = (HEADER + body.len()) as u32;
        [&time.to_le_bytes()[..], &[kind], &[0; 4], &size.to_le_bytes(), &[0; 6], body].concat()
    }

    /// A file with one entry for each pair of a time and an Xid. Without an Xid, it is DDL.
    pub fn log(entries: &[(u32, Option<u64>)]) -> Vec<u8> {
        let mut bytes =
            [&MAGIC[..], &event(FORMAT, 0, b"format"), &event(163, 0, b"list")].concat();
        for (time, xid) in entries {
            bytes.extend([event(GTID, 0, b"gtid"), event(2, *time, b"statement")].concat());
            bytes.extend(xid.iter().flat_map(|xid| event(XID, *time, &xid.to_le_bytes())));
        }
        [bytes, event(4, 0, b"next file")].concat()
    }

    /// The inverse of [`log`].
    pub fn entries(bytes: &[u8]) -> io::Result<Vec<(u32, Option<u64>)>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        let (mut reader, mut found) = (Reader::open(file.path(), 0, u64::MAX)?, Vec::new());
        while let Some(entry) = reader.next()? {
            found.extend((!entry.is_format).then_some((entry.time as u32, entry.xid)));
        }
        Ok(found)
    }

    #[test]
    fn a_log_that_is_cut_short_is_an_error_and_no_shorter_log() {
        let written = [(5, Some(70)), (6, None), (7, Some(72))];
        assert_eq!(entries(&log(&written)).unwrap(), written);
        let whole = log(&written);
        assert!(entries(&whole[..whole.len() - 31]).is_err());
    }
}
