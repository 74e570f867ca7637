//! Restoring into a folder beside the member's data, for a test or to take that data's place.

use std::path::Path;

use bytesize::ByteSize;

use super::job::{Event, Job, is_due, tell};
use super::{BackupError, Repository, Result, Source, now, parts, ship};
use crate::config::backup::Location;
use crate::core::backup::{Holdings, RestorePoint, Time};
use crate::error::EngineError;
use crate::formats::backup_v1::TestRecord;
use crate::storage::files;

/// Returns what a restore would give, in words.
pub(super) fn plan(job: &Job, location: &Location, to: Option<Time>) -> Result<String> {
    let (_, holdings) = survey(job, location)?;
    let point = holdings.restore_point(to)?;
    check_fit(job, &point)?;
    Ok(in_words(location, &point))
}

pub(super) fn beside_the_data(job: &Job, location: &Location, to: Option<Time>) -> Result<String> {
    let (repository, holdings) = survey(job, location)?;
    let point = holdings.restore_point(to)?;
    let made = fill(job, &repository, &point, &job.restoring, "restoring");
    made.inspect_err(|_| drop(files::remove(&job.restoring)))?;
    Ok(in_words(location, &point))
}

/// The outcome goes into the repository, so that the next keeper knows it.
pub(super) fn test(job: &Job, if_due: bool) -> Result<String> {
    let (repository, epoch) = job.own()?;
    let holdings = repository.holdings()?;
    if !is_due(job.report(&holdings, epoch).test_due) && if_due {
        return Ok(String::new());
    }
    let point = holdings.point_to_test()?;
    let tried = fill(job, &repository, &point, &job.site.scratch.join("data"), "testing a restore");
    // An outage says nothing about the backup.
    if let Err(error @ BackupError::Repository(_)) = tried {
        return Err(error);
    }
    let failure = tried.as_ref().err().map(ToString::to_string);
    let time = now().max(point.full.ended);
    repository.note_test(epoch, TestRecord { time, backup: point.full.path.clone(), failure })?;
    job.report(&repository.holdings()?, epoch);
    tried.map(|()| {
        format!("the test restore of {} up to {} has passed", point.full.path, point.time)
    })
}

fn survey(job: &Job, location: &Location) -> Result<(Repository, Holdings)> {
    let repository = Repository::open(&job.config, location)?;
    let mut holdings = repository.holdings()?;
    if Some(location) == job.config.own.as_ref()
        && let Err(error) = ship::the_end(job, &repository, &mut holdings)
    {
        tell(&Event::Progress(format!("the last seconds of the log are not shipped: {error}")));
    }
    Ok((repository, holdings))
}

fn in_words(location: &Location, point: &RestorePoint) -> String {
    format!("the data of {location} as of {} ({})", point.time, ByteSize(point.full.bytes))
}

fn check_fit(job: &Job, RestorePoint { full, .. }: &RestorePoint) -> Result<()> {
    let [major, minor] = full.version;
    if full.driver != job.driver {
        let why = format!("the backup is of the driver {}. Use that driver's image", full.driver);
        Err(EngineError::Config(why).into())
    } else if !job.engine().can_restore(full.version, job.version) {
        let why = format!(
            "version {major}.{minor} of the engine took the backup. Use an image of that version"
        );
        Err(EngineError::Config(why).into())
    } else {
        Ok(())
    }
}

fn fill(
    job: &Job,
    repository: &Repository,
    point: &RestorePoint,
    folder: &Path,
    doing: &str,
) -> Result<()> {
    let RestorePoint { full, pieces, stop_at, .. } = point;
    let site = &job.site;
    check_fit(job, point)?;
    let manifest = repository.manifest(&full.path)?;
    site.make_empty(folder)?;
    site.need_room(full.bytes)?;
    let progress = |event| {
        tell(&event);
        // The log's size is not known beforehand, and the member writes on meanwhile.
        site.need_room(0)
    };
    let fetched = |bytes| progress(Event::Moved(bytes, full.bytes));
    let mut log = pieces.iter().enumerate().map(|(index, piece)| {
        let text = format!("{doing}: piece {} of {} of the log", index + 1, pieces.len());
        progress(Event::Progress(text))?;
        Ok((*piece, repository.get_piece(piece)?))
    });
    parts::download(repository, &full.path, &manifest.parts, &fetched, |stream| {
        let mut source =
            Source { full: stream, start: manifest.log, log: &mut log, stop_at: *stop_at };
        job.engine().restore(site, &mut source, folder)
    })?;
    Ok(files::give_tree(folder, site.owner)?)
}
