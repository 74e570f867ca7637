//! Reading a running server's WAL from its files.
//!
//! A piece of the log is a tar with the timeline's history and a part of one segment, which is named
//! `pg_wal/SEGMENT.OFFSET`. A timeline is a term.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use tar::Builder;
use tokio::runtime::Runtime;

use super::Archive;
use crate::backup::{self, BackupError, Log, Reading, Result, Site, files};
use crate::core::ballot::LogPosition;
use crate::engines::postgres::wal::{history_name, parse_history, parse_lsn};
use crate::engines::postgres::wire::Client;

pub(super) struct Wal {
    pub runtime: Runtime,
    client: Client,
    replication: Client,
    data: PathBuf,
    segment_bytes: u64,
}

/// The offsets of each timeline in the server's own history, up to the end of what it has flushed.
type Timelines = BTreeMap<u64, Range<u64>>;

impl Wal {
    pub fn new(archive: &Archive, site: &Site) -> Result<Self> {
        let (runtime, mut client) = (backup::runtime()?, Client::new(archive.socket()));
        let size = client.row("SELECT bytes_per_wal_segment FROM pg_control_init()");
        Ok(Self {
            segment_bytes: runtime.block_on(size)?.value(0)?,
            runtime,
            client,
            replication: Client::for_replication(archive.socket()),
            data: site.data.clone(),
        })
    }

    fn timelines(&mut self) -> Result<Timelines> {
        let row = self.runtime.block_on(self.replication.row("IDENTIFY_SYSTEM"))?;
        let (newest, end): (u64, String) = (row.value(1)?, row.value(2)?);
        let mut ends = parse_history(&self.history(newest)?);
        ends.insert(
            newest,
            parse_lsn(&end).ok_or_else(|| BackupError::failed("the server gives no LSN"))?,
        );
        let mut start = 0;
        Ok(ends
            .into_iter()
            .map(|(term, end)| (term, std::mem::replace(&mut start, end)..end))
            .collect())
    }

    /// The first timeline has none.
    fn history(&self, term: u64) -> io::Result<String> {
        match fs::read_to_string(self.data.join(history_name(term))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read,
        }
    }

    fn append_history(&self, tar: &mut Builder<&mut dyn Write>, term: u64) -> io::Result<()> {
        match self.history(term)? {
            text if text.is_empty() => Ok(()),
            text => files::append(tar, &history_name(term), text.len() as u64, text.as_bytes()),
        }
    }

    fn segment_start(&self, offset: u64) -> u64 {
        offset - offset % self.segment_bytes
    }

    /// Adds these offsets of one segment. With `whole`, they begin it, and zeros follow to its end.
    /// The error is `NotFound` if the server has let the segment go.
    fn append(
        &self,
        tar: &mut Builder<&mut dyn Write>,
        term: u64,
        offsets: Range<u64>,
        whole: bool,
    ) -> io::Result<()> {
        let number = (offsets.start & 0xFFFF_FFFF) / self.segment_bytes;
        let name = format!("pg_wal/{term:08X}{:08X}{number:08X}", offsets.start >> 32);
        let (path, within) = (self.data.join(&name), offsets.start % self.segment_bytes);
        let mut file = File::open(&path)?;
        file.seek(SeekFrom::Start(within))?;
        let length = offsets.end - offsets.start;
        if file.metadata()?.len() < within + length {
            return Err(ErrorKind::NotFound.into());
        }
        let bytes = BufReader::with_capacity(1 << 20, file).take(length);
        if whole {
            let padded = bytes.chain(io::repeat(0)).take(self.segment_bytes);
            files::append(tar, &name, self.segment_bytes, padded)?;
        } else {
            files::append(tar, &format!("{name}.{within:X}"), length, bytes)?;
        }
        // The server renames a segment before it writes over it.
        path.metadata().map(drop)
    }

    /// Ends a base backup's tar with the WAL from `start` on. Returns where that ends.
    pub fn append_since(&mut self, start: u64, out: &mut dyn Write) -> Result<LogPosition> {
        let mut tar = Builder::new(out);
        let mut end = LogPosition::default();
        let timelines = self.timelines()?;
        for (term, offsets) in timelines.iter().filter(|(_, offsets)| offsets.end >= start) {
            let first = self.segment_start(offsets.start.max(start));
            for segment in (first..offsets.end).step_by(self.segment_bytes as usize) {
                let last = offsets.end.min(segment + self.segment_bytes);
                self.append(&mut tar, *term, segment..last, true).map_err(|error| match error.kind() {
                    ErrorKind::NotFound => BackupError::failed(
                        "the server wrote more WAL during the backup than max_slot_wal_keep_size \
                         keeps. Raise that, or schedule the backup for a quieter hour",
                    ),
                    _ => error.into(),
                })?;
            }
            self.append_history(&mut tar, *term)?;
            end = LogPosition { term: *term, offset: offsets.end };
        }
        tar.finish()?;
        Ok(end)
    }

    /// A new chain begins early enough for any backup that this server takes from now on.
    fn first_position(&mut self, timelines: &Timelines) -> Result<LogPosition> {
        let redo = self.client.row("SELECT redo_lsn - '0/0' FROM pg_control_checkpoint()");
        let redo: u64 = self.runtime.block_on(redo)?.value(0)?;
        let (term, offsets) = (timelines.iter().rfind(|(_, offsets)| offsets.start <= redo))
            .expect("the first timeline starts at 0");
        Ok(LogPosition { term: *term, offset: self.segment_start(redo).max(offsets.start) })
    }

    /// A standby that is cut off cannot say that it has every write.
    fn is_connected(&mut self) -> Result<bool> {
        let sql = "SELECT NOT pg_is_in_recovery() OR EXISTS \
                   (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')";
        Ok(self.runtime.block_on(self.client.row(sql))?.is_true(0)?)
    }

    fn read(
        &mut self,
        after: Option<LogPosition>,
        must_mark: bool,
        out: &mut dyn Write,
    ) -> Result<Reading> {
        let is_connected = self.is_connected()?;
        let timelines = self.timelines()?;
        let (newest, end) =
            timelines.last_key_value().map(|(term, it)| (*term, it.end)).unwrap_or_default();
        let head = LogPosition { term: newest, offset: end };
        let mut from = match after {
            Some(after) if after > head || !is_connected => return Ok(Reading::Nothing),
            Some(after) if after == head && !must_mark => return Ok(Reading::Nothing),
            Some(after) if after == head => {
                return Ok(Reading::Stretch { from: after, to: after, is_current: true });
            }
            Some(after) => after,
            None => self.first_position(&timelines)?,
        };
        // The repository may have the end of a term that its successor has dropped.
        let Some(own) = timelines.get(&from.term) else { return Ok(Reading::Gap) };
        from.offset = from.offset.min(own.end);
        let Some((term, offsets)) =
            timelines.range(from.term..).find(|(_, it)| it.end > from.offset)
        else {
            return Ok(Reading::Nothing);
        };
        // A timeline's first segment begins with a copy of the last one's.
        let segment = self.segment_start(from.offset);
        let start = if *term == from.term && after.is_some() { from.offset } else { segment };
        let to = LogPosition { term: *term, offset: offsets.end.min(segment + self.segment_bytes) };
        let mut tar = Builder::new(out);
        self.append_history(&mut tar, *term)?;
        match self.append(&mut tar, *term, start..to.offset, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Reading::Gap),
            appended => appended?,
        }
        tar.finish()?;
        Ok(Reading::Stretch { from, to, is_current: to == head })
    }
}

/// It connects at its first use.
pub(super) struct WalLog<'a> {
    pub archive: &'a Archive,
    pub site: &'a Site,
    pub wal: Option<Wal>,
}

impl Log for WalLog<'_> {
    fn read(
        &mut self,
        after: Option<LogPosition>,
        must_mark: bool,
        out: &mut dyn Write,
    ) -> Result<Reading> {
        // No restore could pass the record that makes one, so the operator must hear of it now.
        super::replay::refuse_tablespaces(self.site)?;
        let wal = self.wal.take().map_or_else(|| Wal::new(self.archive, self.site), Ok)?;
        self.wal.insert(wal).read(after, must_mark, out)
    }
}
