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
    pub page_bytes: u64,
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
