//! How mariadbd is called: the user's options, then ours, and the private files that they name.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{AccessFlags, access};

use super::accounts;
use super::options::{self, Options};
use super::sql::{self, Session};
use crate::decide::SeatId;
use crate::drivers::private::Private;
use crate::drivers::{Context, Launch, series, tls};
use crate::failure::Failure;
use crate::random;
use crate::volume::{SeatDir, Version, files};

const PROVIDERS: &[&str] =
    &["/usr/lib/galera/libgalera_smm.so", "/usr/lib64/galera-4/libgalera_smm.so"];
/// Debian's own file binds the server to loopback, where no other container could reach it.
const STOCK_CONFIG: &str = "/etc/mysql/mariadb.conf.d/50-server.cnf";
/// The local account for the agent and for state transfers. Its password is new in each task.
const ACCOUNT: &str = "slotinit";

pub(super) struct Server {
    pub context: Context,
    pub version: Version,
    pub socket: PathBuf,
    pub user_init_file: Option<String>,
    private: Private,
    password: String,
    /// The option that names our config file, which must come first.
    defaults: OsString,
    user_args: Vec<OsString>,
    provider: String,
    provider_options: String,
    /// Nothing outside the volume takes temporary files.
    needs_scratch: bool,
}

impl Server {
    pub async fn prepare(context: Context) -> Result<Self, Failure> {
        let private = Private::new(context.owner())?;
        let (defaults_args, user_args): (Vec<OsString>, Vec<OsString>) =
            context.argv[1..].iter().cloned().partition(|arg| defaults_option(arg).is_some());
        let (flag, include) = defaults_args
            .last()
            .and_then(|arg| defaults_option(arg))
            .unwrap_or(("--defaults-extra-file=", None));
        let mut server = Self {
            version: [0, 0],
            socket: private.join("mysqld.sock"),
            user_init_file: None,
            // With a sign of each kind, it passes a password check plugin.
            password: format!("Aa1-{}", random::text()),
            defaults: joined(flag, private.join("my.cnf")),
            user_args,
            provider: String::new(),
            provider_options: String::new(),
            needs_scratch: false,
            private,
            context,
        };
        let include = include.map(|path| match fs::File::open(path) {
            Ok(_) => Ok(format!("!include {path}\n")),
            Err(error) => {
                Err(Failure::Settings(format!("cannot read the config file {path}: {error}")))
            }
        });
        let include = include.transpose()?.unwrap_or_default();
        let unwritable = || Failure::internal("write the engine's config");
        server.private.write("my.cnf", &include).map_err(unwritable())?;
        server.read_options().await?;
        server.write_files(&include).map_err(unwritable())?;
        Ok(server)
    }

    async fn read_options(&mut self) -> Result<(), Failure> {
        let mut print = self.tool("my_print_defaults");
        print.arg(&self.defaults).arg("--mysqld");
        let from_files = self.ask(print).await?;
        let from_args: Vec<_> = self.user_args.iter().map(|arg| arg.to_string_lossy()).collect();
        let in_files = from_files.lines().filter(|line| line.starts_with("--"));
        let given = Options::parse(in_files.chain(from_args.iter().map(AsRef::as_ref)));
        for warning in given.check(&self.context.volume).map_err(Failure::Settings)? {
            tracing::warn!("{warning}");
        }

        // A mistyped option must fail here: on a seat, it can cost a full copy.
        let mut help = self.command();
        help.arg(joined("--datadir=", &*self.private)).args([
            "--disable-log-error",
            "--verbose",
            "--help",
        ]);
        let help = self.ask(help).await?;
        let value = |name: &str| {
            let value =
                help.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            value.map(str::trim).filter(|value| !["", "(No default value)"].contains(value))
        };
        self.version = (help.split_once(" Ver ").and_then(|(_, rest)| series(rest)))
            .ok_or_else(|| Failure::CannotRun("mariadbd does not say its version".into()))?;
        self.user_init_file = value("init-file").map(str::to_owned);
        self.provider_options = value("wsrep-provider-options").unwrap_or_default().to_owned();
        options::check_provider(&self.provider_options).map_err(Failure::Settings)?;
        let named = given.values("wsrep-provider").pop();
        let provider =
            named.or_else(|| PROVIDERS.iter().copied().find(|path| Path::new(path).exists()));
        self.provider = provider.map(str::to_owned).ok_or_else(|| {
            Failure::Settings("this image has no Galera library. Install galera-4, or name it with --wsrep-provider".into())
        })?;
        if let Some(socket) =
            value("socket").map(PathBuf::from).filter(|socket| self.can_make(socket))
        {
            self.socket = socket;
        }
        let temporary = value("tmpdir").unwrap_or("/tmp");
        self.needs_scratch =
            temporary.split(':').any(|folder| access(folder, AccessFlags::W_OK).is_err());
        let stock = fs::read_to_string(STOCK_CONFIG).unwrap_or_default();
        if given.values("bind-address") == ["127.0.0.1"]
            && stock.lines().any(|line| line.starts_with("bind-address"))
        {
            self.user_args.push("--bind-address=*".into());
        }
        Ok(())
    }

    fn write_files(&self, include: &str) -> io::Result<()> {
        tls::derive(&self.context.secrets, None).write(&self.private)?;
        let (private, password) = (self.private.display(), &self.password);
        self.private.write(
            "my.cnf",
            &format!(
                "{include}[mariadbd]\nwsrep_sst_auth={ACCOUNT}:{password}\n\
             [sst]\nencrypt=4\ntkey={private}/key.pem\ntcert={private}/cert.pem\n\
             tca={private}/ca.pem\nsst-syslog=-1\n"
            ),
        )?;
        self.private
            .write("client.cnf", &format!("[client]\nuser={ACCOUNT}\npassword={password}\n"))?;
        self.private.write("transfer.bash", include_str!("transfer.bash"))?;
        // mariadbd runs this before it takes a connection. None of it replicates.
        self.private.write("start.sql", &format!(
            "SET GLOBAL wsrep_reject_queries=ALL;\n\
             SET SESSION wsrep_on=OFF, sql_log_bin=0;\n\
             CREATE OR REPLACE USER {ACCOUNT}@localhost IDENTIFIED BY '{password}' PASSWORD EXPIRE NEVER;\n\
             GRANT ALL ON *.* TO {ACCOUNT}@localhost WITH GRANT OPTION;\n"
        ))
    }

    pub fn own_session(&self) -> Session {
        Session::new(&self.socket, ACCOUNT, Some(&self.password), sql::MEMBER_SETUP)
    }

    /// A member of the cluster, with its clients shut out.
    pub fn member(&self, seat: &SeatDir, launch: &Launch) -> io::Result<Command> {
        // A socket that a killed server left would make the next one wait for it.
        files::remove(&self.socket)?;
        let private = self.private.display();
        let host = |address: std::net::IpAddr| {
            if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
        };
        let mut command = self.replicating(seat);
        if std::env::var_os("BASH_ENV").is_none() {
            command.env("BASH_ENV", self.private.join("transfer.bash"));
        }
        command.args([
            // Galera refuses a member of another name, so two epochs never merge.
            format!("--wsrep-cluster-name=slotinit-{}", launch.epoch),
            format!("--wsrep-node-name={}", node_name(&launch.name, launch.seat)),
            format!("--wsrep-node-address={}", host(launch.address)),
            "--wsrep-sst-receive-address=AUTO".into(),
            format!("--init-file={private}/start.sql"),
            // With this plugin on, the provider's options cannot be set, and so no engine evicted.
            "--loose-plugin-wsrep-provider=OFF".into(),
            format!(
                "--wsrep-provider-options={};pc.recovery=false;socket.ssl=yes;socket.ssl_key={private}/key.pem;\
                 socket.ssl_cert={private}/cert.pem;socket.ssl_ca={private}/ca.pem",
                self.provider_options.trim_end_matches([';', ' '])
            ).replacen("=;", "=", 1),
        ]);
        if let Some((origin, position)) = &launch.position {
            command.arg(format!("--wsrep-start-position={origin}:{position}"));
        }
        let Some(peers) = &launch.join else {
            command.args([
                "--wsrep-cluster-address=gcomm://",
                "--wsrep-new-cluster",
                "--wsrep-sst-donor=",
            ]);
            return Ok(command);
        };
        assert!(!peers.is_empty(), "an empty list of members would found a cluster");
        let addresses: Vec<String> = peers.iter().map(|peer| host(peer.address)).collect();
        // An older engine cannot read a newer one's copy.
        let donors = peers.iter().filter(|peer| peer.version <= self.version);
        let donors: Vec<String> = donors.map(|peer| node_name(&peer.name, peer.seat)).collect();
        if donors.is_empty() {
            return Err(io::Error::other(
                "every live member runs a newer MariaDB. Update this task's image",
            ));
        }
        command.arg(format!("--wsrep-cluster-address=gcomm://{}", addresses.join(",")));
        command.arg(format!("--wsrep-sst-donor={}", donors.join(",")));
        Ok(command)
    }

    pub fn replicating(&self, seat: &SeatDir) -> Command {
        let mut command = self.on(seat);
        command
            .args(["--wsrep-on=ON", "--binlog-format=ROW", "--wsrep-sst-method=mariabackup"])
            .arg(joined("--wsrep-provider=", &self.provider));
        command
    }

    /// mariadbd on a seat's data.
    pub fn on(&self, seat: &SeatDir) -> Command {
        let mut command = self.command();
        self.place(&mut command, seat);
        command
            .arg(joined("--socket=", &self.socket))
            .arg(joined("--pid-file=", self.private.join("mariadbd.pid")));
        command
    }

    /// The installer is a shell script that splits its arguments again, so some cannot pass.
    pub fn installer(&self, seat: &SeatDir) -> Command {
        let whole = |arg: &&OsString| !arg.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
        let mut command = self.tool("mariadb-install-db");
        command.arg(&self.defaults).args(self.user_args.iter().filter(whole));
        self.place(&mut command, seat);
        command
    }

    /// A client program that logs in with slotinit's account.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.tool(program);
        command
            .arg(joined("--defaults-file=", self.private.join("client.cnf")))
            .arg(joined("--socket=", &self.socket));
        command
    }

    pub async fn finish(&self, command: Command, seat: &SeatDir) -> Result<(), String> {
        let program = command.get_program().to_string_lossy().into_owned();
        self.context.finish(&program, command, seat).await
    }

    fn place(&self, command: &mut Command, seat: &SeatDir) {
        command.arg(joined("--datadir=", seat.data()));
        if self.needs_scratch {
            command.arg(joined("--tmpdir=", seat.scratch())).env("TMPDIR", seat.scratch());
        }
    }

    fn command(&self) -> Command {
        let mut command = self.tool(&self.context.argv[0]);
        command.arg(&self.defaults).args(&self.user_args);
        command
    }

    fn tool(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        accounts::hide_passwords(command.stdin(Stdio::null()));
        command
    }

    async fn ask(&self, command: Command) -> Result<String, Failure> {
        let (exit, output) =
            self.context.supervisor.capture(command, &self.context.spawn(None)).await?;
        if exit.success() {
            return Ok(output);
        }
        Err(Failure::Settings(format!(
            "mariadbd rejects its options: {}. Mend the command or the config file",
            errors(&output)
        )))
    }

    /// Whether the engine can make this file, after its folder has been given to it.
    fn can_make(&self, path: &Path) -> bool {
        // On the volume, several tasks would share one socket.
        let fit =
            |folder: &&Path| folder.is_absolute() && !folder.starts_with(&self.context.volume);
        let Some(folder) = path.parent().filter(fit) else {
            return false;
        };
        let shared = fs::create_dir_all(folder)
            .and_then(|()| folder.metadata())
            .is_ok_and(|meta| meta.mode() & 0o002 != 0);
        (shared || files::give(folder, self.context.owner()).is_ok())
            && access(folder, AccessFlags::W_OK).is_ok()
    }
}

/// The lines of mariadbd's output that say what went wrong, without the values that it quotes.
pub(super) fn errors(output: &str) -> String {
    let is_error =
        |line: &&str| line.to_ascii_lowercase().contains("error") && !line.contains("Aborting");
    let head = output.split(" Ver ").next().unwrap_or_default();
    let marked = output.lines().filter(|line| line.contains("[ERROR]")).filter(is_error);
    let mut lines: Vec<&str> = marked.take(3).collect();
    if lines.is_empty() {
        lines.extend(head.lines().take(3));
    }
    let brief = |line: &&str| {
        let line = line.split_once("[ERROR] ").map_or(*line, |(_, rest)| rest);
        line.split_once('=')
            .filter(|_| line.contains("unknown variable"))
            .map_or(line.to_owned(), |(name, _)| format!("{name}'"))
    };
    lines.iter().map(brief).collect::<Vec<_>>().join("; ")
}

/// Galera cuts a name at 31 bytes. The seat's id tells whose engine a member of the view is.
fn node_name(name: &str, seat: SeatId) -> String {
    format!("{name:.14}.{seat}")
}

/// The flag that our own file needs in its place, and the user's file to include there.
fn defaults_option(arg: &OsStr) -> Option<(&'static str, Option<&str>)> {
    let arg = arg.to_str()?;
    let flags = ["--defaults-file=", "--defaults-extra-file="];
    let named = flags.into_iter().find_map(|flag| Some((flag, Some(arg.strip_prefix(flag)?))));
    named.or((arg == "--no-defaults").then_some((flags[0], None)))
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].join(OsStr::new(""))
}
