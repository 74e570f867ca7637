//! `slotinit -- COMMAND`: a plain init, the only copy of a program, or a member of a cluster.

use std::ffi::OsString;

use clap::{ArgAction, Args};
use log::Level;

use crate::api::page::Page;
use crate::config::companions::HookConfig;
use crate::config::secret::Secrets;
use crate::config::table::Values;
use crate::config::target::Target;
use crate::config::{self, Basics, Cluster};
use crate::engines::{Context, Kind, Mode};
use crate::error::FatalError;
use crate::hooks::HookRunner;
use crate::logger;
use crate::process::{
    Exit, Signal, SignalPolicy, Supervisor, UnknownSignal, User, capabilities, init,
};
use crate::runtime::{TaskContext, member, plain, retired, single};
use crate::tls::Tls;

#[derive(Args, Default)]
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

impl Options {
    pub fn of(command: Vec<OsString>) -> Self {
        Self { command, ..Self::default() }
    }
}

#[derive(Debug, thiserror::Error)]
enum BadRewrite {
    #[error("use FROM:TO, such as 15:3")]
    NoPair,
    #[error(transparent)]
    Signal(#[from] UnknownSignal),
}

fn rewrite(text: &str) -> Result<(Signal, Signal), BadRewrite> {
    let (from, to) = text.split_once(':').ok_or(BadRewrite::NoPair)?;
    Ok((from.parse()?, to.parse()?))
}

/// What every way to run a command has.
struct Launch<'a> {
    values: &'a Values,
    basics: Basics,
    companions: HookConfig,
    signals: SignalPolicy,
}

pub fn run(options: Options, values: &Values) -> Result<u8, FatalError> {
    start_log(values, options.verbose > 0)?;
    let values = &values.own();
    let mode = Mode::read(values)?;
    mode.refuse_idle_settings(values)?;
    if options.command.is_empty()
        && !matches!(mode, Mode::Member(Kind::Recipe(_)) | Mode::Retired(_))
    {
        return Err(FatalError::Usage(
            "there is no command to run. Use `slotinit -- COMMAND`, or see --help".into(),
        ));
    }
    launch(options, mode, values, HookConfig::read(values)?)
}

/// `slotinit wait`. With a command, it is the same as `SLOTINIT_WAIT_FOR`.
pub fn wait(targets: &[String], command: Vec<OsString>, values: &Values) -> Result<u8, FatalError> {
    start_log(values, false)?;
    let targets =
        Target::parse_all(targets).map_err(|error| FatalError::Usage(error.to_string()))?;
    let values = &values.own();
    let mut companions = HookConfig::read(values)?;
    if command.is_empty() {
        let companions =
            HookConfig { targets, wait_timeout: companions.wait_timeout, ..HookConfig::default() };
        return launch(Options::default(), Mode::Plain, &Values::default(), companions);
    }
    companions.targets.extend(targets);
    launch(Options::of(command), Mode::read(values)?, values, companions)
}

fn start_log(values: &Values, verbose: bool) -> Result<(), FatalError> {
    let level = if verbose { Level::Debug } else { config::log_level(values)? };
    logger::start(level, config::log_format(values)?);
    values.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(())
}

fn launch(
    options: Options,
    mode: Mode,
    values: &Values,
    companions: HookConfig,
) -> Result<u8, FatalError> {
    let basics = Basics::read(values)?;
    if matches!(basics.user, Some(Some(_))) && !matches!(mode, Mode::Member(_)) {
        capabilities::need(capabilities::TO_RUN_AS_ANOTHER)
            .map_err(|error| FatalError::Settings(error.to_string()))?;
    }
    let group = options.group || std::env::var_os("TINI_KILL_PROCESS_GROUP").is_some();
    let signals = SignalPolicy {
        group: group && !options.single_child,
        rewrites: options.rewrite,
        parent_death: options.parent_death,
        rewrites_stop: false,
    };
    let launch = Launch { values, basics, companions, signals };
    let Exit(status) = match mode {
        Mode::Plain if launch.companions.is_empty() => launch.plainly(&options.command),
        Mode::Plain => launch.accompanied(&options.command),
        Mode::Retired(words) => launch.supervised(async |task| Ok(retired::run(words, task).await)),
        Mode::Single => launch.only_copy(options.command),
        Mode::Member(kind) => match (kind.profile().command)(&options.command) {
            Some(argv) if (kind.profile().is_query)(&argv) => launch.plainly(&argv),
            Some(argv) => launch.member(kind, argv),
            None if config::in_service(values) => Err(FatalError::Settings(format!(
                "the {} driver cannot guard the command {:?}. Give the engine itself, or only its \
                 arguments, as the service's command",
                kind.profile().name,
                options.command[0]
            ))),
            None => launch.plainly(&options.command),
        },
    }?;
    Ok(if options.expected.contains(&status) { 0 } else { status })
}

impl Launch<'_> {
    fn plainly(self, argv: &[OsString]) -> Result<Exit, FatalError> {
        init::run(argv, &self.signals, self.basics.user.flatten(), self.basics.stop_timeout)
    }

    fn accompanied(mut self, argv: &[OsString]) -> Result<Exit, FatalError> {
        self.signals.rewrites_stop = true;
        let port = config::port(self.values)?;
        self.supervised(async |task| plain::run(argv, port, task).await)
    }

    fn only_copy(mut self, argv: Vec<OsString>) -> Result<Exit, FatalError> {
        let settings = Cluster::read_single(self.values, &config::host_name()?)?;
        let volume = settings.volume_or(None);
        let ready = self.values.get_line("READY", Target::parse)?;
        let backups = super::backup::settings(self.values, &settings.name, &volume)?;
        let page = Page::new(self.values, &settings, None)?;
        self.signals.rewrites_stop = true;
        self.supervised(async |task| {
            single::run(single::Setup { argv, settings, volume, ready, backups, page }, task).await
        })
    }

    fn member(mut self, kind: Kind, argv: Vec<OsString>) -> Result<Exit, FatalError> {
        let profile = kind.profile();
        let mut settings = Cluster::read(self.values, &config::host_name()?)?;
        profile.complete(&mut settings);
        let secrets = Secrets::read(&settings.secret_file)?;
        let is_root = nix::unistd::Uid::effective().is_root();
        if let Some(user) = profile.user
            && self.basics.user.is_none()
            && is_root
        {
            let user = User::switch_to(user);
            self.basics.user =
                Some(user.map_err(|why| FatalError::Settings(format!("{why}, in SLOTINIT_USER")))?);
        }
        if matches!(self.basics.user, Some(Some(_))) {
            capabilities::need(capabilities::TO_KEEP_A_VOLUME)
                .map_err(|error| FatalError::Settings(error.to_string()))?;
        }
        let volume = settings.volume_or(Some(profile.volume));
        let cluster = settings.name.clone();
        let backups = super::backup::settings(self.values, &cluster, &volume)?;
        let has_backups = backups.as_ref().is_some_and(|backups| backups.own.is_some());
        let tls = Tls::new(self.values, &settings, &secrets)?;
        let is_witness = settings.policy.is_witness;
        let setup = member::Setup {
            page: Page::new(self.values, &settings, Some(&tls))?,
            backups,
            driver: profile.name,
            fingerprint: config::fingerprint(&argv, &volume, &secrets),
            settings,
            secrets: secrets.clone(),
            volume: volume.clone(),
            layout: profile.layout(),
        };
        self.supervised(async |task| {
            let supervisor = task.supervisor.clone();
            let user = task.user.clone();
            let context = Context {
                argv,
                cluster,
                volume,
                supervisor,
                user,
                secrets,
                has_backups,
                is_witness,
                tls,
            };
            let driver = tokio::select! {
                biased;
                () = task.supervisor.stop_requested() => return Ok(Exit(0)),
                driver = kind.prepare(context) => driver?,
            };
            member::run(setup, driver, task).await
        })
    }

    // Inlined, its work would take stack pages from every start of the plain init.
    #[inline(never)]
    fn supervised(
        self,
        work: impl AsyncFnOnce(&TaskContext) -> Result<Exit, FatalError>,
    ) -> Result<Exit, FatalError> {
        super::block_on(async {
            let supervisor = Supervisor::start(self.signals)
                .map_err(FatalError::internal("take over signals"))?;
            let user = self.basics.user.flatten();
            let stop_timeout = self.basics.stop_timeout;
            let hooks = HookRunner::new(&supervisor, user.clone(), self.companions, stop_timeout);
            let task = TaskContext { supervisor, hooks, user, stop_timeout };
            let ended = work(&task).await;
            task.hooks.finish().await;
            ended
        })?
    }
}
