//! What the engines whose list slotinit keeps have in common. Each supplies only its [`Steps`].

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::processes::Processes;
use super::{Capability, Context, Driver, Inspection, NOT_ITS_KIND, Peer, StartSpec, Upkeep};
use crate::core::listed::VoterView;
use crate::core::registry::{Registry, RegistryChange};
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::error::FatalError;
use crate::process::{Exit, Signal};
use crate::storage::{SeatDir, Version};

const STOPPED: &str = "the engine does not run";
/// Of a tool's output, in an error.
const MOST_WORDS: usize = 80;

/// What the engines call a member. It has no dot, which some would take for a domain.
pub fn host_name(number: u32) -> String {
    format!("member-{number}")
}

pub(super) trait Steps {
    /// Whether a data folder that is not empty holds a member's whole data.
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String>;
    /// Makes a first data set, unless the engine does that as it starts.
    async fn initialise(&mut self, _: &Context, _: &SeatDir) -> Result<(), String> {
        Ok(())
    }
    /// Writes the engine's files, and returns its command.
    async fn command(&mut self, run: &Run) -> Result<Command, String>;
    /// The error is for a state that is unknown.
    async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String>;
    /// Asked until it is synced: whether its last probe has shown the sign of a hang that only a
    /// restart ends.
    fn may_hang(&self) -> bool {
        false
    }
    /// Comes once in each run, when the engine is first found synced.
    async fn open(&mut self, _: &Run) -> Result<(), String> {
        Ok(())
    }
    async fn announce(&mut self, _: &Run, _: RegistryChange) -> Result<(), String> {
        Ok(())
    }
    fn preferred_successor(&self) -> Option<u32> {
        None
    }
    /// Asks the engine to make that member its primary.
    async fn hand_over(&mut self, _: &Run, _heir: u32) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }
    async fn before_stop(&mut self, _: &Run) -> Result<(), String> {
        Ok(())
    }
    fn stop_signal(&self) -> Signal {
        Signal::TERM
    }
    fn cannot(&self, _: Capability) -> Option<&'static str> {
        None
    }
    /// As [`Driver::can_open`].
    async fn can_open(&mut self, _: &SeatDir, _: &Path, _: Option<Version>) -> Result<(), String> {
        Ok(())
    }
    /// As [`Driver::is_log_whole`].
    async fn is_log_whole(&mut self, _: &SeatDir) -> Result<bool, String> {
        Ok(true)
    }
    /// As [`Driver::needs_full_copy`].
    fn needs_full_copy(&self) -> bool {
        false
    }
    /// As [`Driver::can_spare`], for the member of this number.
    async fn can_spare(&mut self, _: &Run, _member: u32) -> Result<(), String> {
        Ok(())
    }
    /// As [`Driver::discounts_empty_votes`].
    fn discounts_empty_votes(&self) -> bool {
        false
    }
    /// Starts the regular work of a member that has just opened. It ends before the engine stops.
    fn start_upkeep(&mut self, _: &Run) -> Option<Upkeep> {
        None
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ProbeResult {
    pub serves: bool,
    /// It has caught up. That matters only until it is open.
    pub synced: bool,
    /// `None` if the engine chooses no primary.
    pub leads: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Start {
    /// The first member of a new cluster.
    Bootstrap,
    /// A member without data.
    Join,
    /// A member with data.
    Resume,
    /// The first member, after an operator has given up on a majority.
    Recover,
}

/// One run of the engine.
#[derive(Clone)]
pub(super) struct Run {
    pub context: Context,
    pub seat: SeatDir,
    pub launch: StartSpec,
    pub start: Start,
    pub number: u32,
    pub is_open: bool,
}

impl Run {
    pub fn host(&self) -> String {
        host_name(self.number)
    }

    /// Every member's number.
    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.launch.registry.entries.keys().copied()
    }

    /// The numbers of the members that served at the start.
    pub fn live(&self) -> impl Iterator<Item = u32> {
        let peers = self.launch.join.iter().flatten();
        peers.filter_map(|peer| self.launch.registry.number_of(peer.seat))
    }

    /// Runs one of the engine's tools to its end, and returns what it printed.
    pub async fn tool(&self, command: Command, limit: Duration) -> Result<String, String> {
        let how = self.context.spawn(Some(&self.seat));
        match self
            .context
            .supervisor
            .capture_within(command, &how, limit)
            .await
            .map_err(|error| error.to_string())?
        {
            (exit, output) if exit.success() => Ok(output),
            (exit, output) => {
                let words: Vec<&str> = output.split_whitespace().take(MOST_WORDS).collect();
                Err(format!("it ended with {exit}: {}", words.join(" "))
                    .trim_end_matches(": ")
                    .into())
            }
        }
    }

    /// Makes an empty file in the data folder.
    pub async fn mark(&self, name: &str) -> Result<(), String> {
        let marked = self.seat.replace(self.seat.data().join(name), String::new()).await;
        marked.map_err(|error| error.to_string())
    }
}

pub struct Numbered<S> {
    context: Context,
    version: Version,
    steps: S,
    processes: Processes,
    run: Option<Run>,
    upkeep: Option<Upkeep>,
    hangs_since: Option<Instant>,
}

impl<S> Numbered<S> {
    pub(super) fn new(context: Context, version: Version, steps: S) -> Self {
        Self {
            context,
            version,
            steps,
            processes: Processes::default(),
            run: None,
            upkeep: None,
            hangs_since: None,
        }
    }
}

impl<S: Steps> Driver for Numbered<S> {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.version
    }

    /// These engines have no one position, so all whole copies count as equal.
    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> {
        Ok(match self.steps.is_whole(seat).await? {
            true => Inspection::At { origin: String::new(), position: 0, doubtful: false },
            false => Inspection::Incomplete,
        })
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> {
        self.steps.initialise(&self.context, seat).await.map_err(super::no_first_data)
    }

    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        let start = match &launch.join {
            None if launch.recovers => Start::Recover,
            None if !launch.may_be_established => Start::Bootstrap,
            _ if launch.empty => Start::Join,
            _ => Start::Resume,
        };
        let number = launch.registry.number_of(launch.seat).ok_or("this seat has no number")?;
        tracing::info!("the engine starts as {}", host_name(number));
        let (context, seat, launch) = (self.context.clone(), seat.clone(), launch.clone());
        let run = self.run.insert(Run { context, seat, launch, start, number, is_open: false });
        self.hangs_since = None;
        let command = self.steps.command(run).await?;
        self.processes.start(&self.context, &run.seat, command)
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, members: &BTreeSet<SeatId>) -> Option<EngineView> {
        let run = self.run.as_ref()?;
        let pulse = self.steps.probe(run).await;
        let pulse = pulse.inspect_err(|error| tracing::debug!("no view: {error}")).ok()?;
        let engine = |seat: &SeatId| (EngineId(seat.to_string()), *seat);
        let synced = pulse.synced || run.is_open;
        let may_hang = !synced && self.steps.may_hang();
        self.hangs_since = may_hang.then(|| self.hangs_since.unwrap_or_else(Instant::now));
        if self.hangs_since.take_if(|since| since.elapsed() >= timing::HANG).is_some() {
            tracing::warn!("the engine does not catch up, so it is started again");
            self.processes.signal(self.steps.stop_signal());
        }
        Some(EngineView {
            evicted: None,
            me: engine(&run.launch.seat).0,
            quorum: pulse.serves,
            progress: if synced { Progress::Synced } else { Progress::CatchingUp },
            position: 0,
            origin: String::new(),
            members: members.iter().map(engine).collect(),
            list: pulse.leads.map(|leads| VoterView { leads, ..VoterView::default() }),
        })
    }

    async fn open(&mut self) -> Result<(), String> {
        let run = self.run.as_mut().ok_or(STOPPED)?;
        self.steps.open(run).await?;
        run.is_open = true;
        self.upkeep = self.steps.start_upkeep(run);
        Ok(())
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        let start = Instant::now();
        self.upkeep = None;
        if let Some(run) = self.run.take().filter(|run| run.is_open && self.exit().is_none()) {
            match timeout(timing::HANDOVER.min(limit / 2), self.steps.before_stop(&run)).await {
                Ok(Ok(())) => {}
                Ok(Err(why)) => tracing::warn!("the step before the stop failed: {why}"),
                Err(_) => tracing::warn!("the step before the stop took too long"),
            }
        }
        let rest = limit.saturating_sub(start.elapsed());
        self.processes.stop_by(self.steps.stop_signal(), &self.context, rest).await
    }

    fn cannot(&self, feat: Capability) -> Option<&'static str> {
        self.steps.cannot(feat)
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        last: Option<Version>,
    ) -> Result<(), String> {
        self.steps.can_open(seat, folder, last).await
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, String> {
        self.steps.is_log_whole(seat).await
    }

    fn needs_full_copy(&self) -> bool {
        self.run.is_some() && self.steps.needs_full_copy()
    }

    async fn can_spare(&mut self, member: SeatId) -> Result<(), String> {
        let run = self.run.as_ref().ok_or(STOPPED)?;
        match run.launch.registry.number_of(member) {
            Some(number) => self.steps.can_spare(run, number).await,
            None => Ok(()),
        }
    }

    fn upkeep(&self) -> Option<&Upkeep> {
        self.upkeep.as_ref()
    }

    fn preferred_successor(&self) -> Option<SeatId> {
        Some(
            self.run
                .as_ref()?
                .launch
                .registry
                .entries
                .get(&self.steps.preferred_successor()?)?
                .seat,
        )
    }

    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), String> {
        let run = self.run.as_ref().ok_or(STOPPED)?;
        let successor = run.launch.registry.number_of(successor.seat).ok_or("it is no member")?;
        let moved = async {
            self.steps.hand_over(run, successor).await?;
            while self.steps.probe(run).await.is_ok_and(|pulse| pulse.leads == Some(true)) {
                tokio::time::sleep(timing::POLL).await;
            }
            Ok(())
        };
        let moved = timeout(timing::HANDOVER, moved).await;
        moved.unwrap_or_else(|_| Err("the engine took too long".into()))
    }

    fn discounts_empty_votes(&self) -> bool {
        self.steps.discounts_empty_votes()
    }

    fn note_registry(&mut self, registry: &Registry) {
        if let Some(run) = &mut self.run {
            run.launch.registry.clone_from(registry);
        }
    }

    async fn announce(&mut self, change: RegistryChange) -> Result<(), String> {
        self.steps.announce(self.run.as_ref().ok_or(STOPPED)?, change).await
    }
}
