//! What an agent does only for an engine whose members stay listed while they are absent.

use super::act::live_peers;
use super::commands::{Reply, confirm, resolve};
use super::world::{Hands, Link, World};
use super::{Agent, Setback};
use crate::core::numbered;
use crate::core::primary::{Candidate, successor};
use crate::core::registry::RegistryChange;
use crate::core::timing;
use crate::core::{EngineView, SeatState};
use crate::engines::Driver;
use crate::net::PeerReports;

impl<W: World> Agent<W> {
    pub(super) async fn look(&mut self) -> Option<EngineView> {
        let own = &self.held[0].record;
        let members = own.membership.roster.keys().copied().chain([own.seat]).collect();
        self.driver.note_registry(&own.membership.voter_state.registry);
        let mut view = self.driver.look(&members).await?;
        if self.config.policy.options().is_some_and(|options| options.majority) {
            view.quorum &= self.with_facts(&self.hear(), numbered::has_majority);
        }
        Some(view)
    }

    /// Keeps the members' names and this seat's beat up to date. A failure here, as on a full disk,
    /// must not keep the task from deciding.
    pub(super) async fn tend_list(&mut self, heard: &PeerReports) {
        if !self.config.policy.keeps_absent() || !self.engine_runs() {
            return;
        }
        let named = self.name_members(&self.held[0].record.membership, heard);
        // Each beat changes every member's report, so the members fall into step.
        let known = &self.held[0].record.membership.voter_state.others;
        let has_beaten = |seat: &SeatState| {
            known.get(&seat.id).is_some_and(|known| {
                known.disk_generation < seat.membership.voter_state.disk_generation
            })
        };
        let follows =
            heard.reports.iter().flat_map(|(report, _)| &report.task.seats).any(has_beaten);
        if self.link.now() - self.beat_at >= timing::BEAT / (1 + u32::from(follows)) {
            let saved =
                self.save(0, |record| record.membership.voter_state.disk_generation += 1).await;
            self.beat_at = self.link.now();
            if let Err(setback) = saved.and(named) {
                tracing::warn!("{}", String::from(setback));
            }
        }
        self.follow_heir(heard).await;
    }

    /// Has the engine give its leadership to the member that is named as heir.
    pub(super) async fn follow_heir(&mut self, heard: &PeerReports) {
        let (task, peers) = (self.task(), heard.candidates());
        let all = [peers.as_slice(), &[Candidate { task: &task, role: self.role }]].concat();
        let successor = successor(&all, self.role.term)
            .filter(|_| self.role.leads && self.config.policy.elects());
        let Some(successor) = successor.and_then(|successor| successor.id()) else { return };
        let (successor, others): (Vec<_>, Vec<_>) =
            live_peers(heard).into_iter().partition(|peer| peer.seat == successor);
        let Some(successor) = successor.first() else { return };
        tracing::info!("handing the primary role over to {}", successor.name);
        let handed = async {
            self.driver.prefer(successor).await?;
            // From here on, new connections wait.
            self.publish();
            self.hands.resign().await;
            self.driver.hand_over(successor, &others).await
        };
        if let Err(error) = handed.await {
            tracing::warn!("cannot hand the primary role over: {error}");
        }
    }

    pub(super) async fn announce(&mut self, change: RegistryChange) -> Result<(), Setback> {
        if change == RegistryChange::Unknown {
            return Err("the list has a change that needs a newer slotinit".to_owned().into());
        }
        self.driver.announce(change).await?;
        self.save(0, |record| {
            let registry = &mut record.membership.voter_state.registry;
            *registry = registry.changed(|next| next.pending = None);
        })
        .await
    }

    /// Sets the data aside, and becomes a new seat that the list does not have. It still says
    /// whom it knew, and so never passes for a disk that has not been in a cluster.
    pub(super) async fn start_anew(&mut self) -> Result<(), Setback> {
        self.make_room_for_a_copy(self.new_record(self.held[0].record.name.clone())).await
    }

    pub(super) async fn order_removal(&mut self, name: &str, yes: bool) -> Reply {
        let (seat, rest) = self.with_facts(&self.hear(), |facts| {
            let keeper = match facts.policy.options() {
                Some(_) => facts.working(),
                None => facts.working().and(facts.leader()).map(|(seat, _)| seat),
            };
            let (keeper, view) = keeper.zip(keeper.and_then(SeatState::live_view)).ok_or(format!(
                "no cluster serves. To start one without {name}, use `slotinit recover --without {name}`"
            ))?;
            match resolve(facts, name)? {
                seat if facts.seats().any(|present| present.id == seat) => {
                    Err(format!("a task still holds {name}. Scale the service down first"))
                }
                seat if view.has(seat) => Ok((seat, view.members.len() - 1)),
                seat if keeper.membership.voter_state.registry.number_of(seat).is_some() => {
                    Ok((seat, view.members.len()))
                }
                _ => Err(format!("{name} is no member")),
            }
        })?;
        if !self.held[0].facts().is_live() {
            return Err("run this in a member that serves, which can ask its engine first".into());
        }
        self.driver.can_spare(seat).await?;
        confirm(
            yes,
            &format!(
                "This removes {name} from the cluster, which then has {rest} members. If it returns, its data is set aside."
            ),
        )?;
        self.orders.forget.insert(seat);
        self.ordered_at = self.link.now();
        Ok(format!("removing {name}. Follow it with `slotinit status --watch`"))
    }
}
