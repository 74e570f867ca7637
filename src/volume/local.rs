//! A local volume for the agent. Its I/O runs on other threads, so a slow disk stalls no signal
//! and no health check.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::store::Request;
use super::{Change, Claim, Contents, Opened, Record, Room, SeatDir, Store, Stored, Volume};
use crate::decide::SeatId;
use crate::settings::timing;

pub struct Local {
    store: Arc<Store>,
    request: Option<Request>,
    changed: Arc<Notify>,
}

impl Local {
    pub fn new(store: Store) -> Self {
        Self { store: Arc::new(store), request: None, changed: Arc::default() }
    }

    /// Keeps measuring what is stored, in the background.
    pub fn watch_inventory(&self) -> watch::Receiver<Vec<Stored>> {
        let (sender, receiver) = watch::channel(Vec::new());
        let (store, changed) = (self.store.clone(), self.changed.clone());
        tokio::spawn(async move {
            loop {
                let _ = tokio::time::timeout(timing::INVENTORY, changed.notified()).await;
                match off_thread(&store, Store::inventory).await {
                    Ok(stored) => drop(sender.send_replace(stored)),
                    Err(error) => tracing::warn!("cannot measure the volume: {error}"),
                }
            }
        });
        receiver
    }

    async fn with_seat<T: Send + 'static>(
        &self,
        seat: &SeatDir,
        job: impl FnOnce(&Store, &SeatDir) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let seat = seat.clone();
        off_thread(&self.store, move |store| job(store, &seat)).await
    }

    fn remeasure<T>(&self, outcome: T) -> T {
        self.changed.notify_one();
        outcome
    }
}

async fn off_thread<T: Send + 'static>(
    store: &Arc<Store>,
    job: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || job(&store)).await?
}

impl Volume for Local {
    type Seat = SeatDir;

    async fn claim(&mut self, may_ask: bool) -> io::Result<Claim<SeatDir>> {
        let mut request = self.request.take();
        let job = move |store: &Store| Ok((store.claim(&mut request, may_ask)?, request));
        let (claim, request) = off_thread(&self.store, job).await?;
        self.request = request;
        Ok(claim)
    }

    async fn borrow(
        &self,
        only: Option<BTreeSet<SeatId>>,
    ) -> io::Result<Option<Vec<Opened<SeatDir>>>> {
        off_thread(&self.store, move |store| store.borrow(only.as_ref())).await
    }

    fn swap(&self, own: &SeatDir, borrowed: &SeatDir) -> io::Result<()> {
        self.store.label(borrowed, false).and_then(|()| self.store.label(own, true))
    }

    fn is_wanted(&self, seat: &SeatDir, borrowed: bool) -> io::Result<bool> {
        seat.is_wanted(borrowed)
    }

    async fn save(&self, seat: &SeatDir, record: &Record) -> io::Result<()> {
        let record = record.clone();
        self.remeasure(self.with_seat(seat, move |store, seat| store.save(seat, &record)).await)
    }

    async fn contents(&self, seat: &SeatDir) -> io::Result<Contents> {
        self.with_seat(seat, Store::contents).await
    }

    async fn room(&self, seat: &SeatDir) -> io::Result<Room> {
        self.with_seat(seat, Store::room).await
    }

    async fn change(&self, seat: &SeatDir, change: Change) -> io::Result<()> {
        let job = move |store: &Store, seat: &SeatDir| match change {
            Change::Prepare => store.prepare(seat),
            Change::Wipe => store.wipe(seat),
            Change::SetAside => store.set_aside(seat),
            Change::Adopt => store.adopt(seat),
            Change::Retire => store.retire(seat),
            Change::AnnounceLeaving => seat.announce_leaving(),
            Change::Flush => seat.flush(),
        };
        self.remeasure(self.with_seat(seat, job).await)
    }

    async fn inventory(&self) -> io::Result<Vec<Stored>> {
        off_thread(&self.store, Store::inventory).await
    }

    async fn prune(&self, name: &str) -> io::Result<()> {
        let name = name.to_owned();
        self.remeasure(off_thread(&self.store, move |store| store.prune(&name)).await)
    }
}
