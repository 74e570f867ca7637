//! Whether a server that slotinit did not start still works on some data.
//!
//! It runs in another container, so its process cannot be seen. Its locks, its open files and its
//! writes can.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Uid, setfsuid};

use super::files;
use super::lease::locks;

/// Fails if a file at or below one of `paths` is locked, or is open for writing.
pub(super) fn refuse_open(paths: &[PathBuf], shared: bool) -> io::Result<()> {
    for (path, _) in all_below(paths)? {
        if is_open(&path, shared).map_err(files::at(&path))? {
            return Err(in_use(&path));
        }
    }
    Ok(())
}

/// Fails if a file at or below one of `paths` changes within `watch`.
pub(super) fn refuse_changing(paths: &[PathBuf], watch: Duration) -> io::Result<()> {
    let look = || -> io::Result<Vec<_>> {
        let stamp = |(path, size): (PathBuf, u64)| {
            let modified = path.metadata().and_then(|meta| meta.modified()).ok();
            (path, size, modified)
        };
        Ok(all_below(paths)?.into_iter().map(stamp).collect())
    };
    let before = look()?;
    std::thread::sleep(watch);
    let after = look()?;
    let mut pairs = before.iter().zip(&after);
    let changed = pairs.find(|(old, new)| old != new).map(|(_, new)| new);
    match changed.or(after.get(before.len())).or(before.get(after.len())) {
        Some((path, ..)) => Err(in_use(path)),
        None => Ok(()),
    }
}

fn all_below(paths: &[PathBuf]) -> io::Result<Vec<(PathBuf, u64)>> {
    let found: io::Result<Vec<_>> = paths.iter().map(|path| files::below(path)).collect();
    Ok(found?.concat())
}

fn in_use(path: &Path) -> io::Error {
    io::Error::other(format!("a server still uses {}. Stop it first", path.display()))
}

fn is_open(path: &Path, shared: bool) -> io::Result<bool> {
    let file = File::open(path)?;
    let has_flock = match file.try_lock_shared() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    // A network file system refuses a lease for reasons of its own.
    Ok(has_flock || (!shared && has_writer(&file)?) || locks::is_locked(path)?)
}

/// The kernel refuses a read lease on a file that any process has open for writing.
#[expect(unsafe_code, reason = "no crate in use wraps F_SETLEASE")]
fn has_writer(file: &File) -> io::Result<bool> {
    // Only the file's owner may ask, unless the container has the capability LEASE.
    let former = setfsuid(Uid::from_raw(file.metadata()?.uid()));
    // SAFETY: the descriptor is open, and the call takes no pointer. Closing it ends the lease.
    let asked = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) };
    let is_refused = Errno::result(asked) == Err(Errno::EAGAIN);
    setfsuid(former);
    Ok(is_refused)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn data_with_a_log() -> (tempfile::TempDir, PathBuf) {
        let root = tempfile::tempdir().unwrap();
        let log = root.path().join("member/wal/0.wal");
        fs::create_dir_all(log.parent().unwrap()).unwrap();
        fs::write(&log, "entry").unwrap();
        (root, log)
    }

    #[test]
    fn a_writer_or_a_flock_deep_in_the_data_is_seen() {
        let (root, log) = data_with_a_log();
        let is_refused = |shared| refuse_open(&[root.path().into()], shared).is_err();
        assert!(!is_refused(false));
        let writer = File::options().append(true).open(&log).unwrap();
        assert!(is_refused(false));
        drop(writer);
        let reader = File::open(&log).unwrap();
        reader.lock().unwrap();
        assert!(is_refused(true));
    }

    #[test]
    fn a_file_that_grows_is_seen() {
        let (root, log) = data_with_a_log();
        let watch = || refuse_changing(&[root.path().into()], Duration::from_millis(50));
        assert!(watch().is_ok());
        let error = std::thread::scope(|scope| {
            let watcher = scope.spawn(|| (0..200).find_map(|_| watch().err()));
            let mut text = String::new();
            while !watcher.is_finished() {
                text.push('x');
                fs::write(&log, &text).unwrap();
            }
            watcher.join().unwrap()
        });
        assert!(error.unwrap().to_string().contains("0.wal"));
    }
}
