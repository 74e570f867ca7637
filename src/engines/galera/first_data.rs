//! The cluster's first data set, made as the official image makes it, by one member only.

use super::accounts::Accounts;
use super::server::{Server, errors};
use super::sql::Session;
use super::tables;
use crate::core::timing;
use crate::engines::support::await_engine;
use crate::engines::support::init_scripts;
use crate::engines::support::variables::from_environment;
use crate::error::EngineError;
use crate::process::{Child, Signal};
use crate::storage::SeatDir;

const SCRIPTS: &str = include_str!("first_data.sh");

/// The user's options may name what does not exist yet, such as a time zone.
const ALONE: [&str; 6] = [
    "--expire-logs-days=0",
    "--wsrep-on=OFF",
    "--skip-log-bin",
    "--default-time-zone=SYSTEM",
    "--loose-innodb-buffer-pool-load-at-startup=0",
    "--loose-innodb-buffer-pool-dump-at-shutdown=0",
];

pub(super) async fn make(server: &Server, seat: &SeatDir) -> Result<(), EngineError> {
    let accounts = Accounts::read(from_environment)?;
    let context = &server.context;
    let how = context.spawn(Some(seat));

    let mut installer = server.installer(seat);
    installer.args(ALONE).args([
        "--auth-root-authentication-method=normal",
        "--skip-test-db",
        "--skip-name-resolve",
        // The system tables are not InnoDB's.
        "--enforce-storage-engine=",
    ]);
    let (exit, output) =
        context.supervisor.capture(installer, &how).await.map_err(EngineError::failed)?;
    if !exit.success() {
        return Err(EngineError::Failed(format!(
            "mariadb-install-db ended with {exit}: {}",
            errors(&output)
        )));
    }
    let mut command = server.on(seat);
    command.args(ALONE).args(["--skip-networking", "--skip-slave-start", "--init-file=/dev/null"]);
    let temporary = context.supervisor.spawn(command, &how).map_err(EngineError::failed)?;
    fill(server, seat, &accounts, &temporary).await?;
    temporary.signal(Signal::TERM);
    let exit = temporary.wait().await;
    if exit.success() {
        Ok(())
    } else {
        Err(EngineError::Failed(format!("mariadbd ended with {exit}")))
    }
}

async fn fill(
    server: &Server,
    seat: &SeatDir,
    accounts: &Accounts,
    temporary: &Child,
) -> Result<(), EngineError> {
    // It cannot log in again once root has a password, so it must outlast the scripts.
    let mut root = Session::new(&server.socket, "root", None, "SET wait_timeout=31536000");
    let answers = async || match temporary.exit() {
        Some(exit) => {
            Err(EngineError::Failed(format!("mariadbd ended with {exit}; its own log says why")))
        }
        None => Ok(root.run("DO 1").await.is_ok()),
    };
    await_engine("mariadbd answers", timing::FIRST_ANSWER, answers).await?;
    run_steps(&mut root, accounts.before_scripts()).await?;
    if accounts.has("RANDOM_ROOT_PASSWORD") {
        let path = seat.data().with_file_name("root-password");
        seat.replace(path.clone(), accounts.get("ROOT_PASSWORD").to_owned()).await?;
        log::warn!("the random root password is in {}, on this member only", path.display());
    }
    let mut scripts = init_scripts::command(SCRIPTS);
    accounts.export(scripts.env("SOCKET", &server.socket).env("DATADIR", seat.data()));
    server
        .finish(scripts, seat)
        .await
        .map_err(|why| EngineError::Failed(format!("an init script failed ({why})")))?;
    if !server.settings.allows_unsafe {
        tables::convert_all(&mut root).await?;
    }
    run_steps(&mut root, accounts.after_scripts()).await
}

async fn run_steps(root: &mut Session, steps: Vec<(&str, String)>) -> Result<(), EngineError> {
    for (purpose, statement) in steps {
        let ran = root.rows::<()>(&statement, timing::FIRST_ANSWER).await;
        ran.map_err(|error| error.within(format!("cannot {purpose}")))?;
    }
    Ok(())
}
