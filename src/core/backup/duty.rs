//! Which member is the keeper, and what else a task owes the repository.

use crate::core::member::Member;
use crate::core::report::{PeerReports, Report};
use crate::core::volume::Room;
use crate::core::{EngineState, Phase, SeatState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackupDuty {
    /// The folder of the task's own seat, unless the task is stopping.
    pub folder: Option<String>,
    /// The repository's folder for the seat's epoch, while its engine is open.
    pub epoch: Option<String>,
    /// The member serves, and has caught up.
    pub is_ready: bool,
    pub is_keeper: bool,
    /// No member that is fit to be the keeper can continue the repository's log.
    pub may_leave_gap: bool,
    /// It is the primary, and another member may soon be fit to take the backups.
    pub defers: bool,
    /// Every disk in sight is empty.
    pub awaits_first_start: bool,
    /// Of the tasks in sight, this one would restore without a command.
    pub is_first: bool,
    /// This task has ordered a restore, and its data is not in place yet.
    pub is_restoring: bool,
    /// The last restore that it has ordered has put its data in place.
    pub has_restored: bool,
    /// The engine keeps its log from this offset on, so that any member can become the keeper.
    pub log_needed_from: u64,
}

pub fn duty(member: &Member, own: &Report, peers: &PeerReports) -> BackupDuty {
    let reports = || [own].into_iter().chain(peers.reports.iter().map(|(report, _)| &**report));
    let Some(me) = own.task.seats.first().filter(|_| !own.task.leaving) else {
        return BackupDuty::default();
    };
    let members =
        || reports().filter(|it| it.task.seats.first().is_some_and(|it| it.shares_epoch(me)));
    let keeper = members().filter_map(|it| Some((rank(it)?, it.task.run))).min().map(|it| it.1);
    let epoch = me.membership.history.current().filter(|_| is_open(me));
    let shipped = members().filter_map(|it| it.backups.as_ref()?.shipped).max();
    let is_blank = |seat: &SeatState| seat.data.is_empty() && seat.membership.cluster.is_none();
    let can_restore = |it: &&Report| !it.task.seats.iter().any(SeatState::is_witness);
    let first = reports().filter(can_restore).min_by_key(|it| (&it.task.slot, it.task.run));
    let is_keeper = keeper == Some(own.task.run);
    BackupDuty {
        folder: member.folder().map(Into::into),
        epoch: epoch.map(|epoch| format!("{}-{}", epoch.number, epoch.id)),
        is_ready: own.ready,
        is_keeper,
        may_leave_gap: is_keeper && own.backups.iter().any(|it| it.lacks_log_after.is_some()),
        defers: own.role.leads && !peers.reports.is_empty(),
        awaits_first_start: reports()
            .all(|it| !it.task.orders.restore && it.task.seats.iter().all(is_blank)),
        is_first: first.is_some_and(|it| it.task.run == own.task.run),
        is_restoring: own.task.orders.restore,
        has_restored: member.has_restored(),
        log_needed_from: shipped.unwrap_or(0),
    }
}

impl BackupDuty {
    /// Whether the repository's log has grown beyond `offset`.
    pub fn is_shipped_beyond(&self, offset: u64) -> bool {
        self.log_needed_from > offset
    }
}

fn is_open(seat: &SeatState) -> bool {
    matches!(seat.engine, EngineState::Running { phase: Phase::Serving, .. })
}

/// The lowest rank wins. A member that has just taken a full copy lacks the log from before that, so
/// it passes the duty on until another has shipped that stretch. A backup can make its member lag,
/// which must not end that backup.
fn rank(report: &Report) -> Option<impl Ord + use<>> {
    let (state, seat) = (report.backups.as_ref()?, report.task.seats.first()?);
    let is_busy = state.keeps && state.work.is_some() && is_open(seat);
    let is_fit = report.ready && (seat.is_synced() || state.keeps);
    let lacks_log = state.lacks_log_after.is_some();
    let rank = (lacks_log, !is_busy, report.role.leads, !state.keeps, seat.id);
    ((is_busy || is_fit) && !report.task.leaving).then_some(rank)
}

/// The log that a member holds back for the repository must never fill its volume. With less than
/// this free, it lets the log go, and the repository's gets a gap.
pub fn can_hold_log_back(room: Room) -> bool {
    room.free >= (room.total / 10).min(4 << 30)
}
