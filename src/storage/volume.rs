//! The real volume, as the agent uses it. None of its I/O runs on the runtime's thread.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::files::{self, Owner};
use super::layout::VolumeLayout;
use super::lease_ops::{Borrow, Consent, ListVanished, Open, Take};
use super::lock_probe::ProbeAnswer;
use super::read_ops::{
    CheckLock, DiskSpace, ForgetMissingNames, Inventory, ReadProgress, SeatContents,
};
use super::restored;
use super::worker::{Grant, Request, VolumeWorker, WorkerKind};
use super::worker_process::WorkerProcess;
use super::write_ops::{ChangeSeat, FileOp};
use super::{
    Change, Claim, Contents, Freezer, Layout, Opened, Record, SeatDir, Stored, Vanished, folders,
    mount,
};
use crate::background;
use crate::config::Cluster;
use crate::core::about::Disk;
use crate::core::lease::{Family, Holder, LeaseConfig};
use crate::core::timeline::EventKind;
use crate::core::timing;
use crate::core::transfer::Estimator;
use crate::core::{Reason, RunId, SeatId};
use crate::error::FatalError;
use crate::journal;
use crate::process::KillScope;

#[derive(Clone)]
pub struct Volume(Arc<Shared>);

struct Shared {
    layout: VolumeLayout,
    config: LeaseConfig,
    remembers_missing_names: bool,
    worker: WorkerKind,
    freezer: Freezer,
    changed: Notify,
    /// Each task that may still release a seat has a receiver.
    detached: watch::Sender<()>,
}

impl Volume {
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
        let layout = VolumeLayout { root: root.into(), kind: layout, owner, shared: false };
        let storage = settings.storage;
        let examined = tokio::task::spawn_blocking(move || layout.examine(storage)).await;
        let (layout, mount, refusal) =
            examined.map_err(io::Error::from).flatten().map_err(unusable)?;
        if let Some(refusal) = refusal {
            return Err(FatalError::Settings(refusal.to_string()));
        }
        Self::try_open(layout, mount, settings, freezer).await.map_err(unusable)
    }

    async fn try_open(
        layout: VolumeLayout,
        mount::Mount { info, remembers_missing_names, warnings, .. }: mount::Mount,
        settings: &Cluster,
        freezer: Freezer,
    ) -> io::Result<Self> {
        let mut warnings: Vec<&str> = warnings.into_iter().map(|(_, text)| text).collect();
        let shared = layout.shared;
        let worker = if shared {
            let worker = WorkerProcess::start(&freezer.supervisor, KillScope::None, &layout)?;
            let process = worker.process.clone();
            let freezer = freezer.clone();
            background::spawn(async move {
                freezer.lose(&format!(
                    "the volume's helper process ended with {}",
                    process.wait().await
                ));
            });
            WorkerKind::Process(worker)
        } else {
            WorkerKind::Thread(VolumeWorker::new(layout.clone()).into())
        };
        let has_records = matches!(layout.kind, Layout::Seats { .. });
        let settle = if shared && has_records { timing::STALE } else { Duration::ZERO };
        let config = LeaseConfig {
            mount: info,
            ttl: settings.lease_ttl,
            takeover: settings.takeover,
            asks_first: settings.asks_first,
            evicts: settings.evicts,
            settle,
        };
        let identity = settings.identity.clone();
        let me = Holder { name: identity.name, slot: identity.slot, ..Holder::default() };
        let found = worker.run(Open(config.clone(), me)).await?;
        if found.mount.locks != config.mount.locks {
            warnings.push(
                "it refuses locks (ENOLCK). Only the numbered lease keeps other hosts out, a paused \
                 container can lose it, and a program that locks its files will fail. Mount with \
                 NFSv4, or run rpc.statd on each host",
            );
        }
        for text in warnings {
            log::warn!("the volume {}: {text}", layout.root.display());
        }
        Ok(Self(Arc::new(Shared {
            layout,
            config: found,
            remembers_missing_names,
            worker,
            freezer,
            changed: Notify::new(),
            detached: watch::Sender::new(()),
        })))
    }

    pub fn is_shared(&self) -> bool {
        self.0.layout.shared
    }

    /// Takes the seat of a volume that has only one. The holder `ask` is asked to yield.
    pub async fn claim_whole(&self, ask: Option<RunId>) -> io::Result<Claim> {
        self.take(Take::Whole { ask }).await
    }

    /// Waits until the seats that were dropped are released.
    pub async fn close(&self) {
        if self.0.freezer.may_release()
            && timeout(self.ttl(), self.0.detached.closed()).await.is_err()
        {
            log::warn!("the volume does not answer, so the seat's next holder may have to wait");
        }
    }

    /// Says what this task finds of another task's lock probe.
    pub async fn check_lock(&self, probe: RunId) -> io::Result<ProbeAnswer> {
        self.run(CheckLock(probe)).await
    }

    /// Keeps measuring what is stored, in the background, and more often while it `grows`.
    pub fn watch_inventory(
        &self,
        grows: impl Fn() -> bool + Send + 'static,
    ) -> watch::Receiver<Vec<Stored>> {
        let (sender, receiver) = watch::channel(Vec::new());
        let this = self.clone();
        background::spawn(async move {
            loop {
                let pause = if grows() { timing::INVENTORY / 6 } else { timing::INVENTORY };
                let _ = timeout(pause, this.0.changed.notified()).await;
                match this.inventory().await {
                    Ok(stored) => drop(sender.send_replace(stored)),
                    Err(error) => log::warn!("cannot measure the volume: {error}"),
                }
            }
        });
        receiver
    }

    pub(super) fn layout(&self) -> &VolumeLayout {
        &self.0.layout
    }

    pub(super) fn ttl(&self) -> Duration {
        self.0.config.ttl
    }

    pub(super) fn freezer(&self) -> &Freezer {
        &self.0.freezer
    }

    pub(super) fn inheritable(&self, tenure: RunId) -> Option<Arc<File>> {
        match &self.0.worker {
            WorkerKind::Thread(worker) => worker.seat(tenure).ok()?.lease.inheritable(),
            WorkerKind::Process(_) => None,
        }
    }

    /// On shared storage, each change of data gets a process that is frozen and killed with the
    /// engine. The worker that holds the leases must go on meanwhile, to renew them.
    pub(super) async fn run<R: Request>(&self, request: R) -> io::Result<R::Answer> {
        if !R::FENCED || !self.is_shared() {
            return self.0.worker.run(request).await;
        }
        if !self.0.freezer.holds() {
            return Err(io::Error::other("the lease is in doubt"));
        }
        let WorkerProcess { connection, process } =
            WorkerProcess::start(&self.0.freezer.supervisor, KillScope::Engine, &self.0.layout)?;
        let answer = connection.run(request).await;
        drop(connection);
        process.wait().await;
        answer
    }

    /// Runs a task that goes on if its caller is abandoned, and that [`Self::close`] waits for.
    pub(super) fn detach<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let counted = self.0.detached.subscribe();
        background::spawn(async move {
            let done = task.await;
            drop(counted);
            done
        })
    }

    async fn take(&self, request: Take) -> io::Result<Claim> {
        let this = self.clone();
        let asked = self.0.freezer.now();
        let taken = self.detach(async move {
            let granted = this.run(request).await?;
            io::Result::Ok(granted.map(|grant| (SeatDir::new(&this, &grant, asked), grant)))
        });
        Ok(match taken.await?? {
            Ok((seat, grant)) => Claim::Taken(self.fence_late_writes(seat, grant).await?.into()),
            Err(busy) => Claim::Busy(busy),
        })
    }

    /// Shuts out the late writes of a holder that vanished, before anything reads the data.
    async fn fence_late_writes(&self, seat: SeatDir, grant: Grant) -> io::Result<Opened> {
        if self.0.remembers_missing_names {
            seat.run(ForgetMissingNames(seat.path())).await?;
        }
        if seat.exists(folders::notes(&seat.path())).await? {
            seat.run(FileOp::RestoreFolders { seat: seat.path() }).await?;
        }
        if let Some(exposed_to) = grant.claim.exposed_to {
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
            log::info!("every file has a new inode, which no late write can reach");
        }
        for folder in restored::unfinished(&seat.path()) {
            if seat.exists(folder).await? {
                self.change(&seat, Change::FinishRestore).await?;
            }
        }
        self.0.changed.notify_one();
        Ok(Opened { name: files::name_of(&grant.path), record: grant.record, seat })
    }

    async fn renew(&self, seat: &SeatDir, exposed_to: u64) -> io::Result<()> {
        // A local disk is exposed only as the export of an NFS server.
        if matches!(self.0.config.mount.family, Family::Nfs | Family::Local) {
            seat.run(FileOp::RenewFolders { seat: seat.path() }).await?;
        }
        seat.run(FileOp::RenewInodes { seat: seat.path(), exposed_to }).await
    }

    async fn show_progress<T>(&self, seat: &SeatDir, exposed_to: u64) -> T {
        log::info!("{}", Reason::Shielding { progress: None }.explain());
        let mut estimator = Estimator::default();
        loop {
            let progress = self.run(ReadProgress(seat.path())).await.ok().flatten();
            let progress = progress.filter(|progress| progress.exposed_to == exposed_to);
            let now = self.0.freezer.now();
            let progress = progress.map(|it| estimator.note(now, it.done_bytes, it.all_bytes));
            self.0.freezer.show(Some(Reason::Shielding { progress }));
            tokio::time::sleep(timing::COPY_PROGRESS).await;
        }
    }

    fn remeasure<T>(&self, outcome: T) -> T {
        self.0.changed.notify_one();
        outcome
    }
}

/// Each change is durable when it returns, and safe to repeat.
impl Volume {
    /// Carries out [`LeaseOp::Claim`](crate::core::step::LeaseOp::Claim).
    pub async fn claim(&self, may_ask: bool, may_share: bool) -> io::Result<Claim> {
        self.take(Take::Any { may_ask, may_share }).await
    }

    /// Leases all free seats, or `only` some. `None` if it cannot look just now.
    pub async fn borrow(&self, only: Option<BTreeSet<SeatId>>) -> io::Result<Option<Vec<Opened>>> {
        let this = self.clone();
        let asked = self.0.freezer.now();
        let taken = self.detach(async move {
            let grants = this.run(Borrow(only)).await?;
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

    pub async fn vanished(&self) -> io::Result<Vec<Vanished>> {
        self.run(ListVanished).await
    }

    pub async fn consent(&self, vanished: &Vanished) -> io::Result<()> {
        self.run(Consent(vanished.clone())).await
    }

    pub async fn save(&self, seat: &SeatDir, record: &Record) -> io::Result<()> {
        let save = FileOp::Save { seat: seat.path(), record: record.clone().into() };
        self.remeasure(seat.run(save).await)
    }

    pub async fn contents(&self, seat: &SeatDir) -> io::Result<Contents> {
        seat.run(SeatContents(seat.path())).await
    }

    pub async fn change(&self, seat: &SeatDir, change: Change) -> io::Result<()> {
        let what = match change {
            Change::CopyAside { .. } => "the end of the log is kept",
            _ => "the data is set aside",
        };
        let aside = self.remeasure(seat.run(ChangeSeat(seat.path(), change)).await)?;
        if let Some(place) = aside {
            log::warn!("{what} in {}, until `slotinit prune`", place.display());
            journal::note(
                EventKind::SetAside,
                &format!("set data aside, as {}", files::name_of(&place)),
            );
        }
        Ok(())
    }

    pub async fn inventory(&self) -> io::Result<Vec<Stored>> {
        self.run(Inventory(self.0.config.clone())).await
    }

    pub async fn disk(&self) -> io::Result<Disk> {
        let (free_bytes, total_bytes) = self.run(DiskSpace).await?;
        Ok(Disk { free_bytes, total_bytes, is_shared: self.is_shared() })
    }

    pub async fn prune(&self, name: &str) -> io::Result<()> {
        self.remeasure(self.run(FileOp::Prune { name: name.into() }).await)
    }
}
