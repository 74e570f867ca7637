//! The account that the official image's `healthcheck.sh` logs in with.
//!
//! That script reads a file in the volume's root. Members can share a volume, so the file there is only
//! a link, to one that each task has for itself.

use std::io;

use super::accounts;
use super::server::{Server, new_password};
use crate::engines::support::variables::from_environment;
use crate::error::EngineError;
use crate::storage::{SeatDir, files};

const LINK: &str = ".my-healthcheck.cnf";
const FILE: &str = "/dev/shm/slotinit-healthcheck.cnf";
const ACCOUNT: &str = "slotinit_check";

/// Writes the file, and returns the statements that make the account.
pub(super) fn prepare(server: &Server) -> Result<String, EngineError> {
    let grants = accounts::privileges("HEALTHCHECK_GRANTS", from_environment)?;
    let password = new_password();
    let socket = server.socket.display();
    let text = format!("[mariadb-client]\nsocket={socket}\nuser={ACCOUNT}\npassword={password}\n");
    if let Err(error) = files::replace(FILE.as_ref(), text.as_bytes(), server.context.owner()) {
        log::warn!("healthcheck.sh cannot log in: {error}");
    }
    let statements = ["localhost", "127.0.0.1", "::1"].map(|host| {
        format!(
            "CREATE OR REPLACE USER {ACCOUNT}@'{host}' IDENTIFIED BY '{password}' PASSWORD EXPIRE NEVER;\n\
             GRANT {grants} ON *.* TO {ACCOUNT}@'{host}';\n"
        )
    });
    Ok(statements.concat())
}

pub(super) async fn link(server: &Server, seat: &SeatDir) -> io::Result<()> {
    seat.symlink(server.context.volume.join(LINK), FILE.into()).await
}
