//! `slotinit -- COMMAND`: a plain init, or a member of a cluster.

use std::ffi::OsString;

use clap::{ArgAction, Args};
use tracing::Level;

use crate::agent::host::{self, Setup};
use crate::drivers::{Context, KINDS, Kind};
use crate::failure::Failure;
use crate::log;
use crate::process::{Exit, Relay, Signal, Supervisor, User, init};
use crate::settings::secret::Secrets;
use crate::settings::table::Values;
use crate::settings::{self, Basics, Cluster};
use crate::volume::Store;

#[derive(Args)]
#[command(next_help_heading = "Options of tini and dumb-init")]
pub struct Options {
    /// Signal the command's whole process group
    #[arg(short = 'g')]
    group: bool,
    /// Signal only the command itself, which is the default
    #[arg(short = 'c', long)]
    single_child: bool,
    /// Be a subreaper, which slotinit always is
    #[arg(short = 's')]
    subreaper: bool,
    /// Exit with 0 if the command ends with this status
    #[arg(short = 'e', value_name = "STATUS")]
    expected: Vec<u8>,
    /// Get this signal when the parent process dies
    #[arg(short = 'p', value_name = "SIGNAL")]
    parent_death: Option<Signal>,
    /// Pass signal FROM on as TO. 0 drops it
    #[arg(short, long, value_name = "FROM:TO", value_parser = rewrite)]
    rewrite: Vec<(Signal, Signal)>,
    /// Log more
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    #[arg(short = 'w', hide = true)]
    warn_on_reap: bool,
    #[arg(trailing_var_arg = true, hide = true)]
    command: Vec<OsString>,
}

fn rewrite(text: &str) -> Result<(Signal, Signal), String> {
    let (from, to) = text.split_once(':').ok_or("use FROM:TO, such as 15:3")?;
    Ok((from.parse()?, to.parse()?))
}

pub fn run(options: Options, values: &Values) -> Result<u8, Failure> {
    let level = if options.verbose > 0 { Level::DEBUG } else { settings::log_level(values)? };
    log::start(level, settings::log_format(values)?);
    values.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if options.command.is_empty() {
        return Err(Failure::Usage(
            "there is no command to run. Use `slotinit -- COMMAND`, or see --help".into(),
        ));
    }
    let basics = Basics::read(values)?;
    let group = options.group || std::env::var_os("TINI_KILL_PROCESS_GROUP").is_some();
    let relay = Relay {
        group: group && !options.single_child,
        rewrites: options.rewrite,
        parent_death: options.parent_death,
    };
    let plainly = |argv: &[OsString]| {
        init::run(argv, &relay, basics.user.clone().flatten(), basics.stop_timeout)
    };

    let Exit(status) = match values.choice("DRIVER", KINDS)?.flatten() {
        None => plainly(&options.command),
        Some(kind) => match (kind.profile().command)(&options.command) {
            Some(argv) if (kind.profile().is_query)(&argv) => plainly(&argv),
            Some(argv) => member(kind, argv, values, &basics, relay),
            None if settings::in_service(values) => Err(Failure::Settings(format!(
                "the {} driver cannot guard the command {:?}. Give the engine itself, or only its \
                 arguments, as the service's command",
                kind.profile().name,
                options.command[0]
            ))),
            None => plainly(&options.command),
        },
    }?;
    Ok(if options.expected.contains(&status) { 0 } else { status })
}

fn member(
    kind: Kind,
    argv: Vec<OsString>,
    values: &Values,
    basics: &Basics,
    relay: Relay,
) -> Result<Exit, Failure> {
    let profile = kind.profile();
    let host_name = nix::unistd::gethostname().map_err(Failure::internal("read the host name"))?;
    let settings = Cluster::read(values, &host_name.to_string_lossy())?;
    let secrets = Secrets::read(&settings.secret_file)?;
    let user = match &basics.user {
        Some(named) => named.clone(),
        None if nix::unistd::Uid::effective().is_root() => User::switch_to(profile.user)
            .map_err(|why| Failure::Settings(format!("{why}, in SLOTINIT_USER")))?,
        None => None,
    };
    let volume = settings.volume.clone().unwrap_or_else(|| profile.volume.into());
    let identity = (settings.identity.name.clone(), settings.identity.slot.clone());
    let store = Store::open(
        &volume,
        settings.storage,
        identity,
        user.as_ref().map(User::owner),
        profile.locate,
    )?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::internal("start the runtime"))?;
    let ended = runtime.block_on(async {
        let supervisor =
            Supervisor::start(relay).map_err(Failure::internal("take over signals"))?;
        let context = Context {
            argv,
            volume,
            supervisor: supervisor.clone(),
            user,
            secrets: secrets.clone(),
        };
        let driver = tokio::select! {
            biased;
            () = supervisor.stop_requested() => return Ok(Exit(0)),
            driver = kind.prepare(context) => driver?,
        };
        let setup = Setup {
            driver: profile.name,
            settings,
            secrets,
            store,
            stop_timeout: basics.stop_timeout,
        };
        host::run(setup, driver, &supervisor).await
    });
    // A thread that hangs on the disk must not hold up the exit.
    runtime.shutdown_background();
    ended
}
