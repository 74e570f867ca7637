//! A seat in the agent's hands, and the upkeep of its lease.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::worker::{FileOp, Grant, Job, LeaseJob};
use super::{Change, Mounted, Room, Volume, layout};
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
    volume: Mounted,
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
    pub(super) fn new(volume: &Mounted, grant: &Grant, asked: Duration) -> Self {
        let held = Arc::new(Held {
            volume: volume.clone(),
            id: grant.stamp.tenure,
            path: grant.path.clone(),
            holder: grant.stamp.holder.clone().into(),
            number: grant.number.into(),
            wanted: false.into(),
            turn: Default::default(),
        });
        let tenure = volume.is_shared().then(|| HeldLease::new(volume.ttl(), asked));
        volume.freezer().note(held.id, tenure);
        let (sender, dropped) = oneshot::channel();
        volume.detach(held.clone().tend(tenure, dropped));
        Self { held, _until_dropped: sender.into() }
    }

    pub fn path(&self) -> PathBuf {
        self.held.path.clone()
    }

    pub fn data(&self) -> PathBuf {
        self.held.volume.layout().data(&self.held.path)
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
        self.held.run(LeaseJob::Number).await.map(|number| self.held.number.store(number, Relaxed))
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
            self.held.run::<()>(LeaseJob::Label(new.clone())).await?;
            self.held.wanted.fetch_and(new.borrowed == old.borrowed, Relaxed);
            *self.held.holder.lock().expect("a panic ends the process") = new;
        }
        Ok(())
    }

    pub(super) async fn note_late_writes_fenced(&self) -> io::Result<()> {
        self.held.run(LeaseJob::Shielded).await
    }

    pub async fn exists(&self, path: PathBuf) -> io::Result<bool> {
        self.chore(FileOp::Exists(path)).await
    }

    /// A small text file. `None` only if there is no such file.
    pub async fn read(&self, path: PathBuf) -> io::Result<Option<String>> {
        self.chore(FileOp::Read(path)).await
    }

    /// A part of a file, which is shorter than `length` only at the file's end. It passes through
    /// memory several times, so a large file is read a megabyte or so at a time.
    pub async fn read_at(&self, path: PathBuf, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let encoded: String = self.chore(FileOp::ReadAt(path, offset, length)).await?;
        BASE64_STANDARD.decode(encoded).map_err(io::Error::other)
    }

    /// The regular files at any depth below `folder`, in order, each with its size.
    pub async fn files(&self, folder: PathBuf) -> io::Result<Vec<(PathBuf, u64)>> {
        self.chore(FileOp::Files(folder)).await
    }

    /// Replaces a file, whole or not at all. Only the engine's user can read it.
    pub async fn replace(&self, path: PathBuf, text: String) -> io::Result<()> {
        self.chore(FileOp::Replace(path, text)).await
    }

    /// Writes into a file in place, and flushes it.
    pub async fn write_at(&self, path: PathBuf, offset: u64, bytes: Vec<u8>) -> io::Result<()> {
        self.chore(FileOp::WriteAt(path, offset, bytes)).await
    }

    /// Makes a symbolic link, unless something has that name already.
    pub async fn symlink(&self, link: PathBuf, target: PathBuf) -> io::Result<()> {
        self.chore(FileOp::Symlink(link, target)).await
    }

    pub async fn modified(&self, path: PathBuf) -> io::Result<SystemTime> {
        self.chore(FileOp::Modified(path)).await
    }

    pub async fn room(&self) -> io::Result<Room> {
        self.chore(FileOp::Room(self.path())).await
    }

    /// Guards these files of the data against being deleted or replaced, until [`Self::release_kept`].
    pub async fn keep(&self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.release_kept().await?;
        self.chore(FileOp::Keep(self.path(), paths)).await
    }

    /// Sets aside those of the kept files that the data no longer has.
    pub async fn release_kept(&self) -> io::Result<()> {
        self.held.volume.change(self, Change::ReleaseKept).await
    }

    pub async fn rename(&self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        self.chore(FileOp::Rename(from, to)).await
    }

    pub async fn remove(&self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.chore(FileOp::Remove(paths)).await
    }

    /// The seat stays leased until the chore has ended, even if nobody waits for it any more.
    /// A change that was abandoned so also ends before the next begins, and cannot undo that one.
    pub(super) async fn chore<T: DeserializeOwned + Send + 'static>(
        &self,
        chore: FileOp,
    ) -> io::Result<T> {
        let seat = self.clone();
        tokio::spawn(async move {
            let _turn = if chore.writes() { Some(seat.held.turn.lock().await) } else { None };
            seat.held.volume.chore(chore).await
        })
        .await?
    }
}

impl Held {
    async fn run<T: DeserializeOwned>(&self, job: LeaseJob) -> io::Result<T> {
        self.volume.run(Job::Lease(self.id, job)).await
    }

    async fn tend(self: Arc<Self>, tenure: Option<HeldLease>, dropped: oneshot::Receiver<()>) {
        let freezer = self.volume.freezer();
        tokio::select! {
            biased;
            _ = dropped => {}
            error = self.keep(tenure) => freezer.lose(&error.to_string()),
            () = self.listen() => freezer.lose("its files were deleted, which nothing but slotinit may touch"),
        }
        if freezer.may_release() {
            freezer.note(self.id, None);
            if let Err(error) = self.run::<()>(LeaseJob::Release).await {
                tracing::warn!(
                    "cannot release the seat, so its next holder may have to wait: {error}"
                );
            }
        } else if tenure.is_some() {
            freezer.lose("a process cannot be killed");
        }
    }

    /// Returns only when the lease is lost.
    async fn keep(&self, tenure: Option<HeldLease>) -> io::Error {
        let Some(mut tenure) = tenure else { return std::future::pending().await };
        let freezer = self.volume.freezer();
        loop {
            freezer.reach(tenure.due()).await;
            let started = freezer.now();
            let upkeep = tenure.upkeep(started);
            let mut kept = pin!(self.run(LeaseJob::Keep(upkeep)));
            let kept = tokio::select! {
                biased;
                () = freezer.reach(tenure.deadline()) => {
                    freezer.note(self.id, Some(tenure));
                    kept.await
                }
                kept = &mut kept => kept,
            };
            match kept {
                Ok(number) => self.number.store(number, Relaxed),
                Err(error) => return error,
            }
            tenure.kept(upkeep, started, freezer.now());
            freezer.note(self.id, Some(tenure));
        }
    }

    /// Returns only when the lease is gone.
    async fn listen(&self) {
        loop {
            match self.run(LeaseJob::IsWanted).await {
                Ok(Some(wanted)) => self.wanted.store(wanted, Relaxed),
                Ok(None) => return,
                Err(error) => tracing::debug!("cannot look for requests: {error}"),
            }
            tokio::time::sleep(crate::ticks::until_tick(timing::REQUESTS)).await;
        }
    }
}
