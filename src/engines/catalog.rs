//! The one table from a driver's name to its engine.

use std::pin::Pin;

use serde::{Deserialize, Serialize};

use super::recipe::{self, Recipe};
use super::{
    Blueprint, Context, Member, Profile, etcd, galera, mongodb, nats, postgres, rabbitmq, valkey,
};
use crate::backup::{self, Backups};
use crate::config::InvalidValue;
use crate::config::table::Values;
use crate::error::{EngineError, FatalError};

/// Checks an engine's own configuration, before any seat is touched.
type Prepare = fn(Context) -> Pin<Box<dyn Future<Output = Result<Member, FatalError>>>>;

/// A profile may depend on the container, so only the chosen one is made.
type Describe = fn() -> &'static Profile;

const ENGINES: &[(&str, Describe, Prepare)] = &[
    ("galera", || &galera::PROFILE, |context| Box::pin(galera::prepare(context))),
    ("etcd", || &etcd::PROFILE, |context| Box::pin(etcd::prepare(context))),
    ("valkey", || &valkey::PROFILE, |context| Box::pin(valkey::prepare(context, &valkey::PROFILE))),
    ("redis", || &valkey::REDIS, |context| Box::pin(valkey::prepare(context, &valkey::REDIS))),
    ("mongodb", || &mongodb::PROFILE, |context| Box::pin(mongodb::prepare(context))),
    ("nats", || &nats::PROFILE, |context| Box::pin(nats::prepare(context))),
    ("rabbitmq", || &rabbitmq::PROFILE, |context| Box::pin(rabbitmq::prepare(context))),
    ("postgres", postgres::profile, |context| Box::pin(postgres::prepare(context))),
];

/// The engines for which `slotinit new` has a stack file.
pub(super) const BLUEPRINTS: &[&Blueprint] = &[
    &galera::blueprint::GALERA,
    &postgres::blueprint::POSTGRES,
    &etcd::blueprint::ETCD,
    &valkey::blueprint::VALKEY,
    &valkey::blueprint::REDIS,
    &mongodb::blueprint::MONGODB,
    &rabbitmq::blueprint::RABBITMQ,
    &nats::blueprint::NATS,
];

/// Each driver's part in its backups, in a form that can pass to the backup process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Archive {
    #[default]
    Single,
    Galera(galera::Archive),
    Etcd(etcd::Archive),
    Valkey(valkey::Archive),
    MongoDb(mongodb::Archive),
    Nats(nats::Archive),
    RabbitMq(rabbitmq::Archive),
    Postgres(postgres::Archive),
    Recipe(recipe::Archive),
}

impl Archive {
    pub fn backups(&self) -> &dyn Backups {
        match self {
            Self::Single => &backup::Program,
            Self::Galera(archive) => archive,
            Self::Etcd(archive) => archive,
            Self::Valkey(archive) => archive,
            Self::MongoDb(archive) => archive,
            Self::Nats(archive) => archive,
            Self::RabbitMq(archive) => archive,
            Self::Postgres(archive) => archive,
            Self::Recipe(archive) => archive,
        }
    }
}

/// This is the cluster that `--help` shows.
pub const EXAMPLE_DRIVER: &str = galera::PROFILE.name;
pub const EXAMPLE_ARGUMENTS: &str = "--driver galera -- mariadbd";

#[derive(Clone, Copy)]
pub enum Kind {
    BuiltIn(Describe, Prepare),
    Recipe(&'static Recipe),
}

impl Kind {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::BuiltIn(profile, _) => profile(),
            Self::Recipe(recipe) => &recipe.profile,
        }
    }

    pub async fn prepare(self, context: Context) -> Result<Member, FatalError> {
        match self {
            Self::BuiltIn(_, prepare) => prepare(context).await,
            Self::Recipe(recipe) => recipe::prepare(recipe, context),
        }
    }

    /// What its recipe would write and run, if it has one. The error is a value that does not fit.
    pub fn preview(self) -> Option<Result<String, EngineError>> {
        match self {
            Self::BuiltIn(..) => None,
            Self::Recipe(recipe) => Some(recipe.preview()),
        }
    }
}

/// What `SLOTINIT_DRIVER` can ask for.
#[derive(Clone, Copy)]
pub enum Mode {
    Plain,
    Single,
    Member(Kind),
    /// A driver of an earlier release, with the words that say what to do instead.
    Retired(&'static str),
}

impl Mode {
    fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let engines = ENGINES.iter().map(|(name, profile, prepare)| {
            (*name, Self::Member(Kind::BuiltIn(*profile, *prepare)))
        });
        [("none", Self::Plain), ("single", Self::Single)].into_iter().chain(engines)
    }

    pub fn names_recipe(driver: &str) -> bool {
        driver.contains('/') || driver.ends_with(".toml")
    }

    pub fn read(values: &Values) -> Result<Self, FatalError> {
        let mode = values.get("DRIVER", |text| {
            if Self::names_recipe(text) {
                let recipe = Recipe::load(text.as_ref()).map_err(InvalidValue::new)?;
                return Ok(Self::Member(Kind::Recipe(recipe)));
            }
            if text.eq_ignore_ascii_case(postgres::PREDECESSOR.driver) {
                return Ok(Self::Retired(postgres::RETIRED));
            }
            let found = Self::all().find(|(name, _)| name.eq_ignore_ascii_case(text));
            found.map(|(_, mode)| mode).ok_or_else(|| {
                let names: Vec<&str> = Self::all().map(|(name, _)| name).collect();
                InvalidValue::new(format!("use one of: {}, or a recipe's path", names.join(", ")))
            })
        });
        Ok(mode?.unwrap_or(Self::Plain))
    }

    /// A setting that does nothing in this mode would promise a protection that is not there. The
    /// driver `none` lets a user switch an image's driver off, and leave the rest as it is.
    pub fn refuse_idle_settings(self, values: &Values) -> Result<(), FatalError> {
        let (idle, why): (&[&str], _) = match self {
            Self::Plain if values.get("DRIVER", |_| Ok(()))?.is_some() => return Ok(()),
            Self::Retired(_) => return Ok(()),
            Self::Plain => (
                &[
                    "VOLUME",
                    "STORAGE",
                    "FORWARD",
                    "READY",
                    "BOOTSTRAP",
                    "TAKEOVER",
                    "LEASE_TTL",
                    "BACKUP",
                    "RESTORE_FROM",
                    "WITNESS",
                    "TLS_CERT_FILE",
                    "PAGE_PORT",
                ],
                "it has no effect without a driver. Set SLOTINIT_DRIVER, or remove it",
            ),
            Self::Single => (
                &["BOOTSTRAP_EXPECT", "WITNESS", "FORGET_AFTER", "TLS_CERT_FILE"],
                "the driver `single` forms no cluster. Remove it",
            ),
            Self::Member(kind) => {
                if let Some(why) = kind.profile().cannot_have_witness {
                    refuse(values, "WITNESS", why)?;
                }
                if matches!(kind, Kind::Recipe(_)) {
                    refuse(values, "TLS_CERT_FILE", "a recipe sets up its own TLS. Remove it")?;
                }
                (&["READY", "BACKUP_PAUSE"], "only the driver `single` uses it. Remove it")
            }
        };
        idle.iter().try_for_each(|name| refuse(values, name, why))
    }
}

/// Fails if this setting is given.
fn refuse(values: &Values, name: &str, why: &str) -> Result<(), FatalError> {
    values.get_line(name, |_| Err::<(), _>(InvalidValue::new(why))).map(drop)
}
