//! The cluster's first data set, made as the official image makes it, by one member only.

use bson::rawdoc;

use super::wire::Client;
use crate::core::timing;
use crate::engines::support::{Context, init_scripts, variables};
use crate::error::EngineError;
use crate::storage::SeatDir;

const SCRIPTS: &str = include_str!("first_data.sh");
pub(super) const NAME: &str = "MONGO_INITDB_ROOT_USERNAME";
pub(super) const PASSWORD: &str = "MONGO_INITDB_ROOT_PASSWORD";

/// It has no `Debug`, so that no password can reach a log.
pub(super) struct Root {
    name: String,
    password: String,
}

impl Root {
    pub fn read() -> Result<Self, EngineError> {
        match (variables::get(NAME)?, variables::get(PASSWORD)?) {
            (Some(name), Some(password)) => Ok(Self { name, password }),
            _ => Err(EngineError::Config(format!(
                "the first start needs a root account. Set {NAME} and {PASSWORD}_FILE"
            ))),
        }
    }
}

pub(super) async fn make_root(client: &mut Client, root: &Root) -> Result<(), EngineError> {
    let command = rawdoc! {"createUser": root.name.as_str(), "pwd": root.password.as_str(), "roles": ["root"]};
    let made = client.call("admin", command, timing::STATEMENT).await;
    made.map(drop).map_err(|error| error.within("cannot make the root account"))
}

pub(super) async fn run_scripts(
    context: &Context,
    seat: &SeatDir,
    root: &Root,
) -> Result<(), EngineError> {
    let mut scripts = init_scripts::command(SCRIPTS);
    scripts.env(NAME, &root.name).env(PASSWORD, &root.password);
    scripts.env_remove(format!("{NAME}_FILE")).env_remove(format!("{PASSWORD}_FILE"));
    context.finish("an init script", scripts, seat).await
}
