//! Backups that are a tar of files.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use super::{Result, Site, now};
use crate::storage::files::{self, at};

/// A file's time can be this coarse, so a change within it may not show.
const COARSEST_SECONDS: i64 = 2;

/// A copy of the data folder as it was at one instant.
///
/// The files are first copied while their program runs. It then stands still only for those that
/// have changed since, and never for the upload.
pub struct Snapshot<'a> {
    site: &'a Site,
    /// Whether an entry directly in the data folder is left out.
    skips: fn(&str) -> bool,
    /// For each inode that has been copied: what showed that it had not changed, if anything can.
    copied: HashMap<u64, Option<Stamp>>,
    entries: Vec<Entry>,
}

type Stamp = (u64, i64, i64);

struct Entry {
    path: PathBuf,
    meta: Metadata,
    target: Option<PathBuf>,
}

fn stamp(meta: &Metadata) -> Stamp {
    (meta.len(), meta.ctime(), meta.ctime_nsec())
}

impl<'a> Snapshot<'a> {
    /// Makes the first copy. Files may come and go meanwhile.
    pub fn begin(site: &'a Site, skips: fn(&str) -> bool) -> Result<Self> {
        let mut this = Self { site, skips, copied: HashMap::new(), entries: Vec::new() };
        let entries: Vec<Entry> = this.walk().flatten().filter(|it| it.meta.is_file()).collect();
        site.need_room(entries.iter().map(|entry| entry.meta.len()).sum())?;
        for entry in entries {
            match this.copy(&entry.path, true) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                copied => copied?,
            }
        }
        Ok(this)
    }

    /// Brings the copy up to date. Nothing may write to the folder meanwhile.
    pub fn complete(&mut self) -> Result<()> {
        let entries = self.walk().collect::<io::Result<Vec<Entry>>>()?;
        for Entry { path, meta, .. } in entries.iter().filter(|entry| entry.meta.is_file()) {
            if self.copied.get(&meta.ino()) != Some(&Some(stamp(meta))) {
                self.copy(path, false)?;
            }
        }
        self.entries = entries;
        Ok(())
    }

    pub fn write_tar(&self, out: &mut dyn Write) -> Result<()> {
        let mut tar = Builder::new(out);
        let mut first_names: HashMap<u64, &Path> = HashMap::new();
        for Entry { path, meta, target } in &self.entries {
            let name = path.strip_prefix(&self.site.data).map_err(io::Error::other)?;
            let mut header = Header::new_gnu();
            header.set_metadata(meta);
            let first = if meta.nlink() > 1 {
                *first_names.entry(meta.ino()).or_insert(name)
            } else {
                name
            };
            if let Some(target) = target {
                tar.append_link(&mut header, name, target)?;
            } else if meta.is_dir() {
                tar.append_data(&mut header, name, io::empty())?;
            } else if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                tar.append_link(&mut header, name, first)?;
            } else {
                let copy = File::open(self.copy_of(meta))?;
                header.set_size(copy.metadata()?.len());
                tar.append_data(&mut header, name, BufReader::with_capacity(1 << 20, copy))?;
            }
        }
        Ok(tar.finish()?)
    }

    fn copy_of(&self, meta: &Metadata) -> PathBuf {
        self.site.scratch.join(meta.ino().to_string())
    }

    /// The kernel clones the file where the file system can.
    fn copy(&mut self, path: &Path, may_change: bool) -> io::Result<()> {
        let mut copy = || {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut file = File::options().read(true).custom_flags(flags).open(path)?;
            let meta = file.metadata()?;
            let is_settled = meta.ctime() + COARSEST_SECONDS < now().0 as i64;
            // A write through a memory map changes a file's time only if its page was clean.
            if may_change && is_settled {
                file.sync_data()?;
            }
            self.copied.insert(meta.ino(), None);
            let mut options = File::options();
            options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW);
            io::copy(&mut file, &mut options.open(self.copy_of(&meta))?)?;
            self.copied.insert(meta.ino(), (is_settled || !may_change).then(|| stamp(&meta)));
            Ok(())
        };
        copy().map_err(at(path))
    }

    /// It leaves out sockets, pipes, devices and other mounts.
    fn walk(&self) -> impl Iterator<Item = io::Result<Entry>> + use<> {
        let (skips, device) = (self.skips, self.site.data.metadata().map(|meta| meta.dev()).ok());
        let walk = WalkDir::new(&self.site.data).min_depth(1).same_file_system(true).into_iter();
        let wanted =
            walk.filter_entry(move |it| it.depth() > 1 || !skips(&files::name_of(it.path())));
        let entries = wanted.map(|entry| {
            let path = entry?.into_path();
            let meta = path.symlink_metadata().map_err(at(&path))?;
            let target = meta.is_symlink().then(|| fs::read_link(&path)).transpose()?;
            Ok(Entry { path, meta, target })
        });
        entries.filter(move |entry: &io::Result<Entry>| {
            entry.as_ref().map_or(true, |Entry { meta, .. }| {
                Some(meta.dev()) == device && (meta.is_file() || meta.is_dir() || meta.is_symlink())
            })
        })
    }
}

/// Adds a file that is not on the disk under that name.
pub fn append(
    tar: &mut Builder<&mut dyn Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(now().0);
    tar.append_data(&mut header, name, content)
}

/// The files get the site's owner, and without one the owners that they had.
pub fn unpack(site: &Site, stream: &mut dyn Read, folder: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(stream);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(site.owner.is_none() && nix::unistd::geteuid().is_root());
    archive.unpack(folder).map_err(|error| {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        io::Error::other(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    })?;
    Ok(files::give_tree(folder, site.owner)?)
}

/// Saves a stream that is one file.
pub fn save(site: &Site, stream: &mut dyn Read, path: &Path) -> Result<()> {
    let mut file = files::open_or_make(path, site.owner)?;
    io::copy(&mut BufReader::with_capacity(1 << 20, stream), &mut file).map_err(at(path))?;
    Ok(())
}
