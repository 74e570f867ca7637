//! `slotinit -- COMMAND`: a plain init, the only copy of a program, or a member of a cluster.

use std::ffi::OsString;

use clap::{ArgAction, Args};
use tracing::Level;

use crate::agent::{host, single};
use crate::drivers::{Context, Kind, MODES, Mode};
use crate::failure::Failure;
use crate::log;
use crate::process::{Exit, Relay, Signal, Supervisor, User, init};
use crate::settings::secret::Secrets;
use crate::settings::table::Values;
use crate::settings::target::Target;
use crate::settings::{self, Basics, Cluster};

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
        rewrites_stop: false,
    };
    let plainly = |argv: &[OsString]| {
        init::run(argv, &relay, basics.user.clone().flatten(), basics.stop_timeout)
    };

    let Exit(status) = match values.choice("DRIVER", MODES)?.unwrap_or(Mode::Plain) {
        Mode::Plain => plainly(&options.command),
        Mode::Single => only_copy(options.command, values, &basics, relay),
        Mode::Member(kind) => match (kind.profile().command)(&options.command) {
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
    let settings = Cluster::read(values, &host_name()?)?;
    let secrets = Secrets::read(&settings.secret_file)?;
    let user = match &basics.user {
        Some(named) => named.clone(),
        None if nix::unistd::Uid::effective().is_root() => User::switch_to(profile.user)
            .map_err(|why| Failure::Settings(format!("{why}, in SLOTINIT_USER")))?,
        None => None,
    };
    let volume = settings.volume.clone().unwrap_or_else(|| profile.volume.into());
    let setup = host::Setup {
        driver: profile.name,
        settings,
        secrets: secrets.clone(),
        volume: volume.clone(),
        layout: profile.layout(),
        owner: user.as_ref().map(User::owner),
        stop_timeout: basics.stop_timeout,
    };
    supervised(relay, async |supervisor| {
        let context = Context { argv, volume, supervisor: supervisor.clone(), user, secrets };
        let driver = tokio::select! {
            biased;
            () = supervisor.stop_requested() => return Ok(Exit(0)),
            driver = kind.prepare(context) => driver?,
        };
        host::run(setup, driver, supervisor).await
    })
}

fn only_copy(
    argv: Vec<OsString>,
    values: &Values,
    basics: &Basics,
    relay: Relay,
) -> Result<Exit, Failure> {
    let settings = Cluster::read_peerless(values, &host_name()?)?;
    let volume = settings.volume.clone().ok_or_else(|| {
        Failure::Settings(
            "SLOTINIT_VOLUME is not set. Set it to where the program's volume is mounted".into(),
        )
    })?;
    let setup = single::Setup {
        argv,
        settings,
        volume,
        user: basics.user.clone().flatten(),
        ready: values.get_line("READY", Target::parse)?,
        stop_timeout: basics.stop_timeout,
    };
    supervised(Relay { rewrites_stop: true, ..relay }, async |supervisor| {
        single::run(setup, supervisor).await
    })
}

fn supervised(
    relay: Relay,
    work: impl AsyncFnOnce(&Supervisor) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::internal("start the runtime"))?;
    let ended = runtime.block_on(async {
        work(&Supervisor::start(relay).map_err(Failure::internal("take over signals"))?).await
    });
    // A thread that hangs on the disk must not hold up the exit.
    runtime.shutdown_background();
    ended
}

fn host_name() -> Result<String, Failure> {
    let name = nix::unistd::gethostname().map_err(Failure::internal("read the host name"))?;
    Ok(name.to_string_lossy().into_owned())
}
