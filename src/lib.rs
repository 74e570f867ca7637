//! slotinit: a container init that makes stateful programs safe on Docker Swarm.
//!
//! # Modules
//!
//! | Module | Job |
//! |---|---|
//! | `core` | Makes every choice. It has no I/O and no clock. |
//! | `runtime` | Feeds events to the core, and carries out its steps. |
//! | `engines` | Starts, observes and changes each engine. No other module knows their names. |
//! | `formats` | Has the frozen types for the disk, the wire and the status. |
//! | `storage` | Keeps the seats, their records and their leases on the volume. |
//! | `backup` | Takes and restores backups, in a process of its own. |
//! | `net` | Finds the peers, exchanges signed reports, and forwards connections. |
//! | `tls` | Derives the cluster's authority, gives each task its certificate, and speaks TLS. |
//! | `api` | Serves the HTTP routes, the local socket, the status, its page and the metrics. |
//! | `hooks` | Waits for other services, and runs the user's hooks and sidecars. |
//! | `process` | Spawns, signals and reaps processes. It has the only `unsafe` code. |
//! | `config` | Reads and checks the flags, the variables and the task's identity. |
//! | `stack` | Writes and checks stack files. |
//! | `cli` | Parses the command line, and runs the subcommands. |
//! | `error` | Has the fatal errors with their exit codes, and the errors of an engine. |
//! | `logger` | Writes one line for each event, and drops a line rather than wait. |
//! | `journal` | Has this task's copy of the cluster's timeline. |
//! | `background` | Starts work that runs beside its caller. |
//! | `counters` | Counts events for `/metrics`. |
//! | `random` | Gets random numbers from the kernel. |
//! | `ticks` | Gives all regular work one rhythm. |
//! | `verify` | Has the model check, the simulation and the transcripts. Only tests build it. |
//!
//! # The way of an event
//!
//! 1. The loop in `runtime::run` waits for an `Event`: a tick, an observation, the engine's exit, a
//!    step's result, an operator's command or the stop signal.
//! 2. It passes that to `core::node::Node::handle`, with the peers' latest reports.
//! 3. The node's lifecycle, `core::member` or `core::single`, lines up steps. A member first asks
//!    its protocol for a plan. The node hands out one `core::step::Step` at a time.
//! 4. The loop publishes the task's report, and `runtime::execute` carries out the step. Its result
//!    is another event. Meanwhile `runtime::observer` goes on watching the engine.
//!
//! `verify` drives the same `Node`, and carries out its steps in a world of fakes.
//! `docs/deciding.md` gives the rules, and `CONTRIBUTING.md` says how to add an engine.
//!
//! # Glossary
//!
//! | Word | Meaning |
//! |---|---|
//! | task | One run of one container. |
//! | agent | The slotinit process of a task, as it answers peers and commands. |
//! | slot | A task's number in its service, or its node's id. It may move, repeat or be skipped. |
//! | engine | The clustered program that slotinit runs, or one run of that program. |
//! | driver | What `SLOTINIT_DRIVER` names: an engine, a recipe or `single`. |
//! | recipe | A TOML file that describes an engine. |
//! | seat | One data folder with its lease and its record. A member's identity is its seat's. |
//! | record | What a seat keeps on its disk about itself and its cluster, in `seat.json`. |
//! | stage | The part of the record that says what the data folder holds. |
//! | lease | One task's sole right to a seat: a kernel lock, or renewed claims on shared storage. |
//! | claim | A numbered file by which a task takes a lease. The highest number holds. |
//! | tenure | The random id of one holding of a lease, from its claim to its release. |
//! | report | What a task tells its peers about itself and its seats. |
//! | facts | A task's own state and its peers' reports, from which a protocol decides. |
//! | observation | What one look at a running engine has found. |
//! | view | The part of an observation that gives the engine's own account of its cluster. |
//! | open | Said of an engine that has been told to let clients in. |
//! | live | Said of an engine that is open and has quorum, by its own task's report. |
//! | position | The last write that a copy of the data has applied. |
//! | origin | The engine's own id for a data set. |
//! | roster | The other seats that may hold writes which this seat lacks. |
//! | bootstrap | The first start of a cluster. |
//! | recovery | A later start of the cluster from one seat's data, while no member is live. |
//! | epoch | The time from one bootstrap or recovery to the next. It has a random id. |
//! | history | A seat's chain of epochs, which tells two forks apart. |
//! | promise | A seat's saved consent that one task may begin the epoch of a given number. |
//! | protocol | The rules for one kind of engine: `Group`, `Voters`, `Registry` or `Election`. |
//! | voter | A member that counts in the engine's majorities, also while it is absent. |
//! | witness | A seat that votes and has no data, beside two that have. |
//! | holder | Beside a witness, a voter that has every confirmed write. |
//! | term | The time of one primary that the agents have elected. Its number only grows. |
//! | ballot | The part of the record with the promised term and the list of voters. |
//! | fenced | Said of a standby that has no source, and has applied all of its log. |
//! | standing | What an engine is in an election, such as fenced, following or the primary. |
//! | barrier | A write whose confirmation shows that a majority has all the writes before it. |
//! | generation | A count in the record that only grows, so that an old copy of a disk shows. |
//! | registry | The numbered list of members that slotinit keeps for an engine. |
//! | coordinator | The one live member that changes the registry. |
//! | primary | The member that gets the forwarded connections. |
//! | evict | To bar an engine that may still run from merging back into its group. |
//! | set aside | To move a seat's data to `slotinit.aside`, where it stays until it is pruned. |
//! | plan | What a protocol wants done next, such as a join. It may take several steps. |
//! | step | One primitive action, which leaves nothing to choose. |
//! | reason | Why a task does what it does. `docs/reasons.md` lists the codes. |
//! | upkeep | An open member's regular work on its engine, which runs beside the steps. |
//! | repository | The folder or bucket that has the backups. |
//! | keeper | The one member that takes the backups and ships the log. |
//! | piece | One object of the log in a repository. Pieces without a gap are a chain. |
//! | halt | To change nothing until a person has acted. |

mod api;
mod background;
mod backup;
mod cli;
mod config;
mod core;
mod counters;
mod engines;
mod error;
mod formats;
mod hooks;
mod journal;
mod logger;
mod net;
mod process;
mod random;
mod runtime;
mod stack;
mod storage;
mod ticks;
mod tls;
#[cfg(test)]
mod verify;

/// Does what the command line asks for, and returns the exit code.
pub fn run() -> u8 {
    // This comes first, so that a stop signal during the start is not lost.
    process::hold_signals();
    cli::dispatch(std::env::args_os().collect()).unwrap_or_else(|failure| {
        cli::complain(&failure);
        failure.exit_code()
    })
}
