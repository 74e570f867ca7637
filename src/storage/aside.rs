//! Setting data aside, where only `slotinit prune` deletes it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layout::{VolumeLayout, next};
use super::{files, record};

/// In a seat: its record from before it was changed for setting the data aside.
const LAST_RECORD: &str = "aside.json";
/// Beside data that is set aside, or is about to be: why.
const NOTE: &str = "why.txt";
/// In a seat: second names for files of its data, which the engine may be about to delete.
const KEPT: &str = "kept";

impl VolumeLayout {
    /// The record says where the data forked, and the seat's own is about to forget that.
    pub(super) fn keep_record(&self, seat: &Path, note: &str) -> io::Result<()> {
        self.leave_note(seat, note);
        match fs::read(seat.join(record::FILE)) {
            Ok(bytes) => files::replace(&seat.join(LAST_RECORD), &bytes, self.owner),
            Err(_) => files::remove(&seat.join(LAST_RECORD)),
        }
    }

    /// Moves the data out of the seat, beside a copy of its record, and says where.
    pub(super) fn set_aside(&self, seat: &Path) -> io::Result<Option<PathBuf>> {
        let mut place = None;
        if !files::list(&self.data(seat))?.is_empty() {
            let place = place.insert(self.new_place_aside(seat)?);
            files::make_dir(place, self.owner)?;
            if let Ok(bytes) = fs::read(seat.join(LAST_RECORD)) {
                files::replace(&place.join(record::FILE), &bytes, self.owner)?;
            }
            note_in(seat).iter().for_each(|note| self.leave_note(place, note));
            files::rename(&self.data(seat), &place.join("data"))?;
        }
        files::remove(&seat.join(NOTE))?;
        files::remove(&seat.join(LAST_RECORD))?;
        Ok(place)
    }

    /// It can be repeated after a crash between its two moves.
    pub(super) fn take_next(&self, seat: &Path) -> io::Result<Option<PathBuf>> {
        if !next(seat).try_exists()? {
            return Ok(None);
        }
        let place = self.set_aside(seat)?;
        files::rename(&next(seat), &self.data(seat)).map(|()| place)
    }

    /// Gives these files of the seat's data a second name, which takes no room.
    pub(super) fn keep(&self, seat: &Path, paths: &[PathBuf]) -> io::Result<()> {
        for path in paths {
            let inside = path.strip_prefix(self.data(seat)).map_err(io::Error::other)?;
            let link = seat.join(KEPT).join(inside);
            let folders = link.ancestors().skip(1).take_while(|folder| *folder != seat);
            for folder in folders.collect::<Vec<_>>().into_iter().rev() {
                files::make_dir(folder, self.owner)?;
            }
            fs::hard_link(path, &link).map_err(files::at(&link))?;
            files::sync_parent(&link)?;
        }
        Ok(())
    }

    /// Sets aside the kept files that the data no longer has, and says where. It forgets the rest.
    pub(super) fn release_kept(&self, seat: &Path) -> io::Result<Option<PathBuf>> {
        let kept = seat.join(KEPT);
        let mut is_last_copy = false;
        for (path, _) in files::below(&kept)? {
            if path.metadata().map_err(files::at(&path))?.nlink() > 1 {
                files::remove(&path)?;
            } else {
                is_last_copy = true;
            }
        }
        if !is_last_copy {
            return files::remove(&kept).map(|()| None);
        }
        let place = self.new_place_aside(seat)?;
        files::make_dir(&place, self.owner)?;
        self.leave_note(
            &place,
            "it has the tables that were not replicated, which a full copy would have deleted",
        );
        files::rename(&kept, &place.join("data"))?;
        Ok(Some(place))
    }

    /// Copies these files of the data, which the engine may change in place, and says where to.
    pub(super) fn copy_aside(
        &self,
        seat: &Path,
        paths: &[PathBuf],
        note: &str,
    ) -> io::Result<PathBuf> {
        let place = self.new_place_aside(seat)?;
        files::make_dir(&place, self.owner)?;
        self.leave_note(&place, note);
        let copied = paths.iter().try_for_each(|path| {
            let copy = place.join(files::name_of(path));
            fs::copy(path, &copy).map_err(files::at(&copy))?;
            files::give(&copy, self.owner)?;
            fs::File::open(&copy)?.sync_all()?;
            files::sync_parent(&copy)
        });
        // The step is tried again, and each try would otherwise leave a part on a disk that is full.
        copied.inspect_err(|_| drop(files::remove(&place))).map(|()| place)
    }

    /// The data is safe without it, so a disk that is too full for it must not stop the move.
    pub(super) fn leave_note(&self, folder: &Path, note: &str) {
        let _ = files::replace(&folder.join(NOTE), format!("{note}\n").as_bytes(), self.owner);
    }

    /// Deletes one folder of set-aside data, by the name that the inventory gave.
    pub(super) fn prune(&self, name: &str) -> io::Result<()> {
        files::remove(&self.aside().join(name))
    }

    pub(super) fn new_place_aside(&self, seat: &Path) -> io::Result<PathBuf> {
        files::make_dir(&self.aside(), self.owner)?;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        Ok(self.aside().join(format!("{}-{time}", files::name_of(seat))))
    }
}

/// Why the data in this folder was set aside, if that is known.
pub(super) fn note_in(folder: &Path) -> Option<String> {
    const LONGEST: u64 = 300;
    let bytes = files::read_at(&folder.join(NOTE), 0, LONGEST).ok()?;
    Some(String::from_utf8_lossy(&bytes).lines().next()?.into())
}
