//! What an agent does only for an engine whose group is whoever is connected.

use std::collections::BTreeSet;
use std::time::Duration;

use super::world::{Link, World};
use super::{Agent, Setback};
use crate::core::rules::Rule;
use crate::core::timing;
use crate::core::{EndedEngines, EngineId, EngineState, EngineView, SeatId, SeatState, TaskState};
use crate::engines::Driver;
use crate::net::PeerReports;

#[derive(Default)]
pub(super) struct Group {
    pub gone: EndedEngines,
    /// The id of this task's running engine, once it has given one.
    own: Option<EngineId>,
    /// What that engine barred when it last said.
    evicted: BTreeSet<EngineId>,
}

impl<W: World> Agent<W> {
    pub(super) fn note_view(&mut self, seen: Option<EngineView>) {
        if let Some(view) = seen.as_ref().filter(|_| !self.config.policy.keeps_absent()) {
            let Group { gone, own, evicted } = &mut self.group;
            if view.members.contains_key(&view.me) {
                *own = Some(view.me.clone());
            }
            // Each engine lets an eviction run out at its own time. The first speaks for all.
            if let Some(now) = view.evicted.clone() {
                (&*evicted - &now).into_iter().for_each(|engine| gone.add(engine));
                *evicted = now;
            }
        }
        if let EngineState::Running { view, .. } = &mut self.held[0].engine {
            *view = seen;
        }
    }

    /// Only once the engine's last process is gone.
    pub(super) fn note_end(&mut self) {
        let Group { gone, own, evicted } = &mut self.group;
        own.take().into_iter().for_each(|engine| gone.add(engine));
        evicted.clear();
    }

    pub(super) fn note_gone(&mut self, heard: &PeerReports) {
        heard.tasks().iter().for_each(|task| self.group.gone.learn(&task.gone));
    }

    pub(super) fn own_engine(&self) -> Option<EngineId> {
        self.group.own.clone()
    }

    /// A member that did not hear of this engine's end would evict it.
    pub(super) async fn announce_end(&mut self, engine: &EngineId, limit: Duration) {
        let deadline = self.link.now() + limit.min(timing::EXCHANGE);
        let is_unaware = |task: &&TaskState| {
            task.seats.iter().any(SeatState::is_running) && !task.gone.has(engine)
        };
        while self.link.now() < deadline && self.hear().tasks().iter().any(is_unaware) {
            self.link.idle(timing::POLL).await;
        }
    }

    pub(super) async fn drop_absent(
        &mut self,
        absent: &BTreeSet<EngineId>,
        evict: &BTreeSet<EngineId>,
        keep: Option<SeatId>,
    ) -> Result<(), Setback> {
        if Rule::EvictBeforeDrop.holds() {
            self.driver.evict(evict).await?;
        }
        let view = if keep.is_none() && Rule::DurableBeforeDrop.holds() {
            self.driver.settle().await?
        } else {
            self.look().await.ok_or("the engine does not answer".to_owned())?
        };
        // A joiner that reads the shorter roster must find the evictions beside it.
        self.note_view(Some(view.clone()));
        self.save(0, |record| record.membership.drop_absent(record.seat, absent, &view, keep)).await
    }
}
