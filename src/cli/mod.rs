//! The command line.

mod backup;
mod completions;
pub mod doctor;
mod events;
mod image;
mod install;
mod run;
mod status;
mod typed_time;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::api::local::{self, Request};
use crate::backup::{ReadingSetup, job};
use crate::config::secret::Secrets;
use crate::config::settings;
use crate::config::table::Values;
use crate::core::commands::{self, Action};
use crate::engines::{EXAMPLE_ARGUMENTS, EXAMPLE_DRIVER};
use crate::error::FatalError;
use crate::formats::local::{Reply, SetupReply};
use crate::process::{self, User, reexec};
use crate::stack;
use crate::storage::worker_process;
use crate::{config, logger, tls};

fn examples() -> String {
    format!("Each setting is also a variable: --stop-timeout is SLOTINIT_STOP_TIMEOUT. These are only variables:
  SLOTINIT_PAGE_PASSWORD         The status page's password
  SLOTINIT_SIDECAR_<NAME>        A command to keep running beside the engine
  SLOTINIT_SIDECAR_<NAME>_WITH   primary, volume or both: when it runs
  SLOTINIT_HOOK_<NAME>_TIMEOUT   One hook's own time-out

Examples:
  slotinit new {EXAMPLE_DRIVER} --page >stack.yml
  slotinit -- nginx -g 'daemon off;'
  slotinit {EXAMPLE_ARGUMENTS}
  slotinit --driver single --volume /data --forward 8000:3000 -- gitea web
  slotinit wait ready://db -- my-application
  docker exec CONTAINER slotinit status")
}

const TARGETS: &str = "Targets:
  tcp://HOST:PORT            It takes a connection
  http://HOST:PORT/PATH      It answers with a success or a redirect
  unix:///PATH               The socket takes a connection
  file:///PATH               It exists
  dns://NAME?count=N         The name has N addresses [default: 1]
  ready://SERVICE?members=N  N tasks of another slotinit service serve [default: all that DNS lists]
  exec:COMMAND               It exits with 0

Examples:
  slotinit wait --timeout 5m ready://db tcp://cache:6379
  slotinit wait 'ready://db?members=3' -- my-application";

/// A container init that makes stateful programs safe on Docker Swarm
#[derive(Parser)]
#[command(version, after_help = examples(), args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(
    override_usage = "slotinit [OPTIONS] -- COMMAND...\n       slotinit <SUBCOMMAND>",
    subcommand_help_heading = "Subcommands"
)]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Operator>,
    #[command(flatten)]
    run: run::Options,
}

#[derive(Subcommand)]
enum Operator {
    /// Print a stack file for a cluster, with the steps to deploy it
    New(stack::Wishes),
    /// Find the mistakes in a stack file before a deploy
    Check {
        /// The stack file, or - for the standard input
        file: PathBuf,
    },
    /// Print what `docker build` needs to add this binary to an engine's image
    #[command(after_help = format!("Example:\n  slotinit image {EXAMPLE_DRIVER} | docker build --tag IMAGE -"))]
    Image(image::Options),
    /// Docker's health check: exits with 0 or 1
    Health,
    /// Show every member, and the reason for the current decision
    Status(status::Options),
    /// Show the cluster's elections, recoveries, restarts and set-asides
    Events {
        /// Print JSON, as /events does
        #[arg(long)]
        json: bool,
    },
    /// Wait until other services are ready, then run a command or exit with 0
    #[command(after_help = TARGETS)]
    Wait {
        #[arg(required = true, value_name = "TARGET")]
        targets: Vec<String>,
        /// Exit with 75 after this long [default: no limit]
        #[arg(short, long, alias = "wait-timeout", value_name = "TIME")]
        timeout: Option<OsString>,
        /// What to run afterwards
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Check the settings, the network, the peers and the volume, and say how to mend each fault
    #[command(after_help = "Example:\n  docker exec CONTAINER slotinit doctor")]
    Doctor,
    /// Print the certificate by which clients can verify the members
    #[command(after_help = "Example:\n  docker exec CONTAINER slotinit ca >ca.pem")]
    Ca,
    /// Copy this binary to a folder, for use with an unmodified image
    #[command(
        after_help = "Example:\n  docker run --rm -v slotinit:/to slotinit/slotinit install /to"
    )]
    Install {
        /// It is made if it is not there
        dir: PathBuf,
    },
    /// Print the script that completes these commands in a shell
    Completions { shell: completions::Shell },
    /// Start the cluster although seats are missing, or replace a holder that has vanished
    #[command(after_help = "Example:\n  slotinit recover --without db-node2 --yes")]
    Recover {
        /// The seats to give up on
        #[arg(long, value_name = "NAME",  num_args = 1.., value_delimiter = ',')]
        without: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move the primary role to another task
    Handover {
        /// The member or standby that takes it [default: any other, or else this one]
        name: Option<String>,
    },
    /// Start the cluster from data that slotinit did not create
    Adopt(Consent),
    /// Set this seat's data aside, and join again with a full copy
    Discard(Consent),
    /// Drop a member that has gone for good
    Forget {
        /// The seat, as `slotinit status` names it
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Run a command beside a private, read-only engine on data that was set aside
    #[command(after_help = "Example:\n  docker exec -it CONTAINER slotinit read-aside")]
    ReadAside {
        /// The copy, as `slotinit status` names it [default: the only one on this volume]
        name: Option<String>,
        /// It finds the engine in COPY_ADDRESS [default: the engine's own client]
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Delete the data that was set aside on this volume
    Prune(Consent),
    /// Take a backup now, and wait for it
    Backup(backup::Backup),
    /// Start the cluster from a backup, on empty disks or in place of its data
    #[command(after_help = "Example:\n  slotinit restore --to '2026-12-31 14:05:09' --yes")]
    Restore(backup::Restore),
    /// Found an empty cluster, although there has been one of this name
    Bootstrap(Consent),
    /// Stop the cluster, and start it on the newest major version that its image has
    Upgrade {
        /// Go back to the data as it was before the last upgrade
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Consent {
    /// Go ahead. Without it, a command that can lose data only says what is at stake
    #[arg(short, long)]
    yes: bool,
}

/// Returns the exit status.
pub fn dispatch(argv: Vec<OsString>) -> Result<u8, FatalError> {
    if User::is_setuid_install() {
        return Err(FatalError::Usage(
            "slotinit must not be setuid or setgid. Clear those bits".into(),
        ));
    }
    match argv.first().and_then(|name| name.to_str()) {
        Some(reexec::EXEC) => return Err(reexec::exec(&argv[1..], None)),
        Some(reexec::EXEC_ON_FILE) if argv.len() > 1 => {
            return Err(reexec::exec(&argv[2..], argv.get(1)));
        }
        Some(job::ROLE) => {
            let values = values(flags_of_init().as_ref());
            logger::start(config::log_level(&values)?, config::log_format(&values)?);
            return Ok(job::serve());
        }
        Some(worker_process::ROLE) => return Ok(worker_process::serve()),
        _ => {}
    }
    // Building the parser takes longer than all else that these two do.
    match argv.get(1..).unwrap_or_default() {
        [word] if word == "health" => return Operator::Health.run(),
        [dashes, command @ ..] if dashes == "--" => {
            return run::run(run::Options::of(command.to_vec()), &values(None));
        }
        _ => {}
    }
    let matches = match parse(argv) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return Err(FatalError::Usage(error.to_string())),
        Err(help) => return Ok(say(help.to_string().trim_end())),
    };
    let cli =
        Cli::from_arg_matches(&matches).map_err(|error| FatalError::Usage(error.to_string()))?;
    match cli.subcommand {
        Some(subcommand) => subcommand.run(),
        None => run::run(cli.run, &values(Some(&matches))),
    }
}

fn command() -> clap::Command {
    let flags = settings::TOPICS.iter().flat_map(|topic| {
        topic.settings.iter().filter_map(|setting| {
            let flag = clap::Arg::new(setting.name).long(setting.flag()?).help(setting.help);
            let flag = flag.value_name("VALUE").value_parser(clap::value_parser!(OsString));
            Some(flag.help_heading(topic.title))
        })
    });
    Cli::command().args(flags).args_override_self(true)
}

fn parse(argv: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
    command().try_get_matches_from(argv)
}

fn values(flags: Option<&ArgMatches>) -> Values {
    let mut values = Values::from_variables(std::env::vars_os());
    for setting in settings::all() {
        // A setting without a flag gives an error here.
        if let Some(Ok(Some(value))) = flags.map(|it| it.try_get_one::<OsString>(setting.name)) {
            values.set_flag(setting, value.clone());
        }
    }
    values
}

/// The flags of this container's slotinit. Under `init: true`, they follow Docker's own init.
fn flags_of_init() -> Option<ArgMatches> {
    let line = std::fs::read("/proc/1/cmdline").ok()?;
    let words = line.split(|byte| *byte == 0).skip_while(|word| !word.ends_with(b"slotinit"));
    parse(words.map(|word| std::ffi::OsStr::from_bytes(word).into()).collect()).ok()
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T, FatalError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(FatalError::internal("start the runtime"))?;
    let done = runtime.block_on(work);
    // A thread that hangs on the disk must not hold up the exit.
    runtime.shutdown_background();
    Ok(done)
}

impl Operator {
    #[inline(never)] // As for `Launch::supervised`.
    fn run(self) -> Result<u8, FatalError> {
        // An init keeps them until it takes them over.
        if !matches!(self, Self::Wait { .. }) {
            process::release_signals();
        }
        let (action, Consent { yes }) = match self {
            Self::Wait { targets, timeout, command } => {
                let mut values = values(None);
                let setting = settings::all().find(|setting| setting.name == "WAIT_TIMEOUT");
                setting
                    .zip(timeout)
                    .into_iter()
                    .for_each(|(setting, time)| values.set_flag(setting, time));
                return run::wait(&targets, command, &values);
            }
            Self::New(wishes) => return Ok(say(stack::new(&wishes)?.trim_end())),
            Self::Check { file } => {
                let findings = stack::check(&file)?;
                say(&findings.to_string());
                return Ok(findings.has_mistake().into());
            }
            Self::Image(options) => return image::run(&options).map(|()| 0),
            Self::Completions { shell } => return Ok(say(&shell.script(command()))),
            Self::Doctor => {
                let findings = block_on(doctor::examine(&values(flags_of_init().as_ref())))?;
                say(findings.to_string().trim_end());
                return Ok(u8::from(findings.faults > 0));
            }
            Self::Ca => {
                let values = values(flags_of_init().as_ref());
                let settings = config::Cluster::read(&values, &config::host_name()?)?;
                let secrets = Secrets::read(&settings.secret_file)?;
                return Ok(say(tls::trusted(&secrets, &settings.name).trim_end()));
            }
            Self::ReadAside { name, command } => {
                let setup: ReadingSetup = match local::ask(&Request::ReadingSetup)? {
                    SetupReply::Setup(setup) => setup,
                    SetupReply::Refused(why) => return Err(FatalError::Refused(why)),
                };
                let ended = setup.read(name.as_deref(), command);
                return ended.map_err(|error| FatalError::Refused(error.to_string()));
            }
            Self::Install { dir } => return install::run(&dir).map(|done| say(&done)),
            // Docker gives a meaning only to 0 and 1.
            Self::Health => {
                return relay(&Request::Health)
                    .map_err(|failure| FatalError::Refused(failure.to_string()));
            }
            Self::Status(options) => return status::run(&options),
            Self::Events { json } => return events::run(json).map(|text| say(&text)),
            Self::Backup(backup) => return backup.run(&values(flags_of_init().as_ref())),
            Self::Restore(restore) => return restore.run(),
            Self::Bootstrap(consent) => (Action::Bootstrap, consent),
            Self::Recover { without, consent } => (Action::Recover { without }, consent),
            Self::Handover { name } => (Action::Handover { name }, Consent { yes: true }),
            Self::Adopt(consent) => (Action::Adopt, consent),
            Self::Discard(consent) => (Action::Discard, consent),
            Self::Forget { name, consent } => (Action::Forget { name }, consent),
            Self::Prune(consent) => (Action::Prune, consent),
            Self::Upgrade { undo, consent } => (Action::Upgrade { undo }, consent),
        };
        relay(&Request::Command(commands::Command { action, yes }))
    }
}

fn relay(request: &Request) -> Result<u8, FatalError> {
    match local::ask(request)? {
        Reply::Done(text) | Reply::Progress(text) => Ok(say(&text)),
        Reply::Refused(text) => Err(FatalError::Refused(text)),
    }
}

/// A reader that has gone, such as `head`, is no failure.
fn say(text: &str) -> u8 {
    let _ = writeln!(std::io::stdout(), "{text}");
    0
}

pub fn complain(failure: &FatalError) {
    if logger::has_started() {
        log::error!("{failure}");
    } else {
        let text = failure.to_string();
        let _ = writeln!(
            std::io::stderr(),
            "slotinit: {}",
            text.trim_start_matches("error: ").trim_end()
        );
    }
}
