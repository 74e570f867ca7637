//! Putting restored data in the data's place.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files;
use super::layout::{Layout, VolumeLayout};

/// In a seat: what a restore fills. Only its task knows whether that is whole.
pub(super) const RESTORING: &str = "restoring";
/// Under `single`, a whole restore has this name while the volume's content is moved out.
const WAITING: &str = "restored";
/// It has this name once the volume is empty, while its own content is moved in.
const ENTERING: &str = "entering";
/// Where the volume's content gathers.
const REPLACED: &str = "replaced";

/// Whether an earlier holder has left a move half done.
pub(super) fn unfinished(seat: &Path) -> [PathBuf; 2] {
    [WAITING, ENTERING].map(|name| seat.join(name))
}

impl VolumeLayout {
    /// Says where any data was set aside.
    pub(super) fn take_restored(&self, seat: &Path) -> io::Result<Option<PathBuf>> {
        let restored = seat.join(RESTORING);
        files::flush(&restored)?;
        if matches!(self.kind, Layout::Whole) {
            files::rename(&restored, &seat.join(WAITING))?;
            return self.finish_restore(seat);
        }
        let place = self.set_aside(seat)?;
        files::rename(&restored, &self.data(seat)).map(|()| place)
    }

    /// A volume's root cannot be renamed, so its entries move one by one. It can be repeated after
    /// a crash at any point.
    pub(super) fn finish_restore(&self, seat: &Path) -> io::Result<Option<PathBuf>> {
        let [waiting, entering] = unfinished(seat);
        let replaced = seat.join(REPLACED);
        if waiting.try_exists()? {
            files::make_dir(&replaced, None)?;
            let device = seat.metadata()?.dev();
            for path in files::list_afresh(&self.root, self.shared)? {
                let is_mount = path.symlink_metadata().map_err(files::at(&path))?.dev() != device;
                if path != seat && !is_mount && !path.ends_with("lost+found") {
                    move_into(&path, &replaced)?;
                }
            }
            files::rename(&waiting, &entering)?;
        }
        for path in files::list_afresh(&entering, self.shared)? {
            move_into(&path, &self.root)?;
        }
        let mut place = None;
        if !files::list(&replaced)?.is_empty() {
            files::rename(&replaced, place.insert(self.new_place_aside(&replaced)?))?;
        }
        files::remove(&replaced)?;
        files::remove(&entering).map(|()| place)
    }
}

fn move_into(path: &Path, folder: &Path) -> io::Result<()> {
    files::rename(path, &folder.join(path.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_move_that_was_killed_at_any_point_ends_in_the_restored_files_alone() {
        // Each state is the files that a crash has left, with their content.
        let states: [&[(&str, &str)]; 4] = [
            &[
                ("a", "old"),
                ("b", "old"),
                (".slotinit/restored/a", "new"),
                (".slotinit/restored/c", "new"),
            ],
            &[
                (".slotinit/replaced/a", "old"),
                ("b", "old"),
                (".slotinit/restored/a", "new"),
                (".slotinit/restored/c", "new"),
            ],
            &[
                (".slotinit/replaced/a", "old"),
                (".slotinit/replaced/b", "old"),
                ("a", "new"),
                (".slotinit/entering/c", "new"),
            ],
            &[
                (".slotinit/replaced/a", "old"),
                (".slotinit/replaced/b", "old"),
                ("a", "new"),
                ("c", "new"),
            ],
        ];
        for state in states {
            let root = tempfile::tempdir().unwrap();
            let root = root.path();
            for (name, text) in state {
                fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
                fs::write(root.join(name), text).unwrap();
            }
            let layout =
                VolumeLayout { root: root.into(), kind: Layout::Whole, owner: None, shared: false };
            let aside = layout.finish_restore(&layout.home()).unwrap().unwrap();
            let read = |folder: &Path| {
                ["a", "b", "c"]
                    .map(|name| fs::read_to_string(folder.join(name)).unwrap_or_default())
            };
            assert_eq!(read(root), ["new", "", "new"], "{state:?}");
            assert_eq!(read(&aside), ["old", "old", ""], "{state:?}");
        }
    }
}
