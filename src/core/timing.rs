//! Every time-out and pace. Only `LATE_WRITES`, `STALE`, `LAST_HEARD` and `Delay::Outage` bear on
//! safety. The others trade speed for patience.

use std::time::Duration;

use crate::core::Delay;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Between a node's rounds while anything is changing.
pub const ROUND_FAST: Duration = millis(200);
/// Between its rounds once all is synced.
pub const ROUND_STEADY: Duration = secs(1);
/// Between questions to each peer while anything is changing.
pub const PEER_POLL_FAST: Duration = millis(200);
/// Between those questions once all is synced. A peer that begins to change says so.
pub const PEER_POLL_STEADY: Duration = secs(1);
/// Between questions to each peer of a large cluster, once all is synced.
pub const PEER_POLL_LARGE: Duration = secs(2);
/// Between questions to an address where this task has found itself.
pub const PEER_POLL_SELF: Duration = secs(15);
/// Between DNS queries while anything is changing.
pub const DNS_POLL_FAST: Duration = millis(200);
/// Between DNS queries once all is synced.
pub const DNS_POLL_STEADY: Duration = secs(3);
/// Between the costlier queries of an engine while their answer is awaited.
pub const ENGINE_POLL_FAST: Duration = millis(200);
/// Between those queries otherwise.
pub const ENGINE_POLL_STEADY: Duration = secs(1);
/// For one DNS query. Docker does not answer at all for a service without a healthy task.
pub const DNS: Duration = millis(700);
/// For one exchange with a peer.
pub const EXCHANGE: Duration = secs(2);
/// A report older than this counts as silence. It can get so old only if this task was paused.
pub const REPORT_AGE: Duration = secs(5);
/// For a primary that has failed an exchange to answer again, where any member can take its clients.
pub const SILENT_PRIMARY: Duration = millis(500);
/// An address that has left DNS is still tried for this long after its last answer.
pub const CONTACT: Duration = secs(600);
/// For a client to send a request, and for an idle connection.
pub const REQUEST: Duration = secs(5);
/// A connection to the HTTP port is closed with its first answer after this age.
pub const CONNECTION: Duration = secs(120);
/// Without a sign of a live cluster for this long, a task turns healthy so that peers find it.
pub const SETTLE: Duration = secs(3);
/// The time after which a task turns healthy if DNS lists peers and none of them answers.
pub const SETTLE_UNANSWERED: Duration = secs(15);
/// During this time from a task's start, its health check waits for it to turn healthy. Swarm would
/// otherwise learn of that only at the next check.
pub const FIRST_CHECK: Duration = secs(9);
/// For the member on a task's local disk to be told to stop, before the task makes a seat beside it.
pub const NEIGHBOUR: Duration = secs(30);
/// A program that has run this briefly on an unused volume gives way to a used one. Swarm's DNS
/// can miss a task until its next full sync, 30 s later.
pub const TRIAL: Duration = secs(120);
/// For one query of the engine's state.
pub const PROBE: Duration = secs(3);
/// For a statement that waits for the engine's cluster or disk.
pub const STATEMENT: Duration = secs(10);
/// Between looks at a step that is under way.
pub const POLL: Duration = millis(50);
/// For a server on a new, empty data set to answer.
pub const FIRST_ANSWER: Duration = secs(120);
/// For an engine that cannot act on TERM yet, before it is killed.
pub const DEAF_ENGINE: Duration = secs(3);
/// Between stop signals for an engine that can refuse one.
pub const STOP_AGAIN: Duration = secs(1);
/// For killed processes to disappear, and between kills of those that forked meanwhile.
pub const KILL: Duration = secs(10);
pub const KILL_AGAIN: Duration = millis(100);
/// The first pause after a failure. It doubles up to the second.
pub const BACK_OFF: Duration = millis(500);
pub const BACK_OFF_MAX: Duration = secs(15);
/// An engine that served for this long has its earlier failures forgiven.
pub const STABLE: Duration = secs(30);
/// Between new checks of data that the engine could not read.
pub const RECHECK: Duration = secs(30);
/// Between looks at files in the volume that stand in the way of a start.
pub const RESCAN: Duration = secs(1);
/// For the peers to hear that a member has opened, before it takes a primary role that is vacant.
pub const JUST_OPENED: Duration = PEER_POLL_STEADY;
/// For every peer to hear of a change, since each asks a steady member only so often.
pub const PEERS_NOTICE: Duration = PEER_POLL_STEADY.saturating_add(PEER_POLL_FAST);
/// For the standbys of `single` to read a changed lease, if no cache is in the way.
pub const STANDBYS_NOTICE: Duration = ROUND_FAST.saturating_mul(2);
/// Between repeats of the reason for a wait in the log.
pub const REMIND: Duration = secs(15);
/// Between looks at whether such a repeat is due, while the task is not at rest.
pub const REMIND_POLL: Duration = secs(1);
/// Between the refreshes of `status --watch`.
pub const WATCH: Duration = secs(1);
/// Between measurements of the seats and the set-aside data.
pub const INVENTORY: Duration = secs(30);
/// Data that is to be adopted must not change for this long.
pub const QUIET: Duration = secs(3);
/// An operator's `recover` or `adopt` lapses after this long, so it cannot hit a later outage.
pub const ORDER: Duration = secs(300);

/// A GlusterFS client that is cut off keeps its unsent writes for the 42 s of its ping time-out.
pub const LATE_WRITES: Duration = secs(50);
/// For how long an NFS client remembers that a name is missing, by the default of `acdirmax`.
pub const MISSING_NAMES: Duration = secs(60);
/// A GlusterFS client can show a file as it was up to 1.1 s ago, even with O_DIRECT.
pub const STALE: Duration = millis(1200);
/// Between a holder's looks for a request on shared storage, and how long a request stands without a renewal.
pub const REQUESTS: Duration = ROUND_STEADY.checked_div(3).unwrap();
pub const REQUEST_LAPSE: Duration = secs(5);
/// For a standby that `handover` has named to ask for the seat. An NFSv3 client that is told to wait,
/// as while the server recalls a file from an NFSv4 client, tries again only after 5 s.
pub const SUCCESSOR_ASKS: Duration = secs(8);
/// A standby whose volume has given only errors for this long ends its task.
pub const DEAD_MOUNT: Duration = secs(120);
/// Between rises of a listed member's disk generation. A copy of its disk is known for old after twice this.
pub const GENERATION: Duration = secs(30);
/// For an engine with voters to notice that its leader is gone.
pub const DOWN_AFTER: Duration = secs(5);
/// A stream of the primary's log that is silent for this long counts as broken.
pub const STREAM_SILENCE: Duration = secs(4);
/// Between a node's rounds, and at least between questions to a peer, while clients wait for a primary.
pub const ROUND_URGENT: Duration = millis(15);
/// For how long the rounds stay that quick. An election or a standby that takes longer waits for
/// something else.
pub const URGENCY: Duration = secs(3);
/// Between looks at an engine during a step that clients wait for.
pub const POLL_URGENT: Duration = millis(4);
/// For a promotion that may first have to apply much of the log.
pub const LONG_REPLAY: Duration = secs(3600);
/// A primary answers without a new barrier only if a majority has been heard within this time. It is
/// shorter than `STREAM_SILENCE`, after which the others may elect another.
pub const LAST_HEARD: Duration = secs(2);
/// Between moves of the point from which a member keeps its log.
pub const RETENTION: Duration = secs(30);
/// Between notes of the position, where replies do not wait for them.
pub const MARK: Duration = millis(100);
/// An engine that is silent, or shows the sign of a known hang, for this long is started again.
pub const HANG: Duration = secs(30);
/// For one look at the engine. Each request has a limit of its own, and a recipe runs three probes.
pub const LOOK: Duration = secs(35);
/// An engine whose last answer is this old, and that has failed to give another, loses the primary role.
pub const SILENCE: Duration = secs(10);
/// A copy that has not grown for this long is called stalled.
pub const STALL: Duration = secs(120);
/// No remedy gives up on a member before it has been missed for this long. Swarm's DNS can miss a
/// task for 30 s.
pub const SLOW_TO_APPEAR: Duration = secs(45);
/// For an engine to hand its leadership over, and for an operator's wish for that to stand.
pub const HANDOVER: Duration = secs(15);
/// For a successor to get the last writes of a leader that has stopped taking any.
pub const SUCCESSOR_CATCHES_UP: Duration = secs(5);
/// For one call to another member during a handover, which can do without that call.
pub const HANDOVER_CALL: Duration = secs(1);
/// For the last lines of an ended engine's log to be passed on.
pub const LAST_LINES: Duration = secs(1);
/// For a command of an engine's that changes its cluster.
pub const ACTION: Duration = secs(120);
/// Between looks for data at risk, while none is known.
pub const SURVEY: Duration = secs(300);
/// Between checksums of a table that is not replicated.
pub const CHECKSUM: Duration = secs(3600);
/// Before a round of an engine's upkeep that has failed is repeated.
pub const UPKEEP_AGAIN: Duration = secs(10);
/// Between runs of a fence hook that fails, or of an evict hook that has not freed the lock.
pub const FENCE_AGAIN: Duration = secs(5);
/// Between probes of a program that is ready.
pub const READY: Duration = secs(2);
/// Between probes of a program that is not ready.
pub const NOT_READY: Duration = millis(200);
/// Between looks at where forwarded connections should go.
pub const ROUTE: Duration = millis(100);
/// Between looks at the route, where each change that a report brings is announced.
pub const ROUTE_STEADY: Duration = secs(1);
/// For the connections to a primary to end, once it has given up the role.
pub const DRAIN: Duration = secs(2);
/// For a client that connects for each request to end its last one, before an elected leader hands over.
pub const LAST_REQUESTS: Duration = millis(250);
/// For the connections to an elected leader, or to a silent task, to end. It is short, since neither
/// takes another write.
pub const DRAIN_DEPOSED: Duration = millis(200);
/// A forwarded connection that is idle for this long is probed.
pub const KEEP_ALIVE: Duration = secs(300);

/// Between pieces of the log that the keeper ships.
pub const SHIP: Duration = secs(10);
/// Between the marks that an idle cluster leaves in its repository.
pub const SIGN_OF_LIFE: Duration = secs(60);
/// A backup may stand still for this long while it holds its member up.
pub const STALLED_BACKUP: Duration = secs(10);
/// A cluster that has been seen to leave no mark for this long counts as gone.
pub const NO_SIGN_OF_LIFE: Duration = secs(150);
/// So does one whose last mark is this old by the clock, which may differ from its keeper's.
pub const LONG_GONE: Duration = secs(3600);
/// A restore reads this much more of the log than it should need.
pub const CLOCKS_DIFFER: Duration = secs(60);
/// For a member that is not the primary to become the keeper, before the primary takes a backup.
pub const OTHER_KEEPER: Duration = secs(300);
/// Between test restores, and before a failed one is tried again on the same backup.
pub const TEST_RESTORE: Duration = secs(7 * 86_400);
pub const TEST_AGAIN: Duration = secs(6 * 3600);
/// A backup that has no manifest this long after its start will never get one.
pub const ABANDONED: Duration = secs(2 * 86_400);
/// Between looks at the repository before a first start.
pub const ASK_REPOSITORY: Duration = secs(5);
/// For a repository's server to answer, and between two parts of its answer.
pub const REPOSITORY: Duration = secs(30);

/// The pause after this many backups have failed in a row.
pub fn backup_again(failures: u32) -> Duration {
    (secs(10) * (1 << failures.saturating_sub(1).min(16))).min(secs(3600))
}

/// The share of `STOP_TIMEOUT` for which a leaver waits for the others. By default that is 40 s,
/// within the 60 s after which Swarm starts the successor regardless.
pub fn stop_guard(stop_timeout: Duration) -> Duration {
    stop_timeout.mul_f32(0.4)
}

/// The share of it after which no hook runs any more.
pub fn stop_hooks(stop_timeout: Duration) -> Duration {
    stop_timeout.mul_f32(0.7)
}

/// The pause after this many plans have failed in a row.
pub fn back_off(failures: u32) -> Duration {
    (BACK_OFF * (1 << failures.saturating_sub(1).min(16))).min(BACK_OFF_MAX)
}

/// How long a delayed plan must stand before it is carried out.
pub fn of(delay: Delay) -> Duration {
    match delay {
        Delay::Stragglers => secs(15),
        Delay::Turn | Delay::Farewell | Delay::Outage => secs(30),
        Delay::Quorum => secs(10),
        // The engine's own time-out for this is 30 s, but it can hang as it gives up.
        Delay::Connect => secs(45),
        Delay::Notice => PEER_POLL_STEADY,
        Delay::Hang => HANG,
    }
}

/// The pause after a listening socket has failed to accept, as when descriptors have run out.
pub const ACCEPT_RETRY: Duration = millis(200);
/// The pause between a forwarded connection's tries to reach the primary.
pub const FORWARD_RETRY: Duration = millis(200);
/// The least time between two looks at the deadlines of all forwarded connections.
pub const FORWARD_REVIEW: Duration = millis(10);
/// The shortest pause between probes of a target that is waited for.
pub const WAIT_PROBE_MIN: Duration = millis(200);
/// The longest pause between probes of a target that is waited for.
pub const WAIT_PROBE_MAX: Duration = secs(1);
/// The shortest time between two log lines about the targets that are waited for.
pub const WAIT_LOG: Duration = secs(1);
/// The shortest time between two listings of a doubted lease's claims, as each writes to the volume.
pub const LIST_CLAIMS: Duration = secs(1);
/// How often the progress of copying files to new inodes is saved and shown.
pub const COPY_PROGRESS: Duration = secs(1);

const _: () = assert!(REPORT_AGE.as_millis() > EXCHANGE.as_millis() + PEER_POLL_LARGE.as_millis());
const _: () = assert!(FIRST_CHECK.as_millis() < STATEMENT.as_millis());
const _: () = assert!(REQUEST.as_millis() / 2 > PEER_POLL_LARGE.as_millis());
