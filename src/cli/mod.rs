//! The command line.

mod run;
mod status;

use std::ffi::OsString;
use std::io::Write;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::agent::commands::{self, Action, Reply};
use crate::agent::local::{self, Request};
use crate::failure::Failure;
use crate::process::{self, User, indirect};
use crate::settings::table::{SETTINGS, Values};
use crate::volume::helper;

const EXAMPLES: &str = "Each setting is also a variable: --stop-timeout is SLOTINIT_STOP_TIMEOUT.

Examples:
  slotinit -- nginx -g 'daemon off;'       A plain init
  slotinit --driver galera -- mariadbd     A member of a cluster
  slotinit --driver single --volume /data --forward 8000:3000 -- gitea web
                                           One copy of a program, reached through any task
  docker exec CONTAINER slotinit status    See the cluster";

/// A container init that makes stateful programs safe on Docker Swarm
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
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
    /// Docker's health check: exits with 0 or 1
    Health,
    /// Show every member, and the reason for the current decision
    Status(status::Options),
    /// Start the cluster although seats are missing, or replace a holder that has vanished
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
    /// Set aside a free seat on this volume, whose member has gone for good
    Forget {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the data that was set aside on this volume
    Prune(Consent),
}

#[derive(Args)]
struct Consent {
    /// Go ahead. Without it, a command that can lose data only says what is at stake
    #[arg(short, long)]
    yes: bool,
}

/// Returns the exit status.
pub fn dispatch(argv: Vec<OsString>) -> Result<u8, Failure> {
    if User::is_setuid_install() {
        return Err(Failure::Usage(
            "slotinit must not be setuid or setgid. Clear those bits".into(),
        ));
    }
    match argv.first().and_then(|name| name.to_str()) {
        Some(indirect::EXEC) => return Err(indirect::exec(&argv[1..])),
        Some(helper::ROLE) => return Ok(helper::serve()),
        _ => {}
    }
    let flags = SETTINGS.iter().map(|setting| {
        let flag =
            clap::Arg::new(setting.name).long(setting.flag).help(setting.help).value_name("VALUE");
        flag.value_parser(clap::value_parser!(OsString)).help_heading("Settings")
    });
    let matches =
        match Cli::command().args(flags).args_override_self(true).try_get_matches_from(argv) {
            Ok(matches) => matches,
            Err(error) if error.use_stderr() => return Err(Failure::Usage(error.to_string())),
            Err(help) => return Ok(say(help.to_string().trim_end())),
        };
    let cli = Cli::from_arg_matches(&matches).map_err(|error| Failure::Usage(error.to_string()))?;
    if let Some(subcommand) = cli.subcommand {
        process::release_signals();
        return subcommand.run();
    }
    let mut values = Values::from_variables(std::env::vars_os());
    for setting in SETTINGS {
        if let Some(value) = matches.get_one::<OsString>(setting.name) {
            values.set_flag(setting, value.clone());
        }
    }
    run::run(cli.run, &values)
}

impl Operator {
    fn run(self) -> Result<u8, Failure> {
        let (action, Consent { yes }) = match self {
            // Docker gives a meaning only to 0 and 1.
            Self::Health => {
                return relay(&Request::Health)
                    .map_err(|failure| Failure::Refused(failure.to_string()));
            }
            Self::Status(options) => return status::run(&options),
            Self::Recover { without, consent } => (Action::Recover { without }, consent),
            Self::Handover { name } => (Action::Handover { name }, Consent { yes: true }),
            Self::Adopt(consent) => (Action::Adopt, consent),
            Self::Discard(consent) => (Action::Discard, consent),
            Self::Forget { name, consent } => (Action::Forget { name }, consent),
            Self::Prune(consent) => (Action::Prune, consent),
        };
        relay(&Request::Command(commands::Command { action, yes }))
    }
}

fn relay(request: &Request) -> Result<u8, Failure> {
    local::ask::<Reply>(request)?.map(|text| say(&text)).map_err(Failure::Refused)
}

/// A reader that has gone, such as `head`, is no failure.
fn say(text: &str) -> u8 {
    let _ = writeln!(std::io::stdout(), "{text}");
    0
}

pub fn complain(failure: &Failure) {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{failure}");
    } else {
        let text = failure.to_string();
        let _ = writeln!(
            std::io::stderr(),
            "slotinit: {}",
            text.trim_start_matches("error: ").trim_end()
        );
    }
}
