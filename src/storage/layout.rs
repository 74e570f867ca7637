//! One volume's folders: its seats, its set-aside data, and data that has no seat yet.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{self, Owner};
use super::lease::Contender;
use super::mount::{self, Mount, Refusal};
use super::{Contents, Kind, Room, Stored, in_use};
use crate::config::Storage;
use crate::core::lease::{LeaseConfig, LeaseStatus};
use crate::core::timing;

// With a dot in them, these cannot collide with a database's folder in adopted data.
const SEATS: &str = "slotinit.seats";
pub const ASIDE: &str = "slotinit.aside";
/// Data on its way from the volume's root into a seat.
const INCOMING: &str = "slotinit.incoming";
const ONLY_SEAT: &str = ".slotinit";
const DATA: &str = "data";

/// The part of a path that lies below the data folder of a seat, on any volume.
pub fn below_seat_data(path: &Path) -> Option<&Path> {
    let is_seats = |folder: &Path| folder.ends_with(SEATS);
    let is_data = |it: &&Path| it.ends_with(DATA) && it.ancestors().nth(2).is_some_and(is_seats);
    path.strip_prefix(path.ancestors().find(is_data)?).ok()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct VolumeLayout {
    pub root: PathBuf,
    pub kind: Layout,
    pub owner: Owner,
    pub shared: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Layout {
    /// One seat, whose data is the volume itself.
    Whole,
    /// Any number of seats. The engine's own data, from before slotinit, shows by these paths:
    /// each is a folder below the root, and a name in it.
    Seats { strays: Vec<(String, String)> },
}

/// While it lives, no other task on a local volume changes the set of seats.
pub(super) struct Turn(#[expect(dead_code, reason = "only its lock matters")] Option<File>);

impl VolumeLayout {
    /// Returns the layout as the mount table shows it, its mount, and any reason not to use it.
    pub fn examine(self, storage: Option<Storage>) -> io::Result<(Self, Mount, Option<Refusal>)> {
        let root = self.root.canonicalize()?;
        let mount = mount::examine(&root, storage);
        let layout = Self { root, shared: !mount.info.is_local(), ..self };
        let refusal =
            mount.refusal(&layout.root, !mount.lacks_share || layout.home().try_exists()?);
        Ok((layout, mount, refusal))
    }

    /// The folder of slotinit's own.
    pub(super) fn home(&self) -> PathBuf {
        self.root.join(if matches!(self.kind, Layout::Whole) { ONLY_SEAT } else { SEATS })
    }

    /// Under `single`, all else on the volume is the program's.
    pub(super) fn aside(&self) -> PathBuf {
        if matches!(self.kind, Layout::Whole) {
            self.home().join("aside")
        } else {
            self.root.join(ASIDE)
        }
    }

    pub(super) fn data(&self, seat: &Path) -> PathBuf {
        if matches!(self.kind, Layout::Whole) { self.root.clone() } else { seat.join(DATA) }
    }

    pub(super) fn seats(&self) -> io::Result<Vec<PathBuf>> {
        let mut seats = Vec::new();
        for path in files::list_afresh(&self.home(), self.shared)? {
            if !files::name_of(&path).starts_with('.')
                && path.metadata().map_err(files::at(&path))?.is_dir()
            {
                seats.push(path);
            }
        }
        Ok(seats)
    }

    /// It is never waited for, as its holder may be paused. On shared storage a dead host would
    /// keep it, so there is none, and a lost race costs a retry.
    pub(super) fn take_turn(&self) -> io::Result<Option<Turn>> {
        if self.shared {
            return Ok(Some(Turn(None)));
        }
        let dir = File::open(self.home())?;
        match dir.try_lock() {
            Ok(()) => Ok(Some(Turn(Some(dir)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn contents(&self, seat: &Path) -> io::Result<Contents> {
        let data = !files::list(&self.data(seat))?.is_empty();
        let foreign = if data { None } else { self.foreign()? };
        Ok(Contents { data, folder: self.data(seat), stray: self.stray()?, foreign })
    }

    pub(super) fn room(&self, seat: &Path) -> io::Result<Room> {
        let (free, total) = files::space(seat)?;
        Ok(Room {
            free,
            total,
            data: files::measure(&self.data(seat)).0,
            has_aside: !files::list(&self.aside())?.is_empty(),
        })
    }

    /// Readies the seat for the engine's user.
    pub(super) fn prepare(&self, seat: &Path) -> io::Result<()> {
        files::let_pass(&self.root, self.owner)?;
        files::give(&self.home(), self.owner)?;
        files::remove(&scratch(seat))?;
        files::make_dir(&scratch(seat), self.owner)?;
        files::make_dir(&self.data(seat), self.owner)?;
        files::give_tree(seat, self.owner)
    }

    pub(super) fn wipe(&self, seat: &Path) -> io::Result<()> {
        files::remove(&self.data(seat))?;
        files::flush(seat)
    }

    /// Moves a whole seat among the set-aside data.
    pub(super) fn retire(&self, seat: &Path) -> io::Result<()> {
        let _turn = self.take_turn()?.ok_or_else(busy)?;
        self.leave_note(seat, "it was a free seat, which `forget` or a restore has taken away");
        files::rename(seat, &self.new_place_aside(seat)?)
    }

    /// Fails if a server still works on the stray data.
    pub(super) fn check_stray(&self) -> io::Result<()> {
        let Some(source) = self.stray()? else { return Ok(()) };
        let entries = self.others_in(&source)?;
        in_use::refuse_open(&entries, self.shared)?;
        in_use::refuse_changing(&entries, timing::QUIET)
    }

    /// Moves stray data into the seat, unless that has data. Any task can finish another's move,
    /// and of two that move at once, only one gets the folder, whole.
    pub(super) fn adopt(&self, seat: &Path) -> io::Result<()> {
        let _turn = self.take_turn()?.ok_or_else(busy)?;
        let Some(mut source) = self.stray()? else { return Ok(()) };
        if !files::list(&self.data(seat))?.is_empty() {
            return Ok(());
        }
        let entries = self.others_in(&source)?;
        in_use::refuse_open(&entries, self.shared)?;
        if source == self.root {
            source = self.root.join(INCOMING);
            files::make_dir(&source, self.owner)?;
            for path in entries {
                files::rename(&path, &source.join(path.file_name().unwrap_or_default()))?;
            }
        }
        files::rename(&source, &self.data(seat))
    }

    /// On shared storage it leaves out the seats of other tasks. They report those themselves,
    /// and a look at their files would slow them down.
    pub(super) fn inventory(
        &self,
        config: &LeaseConfig,
        own: &[PathBuf],
    ) -> io::Result<Vec<Stored>> {
        let mut folders = Vec::new();
        let seats = if matches!(self.kind, Layout::Whole) { Vec::new() } else { self.seats()? };
        for seat in seats {
            match Contender::new(&seat, config.clone().into(), self.owner).look()? {
                LeaseStatus::Free | LeaseStatus::Promised => folders.push((seat, Kind::FreeSeat)),
                _ if self.shared && !own.contains(&seat) => {}
                _ => folders.push((seat, Kind::Seat)),
            }
        }
        folders.extend(files::list(&self.aside())?.into_iter().map(|path| (path, Kind::SetAside)));
        let measured = folders.into_iter().map(|(path, kind)| {
            let (bytes, changed) = files::measure(&path);
            Stored {
                kind,
                name: files::name_of(&path),
                path: path.display().to_string(),
                bytes,
                changed,
                why: super::aside::note_in(&path).filter(|_| kind == Kind::SetAside),
            }
        });
        Ok(measured.collect())
    }

    fn stray(&self) -> io::Result<Option<PathBuf>> {
        let Layout::Seats { strays } = &self.kind else { return Ok(None) };
        if self.root.join(INCOMING).try_exists()? {
            return Ok(Some(self.root.clone()));
        }
        for (folder, name) in strays {
            let folder = self.root.join(folder);
            match folder.join(name).try_exists() {
                Ok(true) => return Ok(Some(folder)),
                Err(error) if error.kind() != io::ErrorKind::NotADirectory => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The entries of a folder that are not slotinit's own, nor the file system's.
    fn others_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut entries = files::list_afresh(folder, self.shared)?;
        entries.retain(|path| {
            ![SEATS, ASIDE, INCOMING, "lost+found"].iter().any(|name| path.ends_with(name))
        });
        Ok(entries)
    }

    /// An entry of the root that could hold somebody's data. Hidden ones are left by shells and
    /// storage servers.
    fn foreign(&self) -> io::Result<Option<String>> {
        if matches!(self.kind, Layout::Whole) {
            return Ok(None);
        }
        for path in self.others_in(&self.root)? {
            let name = files::name_of(&path);
            // A folder that cannot be read may hold anything.
            if !name.starts_with('.') && !files::has_no_file(&path).unwrap_or(false) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

/// For the engine's temporary files, where the container has no other place.
pub(super) fn scratch(seat: &Path) -> PathBuf {
    seat.join("tmp")
}

/// For the data that an upgrade makes, until it replaces the old.
pub(super) fn next(seat: &Path) -> PathBuf {
    seat.join("next")
}

fn busy() -> io::Error {
    io::Error::other("another task is changing this volume's seats just now")
}
