//! The person who runs the cluster, and gives it commands.

use super::swarm::Swarm;
use crate::core::commands::{Action, Command, Refusal};
use crate::core::step::StepError;
use crate::core::{Reason, SeatId};

impl Swarm {
    /// Does nothing while the task has yet to take an earlier command.
    pub fn command(&mut self, task: usize, action: Action) {
        if self.runtime(task).command.is_some() {
            return;
        }
        self.note(|| format!("the operator tells task {task}: {action:?}"));
        self.runtime(task).command = Some(Command { action, yes: true });
    }

    /// The operator accepts the loss of the writes that only this task's seat has.
    pub fn discard(&mut self, task: usize) {
        let Some(folder) = self.world.task(task).member().and_then(|member| member.folder()) else {
            return;
        };
        let disk = self.world.held_disk(task, folder);
        if self.runtime(task).command.is_some() {
            return;
        }
        self.world.folders[disk].is_forfeit = true;
        self.runtime(task).forfeits = Some(disk);
        self.command(task, Action::Discard);
    }

    pub fn note_reply(&mut self, task: usize, reply: &Result<String, StepError>) {
        self.note(|| format!("task {task} replies: {reply:?}"));
        let is_refused =
            matches!(reply, Err(StepError::Refused(why)) if *why != Refusal::Interrupted);
        if let Some(disk) = self.runtime(task).forfeits.take()
            && is_refused
        {
            self.world.folders[disk].is_forfeit = false;
        }
    }

    /// Does what the tasks' reasons ask for. It gives up on a seat only in the calm, and only if no
    /// disk has that seat or the disk is `abandoned`.
    pub fn follow_remedies(&mut self, abandoned: &[usize]) {
        for task in self.running() {
            if self.runtime(task).command.is_some() {
                continue;
            }
            let gone = self.gone_seats(task, abandoned);
            match self.runtime(task).reasons.last.clone() {
                Reason::Unadopted { .. } => self.command(task, Action::Adopt),
                Reason::UnusedVolume { .. } if self.may_consent(task) => {
                    self.has_consent = Some(self.world.task(task).run);
                    self.command(task, Action::Recover { without: Vec::new() })
                }
                Reason::Serving { .. } | Reason::MembersAbsent { .. } => {}
                Reason::Foreign { .. } if !self.is_stormy => self.discard(task),
                // This stands for removing the stack and deploying it again.
                Reason::ClusterVanished if !self.is_stormy => self.signal_stop(task),
                Reason::Blocked { seats } if !self.is_stormy => {
                    self.command(task, Action::Recover { without: [seats, gone].concat() })
                }
                Reason::AwaitReady { .. } if !self.is_stormy && self.lacks_a_task(task) => {
                    self.note(|| "the operator adds a host with a task".into());
                    self.world.hosts.push(Default::default());
                    self.place(self.world.hosts.len() as u32, self.world.hosts.len() - 1);
                }
                _ if !self.is_stormy && !gone.is_empty() => {
                    self.command(task, Action::Recover { without: gone })
                }
                Reason::NoMajority { absent } if !self.is_stormy && self.advises_recovery(task) => {
                    self.command(task, Action::Recover { without: absent })
                }
                _ => {}
            }
        }
    }

    /// The advice is for seats that are gone, and a seat that some task waits for is not.
    fn advises_recovery(&mut self, task: usize) -> bool {
        let mut running = self.running();
        let waits = |other| matches!(self.runtime(other).reasons.last, Reason::AwaitSeat { .. });
        !running.any(waits)
            && self.runtime(task).reasons.explanation.to_string().contains("slotinit recover")
    }

    /// The program has never run, and no task on another host has been told to start it.
    fn may_consent(&self, task: usize) -> bool {
        let host = self.world.task(task).host;
        let mut tasks = self.world.tasks.iter().flatten();
        self.world.folders.iter().all(|folder| folder.markers.is_empty())
            && tasks.all(|other| Some(other.run) != self.has_consent || other.host == host)
    }

    /// Whether this task's recovery needs a member for each entry, and the service has too few.
    fn lacks_a_task(&self, task: usize) -> bool {
        let Some(member) = self.world.task(task).member() else { return false };
        let entries = member.members().registry.entries;
        entries.values().any(|entry| !entry.counts)
            && entries.len() > self.placements.iter().filter(|it| !it.is_retired).count()
    }

    fn gone_seats(&self, task: usize, abandoned: &[usize]) -> Vec<String> {
        let Some(member) = self.world.task(task).member() else { return Vec::new() };
        let exists = |seat: &SeatId| {
            let mut folders = self
                .world
                .folders
                .iter()
                .enumerate()
                .filter(|(disk, it)| !abandoned.contains(disk) && !it.is_retired);
            folders.any(|(_, folder)| {
                folder.record.as_ref().is_some_and(|record| record.seat == *seat)
            })
        };
        let state = member.task();
        let known = state.seats.iter().flat_map(|seat| seat.membership.members().into_keys());
        known.filter(|seat| !exists(seat)).map(|seat| seat.to_string()).collect()
    }
}
