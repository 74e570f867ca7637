//! The witness's program, `garbd`. It gets every write and keeps none, and has a vote on the quorum.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;

use async_trait::async_trait;
use tokio::sync::watch;

use super::server::{self, Server, tool};
use crate::core::{EngineId, EngineView, Progress};
use crate::engines::{Members, Observation, Observer, StartSpec};
use crate::error::{EngineError, FatalError};

const PROGRAM: &str = "garbd";
/// It refuses the options that are for a server's own data.
const OWN_OPTIONS: [&str; 3] = ["evs.", "gmcast.", "pc."];

pub(super) async fn check(server: &Server) -> Result<(), FatalError> {
    let mut ask = tool(PROGRAM);
    ask.arg("--version");
    match server.context.supervisor.capture(ask, &server.context.spawn(None)).await {
        Err(FatalError::NotFound(why) | FatalError::CannotRun(why)) => {
            Err(FatalError::Settings(format!(
                "the witness needs {PROGRAM}: {why}. Add the package galera-arbitrator-4 to the image, \
             in the version of its galera-4"
            )))
        }
        asked => asked.map(drop),
    }
}

pub(super) fn command(
    server: &Server,
    spec: &StartSpec,
) -> Result<(Command, ArbitratorObserver), EngineError> {
    let is_own = |option: &&str| OWN_OPTIONS.iter().any(|start| option.starts_with(start));
    let users = server.settings.provider_options.split(';').map(str::trim).filter(is_own);
    let ours = server.group_options(spec)?;
    let mut command = tool(PROGRAM);
    command.current_dir(&*server.private).args([
        format!("--group={}", server::group_name(spec)),
        format!("--address={}", server::group_address(spec)),
        format!("--options={}", users.chain([&*ours]).collect::<Vec<_>>().join(";")),
        // A name without a seat's id keeps it out of the members' views, and so off their rosters.
        "--name=witness".into(),
    ]);
    let is_synced = follow_log(&mut command)?;
    Ok((command, ArbitratorObserver { is_synced }))
}

/// It answers no queries, and tells of its state only in its log.
fn follow_log(command: &mut Command) -> io::Result<watch::Receiver<bool>> {
    let (reader, writer) = io::pipe()?;
    let (state, is_synced) = watch::channel(false);
    command.stderr(writer);
    std::thread::Builder::new().spawn(move || {
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            if let Some(new) = new_state(&line) {
                state.send_replace(new == "SYNCED");
            }
            let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
        }
    })?;
    Ok(is_synced)
}

/// From a line such as `Shifting JOINED -> SYNCED (TO: 7)`.
fn new_state(line: &str) -> Option<&str> {
    let (_, change) = line.split_once("Shifting ").or(line.split_once("Restored state "))?;
    change.split_once(" -> ")?.1.split(' ').next()
}

pub(super) struct ArbitratorObserver {
    is_synced: watch::Receiver<bool>,
}

#[async_trait(?Send)]
impl Observer for ArbitratorObserver {
    async fn observe(&mut self, _: &Members) -> Result<Observation, EngineError> {
        let view = EngineView {
            me: EngineId(PROGRAM.into()),
            quorum: *self.is_synced.borrow(),
            progress: Progress::CatchingUp,
            position: 0,
            origin: String::new(),
            members: Default::default(),
            list: None,
            evicted: None,
        };
        Ok(view.into())
    }
}
