//! A seat's numbered claims as files, and the two files through which it is asked for.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::core::RunId;
use crate::core::lease::{ClaimRead, ClaimRecord};
use crate::random;
use crate::storage::envelope;
use crate::storage::files::{self, Owner};

/// Every write has this size, so that a file's cached length is never wrong.
const SIZE: usize = 2048;
/// How many earlier claims stay.
const KEPT: u64 = 8;

/// O_DIRECT needs an aligned buffer.
#[repr(align(4096))]
struct Page([u8; 4096]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    /// It wants a holder's own seat.
    Successor,
    /// It has no seat, and wants a borrowed one.
    Reclaimer,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    /// Whom it asks.
    pub tenure: RunId,
    /// New in each renewal.
    nonce: String,
}

#[derive(Clone)]
pub(super) struct Claims {
    dir: PathBuf,
    shared: bool,
    owner: Owner,
}

impl Claims {
    pub fn new(seat: &Path, shared: bool, owner: Owner) -> Self {
        Self { dir: seat.join("claims"), shared, owner }
    }

    /// Zero if there is none. It may be out of date, since only `make` proves a number free.
    pub fn highest(&self) -> io::Result<u64> {
        let paths = files::list_afresh(&self.dir, self.shared)?;
        Ok(paths.iter().filter_map(|path| number_of(path)).max().unwrap_or(0))
    }

    pub fn exists(&self, number: u64) -> io::Result<bool> {
        self.path(number).try_exists()
    }

    pub fn read(&self, number: u64) -> io::Result<ClaimRead> {
        if number == 0 {
            return Ok(ClaimRead::Unclaimed);
        }
        let bytes = self.read_uncached(&self.path(number))?;
        Ok(match envelope::decode(&bytes) {
            Ok(claim) => ClaimRead::Claim(number, claim),
            Err(_) => ClaimRead::Garbled(number, bytes),
        })
    }

    /// Returns the claim's file, or `None` if another task has the number or a higher one.
    pub fn make(&self, number: u64, claim: &ClaimRecord) -> io::Result<Option<File>> {
        files::make_dir(&self.dir, self.owner)?;
        // Each claim gets its own inode, which keeps an old holder's late writes out of it.
        let draft = self.dir.join(format!(".{}", random::text()));
        let path = self.path(number);
        let linked =
            files::create(&draft, &padded(claim), self.owner).map(|()| self.link(&draft, &path));
        files::remove(&draft)?;
        // NFS can report a failure for a link that it has made, so only the content decides.
        let won = match (linked?, self.read(number)) {
            (_, Ok(ClaimRead::Claim(_, read))) => read == *claim,
            (Err(error), _) if error.kind() != ErrorKind::AlreadyExists => {
                let remedy = "The volume must allow hard links";
                return Err(io::Error::new(
                    error.kind(),
                    format!("{}: {error}. {remedy}", path.display()),
                ));
            }
            (_, read) => read.map(|_| false)?,
        };
        // A task that was slow can link a number that was used and pruned since.
        if !won || self.highest()? != number {
            return Ok(None);
        }
        files::sync_parent(&path)?;
        self.tidy(number);
        self.open(&path).map(Some)
    }

    pub fn write(&self, file: &File, content: &impl Serialize) -> io::Result<()> {
        file.write_all_at(&padded(content), 0)?;
        if self.shared { file.sync_data() } else { Ok(()) }
    }

    /// A request lapses unless this is called again and again.
    pub fn ask(&self, asker: Asker, tenure: RunId) -> io::Result<()> {
        let request = Request { tenure, nonce: random::text() };
        self.write(&self.open_request(asker)?, &request)
    }

    pub fn request(&self, asker: Asker) -> io::Result<Option<Request>> {
        match self.read_uncached(&self.request_path(asker)) {
            // A host remembers that a name was missing, so the holder makes the file itself.
            Err(error) if error.kind() == ErrorKind::NotFound && self.shared => {
                self.open_request(asker).map(|_| None)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(envelope::decode(&read?).ok()),
        }
    }

    fn open_request(&self, asker: Asker) -> io::Result<File> {
        files::open_or_make(&self.request_path(asker), self.owner)
    }

    fn request_path(&self, asker: Asker) -> PathBuf {
        self.dir.join(if asker == Asker::Successor { "successor" } else { "reclaimer" })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        let opened = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW).open(path);
        opened.map_err(files::at(path))
    }

    fn link(&self, draft: &Path, path: &Path) -> io::Result<()> {
        match fs::hard_link(draft, path) {
            // On a local disk without hard links, the kernel's lock has decided already.
            Err(_) if !self.shared && !path.try_exists()? => fs::rename(draft, path),
            linked => linked,
        }
    }

    /// Without a new open and O_DIRECT, some clients show old content for over a minute.
    fn read_uncached(&self, path: &Path) -> io::Result<Vec<u8>> {
        let read = |flags| {
            let file =
                OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | flags).open(path)?;
            let mut page = Page([0; 4096]);
            file.read_at(&mut page.0, 0).map(|length| page.0[..length].to_vec())
        };
        match read(if self.shared { libc::O_DIRECT } else { 0 }) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => read(0),
            other => other,
        }
        .map_err(files::at(path))
    }

    /// Removes old claims, and the drafts of tasks that were killed.
    fn tidy(&self, number: u64) {
        let dir = self.dir.clone();
        let sweep = move || {
            let old = |path: &&PathBuf| match number_of(path) {
                Some(other) => other + KEPT < number,
                None => number.is_multiple_of(KEPT) && files::name_of(path).starts_with('.'),
            };
            files::list(&dir)
                .iter()
                .flatten()
                .filter(old)
                .for_each(|path| drop(files::remove(path)));
        };
        // A server can hold up the removal of a file that a dead host had open.
        if self.shared { drop(std::thread::Builder::new().spawn(sweep)) } else { sweep() }
    }
}

fn number_of(path: &Path) -> Option<u64> {
    files::name_of(path).parse().ok()
}

fn padded(content: &impl Serialize) -> Vec<u8> {
    let mut bytes = envelope::encode(content);
    assert!(bytes.len() <= SIZE, "names are bounded, and so is a stamp");
    bytes.resize(SIZE, b' ');
    bytes
}
