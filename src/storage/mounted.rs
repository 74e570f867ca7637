//! The real volume, as the agent uses it. None of its I/O runs on the runtime's thread.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::allocator::Setup;
use super::files::{self, Owner};
use super::late_writes::Progress;
use super::layout::VolumeLayout;
use super::lock_probe::ProbeAnswer;
use super::mount::Family;
use super::worker::{FileOp, Grant, Job, VolumeWorker};
use super::worker_process::WorkerProcess;
use super::{
    Busy, Change, Claim, Contents, Freezer, Layout, Opened, Record, Room, SeatDir, Stored,
    Vanished, Volume, folders, mount,
};
use crate::config::Cluster;
use crate::core::lease::{Holder, LeaseConfig};
use crate::core::timing;
use crate::core::{Reason, RunId, SeatId};
use crate::error::FatalError;
use crate::process::KillScope;

#[derive(Clone)]
pub struct Mounted(Arc<Shared>);

struct Shared {
    layout: VolumeLayout,
    terms: LeaseConfig,
    remembers_missing_names: bool,
    worker: WorkerKind,
    freezer: Freezer,
    changed: Notify,
    /// Each task that may still release a seat has a receiver.
    detached: watch::Sender<()>,
}

enum WorkerKind {
    Thread(Arc<VolumeWorker>),
    Process(WorkerProcess),
}

impl Mounted {
    pub async fn open(
        root: &Path,
        layout: Layout,
        owner: Owner,
        settings: &Cluster,
        freezer: Freezer,
    ) -> Result<Self, FatalError> {
        let unusable = |error: io::Error| {
            FatalError::Volume(format!(
                "SLOTINIT_VOLUME: cannot use {}: {error}. Mount a volume there that user {} can write to",
                root.display(),
                nix::unistd::Uid::effective()
            ))
        };
        let (layout, storage) = (
            VolumeLayout { root: root.into(), kind: layout, owner, shared: false },
            settings.storage,
        );
        let examined = tokio::task::spawn_blocking(move || layout.examine(storage)).await;
        let (layout, mount, refusal) =
            examined.map_err(io::Error::from).flatten().map_err(unusable)?;
        if let Some(refusal) = refusal {
            return Err(FatalError::Settings(refusal));
        }
        Self::try_open(layout, mount, settings, freezer).await.map_err(unusable)
    }

    async fn try_open(
        layout: VolumeLayout,
        mount::Mount { reach, remembers_missing_names, warnings, .. }: mount::Mount,
        settings: &Cluster,
        freezer: Freezer,
    ) -> io::Result<Self> {
        let mut warnings: Vec<&str> = warnings.into_iter().map(|(_, text)| text).collect();
        let shared = layout.shared;
        let worker = if shared {
            let worker = WorkerProcess::start(&freezer.supervisor, KillScope::None)?;
            let (process, freezer) = (worker.process.clone(), freezer.clone());
            tokio::spawn(async move {
                freezer.lose(&format!(
                    "the volume's helper process ended with {}",
                    process.wait().await
                ));
            });
            WorkerKind::Process(worker)
        } else {
            WorkerKind::Thread(Arc::default())
        };
        let has_records = matches!(layout.kind, Layout::Seats { .. });
        let settle = if shared && has_records { timing::STALE } else { Duration::ZERO };
        let terms = LeaseConfig {
            reach,
            ttl: settings.lease_ttl,
            takeover: settings.takeover,
            asks_first: settings.asks_first,
            settle,
        };
        let identity = settings.identity.clone();
        let me = Holder { name: identity.name, slot: identity.slot, ..Holder::default() };
        let setup = Setup { layout: layout.clone(), terms: terms.clone(), me };
        let found: LeaseConfig = worker.run(Job::Open(setup)).await?;
        if found.reach.locks != terms.reach.locks {
            warnings.push(
                "it refuses locks (ENOLCK). Only the numbered lease keeps other hosts out, a paused \
                 container can lose it, and a program that locks its files will fail. Mount with \
                 NFSv4, or run rpc.statd on each host",
            );
        }
        warnings
            .iter()
            .for_each(|text| tracing::warn!("the volume {}: {text}", layout.root.display()));
        let (changed, detached) = (Notify::new(), watch::Sender::new(()));
        Ok(Self(Arc::new(Shared {
            layout,
            terms: found,
            remembers_missing_names,
            worker,
            freezer,
            changed,
            detached,
        })))
    }

    pub fn is_shared(&self) -> bool {
        self.0.layout.shared
    }

    /// Takes the seat of a volume that has only one. The holder `ask` is asked to yield.
    pub async fn claim_whole(&self, ask: Option<RunId>) -> io::Result<Claim<SeatDir>> {
        self.take(Job::ClaimWhole { ask }).await
    }

    /// Waits until the seats that were dropped are released.
    pub async fn close(&self) {
        if self.0.freezer.may_release()
            && timeout(self.ttl(), self.0.detached.closed()).await.is_err()
        {
            tracing::warn!(
                "the volume does not answer, so the seat's next holder may have to wait"
            );
        }
    }

    pub async fn check_lock(&self, probe: RunId) -> io::Result<ProbeAnswer> {
        self.chore(FileOp::Testify(probe)).await
    }

    /// Keeps measuring what is stored, in the background, and more often while it `grows`.
    pub fn watch_inventory(
        &self,
        grows: impl Fn() -> bool + Send + 'static,
    ) -> watch::Receiver<Vec<Stored>> {
        let (sender, receiver) = watch::channel(Vec::new());
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                let pause = if grows() { timing::INVENTORY / 6 } else { timing::INVENTORY };
                let _ = timeout(pause, this.0.changed.notified()).await;
                match this.inventory().await {
                    Ok(stored) => drop(sender.send_replace(stored)),
                    Err(error) => tracing::warn!("cannot measure the volume: {error}"),
                }
            }
        });
        receiver
    }

    pub(super) fn layout(&self) -> &VolumeLayout {
        &self.0.layout
    }

    pub(super) fn ttl(&self) -> Duration {
        self.0.terms.ttl
    }

    pub(super) fn freezer(&self) -> &Freezer {
        &self.0.freezer
    }

    pub(super) fn inheritable(&self, tenure: RunId) -> Option<Arc<File>> {
        match &self.0.worker {
            WorkerKind::Thread(worker) => worker.lease(tenure)?.inheritable(),
            WorkerKind::Process(_) => None,
        }
    }

    pub(super) async fn run<T: DeserializeOwned>(&self, job: Job) -> io::Result<T> {
        self.0.worker.run(job).await
    }

    /// On shared storage, each change gets a process that is frozen and killed with the engine.
    pub(super) async fn chore<T: DeserializeOwned>(&self, chore: FileOp) -> io::Result<T> {
        let fenced = chore.writes() && self.is_shared();
        let job = Job::FileOp(self.0.layout.clone(), chore);
        if !fenced {
            return self.run(job).await;
        }
        if !self.0.freezer.holds() {
            return Err(io::Error::other("the lease is in doubt"));
        }
        let worker = WorkerProcess::start(&self.0.freezer.supervisor, KillScope::Engine)?;
        let (answer, process) = (worker.run(job).await, worker.process.clone());
        drop(worker);
        process.wait().await;
        Ok(serde_json::from_value(answer?)?)
    }

    /// Runs a task that goes on if its caller is abandoned, and that [`Self::close`] waits for.
    pub(super) fn detach<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let counted = self.0.detached.subscribe();
        tokio::spawn(async move {
            let done = task.await;
            drop(counted);
            done
        })
    }

    async fn take(&self, job: Job) -> io::Result<Claim<SeatDir>> {
        let (this, asked) = (self.clone(), self.0.freezer.now());
        let taken = self.detach(async move {
            let granted: Result<Grant, Busy> = this.run(job).await?;
            io::Result::Ok(granted.map(|grant| (SeatDir::new(&this, &grant, asked), grant)))
        });
        Ok(match taken.await?? {
            Ok((seat, grant)) => Claim::Taken(self.fence_late_writes(seat, grant).await?.into()),
            Err(busy) => Claim::Busy(busy),
        })
    }

    /// Shuts out the late writes of a holder that vanished, before anything reads the data.
    async fn fence_late_writes(&self, seat: SeatDir, grant: Grant) -> io::Result<Opened<SeatDir>> {
        if self.0.remembers_missing_names {
            seat.chore::<()>(FileOp::ForgetMissingNames(seat.path())).await?;
        }
        if seat.exists(folders::notes(&seat.path())).await? {
            seat.chore::<()>(FileOp::RestoreFolders(seat.path())).await?;
        }
        if let Some(exposed_to) = grant.stamp.exposed_to {
            let renewed = tokio::select! {
                renewed = self.renew(&seat, exposed_to) => renewed,
                never = self.show_progress(&seat, exposed_to) => never,
            };
            self.0.freezer.show(None);
            renewed.map_err(|error| {
                io::Error::other(format!(
                    "cannot shut out the last holder's late writes: {error}. Mend that, or set \
                     SLOTINIT_TAKEOVER=fast once its host is off"
                ))
            })?;
            seat.note_late_writes_fenced().await?;
            tracing::info!("every file has a new inode, which no late write can reach");
        }
        self.0.changed.notify_one();
        Ok(Opened { name: files::name_of(&grant.path), record: grant.record, seat })
    }

    async fn renew(&self, seat: &SeatDir, exposed_to: u64) -> io::Result<()> {
        // A local disk is exposed only as the export of an NFS server.
        if matches!(self.0.terms.reach.family, Family::Nfs | Family::Local) {
            seat.chore::<()>(FileOp::RenewFolders(seat.path())).await?;
        }
        seat.chore(FileOp::RenewInodes(seat.path(), exposed_to)).await
    }

    async fn show_progress<T>(&self, seat: &SeatDir, exposed_to: u64) -> T {
        tracing::info!("{}", Reason::Shielding { done_of_all_mib: None }.explain());
        loop {
            let progress: Option<Progress> =
                self.chore(FileOp::Progress(seat.path())).await.ok().flatten();
            let progress = progress.filter(|progress| progress.exposed_to == exposed_to);
            let reason = Reason::Shielding {
                done_of_all_mib: progress.map(|it| (it.done_bytes >> 20, it.all_bytes >> 20)),
            };
            self.0.freezer.show(Some(reason));
            tokio::time::sleep(timing::STEADY).await;
        }
    }

    fn remeasure<T>(&self, outcome: T) -> T {
        self.0.changed.notify_one();
        outcome
    }
}

impl WorkerKind {
    async fn run<T: DeserializeOwned>(&self, job: Job) -> io::Result<T> {
        let answer = match self {
            Self::Process(worker) => worker.run(job).await,
            Self::Thread(worker) => {
                let worker = worker.clone();
                tokio::task::spawn_blocking(move || worker.run(job)).await?
            }
        };
        Ok(serde_json::from_value(answer?)?)
    }
}

impl Volume for Mounted {
    type Seat = SeatDir;

    async fn claim(&mut self, may_ask: bool) -> io::Result<Claim<SeatDir>> {
        self.take(Job::Claim { may_ask }).await
    }

    async fn borrow(
        &self,
        only: Option<BTreeSet<SeatId>>,
    ) -> io::Result<Option<Vec<Opened<SeatDir>>>> {
        let (this, asked) = (self.clone(), self.0.freezer.now());
        let taken = self.detach(async move {
            let grants: Option<Vec<Grant>> = this.run(Job::Borrow { only }).await?;
            let hold = |grant| (SeatDir::new(&this, &grant, asked), grant);
            io::Result::Ok(grants.map(|grants| grants.into_iter().map(hold).collect::<Vec<_>>()))
        });
        let Some(taken) = taken.await?? else { return Ok(None) };
        let mut opened = Vec::new();
        for (seat, grant) in taken {
            opened.push(self.fence_late_writes(seat, grant).await?);
        }
        Ok(Some(opened))
    }

    async fn vanished(&self) -> io::Result<Vec<Vanished>> {
        self.run(Job::Vanished).await
    }

    async fn consent(&self, vanished: &Vanished) -> io::Result<()> {
        self.run(Job::Consent(vanished.clone())).await
    }

    async fn swap(&self, own: &SeatDir, borrowed: &SeatDir) -> io::Result<()> {
        borrowed.label(|holder| holder.borrowed = false).await?;
        own.label(|holder| holder.borrowed = true).await
    }

    async fn announce_leaving(&self, seat: &SeatDir) -> io::Result<()> {
        seat.label(|holder| holder.leaving = true).await
    }

    fn is_wanted(&self, seat: &SeatDir) -> bool {
        seat.is_wanted()
    }

    fn number(&self, seat: &SeatDir) -> u64 {
        seat.number()
    }

    async fn save(&self, seat: &SeatDir, record: &Record) -> io::Result<()> {
        self.remeasure(seat.chore(FileOp::Save(seat.path(), record.clone().into())).await)
    }

    async fn contents(&self, seat: &SeatDir) -> io::Result<Contents> {
        seat.chore(FileOp::Contents(seat.path())).await
    }

    async fn room(&self, seat: &SeatDir) -> io::Result<Room> {
        seat.room().await
    }

    async fn change(&self, seat: &SeatDir, change: Change) -> io::Result<()> {
        if change == Change::Prepare {
            seat.secure_number().await?;
        }
        let aside: Option<PathBuf> =
            self.remeasure(seat.chore(FileOp::Change(seat.path(), change)).await)?;
        if let Some(place) = aside {
            tracing::warn!("the data is set aside in {}, until `slotinit prune`", place.display());
        }
        Ok(())
    }

    async fn inventory(&self) -> io::Result<Vec<Stored>> {
        self.run(Job::Inventory(self.0.layout.clone(), self.0.terms.clone())).await
    }

    async fn prune(&self, name: &str) -> io::Result<()> {
        self.remeasure(self.chore(FileOp::Prune(name.into())).await)
    }
}
