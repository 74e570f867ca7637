//! One run of the server, and its configuration as the election changes it.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use super::programs::Tools;
use super::settings::{self, Settings, option, quoted};
use super::wal::{self, Control};
use super::wire::Client;
use super::{PORT, access};
use crate::core::replication::{Limits, Quorum, Source};
use crate::core::{EpochId, SeatId, timing};
use crate::engines::StartSpec;
use crate::engines::support::await_at_pace;
use crate::error::EngineError;
use crate::process::{Child, Signal};

pub(super) struct Server {
    pub tools: Tools,
    /// The control file as it was at the start.
    pub control: Control,
    pub epoch: EpochId,
    seat: SeatId,
    pub client: Client,
    pub postmaster: Option<Child>,
    pub wanted: Limits,
    pub limits: Limits,
    /// It takes no connection until it is promoted.
    pub is_heir: bool,
    /// Where its log ended, if the server could take no connection when it was fenced. The observer
    /// reads this too.
    pub end_in_files: Rc<Cell<Option<u64>>>,
    constant_lines: String,
    users_rules: PathBuf,

    pub source: Option<Source>,
    /// It is set from the promotion on.
    pub quorum: Option<Quorum>,
    /// A change of the quorum was cut short, so the server may go by this one or by the last.
    pub is_quorum_in_doubt: bool,
    /// Clients may log in.
    pub is_open: bool,
    /// The files have been written this often. The server's own value shows which it has read.
    edition: u64,
}

impl Server {
    /// Readies the data and the config files for a start as a standby.
    pub async fn prepare(tools: Tools, spec: &StartSpec) -> Result<(Self, Command), EngineError> {
        let control = Control::read(&tools).await?;
        tidy(&tools).await?;
        fill_segments(&tools, control.segment_bytes).await?;
        let settings = Settings::read(&tools).await?;
        let wanted = settings.limits()?;
        let mut limits = wanted.clone();
        for (name, value) in &mut limits {
            let last = control.limits.get(name).filter(|_| !spec.replica.is_heir);
            *value = [last, spec.replica.limits.get(name)]
                .into_iter()
                .flatten()
                .fold(*value, |a, b| a.max(*b));
        }
        let setup = &tools.setup;
        if !settings.has_tls() {
            setup.context.write_certificates(&setup.private, std::slice::from_ref(&spec.name))?;
        }
        let users_map =
            access::users_lines(&tools, &settings.file("ident_file", &tools).await?).await?;
        setup.private.write("ident.conf", [access::own_map().into_bytes(), users_map].concat())?;

        let mut fixed: Vec<(&str, String)> = settings.overrides(&tools)?;
        fixed.extend(settings.moved_tls_files(&tools).await?);
        fixed.extend(limits.iter().map(|(name, value)| (name.as_str(), value.to_string())));
        // A hot standby refuses limits below those in its control file.
        fixed.push(("hot_standby", (!spec.replica.is_heir).to_string()));
        let mut command = tools.command("postgres");
        command.args(setup.options.arguments_for(&tools.data));
        command.args(option("config_file", setup.private.join("server.conf").display()));
        command.args(fixed.iter().flat_map(|(name, value)| option(name, value)));
        // Each reload would otherwise report an error for every value that the user's file has otherwise.
        let repeated: String =
            fixed.iter().map(|(name, value)| format!("{name} = {}\n", quoted(value))).collect();
        let users_file = setup.options.config_file(&tools.data);
        let mut server = Self {
            constant_lines: settings::constant_lines(&users_file, tools.seat.room().await?.total)
                + &repeated,
            users_rules: settings.file("hba_file", &tools).await?,
            client: Client::new(socket(&tools)),
            tools,
            control,
            epoch: spec.epoch,
            seat: spec.seat,
            postmaster: None,
            wanted,
            limits,
            is_heir: spec.replica.is_heir,
            end_in_files: Rc::default(),
            source: spec.replica.source.clone(),
            quorum: None,
            is_quorum_in_doubt: false,
            is_open: false,
            edition: 0,
        };
        server.write_files().await?;
        Ok((server, command))
    }

    pub fn socket(&self) -> PathBuf {
        socket(&self.tools)
    }

    pub fn signal(&self, signal: Signal) {
        self.postmaster.iter().for_each(|postmaster| postmaster.signal(signal));
    }

    async fn write_files(&mut self) -> Result<(), EngineError> {
        self.edition += 1;
        let (source, retry) = match &self.source {
            Some(source) => {
                (access::connection(&self.tools, self.epoch, self.seat, source)?, "50ms")
            }
            // The server logs a line each time that it looks for more of the log.
            None => (String::new(), "5s"),
        };
        let lines = format!(
            "{}primary_conninfo = {}\nwal_retrieve_retry_interval = {retry}\n\
             synchronous_standby_names = {}\nslotinit.edition = {}\n",
            self.constant_lines,
            quoted(source),
            quoted(access::standby_names(self.quorum.as_ref())),
            self.edition,
        );
        let mut rules = access::own_rules(self.quorum.is_some()).into_bytes();
        if self.is_open {
            rules.extend(access::users_lines(&self.tools, &self.users_rules).await?);
        }
        let private = &self.tools.setup.private;
        private.write("hba.conf", rules)?;
        Ok(private.write("server.conf", lines)?)
    }

    /// Has the server read its files again, and does not wait for that.
    pub async fn signal_reload(&mut self) -> Result<(), EngineError> {
        self.write_files().await?;
        self.signal(Signal::HUP);
        Ok(())
    }

    /// A new connection has the new values only once every process has been told of them.
    pub async fn reload(&mut self) -> Result<(), EngineError> {
        self.signal_reload().await?;
        let what = "the server has read its settings. Its log names any line that it refuses";
        await_at_pace(what, timing::STATEMENT, timing::POLL_URGENT, async || {
            let shown = Client::for_replication(self.socket()).row("SHOW slotinit.edition").await?;
            Ok(shown.value::<u64>(0)? == self.edition)
        })
        .await
    }

    /// A server that refuses one of the user's rules keeps its old ones, and so would stay shut.
    pub async fn open(&mut self) -> Result<(), EngineError> {
        if !self.tools.seat.exists(self.users_rules.clone()).await? {
            return Err(EngineError::Config(format!(
                "{} does not exist, so no client could log in. Put that file there, or change \
                 `hba_file`",
                self.users_rules.display(),
            )));
        }
        self.is_open = true;
        self.reload().await?;
        let sql = "SELECT line_number, error FROM pg_hba_file_rules WHERE error IS NOT NULL";
        let rows = self.client.rows(sql).await?;
        let Some(row) = rows.first() else { return Ok(()) };
        let ours = if self.tools.major < 16 { access::own_rules(true).lines().count() } else { 0 };
        let line = row.value::<usize>(0)?.saturating_sub(ours);
        Err(EngineError::Config(format!(
            "{}, line {line}: {}. Mend that, and save the file as UTF-8 with no byte order mark",
            self.users_rules.display(),
            row.value::<String>(1)?.escape_debug(),
        )))
    }

    /// Ends the sessions of clients.
    pub async fn end_sessions(&mut self) -> Result<(), EngineError> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) \
                   WHERE backend_type = 'client backend' AND usesysid <> current_user::regrole";
        self.client.rows(sql).await.map(drop)
    }
}

fn socket(tools: &Tools) -> PathBuf {
    tools.setup.private.join(format!(".s.PGSQL.{PORT}"))
}

/// The record says by now that the log was cut. A short file would say so again at every start.
async fn fill_segments(tools: &Tools, size: u64) -> Result<(), EngineError> {
    for (path, _) in wal::segments(&tools.seat).await?.into_iter().filter(|it| it.1 < size) {
        let mut fill = tools.command("/bin/sh");
        fill.args(["-c", r#"truncate -s "$0" "$1""#, &size.to_string()]).arg(path);
        tools.finish("the filling of a short WAL file", fill).await?;
    }
    Ok(())
}

/// No server ever starts as a primary. The lease shows that none runs, whatever its old files say.
async fn tidy(tools: &Tools) -> Result<(), EngineError> {
    let Tools { seat, data, .. } = tools;
    let mut stale =
        ["postmaster.pid", "recovery.signal", "promote"].map(|name| data.join(name)).to_vec();
    // An empty history above the newest real one would be taken for the timeline to follow.
    let histories = wal::histories(tools).await?;
    let unused = histories.iter().rev().take_while(|(_, size)| **size == 0);
    stale.extend(unused.map(|(timeline, _)| wal::history_file(tools, *timeline)));
    // An upgrade that was cut short may have left it.
    stale.push(seat.next());
    seat.remove(stale).await?;
    if !seat.exists(data.join("standby.signal")).await? {
        seat.replace(data.join("standby.signal"), String::new()).await?;
    }
    let auto_conf = data.join("postgresql.auto.conf");
    if seat.exists(auto_conf.clone()).await? {
        let old = seat.read_at(auto_conf.clone(), 0, 1 << 20).await?;
        let new = settings::without_ours(&old);
        if new != old {
            seat.replace(auto_conf, String::from_utf8_lossy(&new).into()).await?;
        }
    }
    Ok(())
}
