//! One volume's folders: its seats, its set-aside data, and data that has no seat yet.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};

use super::choice::{Candidate, Choice, State, choose};
use super::files::{self, Owner};
use super::lease::{self, Lease, Mark};
use super::{Claim, Contents, Kind, Opened, Record, Room, Stored, record, storage};
use crate::decide::{SeatId, Slot};
use crate::failure::Failure;
use crate::settings::Storage;

// With a dot in them, these cannot collide with a database's folder in adopted data.
const SEATS: &str = "slotinit.seats";
const ASIDE: &str = "slotinit.aside";
/// Data on its way from the volume's root into a seat.
const INCOMING: &str = "slotinit.incoming";

/// Finds the engine's own data folder, if it has one at or below a volume's root.
pub type Locate = fn(&Path) -> io::Result<Option<PathBuf>>;

pub struct Store {
    root: PathBuf,
    name: String,
    slot: Option<Slot>,
    owner: Owner,
    locate: Locate,
}

/// A seat that this task has leased.
#[derive(Clone)]
pub struct SeatDir {
    path: PathBuf,
    lease: Lease,
}

/// A request for a seat. It stands for as long as this value lives.
pub struct Request(#[expect(dead_code, reason = "only its lock matters")] Lease);

impl SeatDir {
    pub fn data(&self) -> PathBuf {
        self.path.join("data")
    }

    /// For the engine's temporary files, where the container has no other place.
    pub fn scratch(&self) -> PathBuf {
        self.path.join("tmp")
    }

    pub fn lease(&self) -> Arc<File> {
        self.lease.0.clone()
    }

    pub(super) fn is_wanted(&self, borrowed: bool) -> io::Result<bool> {
        self.lease.shows(if borrowed { Mark::Reclaim } else { Mark::Successor })
    }

    pub(super) fn announce_leaving(&self) -> io::Result<()> {
        self.lease.set(Mark::Leaving).map(drop)
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        Ok(nix::unistd::syncfs(&self.lease.0)?)
    }

    fn opened(self) -> Opened<Self> {
        Opened { name: files::name_of(&self.path), record: Record::load(&self.path), seat: self }
    }
}

impl Store {
    pub fn open(
        root: &Path,
        storage: Option<Storage>,
        (name, slot): (String, Option<Slot>),
        owner: Owner,
        locate: Locate,
    ) -> Result<Self, Failure> {
        let refuse = |why: String| {
            Failure::Volume(format!("SLOTINIT_VOLUME: cannot use {}: {why}", root.display()))
        };
        let unwritable = |error: io::Error| {
            let uid = nix::unistd::Uid::effective();
            refuse(format!("{error}. Mount a volume there that user {uid} can write to"))
        };
        let root = root.canonicalize().map_err(unwritable)?;
        storage::check(&root, storage).map_err(refuse)?;
        let seats = root.join(SEATS);
        files::make_dir(&seats, owner).map_err(unwritable)?;
        access(&seats, AccessFlags::W_OK).map_err(|error| unwritable(error.into()))?;
        Ok(Self { root, name, slot, owner, locate })
    }

    /// Takes a seat, or says which one it waits for. `request` is this task's standing request.
    pub(super) fn claim(
        &self,
        request: &mut Option<Request>,
        may_ask: bool,
    ) -> io::Result<Claim<SeatDir>> {
        let Some(_lock) = self.lock()? else { return Ok(Claim::Busy(self.name.clone())) };
        // The holder looks without the volume's lock, so it may miss the request once.
        *request = None;
        let seats = self.seats()?;
        let candidates =
            seats.iter().map(|seat| self.survey(seat)).collect::<io::Result<Vec<_>>>()?;
        let (index, mark) = match choose(&candidates, &self.name, self.slot.as_ref()) {
            Choice::Take(index) => return self.take(seats[index].clone()),
            Choice::Create => return self.take(self.create(&candidates)?),
            Choice::Reclaim(index) => (index, Some(Mark::Reclaim)),
            Choice::Succeed(index) => (index, Some(Mark::Successor).filter(|_| may_ask)),
            Choice::Wait(index) => (index, None),
        };
        if let Some(mark) = mark {
            seats[index].lease.set(mark)?;
            *request = Some(Request(seats[index].lease.clone()));
        }
        Ok(Claim::Busy(candidates[index].name.clone()))
    }

    /// Leases the free seats: all of them, or `only` some. `None` if it cannot look just now.
    pub(super) fn borrow(
        &self,
        only: Option<&BTreeSet<SeatId>>,
    ) -> io::Result<Option<Vec<Opened<SeatDir>>>> {
        let Some(_lock) = self.lock()? else { return Ok(None) };
        let mut borrowed = Vec::new();
        for seat in self.seats()? {
            let Candidate { record, state, .. } = self.survey(&seat)?;
            let named =
                only.is_none_or(|ids| record.is_some_and(|record| ids.contains(&record.seat)));
            if named
                && state == State::Free
                && !seat.is_wanted(true)?
                && seat.lease.set(Mark::Held)?
            {
                self.label(&seat, true)?;
                borrowed.push(seat.opened());
            }
        }
        Ok(Some(borrowed))
    }

    /// Tells other tasks whether a held seat is this slot's own or only borrowed.
    pub(super) fn label(&self, seat: &SeatDir, borrowed: bool) -> io::Result<()> {
        let slot = self.slot.as_ref().map(Mark::Slot);
        let (set, clear) =
            if borrowed { (Some(Mark::Borrowed), slot) } else { (slot, Some(Mark::Borrowed)) };
        set.map(|mark| seat.lease.set(mark)).transpose()?;
        clear.map_or(Ok(()), |mark| seat.lease.clear(mark))
    }

    pub(super) fn save(&self, seat: &SeatDir, record: &Record) -> io::Result<()> {
        record.save(&seat.path, self.owner)
    }

    pub(super) fn contents(&self, seat: &SeatDir) -> io::Result<Contents> {
        Ok(Contents {
            data: !files::list(&seat.data())?.is_empty(),
            stray: self.stray()?.is_some(),
        })
    }

    pub(super) fn room(&self, seat: &SeatDir) -> io::Result<Room> {
        let stats = nix::sys::statvfs::statvfs(&seat.path)?;
        let free = stats.blocks_available() * stats.fragment_size();
        Ok(Room { free, data: files::measure(&seat.data()).0 })
    }

    /// Readies the seat for the engine's user.
    pub(super) fn prepare(&self, seat: &SeatDir) -> io::Result<()> {
        if fs::metadata(&self.root)?.mode() & 0o001 == 0 {
            files::give(&self.root, self.owner)?;
        }
        files::give(&self.root.join(SEATS), self.owner)?;
        files::remove(&seat.scratch())?;
        files::make_dir(&seat.scratch(), self.owner)?;
        files::make_dir(&seat.data(), self.owner)?;
        files::give_tree(&seat.path, self.owner)
    }

    pub(super) fn wipe(&self, seat: &SeatDir) -> io::Result<()> {
        files::remove(&seat.data())?;
        seat.flush()
    }

    /// Moves the data out of the seat, beside a copy of its record.
    pub(super) fn set_aside(&self, seat: &SeatDir) -> io::Result<()> {
        if files::list(&seat.data())?.is_empty() {
            return Ok(());
        }
        let place = self.new_place_aside(seat)?;
        files::make_dir(&place, self.owner)?;
        if let Ok(bytes) = fs::read(seat.path.join(record::FILE)) {
            files::replace(&place.join(record::FILE), &bytes, self.owner)?;
        }
        files::rename(&seat.data(), &place.join("data"))?;
        tracing::warn!("the data is set aside in {}, until `slotinit prune`", place.display());
        Ok(())
    }

    /// Moves a whole seat among the set-aside data.
    pub(super) fn retire(&self, seat: &SeatDir) -> io::Result<()> {
        let _lock = self.lock()?.ok_or_else(busy)?;
        files::rename(&seat.path, &self.new_place_aside(seat)?)
    }

    /// Moves stray data into the seat, unless that has data. Any task can finish another's move.
    pub(super) fn adopt(&self, seat: &SeatDir) -> io::Result<()> {
        let _lock = self.lock()?.ok_or_else(busy)?;
        let (Some(mut source), true) = (self.stray()?, files::list(&seat.data())?.is_empty())
        else {
            return Ok(());
        };
        let ours = |path: &PathBuf| {
            [SEATS, ASIDE, INCOMING, "lost+found"].iter().any(|name| path.ends_with(name))
        };
        let entries: Vec<PathBuf> =
            files::list(&source)?.into_iter().filter(|path| !ours(path)).collect();
        for path in entries.iter().filter(|path| path.is_file()) {
            if lease::is_locked(path).map_err(files::at(path))? {
                let path = path.display();
                return Err(io::Error::other(format!("a server still uses {path}. Stop it first")));
            }
        }
        if source == self.root {
            source = self.root.join(INCOMING);
            files::make_dir(&source, self.owner)?;
            for path in entries {
                files::rename(&path, &source.join(path.file_name().unwrap_or_default()))?;
            }
        }
        files::rename(&source, &seat.data())
    }

    pub fn inventory(&self) -> io::Result<Vec<Stored>> {
        let mut stored = Vec::new();
        let seats = self.seats()?.into_iter().map(|seat| {
            let held = seat.lease.shows(Mark::Held)?;
            io::Result::Ok((seat.path, if held { Kind::Seat } else { Kind::FreeSeat }))
        });
        let aside =
            files::list(&self.root.join(ASIDE))?.into_iter().map(|path| Ok((path, Kind::SetAside)));
        for entry in seats.chain(aside) {
            let (path, kind) = entry?;
            let (bytes, changed) = files::measure(&path);
            let (name, path) = (files::name_of(&path), path.display().to_string());
            stored.push(Stored { kind, name, path, bytes, changed });
        }
        Ok(stored)
    }

    /// Deletes one folder of set-aside data, by the name that the inventory gave.
    pub(super) fn prune(&self, name: &str) -> io::Result<()> {
        files::remove(&self.root.join(ASIDE).join(name))
    }

    /// Held while a task chooses a seat. It is never waited for, as its holder may be paused.
    fn lock(&self) -> io::Result<Option<File>> {
        let dir = File::open(self.root.join(SEATS))?;
        match dir.try_lock() {
            Ok(()) => Ok(Some(dir)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn seats(&self) -> io::Result<Vec<SeatDir>> {
        let paths = files::list(&self.root.join(SEATS))?.into_iter().filter(|path| path.is_dir());
        paths.map(|path| Ok(SeatDir { lease: Lease::open(&path, self.owner)?, path })).collect()
    }

    fn survey(&self, seat: &SeatDir) -> io::Result<Candidate> {
        let shows = |mark| seat.lease.shows(mark);
        let my_slot = self.slot.as_ref().map_or(Ok(false), |slot| shows(Mark::Slot(slot)))?;
        let state = match shows(Mark::Held)? {
            false if shows(Mark::Successor)? => State::Promised,
            false => State::Free,
            true if shows(Mark::Borrowed)? => State::Borrowed,
            true if my_slot => State::HeldByMySlot,
            true if shows(Mark::Leaving)? => State::Leaving,
            true => State::HeldByOther,
        };
        let record = Record::load(&seat.path).ok().flatten();
        Ok(Candidate { name: files::name_of(&seat.path), record, state })
    }

    fn create(&self, present: &[Candidate]) -> io::Result<SeatDir> {
        let suffixed = (2..).map(|number| format!("{}-{number}", self.name));
        let mut names = std::iter::once(self.name.clone()).chain(suffixed);
        let name = names.find(|name| present.iter().all(|seat| seat.name != *name));
        let path = self.root.join(SEATS).join(name.expect("numbers do not run out"));
        files::make_dir(&path, self.owner)?;
        Ok(SeatDir { lease: Lease::open(&path, self.owner)?, path })
    }

    fn take(&self, seat: SeatDir) -> io::Result<Claim<SeatDir>> {
        if !seat.lease.set(Mark::Held)? {
            return Ok(Claim::Busy(files::name_of(&seat.path)));
        }
        self.label(&seat, false)?;
        Ok(Claim::Taken(seat.opened().into()))
    }

    fn stray(&self) -> io::Result<Option<PathBuf>> {
        if self.root.join(INCOMING).try_exists()? {
            return Ok(Some(self.root.clone()));
        }
        (self.locate)(&self.root)
    }

    fn new_place_aside(&self, seat: &SeatDir) -> io::Result<PathBuf> {
        files::make_dir(&self.root.join(ASIDE), self.owner)?;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        Ok(self.root.join(ASIDE).join(format!("{}-{time}", files::name_of(&seat.path))))
    }
}

fn busy() -> io::Error {
    io::Error::other("another task is changing this volume's seats just now")
}
