//! What the files of a server say of its log. Nothing here changes them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::programs::Tools;
use super::settings::LIMITS;
use crate::core::ballot::LogPosition;
use crate::core::replication::Limits;
use crate::error::EngineError;
use crate::storage::{SeatDir, files};

/// What `pg_controldata` prints.
#[derive(Clone, Default)]
pub(super) struct Control {
    pub system: String,
    pub segment_bytes: u64,
    page_bytes: u64,
    pub has_checksums: bool,
    /// Where replay begins, with its timeline as the term.
    pub redo: LogPosition,
    /// A standby's data is consistent only once replay has come this far.
    pub consistent_at: u64,
    /// What the last primary ran with.
    pub limits: Limits,
}

impl Control {
    pub async fn read(tools: &Tools) -> Result<Self, EngineError> {
        let (exit, output) = tools.capture(tools.command("pg_controldata")).await?;
        let control = Self::parse(&output).filter(|_| exit.success() && !output.contains("CRC"));
        control.ok_or_else(|| {
            let cause = output.lines().next().unwrap_or_default();
            EngineError::BadData(format!("its control file cannot be read: {cause}"))
        })
    }

    fn parse(output: &str) -> Option<Self> {
        let lines = output.lines().filter_map(|line| line.split_once(':'));
        let fields: BTreeMap<&str, &str> =
            lines.map(|(name, value)| (name, value.trim())).collect();
        let number = |name: &str| fields.get(name)?.parse::<u64>().ok();
        let limit = |(name, label, _): &(&str, &str, _)| {
            Some((name.to_string(), number(&format!("{label} setting"))?))
        };
        Some(Self {
            system: fields.get("Database system identifier")?.to_string(),
            segment_bytes: number("Bytes per WAL segment").filter(|bytes| *bytes > 0)?,
            page_bytes: number("WAL block size").filter(|bytes| *bytes > 0)?,
            has_checksums: number("Data page checksum version")? > 0,
            redo: LogPosition {
                term: number("Latest checkpoint's TimeLineID")?,
                offset: parse_lsn(fields.get("Latest checkpoint's REDO location")?)?,
            },
            consistent_at: parse_lsn(fields.get("Minimum recovery ending location")?)?,
            limits: LIMITS.iter().map(limit).collect::<Option<_>>()?,
        })
    }

    /// Where a record ends, with the header of each page that it runs on to.
    pub fn end_of(&self, record: &Record) -> u64 {
        let (mut offset, mut left) = (record.start.offset, record.length.next_multiple_of(8));
        while left > self.page_bytes - offset % self.page_bytes {
            left -= self.page_bytes - offset % self.page_bytes;
            offset = (offset + 1).next_multiple_of(self.page_bytes);
            offset += if offset.is_multiple_of(self.segment_bytes) { 40 } else { 24 };
        }
        (offset + left).next_multiple_of(if record.ends_segment { self.segment_bytes } else { 1 })
    }

    /// The timeline and the first offset of the segment with this file name.
    pub fn segment(&self, name: &str) -> Option<LogPosition> {
        let part = |index: usize| u64::from_str_radix(name.get(8 * index..8 * index + 8)?, 16).ok();
        let offset = (part(1)? << 32) + part(2)? * self.segment_bytes;
        (name.len() == 24).then_some(LogPosition { term: part(0)?, offset })
    }
}

pub(super) fn parse_lsn(text: &str) -> Option<u64> {
    let (high, low) = text.trim().split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

pub(super) fn lsn(offset: u64) -> String {
    format!("{:X}/{:X}", offset >> 32, offset as u32)
}

pub(super) fn history_file(tools: &Tools, timeline: u64) -> PathBuf {
    tools.data.join(history_name(timeline))
}

pub(super) fn history_name(timeline: u64) -> String {
    format!("pg_wal/{timeline:08X}.history")
}

/// The timelines that have a history file, each with that file's size.
pub(super) async fn histories(tools: &Tools) -> Result<BTreeMap<u64, u64>, EngineError> {
    let timeline = |(path, size): (PathBuf, u64)| {
        Some((u64::from_str_radix(files::name_of(&path).strip_suffix(".history")?, 16).ok()?, size))
    };
    Ok(tools
        .seat
        .files(tools.data.join("pg_wal"))
        .await?
        .into_iter()
        .filter_map(timeline)
        .collect())
}

/// Where each timeline before this one ends, by its history file.
async fn earlier_ends(tools: &Tools, timeline: u64) -> Result<BTreeMap<u64, u64>, EngineError> {
    let history = tools.seat.read(history_file(tools, timeline)).await?.unwrap_or_default();
    Ok(parse_history(&history))
}

pub(super) fn parse_history(history: &str) -> BTreeMap<u64, u64> {
    let entry = |line: &str| {
        let mut fields = line.split('\t');
        Some((fields.next()?.parse().ok()?, parse_lsn(fields.next()?)?))
    };
    history.lines().filter_map(entry).collect()
}

/// Where each timeline ends, in a log that ends at `end`.
pub(super) async fn timeline_ends(
    tools: &Tools,
    end: LogPosition,
) -> Result<BTreeMap<u64, u64>, EngineError> {
    let mut ends = earlier_ends(tools, end.term).await?;
    ends.insert(end.term, end.offset);
    Ok(ends)
}

/// The server makes each segment at its full size, which is a power of two and the same for all.
pub(super) async fn has_whole_segments(seat: &SeatDir) -> Result<bool, EngineError> {
    let segments = segments(seat).await?;
    let largest = segments.iter().map(|(_, size)| *size).max().unwrap_or(0);
    Ok(largest.is_power_of_two() && segments.iter().all(|(_, size)| *size == largest))
}

/// The files of the log, each with its size.
pub(super) async fn segments(seat: &SeatDir) -> Result<Vec<(PathBuf, u64)>, EngineError> {
    let mut found = seat.files(seat.data().join("pg_wal")).await?;
    found.retain(|(path, _)| files::name_of(path).len() == 24 && path.extension().is_none());
    Ok(found)
}

/// A whole record of the log.
pub(super) struct Record {
    pub start: LogPosition,
    length: u64,
    /// The rest of its segment stays unused.
    ends_segment: bool,
}

/// The last record that replay would reach, on the newest timeline that has one.
pub(super) async fn last_record(tools: &Tools, control: &Control) -> Result<Record, EngineError> {
    let mut starts = vec![control.redo];
    for (timeline, _) in histories(tools).await?.range(control.redo.term + 1..) {
        let switch = earlier_ends(tools, *timeline).await?.pop_last();
        starts.extend(switch.map(|(_, offset)| LogPosition { term: *timeline, offset }));
    }
    for start in starts.into_iter().rev() {
        if let Some(record) = dump(tools, start, "", "").await? {
            return Ok(record);
        }
    }
    Err(EngineError::BadData("its WAL is garbled or cut short before its last checkpoint".into()))
}

pub(super) async fn has_record_from(
    tools: &Tools,
    start: LogPosition,
) -> Result<bool, EngineError> {
    Ok(dump(tools, start, "--limit=1", "").await?.is_some())
}

/// Whether replay meets a transaction with more subtransactions than a standby can keep track of.
pub(super) async fn has_overflow(tools: &Tools, control: &Control) -> Result<bool, EngineError> {
    Ok(dump(tools, control.redo, "--rmgr=Standby", "subxid ov").await?.is_some())
}

/// The last record that `pg_waldump` prints with these `words`. It always fails at the end of the log, and prints far
/// too much to be kept in memory.
async fn dump(
    tools: &Tools,
    start: LogPosition,
    option: &str,
    words: &str,
) -> Result<Option<Record>, EngineError> {
    let mut shell = tools.command("/bin/sh");
    shell.args([
        "-c",
        r#""$0" --path="$PGDATA/pg_wal" --timeline=$1 --start=$2 $3 | grep -a "^rmgr:.*$4" | tail -n 1"#,
    ]);
    shell.arg(tools.folder.join("pg_waldump"));
    shell.args([&start.term.to_string(), &lsn(start.offset), option, words]);
    // The tool waits five seconds for a segment that is missing.
    if !has_segment_of(tools, start).await? {
        return Ok(None);
    }
    let (_, output) = tools.capture(shell).await?;
    Ok(output.lines().find_map(|line| parse_record(line, start.term)))
}

async fn has_segment_of(tools: &Tools, position: LogPosition) -> Result<bool, EngineError> {
    let holds = |(path, size): &(PathBuf, u64)| {
        let number = (position.offset as u32).checked_div(*size as u32).unwrap_or_default();
        files::name_of(path)
            == format!("{:08X}{:08X}{number:08X}", position.term, position.offset >> 32)
    };
    Ok(tools.seat.files(tools.data.join("pg_wal")).await?.iter().any(holds))
}

fn parse_record(line: &str, term: u64) -> Option<Record> {
    let after = |label: &str| line.strip_prefix("rmgr:")?.split_once(label)?.1.split(',').next();
    let offset = parse_lsn(after("lsn:")?)?;
    let length: u64 = after("(rec/tot):")?.split_once('/')?.1.trim().parse().ok()?;
    let ends_segment = line.split_once("desc: ")?.1.trim() == "SWITCH";
    Some(Record { start: LogPosition { term, offset }, length, ends_segment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_the_dump_gives_a_start_and_an_end() {
        let line = "rmgr: XLOG        len (rec/tot):    114/   114, tx:          0, lsn: 1/01A3B2C8, \
                    prev 1/01A3B290, desc: CHECKPOINT_SHUTDOWN redo 1/1A3B2C8";
        let record = parse_record(line, 3).unwrap();
        assert_eq!(record.start, LogPosition { term: 3, offset: 0x1_01A3_B2C8 });
        assert_eq!((record.length, record.ends_segment), (114, false));
        assert_eq!(lsn(record.start.offset), "1/1A3B2C8");
        assert!(parse_record("pg_waldump: error: lsn: 0/0", 3).is_none());
    }

    #[test]
    fn a_record_ends_after_the_headers_that_it_spans() {
        let control =
            Control { segment_bytes: 0x10_0000, page_bytes: 0x2000, ..Control::default() };
        let end = |offset, length, ends_segment| {
            control.end_of(&Record { start: LogPosition { term: 1, offset }, length, ends_segment })
        };
        assert_eq!(end(0x1000, 50, false), 0x1038);
        assert_eq!(end(0x1FC8, 50, false), 0x2000);
        assert_eq!(end(0x1FD0, 50, false), 0x2020);
        assert_eq!(end(0xF_FFD0, 50, false), 0x10_0030);
        assert_eq!(end(0x1000, 24, true), 0x10_0000);
    }
}
