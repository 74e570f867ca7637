//! NATS with JetStream: a recipe, and the one request that a recipe cannot make.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;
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

pub struct Nats(Cook);

impl Nats {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, Failure> {
        check(&context).map_err(Failure::Settings)?;
        let cook = Cook::new(&RECIPE, &context)?;
        let mut ask = context.program();
        ask.arg("--version");
        let version = context.version(ask, ": v").await?;
        Ok(Numbered::new(context, version, Self(cook)))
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

/// A server forgets an absent peer's name when it restarts, but not the id that it makes of it.
fn peer_id(name: &str) -> String {
    let digits: Vec<char> = ('0'..='9').chain('A'..='Z').chain('a'..='z').collect();
    Sha256::digest(name)[..8].iter().map(|byte| digits[usize::from(*byte) % digits.len()]).collect()
}

impl Steps for Nats {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        self.0.is_whole(seat).await
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        self.0.command(run).await
    }

    async fn probe(&mut self, run: &Run) -> Result<Pulse, String> {
        self.0.probe(run).await
    }

    /// A 2.10 server that has restarted sometimes never follows the leader of the streams' list.
    async fn may_hang(&self) -> bool {
        let health = async {
            let response = http::client().ok()?.get(HEALTH).send().await.ok()?;
            String::from_utf8(http::body(response, 4096).await.ok()??).ok()
        };
        health.await.is_some_and(|text| text.contains("not current with the meta leader"))
    }

    async fn open(&mut self, run: &Run) -> Result<(), String> {
        self.0.open(run).await
    }

    /// A replacement is the same peer, and gets its streams back by itself.
    async fn announce(&mut self, run: &Run, turnover: Turnover) -> Result<(), String> {
        let Turnover::Remove(number) = turnover else { return Ok(()) };
        let login = json!({"user": "slotinit", "pass": Cook::key(run)("system"), "verbose": false});
        let (host, inbox) = (host_name(number), format!("_INBOX.{}", run.host()));
        let body = json!({"peer": host, "peer_id": peer_id(&host)}).to_string();
        let send = format!(
            "CONNECT {login}\r\nSUB {inbox} 1\r\nPUB $JS.API.SERVER.REMOVE {inbox} {}\r\n{body}\r\n",
            body.len()
        );
        let expect = Some("meta_server_remove_response".into());
        let call = Call { to: Callee::Tcp(PORT), send: Some(send), expect };
        match call.make(run, timing::STATEMENT).await {
            Ok(answer) if answer.contains("\"success\":true") || answer.contains(NO_MEMBER) => {
                Ok(())
            }
            Ok(why) | Err(why) => {
                Err(format!("cannot remove {host}: {}", why.lines().last().unwrap_or_default()))
            }
        }
    }

    fn stop_signal(&self) -> Signal {
        self.0.stop_signal()
    }

    fn cannot(&self, feat: Feat) -> Option<&'static str> {
        (feat == Feat::Adopt).then_some(
            "a cluster deletes the streams that it finds on a disk and did not make. Start on \
             empty volumes, and move each stream with `nats stream backup` and `restore`",
        )
    }
}
