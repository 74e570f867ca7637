//! File operations that survive a power cut, and that never follow a link in the engine's folders.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use walkdir::WalkDir;

use crate::core::timing;
use crate::random;

/// The user and group that new files get, if slotinit is root and the engine is not.
pub type Owner = Option<(u32, u32)>;

/// Adds the path to an error.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error + '_ {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Replaces a file, whole or not at all. Only its owner can read it.
pub fn replace(path: &Path, bytes: &[u8], owner: Owner) -> io::Result<()> {
    // A recipe chooses its own files' names, so the draft's must be one that nobody would choose.
    let draft = path.with_file_name(format!(".{}.slotinit-draft", name_of(path)));
    remove(&draft)?;
    create(&draft, bytes, owner)?;
    rename(&draft, path)
}

/// Makes a new file, and flushes its content.
pub fn create(path: &Path, bytes: &[u8], owner: Owner) -> io::Result<()> {
    let write = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        if let Some((uid, gid)) = owner {
            fchown(&file, Some(uid), Some(gid))?;
        }
        file.write_all(bytes)?;
        file.sync_all()
    };
    write().map_err(at(path))
}

/// Writes into a file in place, and flushes it.
pub fn write_at(path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let write = || {
        let file = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        file.write_all_at(bytes, offset)?;
        file.sync_all()
    };
    write().map_err(at(path))
}

/// Makes a symbolic link, unless something has that name already.
pub fn symlink(link: &Path, target: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.map_err(at(link)),
    }
}

pub fn open_or_make(path: &Path, owner: Owner) -> io::Result<File> {
    let new = !path.try_exists().map_err(at(path))?;
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let file = options.open(path).map_err(at(path))?;
    if new {
        give(path, owner)?;
    }
    Ok(file)
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).map_err(at(from))?;
    sync_parent(to)?;
    if from.parent() == to.parent() { Ok(()) } else { sync_parent(from) }
}

/// Makes a folder, unless it is there.
pub fn make_dir(path: &Path, owner: Owner) -> io::Result<()> {
    match DirBuilder::new().mode(0o750).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => {
            made.map_err(at(path)).and_then(|()| give(path, owner)).and_then(|()| sync_parent(path))
        }
    }
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(at(path)),
    }
}

/// A folder's entries in order. A missing folder has none.
pub fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    }
    .map_err(at(dir))?;
    paths.sort();
    Ok(paths)
}

/// The regular files at any depth below `dir`, in order, each with its size.
pub fn below(dir: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(dir).sort_by_file_name() {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
            Ok((meta, path)) if meta.is_file() => found.push((path, meta.len())),
            Ok(_) => {}
            // A running engine removes files meanwhile, and a missing folder has none.
            Err(error)
                if error.io_error().map(io::Error::kind) == Some(io::ErrorKind::NotFound) => {}
            Err(error) => return Err(at(dir)(error.into())),
        }
    }
    Ok(found)
}

/// Whether `path` is only a tree of empty folders, or a link.
pub fn has_no_file(path: &Path) -> io::Result<bool> {
    for entry in WalkDir::new(path).follow_root_links(false) {
        if entry?.file_type().is_file() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Fewer bytes than `length` only at the file's end.
pub fn read_at(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let read = || {
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(at(path))
}

/// On a `shared` volume, only a change of its own makes a host drop its old view of a folder.
pub fn list_afresh(dir: &Path, shared: bool) -> io::Result<Vec<PathBuf>> {
    if !shared {
        return list(dir);
    }
    let probe = dir.join(format!(".slotinit-{}", random::text()));
    match File::create_new(&probe) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        made => drop(made.map_err(at(dir))?),
    }
    let paths = list(dir);
    remove(&probe)?;
    Ok(paths?.into_iter().filter(|path| !name_of(path).starts_with(".slotinit-")).collect())
}

/// By default, NFS remembers that a name was missing until it sees that the folder has changed. It
/// asks the server for that whenever a folder is opened. A walk that takes longer than such a memory
/// lasts has no more to do.
pub fn forget_missing_names(dir: &Path) {
    let start = Instant::now();
    let entries = WalkDir::new(dir).same_file_system(true).into_iter();
    entries.take_while(|_| start.elapsed() < timing::MISSING_NAMES).for_each(drop);
}

pub fn give(path: &Path, owner: Owner) -> io::Result<()> {
    match owner {
        Some((uid, gid)) if path.symlink_metadata().map_err(at(path))?.uid() != uid => {
            lchown(path, Some(uid), Some(gid)).map_err(at(path))
        }
        _ => Ok(()),
    }
}

/// Gives a folder away only if others cannot pass through it.
pub fn let_pass(dir: &Path, owner: Owner) -> io::Result<()> {
    if fs::metadata(dir).map_err(at(dir))?.mode() & 0o001 == 0 { give(dir, owner) } else { Ok(()) }
}

pub fn give_tree(dir: &Path, owner: Owner) -> io::Result<()> {
    let mut entries = WalkDir::new(dir).follow_root_links(false).into_iter();
    // Other tasks' passing files in a seat can vanish meanwhile.
    entries.try_for_each(|entry| {
        match entry.map_err(io::Error::from).and_then(|it| give(it.path(), owner)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            given => given,
        }
    })
}

/// The bytes in use below `dir`, and the time of the last change, in seconds since 1970.
pub fn measure(dir: &Path) -> (u64, u64) {
    // A running engine removes files meanwhile, so errors are passed over.
    let entries = WalkDir::new(dir)
        .into_iter()
        .filter_map(|entry| entry.ok()?.path().symlink_metadata().ok());
    entries.fold((0, 0), |(bytes, changed), meta| {
        (bytes + meta.blocks() * 512, changed.max(meta.mtime().try_into().unwrap_or(0)))
    })
}

/// The free bytes and the size of the file system that holds `dir`.
pub fn space(dir: &Path) -> io::Result<(u64, u64)> {
    let stats = nix::sys::statvfs::statvfs(dir)?;
    Ok((stats.blocks_available() * stats.fragment_size(), stats.blocks() * stats.fragment_size()))
}

/// Flushes the whole file system that holds `dir`.
pub fn flush(dir: &Path) -> io::Result<()> {
    File::open(dir).and_then(|dir| Ok(nix::unistd::syncfs(dir)?)).map_err(at(dir))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    File::open(parent).and_then(|dir| dir.sync_all()).map_err(at(parent))
}
