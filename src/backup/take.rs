//! Taking a full backup, and then deleting what has expired.

use std::time::Duration;

use bytesize::ByteSize;

use super::job::{Event, Job, is_due, tell};
use super::{Repository, Result, now, parts};
use crate::formats::backup_v1::Manifest;
use crate::storage::files;

/// Returns what it has done, in words.
pub(super) fn full(job: &Job, if_due: bool) -> Result<String> {
    let (repository, epoch) = job.own()?;
    let mut holdings = repository.holdings()?;
    if !is_due(job.report(&holdings, epoch).backup_due) && if_due {
        return Ok(String::new());
    }
    repository.note_epoch(&mut holdings, epoch, &job.driver)?;
    let last = holdings.fulls.last().map(|full| full.bytes);
    let expected = last.unwrap_or_else(|| files::measure(&job.site.data).0);
    let progress = |bytes| tell(&Event::Moved(bytes, expected));
    let began = now();
    let folder = Repository::new_folder(epoch, began);
    let dump = |out: &mut dyn std::io::Write| {
        let log = job.engine().dump(&job.site, out)?;
        // It is rounded up, so that the backup has no write from after it.
        Ok((log, now().plus(Duration::from_secs(1))))
    };
    let uploaded = parts::upload(&repository, &folder, &progress, dump);
    // Each try would otherwise leave its parts in a repository that may be full.
    let ((log, ended), bytes, parts) =
        uploaded.inspect_err(|_| drop(repository.delete_full(&folder)))?;
    let stored: u64 = parts.iter().map(|part| part.bytes).sum();
    let (driver, engine_version) = (job.driver.clone(), job.version);
    repository
        .finish(&folder, &Manifest { driver, engine_version, began, ended, log, bytes, parts })?;

    let holdings = repository.holdings()?;
    job.report(&holdings, epoch);
    let mut done =
        format!("took the backup {folder}: {}, stored in {}", ByteSize(bytes), ByteSize(stored));
    if let Err(error) = repository.prune(&holdings, job.config.retention, epoch) {
        done += &format!(". What has expired is not deleted, since {error}");
    }
    Ok(done)
}
