//! A seat that this task has leased, and the renewal of its lease.

use std::io;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::lease_ops::{Amend, CheckLease, LeaseCheck, Renew, SecureNumber};
use super::read_ops::{Exists, ListFiles, ListLinks, Modified, ReadAt, ReadText, SeatRoom};
use super::worker::{Grant, Request};
use super::write_ops::FileOp;
use super::{Change, Kind, Room, Stored, Volume, files, layout, restored};
use crate::background;
use crate::core::RunId;
use crate::core::lease::{HeldLease, Holder};
use crate::core::timing;
use crate::process::Spawn;

/// A seat that this task has leased. It is released when its last clone is dropped.
#[derive(Clone)]
pub struct SeatDir {
    held: Arc<Held>,
    _until_dropped: Arc<oneshot::Sender<()>>,
}

struct Held {
    volume: Volume,
    id: RunId,
    path: PathBuf,
    holder: Mutex<Holder>,
    number: AtomicU64,
    wanted: AtomicBool,
    /// Changes take turns, in the order in which they were asked for.
    turn: tokio::sync::Mutex<()>,
}

impl SeatDir {
    /// `asked` is from before the claim was made, on the freezer's clock.
    pub(super) fn new(volume: &Volume, grant: &Grant, asked: Duration) -> Self {
        let held = Arc::new(Held {
            volume: volume.clone(),
            id: grant.claim.tenure,
            path: grant.path.clone(),
            holder: grant.claim.holder.clone().into(),
            number: grant.number.into(),
            wanted: false.into(),
            turn: Default::default(),
        });
        // On a local disk the kernel's lock cannot lapse, so there is nothing to renew.
        let lease =
            if volume.is_shared() { Some(HeldLease::new(volume.ttl(), asked)) } else { None };
        volume.freezer().note(held.id, lease);
        let (sender, dropped) = oneshot::channel();
        volume.detach(held.clone().tend(lease, dropped));
        Self { held, _until_dropped: sender.into() }
    }

    pub fn path(&self) -> PathBuf {
        self.held.path.clone()
    }

    pub fn data(&self) -> PathBuf {
        self.held.volume.layout().data(&self.held.path)
    }

    pub fn next(&self) -> PathBuf {
        layout::next(&self.held.path)
    }

    /// The folder that a restore fills.
    pub fn restoring(&self) -> PathBuf {
        self.held.path.join(restored::RESTORING)
    }

    /// The data folders that this seat has set aside, oldest first.
    pub async fn data_set_aside(&self) -> io::Result<Vec<PathBuf>> {
        let name = format!("{}-", files::name_of(&self.held.path));
        // What follows the seat's name is a time, which has a year and then a dash.
        let is_own =
            |it: &Stored| it.name.strip_prefix(&name).is_some_and(|time| time.find('-') == Some(4));
        let all = self.held.volume.inventory().await?.into_iter();
        let own = all.filter(|it| it.kind == Kind::SetAside && is_own(it));
        Ok(own.map(|it| PathBuf::from(it.path).join("data")).collect())
    }

    pub fn scratch(&self) -> PathBuf {
        layout::scratch(&self.held.path)
    }

    /// How to run a program on this seat: with the fencing token, and on a local disk the lock.
    pub fn spawn(&self) -> Spawn {
        let variables = vec![
            ("SLOTINIT_LEASE", self.number().to_string()),
            ("SLOTINIT_DATA", self.data().display().to_string()),
        ];
        Spawn { lease: self.held.volume.inheritable(self.held.id), variables, ..Spawn::default() }
    }

    pub fn number(&self) -> u64 {
        self.held.number.load(Relaxed)
    }

    /// Comes before each run of the engine, since a full disk can put off the claim.
    pub async fn secure_number(&self) -> io::Result<()> {
        let number = self.held.volume.run(SecureNumber(self.held.id)).await?;
        self.held.number.store(number, Relaxed);
        Ok(())
    }

    /// Whether another task asks for the seat.
    pub fn is_wanted(&self) -> bool {
        self.held.wanted.load(Relaxed)
    }

    /// Changes what the other tasks are told of this holder.
    pub async fn label(&self, change: impl FnOnce(&mut Holder)) -> io::Result<()> {
        let old = self.held.holder.lock().expect("a panic ends the process").clone();
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            self.held.volume.run(Amend::Label(self.held.id, new.clone())).await?;
            if new.borrowed != old.borrowed {
                // An own seat and a borrowed one are asked for by different tasks.
                self.held.wanted.store(false, Relaxed);
            }
            *self.held.holder.lock().expect("a panic ends the process") = new;
        }
        Ok(())
    }

    pub(super) async fn note_late_writes_fenced(&self) -> io::Result<()> {
        self.held.volume.run(Amend::LateWritesFenced(self.held.id)).await
    }

    pub async fn exists(&self, path: PathBuf) -> io::Result<bool> {
        self.run(Exists(path)).await
    }

    /// A small text file. `None` only if there is no such file.
    pub async fn read(&self, path: PathBuf) -> io::Result<Option<String>> {
        self.run(ReadText(path)).await
    }

    /// A part of a file, which is shorter than `length` only at the file's end. It passes through
    /// memory several times, so a large file is read a megabyte or so at a time.
    pub async fn read_at(&self, path: PathBuf, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        Ok(self.run(ReadAt(path, offset, length)).await?.0)
    }

    /// The regular files at any depth below `folder`, in order, each with its size.
    pub async fn files(&self, folder: PathBuf) -> io::Result<Vec<(PathBuf, u64)>> {
        self.run(ListFiles(folder)).await
    }

    /// Replaces a file, whole or not at all. Only the engine's user can read it.
    pub async fn replace(&self, path: PathBuf, text: String) -> io::Result<()> {
        self.run(FileOp::Replace { path, text }).await
    }

    /// Writes into a file in place, and flushes it.
    pub async fn write_at(&self, path: PathBuf, offset: u64, bytes: Vec<u8>) -> io::Result<()> {
        self.run(FileOp::WriteAt { path, offset, bytes }).await
    }

    /// Makes a symbolic link, unless something has that name already.
    pub async fn symlink(&self, link: PathBuf, target: PathBuf) -> io::Result<()> {
        self.run(FileOp::Symlink { link, target }).await
    }

    pub async fn modified(&self, path: PathBuf) -> io::Result<SystemTime> {
        self.run(Modified(path)).await
    }

    /// Puts all that has been written to the seat's file system on its disk.
    pub async fn flush(&self) -> io::Result<()> {
        self.held.volume.change(self, Change::Flush).await
    }

    pub async fn room(&self) -> io::Result<Room> {
        self.run(SeatRoom(self.path())).await
    }

    /// Guards these files of the data against being deleted or replaced, until [`Self::release_kept`].
    pub async fn keep(&self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.release_kept().await?;
        self.run(FileOp::Keep { seat: self.path(), paths }).await
    }

    /// Sets aside those of the kept files that the data no longer has.
    pub async fn release_kept(&self) -> io::Result<()> {
        self.held.volume.change(self, Change::ReleaseKept).await
    }

    /// Puts copies of these files among the set-aside data.
    pub async fn copy_aside(&self, paths: Vec<PathBuf>, note: String) -> io::Result<()> {
        self.held.volume.change(self, Change::CopyAside { paths, note }).await
    }

    /// The symbolic links directly in `folder`.
    pub async fn links(&self, folder: PathBuf) -> io::Result<Vec<PathBuf>> {
        self.run(ListLinks(folder)).await
    }

    pub async fn rename(&self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        self.run(FileOp::Rename { from, to }).await
    }

    pub async fn remove(&self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.run(FileOp::Remove { paths }).await
    }

    /// The seat stays leased until the request has ended, even if nobody waits for it any more.
    /// A change that was abandoned so also ends before the next begins, and cannot undo that one.
    pub(super) async fn run<R: Request>(&self, request: R) -> io::Result<R::Answer> {
        let seat = self.clone();
        // The box keeps the binary from holding tokio's task code once for each request.
        let work: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(async move {
            let _turn = if R::FENCED { Some(seat.held.turn.lock().await) } else { None };
            seat.held.volume.run(request).await
        });
        background::spawn(work).await?
    }
}

impl Held {
    /// Keeps the lease until the seat is dropped or the lease is lost, and releases it if that is safe.
    async fn tend(self: Arc<Self>, lease: Option<HeldLease>, dropped: oneshot::Receiver<()>) {
        let freezer = self.volume.freezer();
        tokio::select! {
            biased;
            _ = dropped => {}
            error = self.keep(lease) => freezer.lose(&error.to_string()),
            () = self.listen() => freezer.lose("its files were deleted, which nothing but slotinit may touch"),
        }
        if freezer.may_release() {
            freezer.note(self.id, None);
            if let Err(error) = self.volume.run(Amend::Release(self.id)).await {
                log::warn!("cannot release the seat, so its next holder may have to wait: {error}");
            }
        } else if lease.is_some() {
            freezer.lose("a process cannot be killed");
        }
    }

    /// Returns only when the lease is lost.
    async fn keep(&self, lease: Option<HeldLease>) -> io::Error {
        let Some(mut lease) = lease else { return std::future::pending().await };
        let freezer = self.volume.freezer();
        loop {
            freezer.reach(lease.due()).await;
            let started = freezer.now();
            let renewal = lease.next_renewal(started);
            let mut kept = pin!(self.volume.run(Renew(self.id, renewal)));
            let kept = tokio::select! {
                biased;
                () = freezer.reach(lease.deadline()) => {
                    freezer.note(self.id, Some(lease));
                    kept.await
                }
                kept = &mut kept => kept,
            };
            match kept {
                Ok(number) => self.number.store(number, Relaxed),
                Err(error) => return error,
            }
            lease.kept(renewal, started, freezer.now());
            freezer.note(self.id, Some(lease));
        }
    }

    /// Returns only when the lease is gone.
    async fn listen(&self) {
        let pace = if self.volume.is_shared() { timing::REQUESTS } else { timing::ROUND_STEADY };
        loop {
            match self.volume.run(CheckLease(self.id)).await {
                Ok(LeaseCheck::Held { wanted }) => self.wanted.store(wanted, Relaxed),
                Ok(LeaseCheck::Deleted) => return,
                Err(error) => log::debug!("cannot look for requests: {error}"),
            }
            tokio::time::sleep(crate::ticks::until_tick(pace)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Cluster;
    use crate::config::table::Values;
    use crate::process::{SignalPolicy, Supervisor};
    use crate::storage::{Claim, Freezer, Layout};

    #[test]
    fn an_abandoned_save_cannot_land_after_the_next() {
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        let variables = [
            ("SLOTINIT_PEERS", "127.0.0.1"),
            ("SLOTINIT_CLUSTER", "db"),
            ("SLOTINIT_STORAGE", "local"),
        ];
        let values =
            Values::from_variables(variables.map(|(name, value)| (name.into(), value.into())));
        let settings = Cluster::read(&values, "host").unwrap();
        let freezer = Freezer::new(Supervisor::idle(SignalPolicy::default()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let layout = Layout::Seats { strays: Vec::new() };
            let volume = Volume::open(root.path(), layout, None, &settings, freezer).await.unwrap();
            let Claim::Taken(opened) = volume.claim(false, true).await.unwrap() else { panic!("it is busy") };
            let path = opened.seat.path().join("notes");
            // Each begins, and is then dropped. Side by side, some would outlast the short one.
            for _ in 0..16 {
                tokio::select! {
                    biased;
                    _ = opened.seat.replace(path.clone(), "old".repeat(100_000)) => panic!("it did not wait"),
                    () = std::future::ready(()) => {}
                }
            }
            opened.seat.replace(path.clone(), "new".into()).await.unwrap();
            // Work that still ran would have its own clone of the seat.
            assert_eq!(Arc::strong_count(&opened.seat._until_dropped), 1, "a save still runs");
            assert!(std::fs::read_to_string(path).unwrap() == "new", "an old save came last");
        });
    }
}
