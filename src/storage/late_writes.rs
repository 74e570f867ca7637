//! Replacing each file by a copy under the same name.
//!
//! An NFS client that was cut off sends its unsent writes when it returns, however late. They go
//! to the old inodes, so the copies are safe from them. What reaches a file before its copy is
//! made is a part of the old holder's unflushed writes, as after a power cut.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, FileTimes, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xattr::FileExt;

use super::{envelope, files};
use crate::core::timing;
use crate::random;

const CHUNK: u64 = 32 << 20;

/// Saved as the work goes on, for `status` and for a successor.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The claim whose writes are being shut out.
    pub exposed_to: u64,
    /// Every file up to this path is done.
    cursor: OsString,
    /// The hard links that were being moved last. A kill can leave them on two inodes.
    links: Vec<OsString>,
    pub done_bytes: u64,
    pub all_bytes: u64,
}

/// One file, with each of its hard links.
struct Inode {
    paths: Vec<PathBuf>,
    bytes: u64,
}

/// What shows two paths to be one file.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Number(u64),
    Content(u64, SystemTime),
}

struct Renewal {
    workshop: PathBuf,
    progress: Progress,
    saved: Instant,
}

pub(super) fn progress(seat: &Path) -> Option<Progress> {
    envelope::decode(&fs::read(workshop(seat).join("progress")).ok()?).ok()
}

pub(super) fn renew(seat: &Path, data: &Path, exposed_to: u64) -> io::Result<()> {
    let progress = match progress(seat).unwrap_or_default() {
        earlier if earlier.exposed_to == exposed_to => earlier,
        earlier => Progress { exposed_to, links: earlier.links, ..Progress::default() },
    };
    let mut renewal = Renewal { workshop: workshop(seat), progress, saved: Instant::now() };
    files::make_dir(&renewal.workshop, None)?;
    // Without its draft, the late rename of an earlier task that was at this work fails.
    files::list_afresh(&renewal.workshop, true)?;
    renewal.remove_drafts()?;
    let inodes = find(seat, data, &renewal.progress.links)?;
    let cursor = PathBuf::from(&renewal.progress.cursor);
    let (done, rest): (Vec<Inode>, Vec<Inode>) =
        inodes.into_iter().partition(|inode| inode.paths[0] <= cursor);
    let bytes = |inodes: &[Inode]| inodes.iter().map(|inode| inode.bytes).sum::<u64>();
    renewal.progress.done_bytes = bytes(&done);
    renewal.progress.all_bytes = bytes(&done) + bytes(&rest);
    renewal.save()?;
    for inode in rest {
        let replaced = renewal.replace(data, &inode).map_err(files::at(&inode.paths[0]));
        // A draft that has filled the volume would leave no room for the next claim.
        replaced.inspect_err(|_| drop(renewal.remove_drafts()))?;
        renewal.progress.cursor = inode.paths[0].clone().into();
    }
    files::remove(&renewal.workshop)
}

fn workshop(seat: &Path) -> PathBuf {
    seat.join("renewal")
}

/// In the order of their paths, which are relative, as tasks may mount the volume anywhere.
fn find(seat: &Path, data: &Path, links: &[OsString]) -> io::Result<Vec<Inode>> {
    let mut inodes: Vec<Inode> = Vec::new();
    let mut linked = HashMap::new();
    if !data.try_exists()? {
        return Ok(inodes);
    }
    let walk = WalkDir::new(data).same_file_system(true).sort_by_file_name().into_iter();
    // A `.nfs` file was deleted while it was open, and `lost+found` is the server's.
    let skipped = |path: &Path| {
        path == seat || path == data.join("lost+found") || files::name_of(path).starts_with(".nfs")
    };
    for entry in walk.filter_entry(|entry| !skipped(entry.path())) {
        let path = entry?.path().to_owned();
        let meta = path.symlink_metadata().map_err(files::at(&path))?;
        if !meta.is_file() || meta.dev() != seat.metadata()?.dev() {
            continue;
        }
        let path = path.strip_prefix(data).map_err(io::Error::other)?;
        let key = if links.iter().any(|link| link == path) {
            Some(Likeness::Content(meta.len(), meta.modified()?))
        } else if meta.nlink() > 1 {
            Some(Likeness::Number(meta.ino()))
        } else {
            None
        };
        let index = key.map_or(inodes.len(), |key| *linked.entry(key).or_insert(inodes.len()));
        if index == inodes.len() {
            inodes.push(Inode { paths: Vec::new(), bytes: meta.len() });
        }
        inodes[index].paths.push(path.into());
    }
    Ok(inodes)
}

impl Renewal {
    fn replace(&mut self, data: &Path, inode: &Inode) -> io::Result<()> {
        let old = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(data.join(&inode.paths[0]))?;
        let meta = old.metadata()?;
        let draft = self.workshop.join(random::text());
        let mut new = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let sparse = meta.blocks() * 512 < meta.len();
        loop {
            let chunk = &mut (&old).take(CHUNK);
            let copied =
                if sparse { copy_sparsely(chunk, &mut new)? } else { io::copy(chunk, &mut new)? };
            self.progress.done_bytes += copied;
            if self.saved.elapsed() > timing::COPY_PROGRESS {
                self.save()?;
            }
            if copied < CHUNK {
                break;
            }
        }
        copy_ownership(&old, &new)?;
        new.sync_all()?;
        new.set_times(
            FileTimes::new().set_accessed(meta.accessed()?).set_modified(meta.modified()?),
        )?;
        // NFS keeps a replaced file for as long as it is open here.
        drop((old, new));
        if inode.paths.len() > 1 {
            self.progress.links = inode.paths.iter().map(Into::into).collect();
            self.save()?;
        }
        for path in &inode.paths[1..] {
            let link = draft.with_extension("link");
            fs::hard_link(&draft, &link)?;
            put_in_place(&link, &data.join(path))?;
        }
        put_in_place(&draft, &data.join(&inode.paths[0]))
    }

    fn remove_drafts(&self) -> io::Result<()> {
        let paths = files::list(&self.workshop)?;
        let mut drafts = paths.iter().filter(|path| !path.ends_with("progress"));
        drafts.try_for_each(|path| files::remove(path))
    }

    fn save(&mut self) -> io::Result<()> {
        self.saved = Instant::now();
        files::replace(&self.workshop.join("progress"), &envelope::encode(&self.progress), None)
    }
}

/// NFSv3 does not say where a file's holes are, so zeros count as holes.
fn copy_sparsely(old: &mut io::Take<&File>, new: &mut File) -> io::Result<u64> {
    let mut bytes = Vec::new();
    old.read_to_end(&mut bytes)?;
    for block in bytes.chunks(64 << 10) {
        if block.iter().all(|byte| *byte == 0) {
            new.seek(SeekFrom::Current(block.len() as i64))?;
        } else {
            new.write_all(block)?;
        }
    }
    let end = new.stream_position()?;
    new.set_len(end).map(|()| bytes.len() as u64)
}

/// A folder that its owner may not write to is opened for the moment.
fn put_in_place(draft: &Path, path: &Path) -> io::Result<()> {
    match (files::rename(draft, path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::PermissionDenied => {
            let closed = folder.metadata()?.permissions();
            fs::set_permissions(folder, fs::Permissions::from_mode(closed.mode() | 0o200))?;
            files::rename(draft, path).and(fs::set_permissions(folder, closed))
        }
        (renamed, _) => renamed,
    }
}

/// The owner, the extended attributes and the mode.
pub(super) fn copy_ownership(old: &File, new: &File) -> io::Result<()> {
    let wanted = old.metadata()?;
    let present = new.metadata()?;
    if (present.uid(), present.gid()) != (wanted.uid(), wanted.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    copy_attributes(old, new)?;
    new.set_permissions(wanted.permissions())
}

/// Access lists are among them. A server may list some that it does not let anyone set.
fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let is_lacking = |error: &io::Error| error.raw_os_error() == Some(libc::EOPNOTSUPP);
    let names = match old.list_xattr() {
        Err(error) if is_lacking(&error) => return Ok(()),
        names => names?,
    };
    for name in names {
        let copy = || old.get_xattr(&name)?.map_or(Ok(()), |value| new.set_xattr(&name, &value));
        let is_the_servers = |error: &io::Error| {
            !name.as_encoded_bytes().starts_with(b"user.")
                && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput)
        };
        match copy() {
            Err(error) if is_lacking(&error) || is_the_servers(&error) => {}
            copied => copied?,
        }
    }
    Ok(())
}
