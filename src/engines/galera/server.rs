//! How mariadbd is called: the user's options, then ours, and the private files that they name.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{AccessFlags, access};

use super::settings::{self, Settings};
use super::sql::{self, Session};
use super::{accounts, healthcheck};
use crate::core::SeatId;
use crate::engines::support::private::Private;
use crate::engines::support::tls;
use crate::engines::{Context, StartSpec};
use crate::error::{EngineError, FatalError};
use crate::random;
use crate::storage::{SeatDir, files};

/// The local account for the agent and for state transfers. Its password is new in each task.
pub(super) const ACCOUNT: &str = "slotinit";

/// Each member logs the others' writes too. After a crash, InnoDB takes back each commit that the
/// log lacks.
const FOR_BACKUPS: [&str; 2] = ["--log-slave-updates=ON", "--sync-binlog=1"];
/// The binary log of a user who keeps none. slotinit deletes its files.
const OWN_BINLOG: [&str; 4] = [
    "--log-bin=slotinit-bin",
    "--max-binlog-size=64M",
    "--binlog-expire-logs-seconds=0",
    "--loose-slave-connections-needed-for-purge=0",
];

pub(super) struct Server {
    pub context: Context,
    pub settings: Settings,
    pub socket: PathBuf,
    pub private: Private,
    pub password: String,
    /// No usable folder for temporary files is outside the volume.
    needs_scratch: bool,
}

impl Server {
    pub async fn prepare(context: Context) -> Result<Self, FatalError> {
        let private = Private::new(context.owner())?;
        let settings = Settings::read(&context, &private).await?;
        let socket = settings.socket.clone().filter(|socket| can_make(&context, socket));
        let needs_scratch = settings.temporary_folders.split(':').any(|folder| {
            Path::new(folder).starts_with(&context.volume)
                || access(folder, AccessFlags::W_OK).is_err()
        });
        let server = Self {
            socket: socket.unwrap_or(private.join("mysqld.sock")),
            password: new_password(),
            needs_scratch,
            settings,
            private,
            context,
        };
        let check_account = healthcheck::prepare(&server)?;
        server
            .write_files(&check_account)
            .map_err(FatalError::internal("write the engine's config"))?;
        Ok(server)
    }

    fn write_files(&self, more_accounts: &str) -> io::Result<()> {
        let private = self.private.display();
        let password = &self.password;
        let ours = format!(
            "[mariadbd]\nwsrep_sst_auth={ACCOUNT}:{password}\n\
             [sst]\nencrypt=4\ntkey={private}/key.pem\ntcert={private}/cert.pem\n\
             tca={private}/ca.pem\nsst-syslog=-1\n"
        );
        self.private.write(settings::FILE, [&self.settings.config, ours.as_bytes()].concat())?;
        self.private
            .write("client.cnf", format!("[client]\nuser={ACCOUNT}\npassword={password}\n"))?;
        self.private.write("transfer.bash", include_str!("transfer.bash"))?;
        // mariadbd runs this before it takes a connection. None of it replicates.
        let account = self.account_statements();
        self.private.write(
            "start.sql",
            format!(
                "SET GLOBAL wsrep_reject_queries=ALL;\n\
             SET SESSION wsrep_on=OFF, sql_log_bin=0;\n\
             {account}{more_accounts}"
            ),
        )
    }

    pub fn account_statements(&self) -> String {
        format!(
            "CREATE OR REPLACE USER {ACCOUNT}@localhost IDENTIFIED BY '{}' PASSWORD EXPIRE NEVER;\n\
             GRANT ALL ON *.* TO {ACCOUNT}@localhost WITH GRANT OPTION;\n",
            self.password
        )
    }

    pub fn own_session(&self) -> Session {
        self.session(sql::MEMBER_SETUP)
    }

    pub fn session(&self, setup: &str) -> Session {
        Session::new(&self.socket, ACCOUNT, Some(&self.password), setup)
    }

    /// Writes the group's keys, and returns the provider's options that no user may change.
    pub fn group_options(&self, spec: &StartSpec) -> Result<String, EngineError> {
        let Context { secrets, cluster, .. } = &self.context;
        tls::derive_for(secrets, cluster, &spec.history, None).write(&self.private)?;
        let private = self.private.display();
        Ok(format!(
            "pc.recovery=false;socket.ssl=yes;socket.ssl_key={private}/key.pem;\
             socket.ssl_cert={private}/cert.pem;socket.ssl_ca={private}/ca.pem"
        ))
    }

    /// A member of the cluster, with its clients shut out.
    pub fn member(&self, seat: &SeatDir, spec: &StartSpec) -> Result<Command, EngineError> {
        // A socket that a killed server left would make the next one wait for it.
        files::remove(&self.socket)?;
        let private = self.private.display();
        let mut command = self.replicating(seat);
        if !self.settings.has_own_tls {
            self.context.write_certificates(&self.private, std::slice::from_ref(&spec.name))?;
            let file = self.private.join(crate::tls::SERVER);
            command.args([joined("--ssl-cert=", &file), joined("--ssl-key=", &file)]);
        }
        command.env("USERS_BASH_ENV", std::env::var_os("BASH_ENV").unwrap_or_default());
        command.env("BASH_ENV", self.private.join("transfer.bash"));
        command.args(&self.settings.member_arguments).args([
            format!("--wsrep-cluster-name={}", group_name(spec)),
            format!("--wsrep-node-name={}", node_name(&spec.name, spec.seat)),
            format!("--wsrep-node-address={}", host(spec.address)),
            "--wsrep-sst-receive-address=AUTO".into(),
            format!("--init-file={private}/start.sql"),
            // With this plugin on, the provider's options cannot be set, and so no engine evicted.
            "--loose-plugin-wsrep-provider=OFF".into(),
            format!(
                "--wsrep-provider-options={};{}",
                self.settings.provider_options.trim_end_matches([';', ' ']),
                self.group_options(spec)?
            )
            .replacen("=;", "=", 1),
        ]);
        if let Some((origin, position)) = &spec.position {
            command.arg(format!("--wsrep-start-position={origin}:{position}"));
        }
        if spec.mode.begins_epoch() {
            command.args([
                "--wsrep-cluster-address=gcomm://",
                "--wsrep-new-cluster",
                "--wsrep-sst-donor=",
            ]);
            return Ok(command);
        }
        // An older engine cannot read a newer one's copy.
        let donors = spec.peers.iter().filter(|peer| peer.version <= self.settings.version);
        let donors: Vec<String> = donors.map(|peer| node_name(&peer.name, peer.seat)).collect();
        if donors.is_empty() {
            return Err(EngineError::failed(
                "every live member runs a newer MariaDB. Update this task's image",
            ));
        }
        command.arg(format!("--wsrep-cluster-address={}", group_address(spec)));
        command.arg(format!("--wsrep-sst-donor={}", donors.join(",")));
        Ok(command)
    }

    pub fn replicating(&self, seat: &SeatDir) -> Command {
        let mut command = self.on(seat);
        command
            .args(["--wsrep-on=ON", "--binlog-format=ROW", "--wsrep-sst-method=mariabackup"])
            .arg(joined("--wsrep-provider=", &self.settings.provider));
        // The crash recovery needs the binary log too.
        command.args(self.context.has_backups.then_some(FOR_BACKUPS).into_iter().flatten());
        command.args(self.settings.owns_binlog.then_some(OWN_BINLOG).into_iter().flatten());
        command
    }

    /// mariadbd with the user's options.
    pub fn without_data(&self) -> Command {
        let mut command = tool(&self.context.argv[0]);
        command.arg(self.defaults()).args(&self.settings.arguments);
        command
    }

    /// mariadbd on a seat's data.
    pub fn on(&self, seat: &SeatDir) -> Command {
        let mut command = self.without_data();
        self.place(&mut command, seat);
        command
            .arg(joined("--socket=", &self.socket))
            .arg(joined("--pid-file=", self.private.join("mariadbd.pid")));
        command
    }

    /// The installer is a shell script that splits its arguments again, so some cannot pass.
    pub fn installer(&self, seat: &SeatDir) -> Command {
        let whole = |arg: &&OsString| !arg.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
        let mut command = tool("mariadb-install-db");
        command.arg(self.defaults()).args(self.settings.arguments.iter().filter(whole));
        self.place(&mut command, seat);
        command
    }

    /// A client program that logs in with slotinit's account.
    pub fn client(&self, program: &str) -> Command {
        let mut command = tool(program);
        command
            .arg(joined("--defaults-file=", self.private.join("client.cnf")))
            .arg(joined("--socket=", &self.socket));
        command
    }

    /// The client, with this file as its input.
    pub fn client_on(&self, path: &str) -> Command {
        with_input(&self.client("mariadb"), path)
    }

    pub async fn finish(&self, command: Command, seat: &SeatDir) -> Result<(), EngineError> {
        let program = command.get_program().to_string_lossy().into_owned();
        self.context.finish(&program, command, seat).await
    }

    fn place(&self, command: &mut Command, seat: &SeatDir) {
        command.arg(joined("--datadir=", seat.data()));
        if self.needs_scratch {
            command.arg(joined("--tmpdir=", seat.scratch())).env("TMPDIR", seat.scratch());
        }
    }

    /// The option that names our config file, which must come first.
    fn defaults(&self) -> OsString {
        joined("--defaults-file=", self.private.join(settings::FILE))
    }
}

/// Galera refuses a member of another name, so two epochs never merge.
pub(super) fn group_name(spec: &StartSpec) -> String {
    format!("slotinit-{}", spec.epoch)
}

pub(super) fn group_address(spec: &StartSpec) -> String {
    assert!(!spec.peers.is_empty(), "an empty list of members would found a cluster");
    let addresses: Vec<String> = spec.peers.iter().map(|peer| host(peer.address)).collect();
    format!("gcomm://{}", addresses.join(","))
}

fn host(address: std::net::IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

pub(super) fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    accounts::hide_passwords(command.stdin(Stdio::null()));
    command
}

/// A shell opens the file, as that can hang on a dead mount.
fn with_input(client: &Command, path: &str) -> Command {
    let mut shell = tool("sh");
    shell.args(["-c", r#"exec "$@" <"$0""#, path]);
    shell.arg(client.get_program()).args(client.get_args());
    shell
}

/// With a sign of each kind, it passes a password check plugin.
pub(super) fn new_password() -> String {
    format!("Aa1-{}", random::text())
}

/// Whether the engine can make this file, after its folder has been given to it.
fn can_make(context: &Context, path: &Path) -> bool {
    // On the volume, several tasks would share one socket.
    let fit = |folder: &&Path| folder.is_absolute() && !folder.starts_with(&context.volume);
    let Some(folder) = path.parent().filter(fit) else {
        return false;
    };
    let shared = fs::create_dir_all(folder)
        .and_then(|()| folder.metadata())
        .is_ok_and(|meta| meta.mode() & 0o002 != 0);
    (shared || files::give(folder, context.owner()).is_ok())
        && access(folder, AccessFlags::W_OK).is_ok()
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
        match line.split_once('=') {
            Some((name, _)) if line.contains("unknown variable") => format!("{name}'"),
            _ => line.to_owned(),
        }
    };
    lines.iter().map(brief).collect::<Vec<_>>().join("; ")
}

/// Galera cuts a name at 31 bytes. The seat's id tells whose engine a member of the view is.
fn node_name(name: &str, seat: SeatId) -> String {
    format!("{name:.14}.{seat}")
}

pub(super) fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].join(OsStr::new(""))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_init_file_that_blocks_holds_up_only_its_client() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("my init.sql");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let path = fifo.to_str().unwrap().to_owned();
        let (sender, started) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            sender.send(with_input(&tool("cat"), &path).stdout(Stdio::piped()).spawn())
        });
        let client = started.recv_timeout(Duration::from_secs(60));
        let client = client.expect("the caller waits for the file").unwrap();
        fs::write(&fifo, "DO 1").unwrap();
        assert_eq!(client.wait_with_output().unwrap().stdout, b"DO 1");
    }
}
