//! Replacing each file by a copy under the same name.
//!
//! An NFS client that was cut off sends its unsent writes when it returns, however late. They go
//! to the old inodes, so the copies are safe from them. What reaches a file before its copy is
//! made is a part of the old holder's unflushed writes, as after a power cut.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, FileTimes, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xattr::FileExt;

use super::{files, sealed};
use crate::settings::{secret, timing};

const CHUNK: u64 = 32 << 20;

/// Saved as the work goes on, for `status` and for a successor.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The claim whose writes are being shut out.
    pub exposed_to: u64,
    /// Every file up to this path is done.
    cursor: OsString,
    pub done_bytes: u64,
    pub all_bytes: u64,
}

/// One file, with each of its hard links.
struct Inode {
    paths: Vec<PathBuf>,
    bytes: u64,
}

struct Renewal {
    workshop: PathBuf,
    progress: Progress,
    saved: Instant,
}

pub(super) fn progress(seat: &Path) -> Option<Progress> {
    sealed::decode(&fs::read(workshop(seat).join("progress")).ok()?).ok()
}

pub(super) fn renew(seat: &Path, data: &Path, exposed_to: u64) -> io::Result<()> {
    let earlier = progress(seat).filter(|progress| progress.exposed_to == exposed_to);
    let progress = earlier.unwrap_or(Progress { exposed_to, ..Progress::default() });
    let mut renewal = Renewal { workshop: workshop(seat), progress, saved: Instant::now() };
    files::make_dir(&renewal.workshop, None)?;
    // Without its draft, the late rename of an earlier task that was at this work fails.
    for path in files::list_afresh(&renewal.workshop, true)? {
        if !path.ends_with("progress") {
            files::remove(&path)?;
        }
    }
    let inodes = find(seat, data)?;
    let cursor = PathBuf::from(&renewal.progress.cursor);
    let (done, rest): (Vec<Inode>, Vec<Inode>) =
        inodes.into_iter().partition(|inode| inode.paths[0] <= cursor);
    let bytes = |inodes: &[Inode]| inodes.iter().map(|inode| inode.bytes).sum::<u64>();
    (renewal.progress.done_bytes, renewal.progress.all_bytes) =
        (bytes(&done), bytes(&done) + bytes(&rest));
    renewal.save()?;
    for inode in rest {
        renewal.replace(data, &inode).map_err(files::at(&inode.paths[0]))?;
        renewal.progress.cursor = inode.paths[0].clone().into();
    }
    files::remove(&renewal.workshop)
}

fn workshop(seat: &Path) -> PathBuf {
    seat.join("renewal")
}

/// In the order of their paths, which are relative, as tasks may mount the volume anywhere.
fn find(seat: &Path, data: &Path) -> io::Result<Vec<Inode>> {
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
        let index = if meta.nlink() > 1 {
            *linked.entry(meta.ino()).or_insert(inodes.len())
        } else {
            inodes.len()
        };
        if index == inodes.len() {
            inodes.push(Inode { paths: Vec::new(), bytes: meta.len() });
        }
        inodes[index].paths.push(path.strip_prefix(data).map_err(io::Error::other)?.into());
    }
    Ok(inodes)
}

impl Renewal {
    fn replace(&mut self, data: &Path, inode: &Inode) -> io::Result<()> {
        let old = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(data.join(&inode.paths[0]))?;
        let (meta, draft) = (old.metadata()?, self.workshop.join(secret::random_text()));
        let mut new = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        loop {
            let copied = io::copy(&mut (&old).take(CHUNK), &mut new)?;
            self.progress.done_bytes += copied;
            if self.saved.elapsed() > timing::STEADY {
                self.save()?;
            }
            if copied < CHUNK {
                break;
            }
        }
        if (new.metadata()?.uid(), new.metadata()?.gid()) != (meta.uid(), meta.gid()) {
            fchown(&new, Some(meta.uid()), Some(meta.gid()))?;
        }
        copy_attributes(&old, &new);
        new.set_permissions(meta.permissions())?;
        new.sync_all()?;
        new.set_times(
            FileTimes::new().set_accessed(meta.accessed()?).set_modified(meta.modified()?),
        )?;
        // NFS keeps a replaced file for as long as it is open here.
        drop((old, new));
        for path in &inode.paths[1..] {
            let link = draft.with_extension("link");
            fs::hard_link(&draft, &link)?;
            files::rename(&link, &data.join(path))?;
        }
        files::rename(&draft, &data.join(&inode.paths[0]))
    }

    fn save(&mut self) -> io::Result<()> {
        self.saved = Instant::now();
        files::replace(&self.workshop.join("progress"), &sealed::encode(&self.progress), None)
    }
}

/// Access lists are among them. A server may list attributes that nobody can set.
fn copy_attributes(old: &File, new: &File) {
    for name in old.list_xattr().into_iter().flatten() {
        if let Ok(Some(value)) = old.get_xattr(&name) {
            let _ = new.set_xattr(&name, &value);
        }
    }
}
