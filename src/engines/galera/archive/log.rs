//! Reading a running member's binary log.
//!
//! Each piece ends with a transaction, so that any member can find the place again. The keeper writes
//! one itself, the **anchor**, whose commit also shows that this member has every earlier write.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use tokio::runtime::Runtime;

use super::Archive;
use super::binlog::{self, MAGIC, Reader};
use crate::backup::{self, BackupError, Log, LogStart, Reading, Result, Site};
use crate::core::ballot::LogPosition;
use crate::core::timing;
use crate::engines::galera::sql::{FromRow, Session};
use crate::error::EngineError;
use crate::storage::files;

const TABLE: &str = "CREATE TABLE IF NOT EXISTS mysql.slotinit_anchor (id INT PRIMARY KEY, token CHAR(36)) ENGINE=InnoDB";
const ANCHOR: &str = "REPLACE INTO mysql.slotinit_anchor VALUES (1, UUID())";
const NO_SUCH_TABLE: &str = "1146";
const PIECE_BYTES: u64 = 16 << 20;

pub(super) struct Binlog<'a> {
    site: &'a Site,
    runtime: Option<Runtime>,
    session: Session,
    /// The last transaction that was read, and the place just after it.
    cursor: Option<(u64, Place)>,
}

#[derive(Clone, PartialEq)]
struct Place {
    file: PathBuf,
    offset: u64,
}

/// The log as far as it is committed.
struct Files {
    /// The oldest comes first, and each has its size.
    all: Vec<(PathBuf, u64)>,
    /// Galera's last number. A local transaction has an `Xid` of another kind.
    last_committed: u64,
}

impl<'a> Binlog<'a> {
    pub fn new(archive: &Archive, site: &'a Site) -> Self {
        let session = archive.session(&archive.socket, "SET wsrep_sync_wait=0, sql_log_bin=1");
        Self { site, runtime: None, session, cursor: None }
    }

    fn rows<R: FromRow>(&mut self, query: &str) -> Result<Vec<R>> {
        let runtime = self.runtime.take().map_or_else(backup::runtime, Ok)?;
        // A backup on this member can hold a commit up for a while.
        Ok(self.runtime.insert(runtime).block_on(self.session.rows(query, timing::ACTION))?)
    }

    pub fn write_anchor(&mut self) -> Result<()> {
        let mut run = |statement| self.rows::<()>(statement).map(drop);
        match run(ANCHOR) {
            Err(BackupError::Engine(EngineError::Refused { code, .. }))
                if code == NO_SUCH_TABLE =>
            {
                run(TABLE).and_then(|()| run(ANCHOR))
            }
            written => written,
        }
    }

    fn files(&mut self) -> Result<Files> {
        let mut listed: Vec<(String, u64)> = self.rows("SHOW BINARY LOGS")?;
        super::unbroken::trim(&self.site.data, &mut listed)?;
        let state: Vec<(String, u64)> = self.rows(
            "SELECT @@log_bin_basename, variable_value FROM information_schema.global_status \
             WHERE variable_name = 'wsrep_last_committed'",
        )?;
        let (base, last_committed) =
            state.first().ok_or_else(|| BackupError::failed("it has no position"))?;
        let base = self.site.data.join(base);
        let all = listed.into_iter().map(|(name, size)| (base.with_file_name(name), size));
        Ok(Files { all: all.collect(), last_committed: *last_committed })
    }

    /// The position of a backup that ends at this offset of this file.
    pub fn start_of(&mut self, (name, end): &(String, u64)) -> Result<LogStart> {
        let files = self.files()?;
        let is_last = |path: &Path| files::name_of(path) == files::name_of(name.as_ref());
        let mut further = 0;
        for (path, size) in files.all.iter().rev().skip_while(|(path, _)| !is_last(path)) {
            let mut reader = Reader::open(path, 0, if is_last(path) { *end } else { *size })?;
            let (mut last, mut count) = (None, 0);
            while let Some(entry) = reader.next()? {
                count += u64::from(!entry.is_format);
                if entry.xid.is_some() {
                    (last, count) = (entry.xid, 0);
                }
            }
            further += count;
            if let Some(offset) = last {
                return Ok(LogStart { term: 0, offset, further });
            }
        }
        Err(no_anchor())
    }
}

fn no_anchor() -> BackupError {
    let why =
        "the binary log lacks slotinit's own write. Take binlog_do_db and binlog_ignore_db out";
    io::Error::new(ErrorKind::InvalidData, why).into()
}

fn position(offset: u64) -> LogPosition {
    LogPosition { term: 0, offset }
}

impl Files {
    fn end(&self) -> Option<Place> {
        self.all.last().map(|(file, offset)| Place { file: file.clone(), offset: *offset })
    }

    /// The last transaction that `fits`, and the place just after it.
    fn find(&self, fits: impl Fn(u64) -> bool) -> Result<Option<(u64, Place)>> {
        for (file, size) in self.all.iter().rev() {
            let (mut reader, mut found) = (Reader::open(file, 0, *size)?, None);
            while let Some(entry) = reader.next()? {
                found =
                    entry.xid.filter(|xid| fits(*xid)).map(|xid| (xid, entry.bytes.end)).or(found);
            }
            if let Some((xid, offset)) = found {
                return Ok(Some((xid, Place { file: file.clone(), offset })));
            }
        }
        Ok(None)
    }

    /// The last transaction of the next piece, and whether the log has a later one.
    fn cut(&self, (from, start): &(u64, Place)) -> Result<(Option<(u64, Place)>, bool)> {
        let (mut last, mut bytes) = (None::<(u64, Place)>, 0);
        for (file, range) in self.between(start, None) {
            let mut reader = Reader::open(file, range.start, range.end)?;
            while let Some(entry) = reader.next()? {
                let reached = last.as_ref().map_or(*from, |(xid, _)| *xid);
                if let Some(xid) =
                    entry.xid.filter(|xid| (reached + 1..=self.last_committed).contains(xid))
                {
                    if last.is_some() && bytes >= PIECE_BYTES {
                        return Ok((last, true));
                    }
                    last = Some((xid, Place { file: file.clone(), offset: entry.bytes.end }));
                }
                bytes += entry.bytes.end - entry.bytes.start;
            }
        }
        Ok((last, false))
    }

    fn between(&self, start: &Place, end: Option<&Place>) -> Vec<(&PathBuf, Range<u64>)> {
        let mut ranges = Vec::new();
        for (file, size) in self.all.iter().skip_while(|(file, _)| *file != start.file) {
            let end = end.filter(|end| end.file == *file);
            let first = if *file == start.file { start.offset } else { MAGIC.len() as u64 };
            ranges.push((file, first..end.map_or(*size, |end| end.offset)));
            if end.is_some() {
                break;
            }
        }
        ranges
    }

    /// Writes a file that `mariadb-binlog` reads.
    fn write(&self, start: &Place, end: &Place, out: &mut dyn Write) -> Result<()> {
        out.write_all(MAGIC)?;
        if let Some(format) = Reader::open(&start.file, 0, start.offset)?.next()? {
            binlog::copy(&File::open(&start.file)?, format.bytes, out)?;
        }
        for (file, range) in self.between(start, Some(end)) {
            binlog::copy(&File::open(file)?, range, out)?;
        }
        Ok(())
    }
}

impl Log for Binlog<'_> {
    fn read(
        &mut self,
        after: Option<LogPosition>,
        must_mark: bool,
        out: &mut dyn Write,
    ) -> Result<Reading> {
        let cursor = self.cursor.take().filter(|(xid, _)| Some(position(*xid)) == after);
        if !must_mark
            && cursor.is_some()
            && cursor.as_ref().map(|(_, place)| place) == self.files()?.end().as_ref()
        {
            self.cursor = cursor;
            return Ok(Reading::Nothing);
        }
        self.write_anchor()?;
        let files = self.files()?;
        let Some(after) = after else {
            let (xid, place) =
                files.find(|xid| xid <= files.last_committed)?.ok_or_else(no_anchor)?;
            self.cursor = Some((xid, place));
            return Ok(Reading::Stretch {
                from: position(xid),
                to: position(xid),
                is_current: true,
            });
        };
        let start = match cursor
            .filter(|(_, place)| files.all.iter().any(|(file, _)| *file == place.file))
        {
            Some(cursor) => Some(cursor),
            None => files.find(|xid| xid == after.offset)?,
        };
        let Some(start) = start else { return Ok(Reading::Gap) };
        let (last, has_more) = files.cut(&start)?;
        let (xid, end) = last.ok_or_else(no_anchor)?;
        files.write(&start.1, &end, out)?;
        self.cursor = Some((xid, end));
        Ok(Reading::Stretch { from: after, to: position(xid), is_current: !has_more })
    }
}
