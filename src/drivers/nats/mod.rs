//! NATS with JetStream: a recipe, and the requests that a recipe cannot make.

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::numbered::{Numbered, Pulse, Run, Steps};
use super::recipe::{Call, Callee, Cook, Recipe};
use super::{Context, Feat, Profile, argv, host_name, variables};
use crate::decide::register::Turnover;
use crate::failure::Failure;
use crate::peers::http;
use crate::process::Signal;
use crate::timing;
use crate::volume::SeatDir;

pub static RECIPE: LazyLock<Recipe> =
    LazyLock::new(|| Recipe::parse(include_str!("recipe.toml")).expect("a test reads it"));

pub static PROFILE: LazyLock<Profile> = LazyLock::new(|| Profile {
    command: |line| argv::command(line, &["nats-server"]),
    is_query: |line| argv::is_query(line) || line.iter().any(|word| word == "-v"),
    ..RECIPE.profile
});

const PORT: u16 = 4222;
const HEALTH: &str = "http://127.0.0.1:8222/healthz";
/// JetStream's code for a server that is no member of the cluster.
const NO_MEMBER: &str = "\"err_code\":10044";

pub struct Nats {
    cook: Cook,
    /// A race in the start of a 2.10 server can drop every Raft message that it sends, for as long
    /// as it runs. It then neither votes nor catches up, though its health check may pass.
    can_be_mute: bool,
    started: Instant,
    /// The leader's last answer was that it has not heard this run.
    is_unheard: bool,
}

impl Nats {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, Failure> {
        check(&context).map_err(Failure::Settings)?;
        let cook = Cook::new(&RECIPE, &context)?;
        let mut ask = context.program();
        ask.arg("--version");
        let version = context.version(ask, ": v").await?;
        let can_be_mute = version == [2, 10];
        let steps = Self { cook, can_be_mute, started: Instant::now(), is_unheard: false };
        Ok(Numbered::new(context, version, steps))
    }

    /// `None` if the leader of the streams' list does not say.
    async fn is_heard(&self, run: &Run) -> Option<bool> {
        let uptime = self.started.elapsed();
        let question = json!({"leader_only": true});
        let call = request(run, "$SYS.REQ.SERVER.PING.JSZ", &question, "}}\r\n");
        let answer = call.make(run, timing::PROBE).await.ok()?;
        let answer: Value = answer.lines().last()?.parse().ok()?;
        let group = answer["data"].get("meta_cluster")?;
        let replicas = group["replicas"].as_array().into_iter().flatten();
        let own = replicas.filter(|replica| replica["name"] == run.host());
        // Zero stands for never.
        let mut silences = own.filter_map(|own| own["active"].as_u64()).map(Duration::from_nanos);
        Some(group["leader"] == run.host() || silences.any(|it| !it.is_zero() && it < uptime))
    }
}

fn check(context: &Context) -> Result<(), String> {
    argv::refuse(argv::options(&context.argv[1..]), |name| match name {
        "c" | "config" => Some("put your own settings in NATS_CONFIG or NATS_CONFIG_FILE"),
        "user" | "pass" | "auth" => Some("set NATS_USER and NATS_PASSWORD_FILE"),
        "n" | "name" | "server_name" | "p" | "port" | "m" | "http_port" | "sd" | "store_dir"
        | "cluster" | "cluster_name" | "cluster_listen" | "routes" => Some(argv::OURS),
        _ => None,
    })?;
    // The server would take the last of two such settings without a word.
    let config = variables::get("NATS_CONFIG")?.unwrap_or_default();
    let keys = config.lines().filter_map(|line| line.split([' ', '\t', ':', '=', '{']).next());
    let ours = ["accounts", "operator", "system_account", "cluster", "server_name", "store_dir"];
    match keys.map(str::to_lowercase).find(|key| ours.contains(&key.as_str())) {
        Some(key) => Err(format!("take `{key}` out of NATS_CONFIG: {}", argv::OURS)),
        None => Ok(()),
    }
}

/// A request from the system account, whose answer is read up to `end`.
fn request(run: &Run, subject: &str, body: &Value, end: &str) -> Call {
    let login = json!({"user": "slotinit", "pass": Cook::key(run)("system"), "verbose": false});
    let (inbox, body) = (format!("_INBOX.{}", run.host()), body.to_string());
    let send = format!(
        "CONNECT {login}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {}\r\n{body}\r\n",
        body.len()
    );
    Call { to: Callee::Tcp(PORT), send: Some(send), expect: Some(end.into()) }
}

/// A server forgets an absent peer's name when it restarts, but not the id that it makes of it.
fn peer_id(name: &str) -> String {
    let digits: Vec<char> = ('0'..='9').chain('A'..='Z').chain('a'..='z').collect();
    Sha256::digest(name)[..8].iter().map(|byte| digits[usize::from(*byte) % digits.len()]).collect()
}

impl Steps for Nats {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        self.cook.is_whole(seat).await
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        self.started = Instant::now();
        self.cook.command(run).await
    }

    async fn probe(&mut self, run: &Run) -> Result<Pulse, String> {
        let mut pulse = self.cook.probe(run).await?;
        self.is_unheard = false;
        if self.can_be_mute && pulse.serves && pulse.synced && !run.is_open {
            let heard = self.is_heard(run).await;
            (pulse.synced, self.is_unheard) = (heard == Some(true), heard == Some(false));
        }
        Ok(pulse)
    }

    async fn may_hang(&self) -> bool {
        let health = async {
            let response = http::client().ok()?.get(HEALTH).send().await.ok()?;
            String::from_utf8(http::body(response, 4096).await.ok()??).ok()
        };
        let is_behind = |text: String| text.contains("not current with the meta leader");
        self.is_unheard || health.await.is_some_and(is_behind)
    }

    async fn open(&mut self, run: &Run) -> Result<(), String> {
        self.cook.open(run).await
    }

    /// A replacement is the same peer, and gets its streams back by itself.
    async fn announce(&mut self, run: &Run, turnover: Turnover) -> Result<(), String> {
        let Turnover::Remove(number) = turnover else { return Ok(()) };
        let host = host_name(number);
        let peer = json!({"peer": host, "peer_id": peer_id(&host)});
        let call = request(run, "$JS.API.SERVER.REMOVE", &peer, "meta_server_remove_response");
        match call.make(run, timing::STATEMENT).await.map_err(|miss| miss.to_string()) {
            Ok(answer) if answer.contains("\"success\":true") || answer.contains(NO_MEMBER) => {
                Ok(())
            }
            Ok(why) | Err(why) => {
                Err(format!("cannot remove {host}: {}", why.lines().last().unwrap_or_default()))
            }
        }
    }

    fn stop_signal(&self) -> Signal {
        self.cook.stop_signal()
    }

    fn cannot(&self, feat: Feat) -> Option<&'static str> {
        (feat == Feat::Adopt).then_some(
            "a cluster deletes the streams that it finds on a disk and did not make. Start on \
             empty volumes, and move each stream with `nats stream backup` and `restore`",
        )
    }
}
