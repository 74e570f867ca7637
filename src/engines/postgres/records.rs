//! Finding records of the log with `pg_waldump`, in the files that the server's replay would read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use super::programs::Tools;
use super::wal::{self, Control, lsn, parse_lsn};
use crate::core::ballot::LogPosition;
use crate::error::EngineError;
use crate::storage::files;

/// Where each timeline of one history ends.
type Ends = BTreeMap<u64, u64>;
/// The files of the log, by their timelines and first offsets.
type Segments = BTreeMap<LogPosition, PathBuf>;

/// The bytes of a page's header that give the page's own offset in the log.
const PAGE_ADDRESS: Range<usize> = 8..16;

/// A whole record of the log.
pub(super) struct Record {
    pub start: LogPosition,
    length: u64,
    /// The rest of its segment stays unused.
    ends_segment: bool,
}

impl Record {
    /// Where it ends, with the header of each page that it runs on to.
    pub fn end(&self, control: &Control) -> u64 {
        let Control { page_bytes, segment_bytes, .. } = *control;
        let (mut offset, mut left) = (self.start.offset, self.length.next_multiple_of(8));
        while left > page_bytes - offset % page_bytes {
            left -= page_bytes - offset % page_bytes;
            offset = (offset + 1).next_multiple_of(page_bytes);
            offset += if offset.is_multiple_of(segment_bytes) { 40 } else { 24 };
        }
        (offset + left).next_multiple_of(if self.ends_segment { segment_bytes } else { 1 })
    }
}

/// The last record that replay would reach.
pub(super) async fn last(tools: &Tools, control: &Control) -> Result<Record, EngineError> {
    dump_replay(tools, control, "", "").await?.ok_or_else(|| {
        EngineError::BadData("its WAL is garbled or cut short before its last checkpoint".into())
    })
}

/// Whether the timeline of `start` has a whole record from there on.
pub(super) async fn exists_from(
    tools: &Tools,
    control: &Control,
    start: LogPosition,
) -> Result<bool, EngineError> {
    let ends = Ends::from([(start.term, u64::MAX)]);
    let segments = segments(tools, control).await?;
    Ok(dump(tools, control, &segments, &ends, start.offset, "--limit=1", "").await?.is_some())
}

/// Whether replay meets a transaction with more subtransactions than a standby can keep track of.
pub(super) async fn has_overflow(tools: &Tools, control: &Control) -> Result<bool, EngineError> {
    Ok(dump_replay(tools, control, "--rmgr=Standby", "subxid ov").await?.is_some())
}

/// A [`dump`] of all that replay reads after the last checkpoint.
async fn dump_replay(
    tools: &Tools,
    control: &Control,
    option: &str,
    words: &str,
) -> Result<Option<Record>, EngineError> {
    let segments = segments(tools, control).await?;
    let ends = newest_history(tools, control, &segments).await?;
    dump(tools, control, &segments, &ends, control.redo.offset, option, words).await
}

/// The history of the newest timeline that has a segment, and descends from the last checkpoint's.
async fn newest_history(
    tools: &Tools,
    control: &Control,
    segments: &Segments,
) -> Result<Ends, EngineError> {
    let timelines = wal::histories(tools).await?;
    for (&term, _) in timelines.range(control.redo.term + 1..).rev() {
        let ends = wal::timeline_ends(tools, LogPosition { term, offset: u64::MAX }).await?;
        if ends.contains_key(&control.redo.term) && segments.keys().any(|it| it.term == term) {
            return Ok(ends);
        }
    }
    Ok(Ends::from([(control.redo.term, u64::MAX)]))
}

async fn segments(tools: &Tools, control: &Control) -> Result<Segments, EngineError> {
    let named = |(path, _): (PathBuf, u64)| Some((control.segment(&files::name_of(&path))?, path));
    Ok(wal::segments(&tools.seat).await?.into_iter().filter_map(named).collect())
}

/// The segments that replay reads from `start` on, up to the first gap.
///
/// A timeline's first segment begins with a copy of its parent's. The server reads only that copy,
/// even if it is damaged and the parent's own file is whole.
fn choose(
    control: &Control,
    ends: &Ends,
    start: u64,
    exists: impl Fn(LogPosition) -> bool,
) -> Vec<LogPosition> {
    let size = control.segment_bytes;
    let begin_of = |term: u64| ends.range(..term).next_back().map_or(0, |(_, end)| *end);
    let newest = |offset: u64| {
        let mut candidates = ends.keys().rev().map(|&term| LogPosition { term, offset });
        candidates.find(|it| begin_of(it.term) < offset + size && exists(*it))
    };
    (start / size..).map(|number| number * size).map_while(newest).collect()
}

/// The last record from `start` on that `pg_waldump` prints with these `words`.
///
/// The tool reads one timeline, so it gets a folder of links whose names are all of the first. It
/// always fails at the end of the log, and prints far too much to be kept in memory.
async fn dump(
    tools: &Tools,
    control: &Control,
    segments: &Segments,
    ends: &Ends,
    start: u64,
    option: &str,
    words: &str,
) -> Result<Option<Record>, EngineError> {
    let mut links = Vec::new();
    let mut chosen = choose(control, ends, start, |it| segments.contains_key(&it));
    for segment in &chosen {
        // The tool takes the size of all segments from any one, and fails if that has no header.
        let path = &segments[segment];
        let page = tools.seat.read_at(path.clone(), 0, control.page_bytes).await?;
        if page.len() as u64 != control.page_bytes
            || page[PAGE_ADDRESS] != segment.offset.to_ne_bytes()
        {
            break;
        }
        links.push((format!("00000001{}", &files::name_of(path)[8..]), path.as_path()));
    }
    chosen.truncate(links.len());
    // Without an end, the tool would wait five seconds for the next segment.
    let Some(end) = chosen.last().map(|last| last.offset + control.segment_bytes) else {
        return Ok(None);
    };
    let mut shell = tools.command("/bin/sh");
    // If the tool or its reader is killed, the shell ends likewise: a part of the log is no answer.
    shell.args([
        "-c",
        r#"{ "$0" --path="$1" --timeline=1 --start=$2 --end=$3 $4; case $? in 137|141) kill -9 $$; esac; } |
           grep -a "^rmgr:.*$5" | tail -n 1"#,
    ]);
    shell.arg(tools.folder.join("pg_waldump")).arg(tools.setup.private.link("wal", &links)?);
    shell.args([&lsn(start), &lsn(end), option, words]);
    let (_, output) = tools.capture(shell).await?;
    Ok(output.lines().find_map(|line| parse_record(line, |at| timeline_at(at, ends, &chosen))))
}

/// A file has the records of its own timeline, and before that timeline's begin those of its parents.
fn timeline_at(offset: u64, ends: &Ends, chosen: &[LogPosition]) -> Option<u64> {
    let file = chosen.iter().rfind(|file| file.offset <= offset)?;
    let parent = ends.range(..file.term).find(|(_, end)| offset < **end);
    Some(parent.map_or(file.term, |(term, _)| *term))
}

fn parse_record(line: &str, timeline_at: impl Fn(u64) -> Option<u64>) -> Option<Record> {
    let after = |label: &str| line.strip_prefix("rmgr:")?.split_once(label)?.1.split(',').next();
    let offset = parse_lsn(after("lsn:")?)?;
    let length: u64 = after("(rec/tot):")?.split_once('/')?.1.trim().parse().ok()?;
    let ends_segment = line.split_once("desc: ")?.1.trim() == "SWITCH";
    Some(Record { start: LogPosition { term: timeline_at(offset)?, offset }, length, ends_segment })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control() -> Control {
        Control { segment_bytes: 0x10_0000, page_bytes: 0x2000, ..Control::default() }
    }

    #[test]
    fn replay_takes_the_newest_file_of_each_segment_in_its_history() {
        let at = |term, number: u64| LogPosition { term, offset: number << 20 };
        let ends = BTreeMap::from([(1, 0x28_0000), (3, u64::MAX)]);
        // Timeline 2 was abandoned, and timeline 3 begins within segment 2.
        let files =
            [at(1, 1), at(2, 1), at(3, 1), at(1, 2), at(3, 2), at(1, 3), at(2, 4), at(3, 5)];
        let chosen = choose(&control(), &ends, 0x18_0000, |file| files.contains(&file));
        assert_eq!(chosen, [at(1, 1), at(3, 2), at(1, 3)]);
        let timelines = [0x18_0000, 0x27_FFF8, 0x28_0000].map(|it| timeline_at(it, &ends, &chosen));
        assert_eq!(timelines, [1, 1, 3].map(Some));
    }

    #[test]
    fn a_line_of_the_dump_gives_a_start_and_an_end() {
        let line = "rmgr: XLOG        len (rec/tot):    114/   114, tx:          0, lsn: 1/01A3B2C8, \
                    prev 1/01A3B290, desc: CHECKPOINT_SHUTDOWN redo 1/1A3B2C8";
        let record = parse_record(line, |_| Some(3)).unwrap();
        assert_eq!(record.start, LogPosition { term: 3, offset: 0x1_01A3_B2C8 });
        assert_eq!((record.length, record.ends_segment), (114, false));
        assert_eq!(lsn(record.start.offset), "1/1A3B2C8");
        assert!(parse_record("pg_waldump: error: lsn: 0/0", |_| Some(3)).is_none());
    }

    #[test]
    fn a_record_ends_after_the_headers_that_it_spans() {
        let control = control();
        let end = |offset, length, ends_segment| {
            Record { start: LogPosition { term: 1, offset }, length, ends_segment }.end(&control)
        };
        assert_eq!(end(0x1000, 50, false), 0x1038);
        assert_eq!(end(0x1FC8, 50, false), 0x2000);
        assert_eq!(end(0x1FD0, 50, false), 0x2020);
        assert_eq!(end(0xF_FFD0, 50, false), 0x10_0030);
        assert_eq!(end(0x1000, 24, true), 0x10_0000);
    }
}
