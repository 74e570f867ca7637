//! Kernel locks on single bytes of an empty file.
//!
//! Among the tasks on a local disk they also say who holds the seat and who wants it. Each lapses
//! exactly when its task dies, and taking one changes nothing on the disk.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use sha2::{Digest, Sha256};

use crate::core::Slot;
use crate::storage::files::{self, Owner};

#[derive(Clone, Copy)]
pub enum LockByte<'a> {
    /// The lease itself, and the only byte whose lock excludes.
    Held,
    /// The holder only answers for the seat, and gives it to any task that needs one.
    Borrowed,
    /// A newer task of the holder's slot wants the seat.
    Successor,
    /// A task without a seat wants this borrowed one.
    Reclaim,
    /// The holder is stopping, so the seat is worth waiting for.
    Leaving,
    /// The holder's slot.
    Slot(&'a Slot),
}

impl LockByte<'_> {
    fn lock(self, kind: i32) -> libc::flock {
        let offset = match self {
            Self::Held => 0,
            Self::Borrowed => 1,
            Self::Successor => 2,
            Self::Reclaim => 3,
            Self::Leaving => 4,
            Self::Slot(slot) => {
                let hash = Sha256::digest(slot.to_string());
                16 + hash[..7].iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte))
            }
        };
        libc::flock { l_type: kind as i16, l_whence: 0, l_start: offset, l_len: 1, l_pid: 0 }
    }
}

/// An open lease file. Its locks last until its last clone, and the engine's copy, is closed.
pub struct LockFile(pub Arc<File>);

impl LockFile {
    pub fn open(path: &Path, owner: Owner) -> io::Result<Self> {
        files::open_or_make(path, owner).map(|file| Self(Arc::new(file)))
    }

    /// Returns false if another task has the lease.
    pub fn set(&self, byte: LockByte) -> io::Result<bool> {
        let kind = if matches!(byte, LockByte::Held) { libc::F_WRLCK } else { libc::F_RDLCK };
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&byte.lock(kind))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(error) => Err(no_locks(error)),
        }
    }

    pub fn clear(&self, byte: LockByte) -> io::Result<()> {
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&byte.lock(libc::F_UNLCK))).map(drop).map_err(no_locks)
    }

    /// Whether another task has set `byte`.
    pub fn shows(&self, byte: LockByte) -> io::Result<bool> {
        let mut lock = byte.lock(libc::F_WRLCK);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock)).map_err(no_locks)?;
        Ok(i32::from(lock.l_type) != libc::F_UNLCK)
    }
}

/// Whether a process holds a record lock on any part of the file.
pub fn is_locked(path: &Path) -> io::Result<bool> {
    let mut lock = libc::flock { l_len: 0, ..LockByte::Held.lock(libc::F_WRLCK) };
    fcntl(File::open(path)?, FcntlArg::F_OFD_GETLK(&mut lock)).map_err(no_locks)?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

/// Whether the file system refuses locks outright, as NFSv3 does without its lock service.
pub fn are_refused(probe: &Path, owner: Owner) -> io::Result<bool> {
    let lock = LockByte::Borrowed.lock(libc::F_RDLCK);
    let tried = fcntl(files::open_or_make(probe, owner)?, FcntlArg::F_OFD_SETLK(&lock));
    Ok(matches!(tried, Err(Errno::ENOLCK | Errno::ENOSYS | Errno::EOPNOTSUPP)))
}

/// An error is neither "free" nor "busy".
fn no_locks(error: Errno) -> io::Error {
    io::Error::other(format!("the volume's lock fails ({error}). Check the mount and its server"))
}
