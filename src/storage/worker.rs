//! The worker that does all I/O on the volume, in a thread or in another process.
//!
//! A caller sends it a [`Request`], whose type fixes the type of the answer. The requests are in
//! `lease_ops`, `read_ops` and `write_ops`.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Record;
use super::allocator::{SeatAllocator, Setup, Taken};
use super::layout::VolumeLayout;
use super::lease::Lease;
use super::worker_process::{Message, WorkerProcess};
use crate::core::RunId;
use crate::core::lease::{ClaimRecord, Holder, LeaseConfig};

/// One piece of work on the volume. It is serialised only on its way to another process.
pub(super) trait Request: Into<Message> + Send + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// Whether it changes data, and so must stop, as the engine does, when the lease is in doubt.
    /// The work on a lease is never fenced, since only a renewal can end that doubt.
    const FENCED: bool;

    /// Requests may run side by side, so that no slow one holds up a renewal.
    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer>;
}

/// A lease that the worker holds for the agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    pub path: PathBuf,
    pub number: u64,
    #[serde(rename = "stamp")]
    pub claim: ClaimRecord,
    pub record: Result<Option<Record>, crate::core::record::Unreadable>,
}

/// The owner of this task's leases, and of every descriptor that it has on the volume.
pub(super) struct VolumeWorker {
    pub layout: VolumeLayout,
    allocator: OnceLock<Mutex<SeatAllocator>>,
    seats: Mutex<HashMap<RunId, LeasedSeat>>,
}

#[derive(Clone)]
pub(super) struct LeasedSeat {
    pub path: PathBuf,
    pub lease: Arc<Lease>,
}

impl VolumeWorker {
    pub fn new(layout: VolumeLayout) -> Self {
        Self { layout, allocator: OnceLock::new(), seats: Mutex::default() }
    }

    /// Returns the config that is in effect, since the file system may refuse locks.
    pub fn open(&self, config: LeaseConfig, me: Holder) -> io::Result<LeaseConfig> {
        let allocator = SeatAllocator::open(Setup { layout: self.layout.clone(), config, me })?;
        let config = allocator.config().clone();
        self.allocator.get_or_init(|| allocator.into());
        Ok(config)
    }

    pub fn allocator(&self) -> MutexGuard<'_, SeatAllocator> {
        let allocator = self.allocator.get().expect("the first request opens it");
        allocator.lock().expect("a panic ends the process")
    }

    /// Keeps the lease until [`Self::release`].
    pub fn grant(&self, Taken { path, lease, record }: Taken) -> Grant {
        let (number, claim) = lease.current_claim();
        self.seats().insert(claim.tenure, LeasedSeat { path: path.clone(), lease: lease.into() });
        Grant { path, number, claim, record }
    }

    pub fn seat(&self, tenure: RunId) -> io::Result<LeasedSeat> {
        self.seats().get(&tenure).cloned().ok_or_else(released)
    }

    pub fn leased_paths(&self) -> Vec<PathBuf> {
        self.seats().values().map(|seat| seat.path.clone()).collect()
    }

    pub fn release(&self, tenure: RunId) -> io::Result<()> {
        // The table is unlocked before the release, which may hang on the volume.
        let seat = self.seats().remove(&tenure).ok_or_else(released)?;
        seat.lease.release()
    }

    fn seats(&self) -> MutexGuard<'_, HashMap<RunId, LeasedSeat>> {
        self.seats.lock().expect("a panic ends the process")
    }
}

fn released() -> io::Error {
    io::Error::other("the seat was released")
}

/// Where the worker runs.
pub(super) enum WorkerKind {
    /// On a local disk the lock stays in this process, so that the engine can inherit it.
    Thread(Arc<VolumeWorker>),
    /// Shared storage can hang, and must not hang PID 1.
    Process(WorkerProcess),
}

impl WorkerKind {
    pub async fn run<R: Request>(&self, request: R) -> io::Result<R::Answer> {
        match self {
            Self::Process(worker) => worker.connection.run(request).await,
            Self::Thread(worker) => {
                let worker = worker.clone();
                // The box keeps the binary from holding tokio's task code once for each request.
                let work: Box<dyn FnOnce() -> _ + Send> = Box::new(move || request.run(&worker));
                tokio::task::spawn_blocking(work).await?
            }
        }
    }
}
