//! RabbitMQ 4 on Khepri. `docs/rabbitmq.md` says what it sets, and why.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::numbered::{Numbered, Pulse, Run, Start, Steps};
use super::private::Private;
use super::{Context, Feat, Profile, argv, has, host_name, variables};
use crate::decide::Scheme;
use crate::decide::numbered::Manner;
use crate::decide::register::Turnover;
use crate::failure::Failure;
use crate::random;
use crate::timing;
use crate::volume::SeatDir;

pub const PROFILE: Profile = Profile {
    name: "rabbitmq",
    volume: "/var/lib/rabbitmq",
    user: Some("rabbitmq"),
    scheme: Scheme::Numbered(Manner {
        in_turn: false,
        majority: true,
        together: false,
        only_copies: true,
        elects: false,
    }),
    stray_folders: &[""],
    stray_names: &["mnesia"],
    command: |line| argv::command(line, &["rabbitmq-server"]),
    is_query: argv::is_query,
};

const PORT: u16 = 5672;
const USER: &str = "RABBITMQ_DEFAULT_USER";
const PASSWORD: &str = "RABBITMQ_DEFAULT_PASS";
/// The account that a node makes by itself. Its password is kept nowhere.
const LOCKED: &str = "slotinit-locked";
const ACCOUNT: &str = "account.json";
/// Until this file is there, the node may be a cluster of its own.
const JOINED: &str = "slotinit-joined";
const OURS: &[&str] = &["NODENAME", "NODE_PORT", "ERLANG_COOKIE", "MNESIA_BASE", "MNESIA_DIR"];

pub struct RabbitMq {
    private: Private,
    /// In a recovery, when to try next to make this node a majority.
    force_at: Option<Instant>,
}

fn node(number: u32) -> String {
    format!("rabbit@{}", host_name(number))
}

fn account() -> Result<(String, String), String> {
    let password = variables::get(PASSWORD)?;
    let password =
        password.ok_or(format!("the first start needs an account. Set {PASSWORD}_FILE"))?;
    Ok((variables::get(USER)?.unwrap_or("admin".into()), password))
}

impl RabbitMq {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, Failure> {
        variables::refuse("RABBITMQ_", OURS).map_err(Failure::Settings)?;
        let this = Self { private: Private::shown(context.owner())?, force_at: None };
        let version = context.version(this.program("rabbitmqctl", &["--version"]), "").await?;
        if version < [4, 0] {
            return Err(Failure::Settings("this driver needs RabbitMQ 4 or later".into()));
        }
        Ok(Numbered::new(context, version, this))
    }

    /// Erlang takes the cookie from `HOME`, which so must not be the user's own, on the volume.
    fn program(&self, name: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(name);
        command.args(arguments).stdin(Stdio::null()).env("HOME", &*self.private);
        command.env("RABBITMQ_CONF_ENV_FILE", self.private.join("rabbitmq-env.conf"));
        command.current_dir(&*self.private);
        command
    }

    async fn tool(&self, run: &Run, name: &str, arguments: &[&str]) -> Result<String, String> {
        let ran = run.tool(self.program(name, arguments), timing::ACTION).await;
        ran.map_err(|why| format!("{name} {} failed: {why}", arguments[0]))
    }

    async fn control(&self, run: &Run, arguments: &[&str]) -> Result<(), String> {
        self.tool(run, "rabbitmqctl", arguments).await.map(drop)
    }

    async fn evaluate(&self, run: &Run, call: &str) -> Result<(), String> {
        self.control(run, &["eval", &format!("ok = {call}.")]).await
    }

    /// The server's own variable for a first password garbles any letter beyond ASCII.
    async fn found(&self, run: &Run) -> Result<(), String> {
        let (user, password) = account()?;
        let host = variables::get("RABBITMQ_DEFAULT_VHOST")?.unwrap_or("/".into());
        let definitions = json!({
            "users": [{"name": user, "password": password, "tags": ["administrator"]}],
            "vhosts": [{"name": host}],
            "permissions": [{"user": user, "vhost": host, "configure": ".*", "write": ".*", "read": ".*"}],
        });
        self.private.write(ACCOUNT, &definitions.to_string()).map_err(|it| it.to_string())?;
        let calls = [
            "rabbit_feature_flags:enable(khepri_db)".into(),
            format!(
                "rabbit_definitions:import_raw(element(2, file:read_file({:?})))",
                self.private.join(ACCOUNT)
            ),
            format!("rabbit_auth_backend_internal:delete_user(<<{LOCKED:?}>>, <<\"slotinit\">>)"),
        ];
        self.evaluate(run, &calls.join(", ok = ")).await
    }

    async fn join(&self, run: &Run) -> Result<(), String> {
        let live = run.live().next().ok_or("no member was live at the start")?;
        self.control(run, &["stop_app"]).await?;
        self.control(run, &["join_cluster", &node(live)]).await?;
        self.control(run, &["start_app"]).await?;
        // It ends with 0 even where a queue has failed.
        let grown = self.tool(run, "rabbitmq-queues", &["grow", &node(run.number), "all"]).await?;
        for line in grown.lines().filter(|line| line.contains("\terror")) {
            tracing::warn!("a quorum queue has no replica here: {line}");
        }
        Ok(())
    }
}

impl Steps for RabbitMq {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        has(seat, JOINED).await
    }

    async fn initialise(&mut self, _: &Context, _: &SeatDir) -> Result<(), String> {
        account().map(drop)
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        let cookie = &run.context.passwords("slotinit rabbitmq cookie", run.launch.epoch)[0];
        let names = format!("NODENAME={}\n", node(run.number));
        let written = self.private.write(".erlang.cookie", cookie);
        written
            .and(self.private.write("rabbitmq-env.conf", &names))
            .map_err(|it| it.to_string())?;
        self.force_at = (run.start == Start::Recover).then(Instant::now);
        let mut command = self.program(&run.context.argv[0], &[]);
        command.args(&run.context.argv[1..]).env("RABBITMQ_MNESIA_BASE", run.seat.data());
        // A new node first boots alone, and nobody may log in to that.
        command.env(USER, LOCKED).env(PASSWORD, random::text());
        command.env("RABBITMQ_USE_LONGNAME", "false");
        Ok(command)
    }

    async fn probe(&mut self, run: &Run) -> Result<Pulse, String> {
        // The node waits for its old majority in the middle of its boot.
        if self.force_at.is_some_and(|time| time <= Instant::now()) {
            let forced =
                self.evaluate(run, "rabbit_khepri:force_shrink_member_to_current_member()").await;
            self.force_at = forced.is_err().then(|| Instant::now() + timing::STEADY);
            forced?;
        }
        let connected = timeout(timing::PROBE, TcpStream::connect(("127.0.0.1", PORT))).await;
        let serves = connected.map_err(|_| "there is no answer")?.is_ok();
        Ok(Pulse { serves, synced: self.force_at.is_none(), leads: None })
    }

    async fn open(&mut self, run: &Run) -> Result<(), String> {
        match run.start {
            Start::Bootstrap => self.found(run).await?,
            Start::Join => self.join(run).await?,
            Start::Resume => return Ok(()),
            Start::Recover => {
                let force =
                    "rabbit_quorum_queue:force_all_queues_shrink_member_to_current_member()";
                self.evaluate(run, force).await?;
            }
        }
        run.mark(JOINED).await
    }

    async fn announce(&mut self, run: &Run, turnover: Turnover) -> Result<(), String> {
        let (Turnover::Remove(number) | Turnover::Replace(number)) = turnover else {
            return Ok(());
        };
        match self.control(run, &["forget_cluster_node", &node(number)]).await {
            Err(why)
                if why.contains("not_a_cluster_node") || why.contains("not in the cluster") =>
            {
                Ok(())
            }
            done => done,
        }
    }

    async fn before_stop(&mut self, run: &Run) -> Result<(), String> {
        self.tool(run, "rabbitmq-upgrade", &["drain"]).await.map(drop)
    }

    fn cannot(&self, feat: Feat) -> Option<&'static str> {
        (feat == Feat::Adopt).then_some(
            "a node's data is tied to its name. Start on empty volumes, import the old node's \
             definitions, and move its messages with a shovel",
        )
    }
}
