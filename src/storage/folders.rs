//! Replacing each folder by a new one under the same name.
//!
//! An NFS client names a file by its folder's inode. A rename or a delete that a host sends when it
//! returns so fails once that folder is gone.
//!
//! A folder's entries move into a draft beside it, which then takes its place. Meanwhile a note in
//! the seat says where they are, and the seat's next holder moves them back if this task is killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{files, late_writes};
use crate::random;

/// The seat's folder of notes. Each has the name of a draft, and holds its folder's path in the data.
pub(super) fn notes(seat: &Path) -> PathBuf {
    seat.join("moving")
}

pub(super) fn renew(seat: &Path, data: &Path) -> io::Result<()> {
    if !data.try_exists()? {
        return Ok(());
    }
    files::make_dir(&notes(seat), None)?;
    let working_folder = std::env::current_dir().unwrap_or_default();
    Renewal { seat, data, device: seat.metadata()?.dev(), working_folder }.renew(data)?;
    files::remove(&notes(seat))
}

/// Undoes the move that an earlier holder did not finish.
pub(super) fn restore(seat: &Path, data: &Path) -> io::Result<()> {
    for note in files::list_afresh(&notes(seat), true)? {
        let inside = fs::read(&note).map_err(files::at(&note))?;
        let folder: PathBuf = data.join(OsStr::from_bytes(&inside)).components().collect();
        let draft = folder.with_file_name(files::name_of(&note));
        // The draft is new, so this host cannot remember it as missing.
        if draft.try_exists().map_err(files::at(&draft))? {
            move_back(&draft, &folder)?;
        }
    }
    files::remove(&notes(seat))
}

struct Renewal<'a> {
    seat: &'a Path,
    data: &'a Path,
    device: u64,
    working_folder: PathBuf,
}

impl Renewal<'_> {
    /// Returns false if the folder must stay as it is. Those above it then stay too, since a mount
    /// or a working folder below them would be cut off.
    fn renew(&self, folder: &Path) -> io::Result<bool> {
        // The root of a volume cannot be replaced, and the program is about to start in its working folder.
        let mut is_free = !self.seat.starts_with(folder) && folder != self.working_folder;
        for path in files::list(folder)? {
            let meta = path.symlink_metadata().map_err(files::at(&path))?;
            if meta.dev() != self.device {
                is_free = false;
            } else if meta.is_dir() && path != self.seat && path != self.data.join("lost+found") {
                is_free &= self.renew(&path)?;
            }
        }
        if is_free { self.replace(folder) } else { Ok(false) }
    }

    fn replace(&self, folder: &Path) -> io::Result<bool> {
        // No earlier task has used this name, so its own late renames fail as well.
        let name = format!(".slotinit.{}", random::text());
        let note = notes(self.seat).join(&name);
        let draft = folder.with_file_name(&name);
        let inside = folder.strip_prefix(self.data).map_err(io::Error::other)?;
        files::create(&note, inside.as_os_str().as_bytes(), None)?;
        files::sync_parent(&note)?;
        let replaced = fill(&draft, folder).and_then(|()| files::rename(&draft, folder));
        if replaced.is_err() && draft.try_exists()? {
            move_back(&draft, folder)?;
        }
        files::remove(&note)?;
        match replaced {
            Err(error) if is_fixed_in_place(&error) => Ok(false),
            replaced => replaced.map(|()| true),
        }
    }
}

fn fill(draft: &Path, folder: &Path) -> io::Result<()> {
    let make = || {
        fs::create_dir(draft)?;
        late_writes::copy_ownership(&File::open(folder)?, &File::open(draft)?)
    };
    make().map_err(files::at(draft))?;
    move_entries(folder, draft)
}

fn move_back(draft: &Path, folder: &Path) -> io::Result<()> {
    move_entries(draft, folder)?;
    // This fails rather than delete an entry that the listing has missed.
    fs::remove_dir(draft).map_err(files::at(draft))?;
    files::sync_parent(draft)
}

fn move_entries(from: &Path, to: &Path) -> io::Result<()> {
    files::list(from)?.iter().try_for_each(|path| {
        fs::rename(path, to.join(path.file_name().unwrap_or_default())).map_err(files::at(path))
    })
}

/// The folder has a mount point in it, or is one that the program could not change either.
fn is_fixed_in_place(error: &io::Error) -> bool {
    use ErrorKind::{CrossesDevices, PermissionDenied, ResourceBusy};
    matches!(error.kind(), CrossesDevices | PermissionDenied | ResourceBusy)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn volume() -> (tempfile::TempDir, PathBuf) {
        let root = tempfile::tempdir().unwrap();
        for folder in [".slotinit", "a/b", "empty"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        for file in ["a/one", "a/b/two", "top"] {
            fs::write(root.path().join(file), file).unwrap();
        }
        std::os::unix::fs::symlink("../empty", root.path().join("a/link")).unwrap();
        fs::set_permissions(root.path().join("a"), fs::Permissions::from_mode(0o2751)).unwrap();
        let seat = root.path().join(".slotinit");
        (root, seat)
    }

    fn tree(root: &Path) -> Vec<(PathBuf, u32, Option<Vec<u8>>)> {
        let paths = walkdir::WalkDir::new(root).sort_by_file_name().into_iter();
        let describe = |path: PathBuf| {
            (path.clone(), path.symlink_metadata().unwrap().mode(), fs::read(path).ok())
        };
        paths.map(|entry| describe(entry.unwrap().into_path())).collect()
    }

    #[test]
    fn each_folder_but_the_root_is_new_and_holds_the_same() {
        let (root, seat) = volume();
        let before = tree(root.path());
        let old = ["", "a", "a/b", "empty"].map(|name| File::open(root.path().join(name)).unwrap());
        renew(&seat, root.path()).unwrap();
        assert_eq!(tree(root.path()), before);
        assert_eq!(old.map(|old| old.metadata().unwrap().nlink() == 0), [false, true, true, true]);
    }

    #[test]
    fn a_move_that_was_killed_after_any_entry_is_undone() {
        let names = ["b", "link", "one"];
        for moved in 0..=names.len() {
            let (root, seat) = volume();
            let (before, draft) = (tree(root.path()), root.path().join(".slotinit.draft"));
            fs::create_dir(notes(&seat)).unwrap();
            fs::write(notes(&seat).join(".slotinit.draft"), "a").unwrap();
            fs::write(notes(&seat).join(".slotinit.torn"), "").unwrap();
            fs::create_dir(&draft).unwrap();
            for name in &names[..moved] {
                fs::rename(root.path().join("a").join(name), draft.join(name)).unwrap();
            }
            restore(&seat, root.path()).unwrap();
            assert_eq!(tree(root.path()), before);
        }
    }
}
