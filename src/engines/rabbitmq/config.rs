//! What the engine makes of the user's config files and variables, and which data it can open.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::listener::Listener;
use super::node::{self, Reply};
use crate::engines::Context;
use crate::engines::support::private::Private;
use crate::engines::support::{series, variables};
use crate::error::{EngineError, FatalError};
use crate::storage::Version;

pub const ENV_FILE: &str = "RABBITMQ_CONF_ENV_FILE";
const ALLOW_UNSAFE: &str = "RABBITMQ_ALLOW_UNSAFE";
/// The official image once read variables that begin like these, and now refuses them.
const RETIRED: &[&str] =
    &["RABBITMQ_SSL_", "RABBITMQ_MANAGEMENT_SSL_", "RABBITMQ_VM_MEMORY_HIGH_WATERMARK"];
const OLDEST: Version = [4, 0];

pub struct Config {
    pub version: Version,
    pub listener: Listener,
    /// The user's files give a first account, or definitions to load.
    pub has_account: bool,
    /// The account that a first start makes, unless a variable names another.
    pub default_user: String,
    /// The user accepts that a classic queue is lost with its member's disk.
    pub allows_classic: bool,
    /// The user's own `rabbitmq-env.conf`, which need not exist.
    pub env_file: PathBuf,
}

/// What `node/slotinit_config.erl` writes.
#[derive(Deserialize)]
struct Checked {
    version: String,
    verdict: Reply<Understood>,
}

#[derive(Deserialize)]
struct Understood {
    listener: Listener,
    has_account: bool,
    default_user: String,
}

impl Config {
    pub async fn read(context: &Context, private: &Private) -> Result<Self, FatalError> {
        if context.argv.iter().any(|argument| argument == "-detached") {
            return Err(FatalError::Settings(
                "remove the engine's option -detached: slotinit must see the server end".into(),
            ));
        }
        let given = std::env::vars_os().filter(|(_, value)| !value.is_empty());
        let mut names = given.filter_map(|(name, _)| name.into_string().ok());
        if let Some(name) = names.find(|name| RETIRED.iter().any(|it| name.starts_with(it))) {
            return Err(FatalError::Settings(format!(
                "RabbitMQ no longer reads {name}. Unset it, and put the setting in a file in \
                 /etc/rabbitmq/conf.d"
            )));
        }
        let allows_classic = variables::flag(ALLOW_UNSAFE)?.unwrap_or(false);
        let settings = json!({"volume": context.volume, "allows_classic": allows_classic});
        let written = private.write(node::SETTINGS, settings.to_string());
        written.map_err(FatalError::internal("write the engine's settings"))?;

        let env_file = users_env_file(private);
        let mut command = node::server(context, private, "slotinit_config");
        command.env(ENV_FILE, &env_file);
        let (exit, output) = context.supervisor.capture(command, &context.spawn(None)).await?;
        let Ok(checked) = std::fs::read(private.join("checked.json")) else {
            return Err(FatalError::Settings(format!(
                "the engine ended with {exit} before it read its settings: {}. Mend the command, or {}",
                output.trim(),
                env_file.display()
            )));
        };
        let Checked { version, verdict } = serde_json::from_slice(&checked)
            .map_err(FatalError::internal("read what the engine made of its settings"))?;
        let Some(version) = series(&version).filter(|series| *series >= OLDEST) else {
            return Err(FatalError::Settings(format!(
                "this image has RabbitMQ {version}. Build on an image of RabbitMQ 4.0 or later"
            )));
        };
        match verdict {
            Reply::Ok(Understood { listener, has_account, default_user }) => {
                Ok(Self { version, listener, has_account, default_user, allows_classic, env_file })
            }
            Reply::Error(why) => Err(FatalError::Settings(why)),
        }
    }
}

/// The image's variable names slotinit's file, unless the user has set it to one of their own.
fn users_env_file(private: &Path) -> PathBuf {
    let is_ours = |path: &PathBuf| {
        path.parent().and_then(|folder| folder.canonicalize().ok()).as_deref() == Some(private)
    };
    let given = std::env::var_os(ENV_FILE).map(PathBuf::from).filter(|path| !is_ours(path));
    given.unwrap_or_else(|| "/etc/rabbitmq/rabbitmq-env.conf".into())
}

/// RabbitMQ's release notes name the series that each can follow. That is the one before it, but for
/// 4.2, which also follows 4.0.
pub fn check_upgrade(last: Version, image: Version) -> Result<(), EngineError> {
    let [major, minor] = last;
    let furthest = if last == [4, 0] { [4, 2] } else { [major, minor + 1] };
    // Which series is the last of a major version is not known beforehand.
    if image <= furthest || (image == [major + 1, 0] && last >= [4, 3]) {
        return Ok(());
    }
    Err(EngineError::Config(format!(
        "RabbitMQ {major}.{minor} last opened this data, and {}.{} cannot follow it. Update to \
         {}.{} first, and wait until every member serves",
        image[0], image[1], furthest[0], furthest[1]
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_takes_only_the_steps_that_rabbitmq_supports() {
        for (last, image) in [(0, 0), (0, 1), (0, 2), (1, 2), (2, 3), (3, 4)] {
            assert_eq!(check_upgrade([4, last], [4, image]), Ok(()));
        }
        assert_eq!(check_upgrade([4, 3], [5, 0]), Ok(()));
        for (last, image) in [([4, 0], [4, 3]), ([4, 1], [4, 3]), ([4, 0], [5, 0])] {
            assert!(
                check_upgrade(last, image).unwrap_err().to_string().contains("Update to 4.2 first")
            );
        }
    }
}
