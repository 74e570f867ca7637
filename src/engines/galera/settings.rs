//! What the user asks of mariadbd, in config files and on the command line. The server itself says what
//! it has understood, and all is checked before any data is opened.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::config::{Config, Sources};
use super::options::{self, ALLOW_UNSAFE, Environment, Options, Remark, plain_name};
use super::server::{errors, joined, tool};
use crate::engines::support::private::Private;
use crate::engines::support::{Context, series, variables};
use crate::error::FatalError;
use crate::storage::{Version, mount};

const PROVIDERS: &[&str] =
    &["/usr/lib/galera/libgalera_smm.so", "/usr/lib64/galera-4/libgalera_smm.so"];
/// The first that can refuse a write which it would not replicate.
const OLDEST: Version = [10, 6];
/// Writes stop for this long when a member dies, and twice as long while an engine is evicted.
/// Galera's own default is 5 s.
const QUICK_SUSPICION: &str = "evs.suspect_timeout=PT3S";
/// Commits wait while the group admits a joiner, which can miss a message while it still connects.
/// Galera's own default sends that again only after 1 s.
const QUICK_RESEND: &str = "evs.join_retrans_period=PT0.25S";
/// In the private folder: all config files as one.
pub(super) const FILE: &str = "my.cnf";

pub(super) struct Settings {
    pub config: Vec<u8>,
    /// The user's arguments, and then those that overrule some options.
    pub arguments: Vec<OsString>,
    pub member_arguments: Vec<String>,
    pub allows_unsafe: bool,
    /// The backups need a binary log, and the user keeps none.
    pub owns_binlog: bool,
    pub version: Version,
    pub port: u16,
    /// The user's options give the clients a certificate, or turn their TLS off.
    pub has_own_tls: bool,
    pub provider: String,
    pub provider_options: String,
    pub init_file: Option<String>,
    pub socket: Option<PathBuf>,
    pub temporary_folders: String,
}

struct OptionReader<'a> {
    context: &'a Context,
    config: &'a Config,
    arguments: &'a [OsString],
}

impl Settings {
    pub async fn read(context: &Context, private: &Private) -> Result<Self, FatalError> {
        let mut sources = Sources::Usual { extra: None };
        let mut arguments = Vec::new();
        for argument in &context.argv[1..] {
            match Sources::parse(&argument.to_string_lossy()) {
                Some(named) => sources = named,
                None => arguments.push(argument.clone()),
            }
        }
        let home = context.user.as_ref().map(|user| user.home.clone().into());
        let home: PathBuf = home.or(std::env::var_os("HOME").map(Into::into)).unwrap_or_default();
        // The home is the volume in the official image, and a hung volume must not hang this thread.
        let config = tokio::task::spawn_blocking(move || Config::read(sources, &home)).await;
        let mut config = config.expect("it does not panic")?;
        private
            .write(FILE, config.text())
            .map_err(FatalError::internal("write the engine's config"))?;
        let defaults = joined("--defaults-file=", private.join(FILE));
        let reader = OptionReader { context, config: &config, arguments: &arguments };

        let given = reader.options(&defaults).await?;
        let allows_unsafe = variables::flag(ALLOW_UNSAFE)? == Some(true);
        let vanishes = |path: &Path| mount::examine(path, None).vanishes.is_some();
        let verdict =
            given.check(&Environment { volume: &context.volume, allows_unsafe, vanishes });
        let verdict = verdict.map_err(|refusal| FatalError::Settings(reader.placed(&refusal)))?;
        verdict.remarks.iter().for_each(|remark| log::warn!("{}", reader.placed(remark)));

        // A mistyped option must fail here: on a seat, it can cost a full copy.
        let mut help = tool(&context.argv[0]);
        help.arg(&defaults).args(&arguments).args(&verdict.arguments);
        help.arg(joined("--datadir=", &**private)).args([
            "--disable-log-error",
            "--verbose",
            "--help",
        ]);
        let help = reader.ask(help).await?;
        let value = |name: &str| {
            let value =
                help.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            let value = value.map(str::trim).filter(|it| !["", "(No default value)"].contains(it));
            value.map(str::to_owned)
        };
        let mut provider_options = value("wsrep-provider-options").unwrap_or_default();
        options::check_provider(&provider_options)
            .map_err(|refusal| FatalError::Settings(reader.placed(&refusal)))?;
        if !provider_options.contains("evs.join_retrans_period") {
            provider_options = format!("{QUICK_RESEND};{provider_options}");
        }
        // Galera refuses a time-out that is too short for either period.
        let related = ["evs.suspect_timeout", "evs.keepalive_period", "evs.inactive_check_period"];
        if !related.iter().any(|name| provider_options.contains(name)) {
            provider_options = format!("{QUICK_SUSPICION};{provider_options}");
        }
        // The tool that puts a full copy in place does not let the last value win.
        for name in &verdict.dropped {
            config.remove(name);
            arguments = options::without(name, arguments);
        }
        arguments.extend(verdict.arguments.into_iter().map(OsString::from));
        Ok(Self {
            config: config.text(),
            arguments,
            member_arguments: given.for_members(allows_unsafe),
            allows_unsafe,
            owns_binlog: context.has_backups && !given.keeps_binlog(),
            version: version(&help)?,
            port: value("port").and_then(|port| port.parse().ok()).unwrap_or(3306),
            has_own_tls: given.has_own_tls(),
            provider: provider(&given)?,
            provider_options,
            init_file: value("init-file"),
            socket: value("socket").map(PathBuf::from),
            temporary_folders: value("tmpdir").unwrap_or("/tmp".into()),
        })
    }
}

impl OptionReader<'_> {
    async fn options(&self, defaults: &OsString) -> Result<Options, FatalError> {
        let from_args: Vec<_> = self.arguments.iter().map(|arg| arg.to_string_lossy()).collect();
        let suffix = from_args.iter().find(|arg| arg.starts_with("--defaults-group-suffix="));
        let mut print = tool("my_print_defaults");
        print.arg(defaults).args(suffix.map(|suffix| &**suffix)).arg("--mysqld");
        let from_files = self.ask(print).await?;
        let in_files = from_files.lines().filter(|line| line.starts_with("--"));
        Ok(Options::parse(in_files.chain(from_args.iter().map(AsRef::as_ref))))
    }

    async fn ask(&self, command: Command) -> Result<String, FatalError> {
        let Context { supervisor, .. } = self.context;
        let (exit, output) = supervisor.capture(command, &self.context.spawn(None)).await?;
        if exit.success() {
            return Ok(output);
        }
        let errors = errors(&output);
        // The server quotes the option that it stumbles over.
        let mut quoted = errors.split('\'').map(|word| plain_name(word.trim_start_matches('-')).0);
        let name = quoted.find(|name| self.config.place_of(name).is_some()).unwrap_or_default();
        let text = format!("mariadbd rejects its options: {errors}. Mend or remove that option");
        Err(FatalError::Settings(self.placed(&Remark { name, text })))
    }

    /// The remark, after the place of its option. The command line wins over the files.
    fn placed(&self, Remark { name, text }: &Remark) -> String {
        let arguments: Vec<_> = self.arguments.iter().map(|arg| arg.to_string_lossy()).collect();
        let is_argument = Options::parse(arguments.iter().map(AsRef::as_ref)).value(name).is_some();
        match self.config.place_of(name) {
            Some(place) if !is_argument => format!("{place}: {text}"),
            _ => format!("the service's command: {text}"),
        }
    }
}

fn version(help: &str) -> Result<Version, FatalError> {
    match help.split_once(" Ver ").and_then(|(_, rest)| series(rest)) {
        Some(version) if version >= OLDEST => Ok(version),
        Some([major, minor]) => Err(FatalError::Settings(format!(
            "MariaDB {major}.{minor} acknowledges writes that it does not replicate. Use 10.6 or later"
        ))),
        None => Err(FatalError::CannotRun("mariadbd does not say its version".into())),
    }
}

fn provider(given: &Options) -> Result<String, FatalError> {
    let usual = || PROVIDERS.iter().copied().find(|path| Path::new(path).exists());
    given.value("wsrep-provider").or_else(usual).map(str::to_owned).ok_or_else(|| {
        FatalError::Settings(
            "this image has no Galera library. Install galera-4, or name it with --wsrep-provider"
                .into(),
        )
    })
}
