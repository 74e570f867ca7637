//! Shipping the engine's log to the repository, piece by piece.

use std::time::Instant;

use super::job::{Event, Job, Outcome, tell};
use super::{Log, Reading, Repository, Result, now};
use crate::core::backup::{Holdings, Time};
use crate::core::ballot::LogPosition;
use crate::core::timing;

/// It returns only with an error, or if it would have to leave a gap and may not. A new process then
/// goes on from what the repository has.
pub(super) fn for_ever(job: &Job, may_leave_gap: bool) -> Result<Outcome> {
    let (repository, epoch) = job.own()?;
    let mut holdings = repository.holdings()?;
    repository.note_epoch(&mut holdings, epoch, &job.driver)?;
    let mut shipper = Shipper::new(job, &repository, epoch, &mut holdings);
    // A gap before the first full backup costs nothing.
    shipper.may_begin_chain = may_leave_gap || !shipper.has_full();
    let mut marked: Option<Instant> = None;
    loop {
        let began = Instant::now();
        let must_mark = marked.is_none_or(|last| last.elapsed() >= timing::SIGN_OF_LIFE);
        let shipped = shipper.catch_up(must_mark);
        // Full backups fall due by this state, also while the log cannot be read.
        job.report(shipper.holdings, epoch);
        match shipped? {
            Shipped::All => (marked, shipper.may_begin_chain) = (Some(began), !shipper.has_full()),
            Shipped::Nothing => {}
            Shipped::LacksLogAfter(offset) => {
                return Ok(Outcome { lacks_log_after: Some(offset), ..Outcome::default() });
            }
        }
        tell(&Event::Progress("the log is shipped".into()));
        std::thread::sleep(timing::SHIP.saturating_sub(began.elapsed()));
    }
}

/// Ships the last writes, which the keeper may not have come to yet.
pub(super) fn the_end(job: &Job, repository: &Repository, holdings: &mut Holdings) -> Result<()> {
    match &job.epoch {
        Some(epoch) if holdings.end_of_log(epoch).is_some() => {
            Shipper::new(job, repository, epoch, holdings).catch_up(true).map(drop)
        }
        _ => Ok(()),
    }
}

struct Shipper<'a> {
    log: Box<dyn Log + 'a>,
    repository: &'a Repository,
    epoch: &'a str,
    holdings: &'a mut Holdings,
    may_begin_chain: bool,
}

enum Shipped {
    /// The repository has every write up to now.
    All,
    Nothing,
    /// The repository's log ends at this offset, and the member's does not reach back to it.
    LacksLogAfter(u64),
}

/// An engine without a log leaves only marks.
struct NoLog;

impl Log for NoLog {
    fn read(
        &mut self,
        _: Option<LogPosition>,
        must_mark: bool,
        _: &mut dyn std::io::Write,
    ) -> Result<Reading> {
        let (from, to) = Default::default();
        Ok(if must_mark {
            Reading::Stretch { from, to, is_current: true }
        } else {
            Reading::Nothing
        })
    }
}

impl<'a> Shipper<'a> {
    fn new(
        job: &'a Job,
        repository: &'a Repository,
        epoch: &'a str,
        holdings: &'a mut Holdings,
    ) -> Self {
        let log = job.engine().log(&job.site).unwrap_or(Box::new(NoLog));
        Self { log, repository, epoch, holdings, may_begin_chain: false }
    }

    fn has_full(&self) -> bool {
        self.holdings.fulls.iter().any(|full| full.epoch == self.epoch)
    }

    fn catch_up(&mut self, must_mark: bool) -> Result<Shipped> {
        let (mut after, until) = self.holdings.end_of_log(self.epoch).unzip();
        // A new chain must count as the newest, even if the last keeper's clock was ahead.
        let mut until = until.unwrap_or_else(now);
        loop {
            let began = now();
            let (reading, sealed) =
                self.repository.keys.seal(|out| self.log.read(after, must_mark, out))?;
            match reading {
                Reading::Gap if self.may_begin_chain && after.is_some() => {
                    if self.has_full() {
                        log::warn!(
                            "no member's log reaches back to {until}, so the repository's \
                             has a gap. A new full backup follows"
                        );
                    }
                    (after, until) = (None, began.max(Time(until.0 + 1)));
                }
                Reading::Gap => {
                    return Ok(
                        after.map_or(Shipped::Nothing, |it| Shipped::LacksLogAfter(it.offset))
                    );
                }
                Reading::Nothing => return Ok(Shipped::Nothing),
                Reading::Stretch { from, to, is_current } => {
                    until = if is_current { until.max(began) } else { until };
                    self.add((from, to), until, sealed)?;
                    if is_current {
                        return Ok(Shipped::All);
                    }
                    after = Some(to);
                }
            }
        }
    }

    /// A piece says all that a mark at its start has said.
    fn add(
        &mut self,
        stretch: (LogPosition, LogPosition),
        time: Time,
        sealed: Vec<u8>,
    ) -> Result<()> {
        let piece = self.repository.put_piece(self.epoch, stretch, time, sealed)?;
        let pieces = &mut self.holdings.pieces;
        let marks = pieces.extract_if(.., |old| {
            old.is_mark()
                && old.epoch == piece.epoch
                && old.to == piece.from
                && old.path != piece.path
        });
        for mark in marks {
            // A repository that refuses this gets its warning after the next full backup.
            let _ = self.repository.delete(&mark.path);
        }
        pieces.push(piece);
        Ok(())
    }
}
