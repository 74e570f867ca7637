//! Taking, borrowing and giving back seats, and what is known of the data in each.

use std::collections::BTreeSet;
use std::time::Duration;

use super::room::{RESERVE_BYTES, need_room};
use super::world::{Link, World};
use super::{Agent, Setback};
use crate::core::timing;
use crate::core::{Data, EngineState, Membership, Reason, SeatId, SeatState};
use crate::engines::{Driver, Inspection};
use crate::storage::{Change, Claim, Opened, Record, Stage, Volume};

pub(super) struct Held<S> {
    pub seat: S,
    /// As it is on the disk. A seat without a readable record has a stand-in, which is unsaved.
    pub record: Record,
    pub data: Data,
    pub engine: EngineState,
    pub since: Duration,
    /// When to look again at data that could not be used.
    pub recheck_at: Option<Duration>,
    /// While the seat is empty: an entry in the volume's root that could be somebody's data.
    pub clutter: Option<String>,
}

impl<S> Held<S> {
    pub fn facts(&self) -> SeatState {
        SeatState {
            id: self.record.seat,
            name: self.record.name.clone(),
            membership: self.record.membership.clone(),
            data: self.data.clone(),
            engine: self.engine.clone(),
        }
    }
}

impl<W: World> Agent<W> {
    /// Returns false if there is nothing to decide about yet.
    pub(super) async fn tend_seats(&mut self) -> Result<bool, Setback> {
        if self.held.first().is_some_and(|own| self.volume.is_wanted(&own.seat)) {
            tracing::info!("a newer task of this slot has asked for the seat");
            self.leave().await?;
            (self.yielded, self.leaving) = (true, false);
        }
        if self.held.is_empty() {
            match self.volume.claim(!self.yielded).await? {
                Claim::Taken(opened) => {
                    self.refuse_name_clash(&opened)?;
                    tracing::info!("took the seat {}", opened.name);
                    self.hold(*opened).await?;
                }
                Claim::Busy(busy) => {
                    let usual = if self.yielded {
                        Reason::Standby
                    } else {
                        Reason::AwaitSeat { seat: busy.seat.clone() }
                    };
                    let blocked = self.fence().await;
                    self.tell(blocked.or(busy.obstacle()).unwrap_or(usual));
                    return Ok(false);
                }
            }
        }
        let now = self.link.now();
        for index in 0..self.held.len() {
            let Held { recheck_at, engine, .. } = &self.held[index];
            if *engine == EngineState::Stopped && recheck_at.is_some_and(|time| time <= now) {
                self.survey(index).await?;
            }
        }
        self.tend_borrowed().await
    }

    /// While no cluster is live, a task answers for the free seats on its volume: those that a
    /// recovery misses, and before a first start all of them.
    async fn tend_borrowed(&mut self) -> Result<bool, Setback> {
        let heard = self.link.heard();
        let live = heard
            .reports
            .iter()
            .any(|(report, _)| report.task.seats.iter().any(SeatState::is_live));
        if live || self.engine_runs() {
            self.held.truncate(1);
            return Ok(true);
        }
        for index in (1..self.held.len()).rev() {
            if self.volume.is_wanted(&self.held[index].seat) {
                self.held.remove(index);
            }
        }
        let only = match &self.voice.reason {
            _ if self.held[0].record.membership.cluster.is_none() => None,
            Reason::Missing { seats, .. } => Some(seats.keys().copied().collect::<BTreeSet<_>>()),
            _ => return Ok(true),
        };
        let must_see_all = only.is_none();
        let Some(borrowed) = self.volume.borrow(only).await? else {
            if must_see_all && let Some(blocked) = self.fence().await {
                self.tell(blocked);
            }
            return Ok(!must_see_all);
        };
        for opened in borrowed {
            tracing::info!("answering for the free seat {}", opened.name);
            self.hold(opened).await?;
        }
        Ok(true)
    }

    async fn hold(
        &mut self,
        Opened { seat, name, record }: Opened<W::Seat>,
    ) -> Result<(), Setback> {
        let (unreadable, new) =
            (record.as_ref().err().map(ToString::to_string), record == Ok(None));
        let record = record.ok().flatten().unwrap_or_else(|| self.new_record(name));
        if new && !self.volume.contents(&seat).await?.data {
            self.volume.save(&seat, &record).await?;
        }
        self.link.ask_at(&record.peers);
        let unfit = unreadable.or_else(|| self.misfit(&record));
        let data = unfit.map_or(Data::Unchecked, |why| Data::Unusable { why });
        let usable = data == Data::Unchecked;
        self.held.push(Held {
            seat,
            record,
            data,
            engine: EngineState::Stopped,
            since: self.link.now(),
            recheck_at: None,
            clutter: None,
        });
        if usable { self.survey(self.held.len() - 1).await } else { Ok(()) }
    }

    pub(super) fn new_record(&self, name: String) -> Record {
        Record {
            seat: SeatId(self.link.random()),
            name,
            slot: self.config.slot.clone(),
            driver: self.config.driver.clone(),
            cluster_name: self.config.cluster.clone(),
            stage: Stage::Blank,
            engine_version: None,
            membership: Membership::default(),
            peers: Vec::new(),
            served_with: None,
            unknown: Default::default(),
        }
    }

    /// Why this task must not touch the seat, if its record says so.
    pub(super) fn misfit(&self, record: &Record) -> Option<String> {
        let [major, minor] = self.driver.version();
        match record.engine_version {
            _ if record.stage == Stage::Blank && record.membership == Membership::default() => None,
            _ if record.driver != self.config.driver => {
                Some(format!("it belongs to the driver {}", record.driver))
            }
            _ if record.cluster_name != self.config.cluster => Some(format!(
                "it belongs to the cluster {0:?}. If the service was renamed, set SLOTINIT_CLUSTER={0}",
                record.cluster_name
            )),
            Some([newer, series]) if [newer, series] > [major, minor] => Some(format!(
                "version {newer}.{series} of the engine has opened its data, and this image has {major}.{minor}"
            )),
            _ => None,
        }
    }

    /// Learns what it can of a stopped seat's data without the engine, and finishes an
    /// interrupted move. Until that has worked, the data counts as unusable.
    pub(super) async fn survey(&mut self, index: usize) -> Result<(), Setback> {
        self.mark_unusable(index, "its folder cannot be read or moved".into(), timing::BACK_OFF);
        match self.held[index].record.stage {
            Stage::SettingAside => {
                self.volume.change(&self.held[index].seat, Change::SetAside).await?;
                self.save(index, |record| {
                    (record.stage, record.engine_version) = (Stage::Blank, None)
                })
                .await?;
            }
            Stage::Adopting => {
                self.volume.change(&self.held[index].seat, Change::Adopt).await?;
                let moved = self.volume.contents(&self.held[index].seat).await?.data;
                self.save(index, |record| {
                    record.stage = if moved { Stage::Adopted } else { Stage::Blank }
                })
                .await?;
            }
            _ => {}
        }
        let contents = self.volume.contents(&self.held[index].seat).await?;
        let Held { seat, record, .. } = &self.held[index];
        // The version is saved before the engine runs, and from then on bars the older one.
        if contents.data
            && !matches!(record.stage, Stage::Blank | Stage::Scratch)
            && record.engine_version != Some(self.driver.version())
            && let Err(why) =
                self.driver.can_open(seat, &contents.folder, record.engine_version).await
        {
            self.mark_unusable(index, why, timing::RECHECK);
            return Ok(());
        }
        if contents.data {
            self.check_log(index).await?;
        }
        let (now, no_data_yet) = (self.link.now(), self.founds_without_data(index));
        let held = &mut self.held[index];
        held.data = match held.record.stage {
            Stage::Blank if contents.data || contents.stray.is_some() => Data::Stray,
            Stage::Scratch if contents.stray.is_some() => Data::Stray,
            Stage::Blank | Stage::Scratch => Data::Empty,
            _ if contents.data => Data::Unchecked,
            Stage::Joining => Data::Empty,
            _ if no_data_yet => Data::Prepared,
            _ => Data::Lost,
        };
        held.clutter = contents.foreign.filter(|_| held.data == Data::Empty);
        let may_change = held.data == Data::Stray || held.clutter.is_some();
        held.recheck_at = may_change.then_some(now + timing::STEADY);
        Ok(())
    }

    /// Notes a voter's torn log before the engine can mend it. One that cannot be read counts too.
    async fn check_log(&mut self, index: usize) -> Result<(), Setback> {
        let Held { seat, record, .. } = &self.held[index];
        let votes = self.config.policy.has_voters() && record.stage == Stage::Member;
        if !votes || record.membership.voter_state.torn {
            return Ok(());
        }
        match self.driver.is_log_whole(seat).await {
            Ok(true) => return Ok(()),
            Ok(false) => tracing::warn!("the engine's log is cut short"),
            Err(why) => tracing::warn!("the engine's log may be cut short: {why}"),
        }
        self.save(index, |record| record.membership.voter_state.torn = true).await
    }

    /// Has the engine find the data's position. That runs its crash recovery, which writes.
    pub(super) async fn inspect(&mut self, index: usize) -> Result<(), Setback> {
        self.prepare(index).await?;
        let version = Some(self.driver.version());
        let last_version = self.held[index].record.engine_version;
        if last_version != version {
            self.save(index, |record| record.engine_version = version).await?;
        }
        let found = self.driver.inspect(&self.held[index].seat).await;
        let Record { stage, membership, .. } = &self.held[index].record;
        let (joining, origin) = (*stage == Stage::Joining, membership.origin.clone());
        let data = match found {
            Ok(Inspection::Incomplete | Inspection::Unreplicated) if joining => {
                self.volume.change(&self.held[index].seat, Change::Wipe).await?;
                Ok(Data::Empty)
            }
            Ok(Inspection::Incomplete) if self.founds_without_data(index) => Ok(Data::Prepared),
            Ok(Inspection::Declined { why }) => {
                self.save(index, |record| record.engine_version = last_version).await?;
                Err(why)
            }
            Ok(Inspection::Incomplete) => Err("its data is incomplete".into()),
            Ok(Inspection::Unreplicated) if origin.is_none() => {
                Ok(Data::At { position: 0, doubtful: false })
            }
            Ok(Inspection::Unreplicated) => Err("the engine finds no position in its data".into()),
            Ok(Inspection::At { origin: found, .. })
                if origin.as_ref().is_some_and(|ours| *ours != found) =>
            {
                Err(format!("its data folder was replaced by that of another cluster, {found}"))
            }
            Ok(Inspection::At { origin: found, position, doubtful }) => {
                if origin.is_none() {
                    self.save(index, |record| record.membership.origin = Some(found)).await?;
                }
                // Asking for a transfer makes the engine doubt data that is still whole.
                Ok(Data::At { position, doubtful: doubtful && !joining })
            }
            Err(why) => {
                if index == 0 {
                    self.count_failure();
                }
                Err(why)
            }
        };
        match data {
            Ok(data) => self.held[index].data = data,
            Err(why) => self.mark_unusable(index, why, timing::RECHECK),
        }
        Ok(())
    }

    /// It founds a cluster whose engine makes its first data only once it runs.
    fn founds_without_data(&self, index: usize) -> bool {
        let Record { stage, membership, .. } = &self.held[index].record;
        self.config.policy.options().is_some()
            && *stage == Stage::Founding
            && membership.origin.is_none()
    }

    pub(super) fn mark_unusable(&mut self, index: usize, why: String, recheck: Duration) {
        self.held[index].data = Data::Unusable { why };
        self.held[index].recheck_at = Some(self.link.now() + recheck);
    }

    /// Comes before each run of the engine on a seat.
    pub(super) async fn prepare(&self, index: usize) -> Result<(), Setback> {
        let seat = &self.held[index].seat;
        need_room(RESERVE_BYTES, &self.volume.room(seat).await?)?;
        Ok(self.volume.change(seat, Change::Prepare).await?)
    }

    /// A change shows in reports only once it is durable.
    pub(super) async fn save(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Record),
    ) -> Result<(), Setback> {
        let mut record = self.held[index].record.clone();
        change(&mut record);
        record.driver.clone_from(&self.config.driver);
        record.cluster_name.clone_from(&self.config.cluster);
        if index == 0 {
            record.slot.clone_from(&self.config.slot);
        }
        if !self.peer_addresses.is_empty() {
            record.peers.clone_from(&self.peer_addresses);
        }
        let saved = self.volume.save(&self.held[index].seat, &record).await;
        self.unsaved = saved.as_ref().err().map(ToString::to_string);
        saved?;
        self.held[index].record = record;
        Ok(())
    }
}
