//! The settings for backups and restores.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use croner::Cron;
use serde::{Deserialize, Serialize};

use super::table::Values;
use super::{InvalidValue, duration_from, path};
use crate::core::backup::{Retention, Time};
use crate::error::FatalError;

/// These do nothing without a repository.
const DETAILS: [&str; 5] =
    ["BACKUP_KEY_FILE", "BACKUP_SCHEDULE", "BACKUP_KEEP", "BACKUP_PAUSE", "RESTORE"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupConfig {
    /// Where this cluster's backups go.
    pub own: Option<Location>,
    /// Another cluster's backups, of which empty disks take a copy.
    pub source: Option<Location>,
    pub key_file: PathBuf,
    pub schedule: Schedule,
    pub retention: Retention,
    /// Empty disks restore this cluster's own backups without a command.
    pub restores_unasked: bool,
    /// How long the program of `single` may stand still.
    pub longest_pause: Duration,
}

/// The folder of one cluster in a repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    /// The root must exist, since it may be a mount that is missing.
    Folder { root: PathBuf, cluster: String },
    /// The prefix ends with the cluster's name and a slash.
    S3 { bucket: String, prefix: String },
}

/// A line in cron's syntax that is known to be valid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule(String);

impl BackupConfig {
    /// `None` if no repository is named.
    pub fn read(
        values: &Values,
        cluster: &str,
        volume: Option<&Path>,
    ) -> Result<Option<Self>, FatalError> {
        let own = values.get_line("BACKUP", |text| {
            if cluster.is_empty() {
                return Err(InvalidValue::new("backups are kept by name. Set SLOTINIT_CLUSTER"));
            }
            let name = cluster.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "_");
            let location = Location::parse(text, &name)?;
            match &location {
                Location::Folder { root, .. } if volume.is_some_and(|it| root.starts_with(it)) => {
                    Err(InvalidValue::new(
                        "this folder is on the volume that it is to protect. Mount another",
                    ))
                }
                _ => Ok(location),
            }
        })?;
        let source = values.get_line("RESTORE_FROM", |text| match Location::of_cluster(text)? {
            source if Some(&source) == own.as_ref() => Err(InvalidValue::new(
                "this cluster would write to the backups that it copies. Give it another name or \
                 another SLOTINIT_BACKUP. To restore its own backups, set SLOTINIT_RESTORE=latest",
            )),
            source => Ok(source),
        })?;
        if own.is_none() && source.is_none() {
            let idle = "it has no effect without a repository. Set SLOTINIT_BACKUP, or remove it";
            for name in DETAILS {
                values.get(name, |_| Err::<(), _>(InvalidValue::new(idle)))?;
            }
            return Ok(None);
        }
        let usual = Retention { days: 7, weeks: 4, months: 0 };
        let pause = values.get("BACKUP_PAUSE", |text| duration_from(text, 1))?;
        Ok(Some(Self {
            own,
            source,
            key_file: (values.get("BACKUP_KEY_FILE", path)?)
                .unwrap_or("/run/secrets/slotinit_backup".into()),
            schedule: (values.get("BACKUP_SCHEDULE", Schedule::parse)?)
                .unwrap_or(Schedule("0 3 * * *".into())),
            retention: values.get("BACKUP_KEEP", retention)?.unwrap_or(usual),
            restores_unasked: values.choice("RESTORE", &[("latest", true)])?.is_some(),
            longest_pause: pause.unwrap_or(Duration::from_secs(10)),
        }))
    }

    /// What `slotinit restore` and `slotinit backup list` read, unless they are told otherwise.
    pub fn usual(&self) -> &Location {
        self.own.as_ref().or(self.source.as_ref()).expect("there is no config without one")
    }
}

impl Location {
    /// Takes a repository with a cluster's name after it.
    pub fn of_cluster(text: &str) -> Result<Self, InvalidValue> {
        match text.trim_end_matches('/').rsplit_once('/') {
            Some((repository, cluster))
                if !repository.is_empty() && !repository.ends_with(":/") =>
            {
                Self::parse(repository, cluster)
            }
            _ => Err(InvalidValue::new(
                "give the repository and then the cluster's name, as in s3://BUCKET/PREFIX/shop_db",
            )),
        }
    }

    fn parse(repository: &str, cluster: &str) -> Result<Self, InvalidValue> {
        let (scheme, rest) = repository.split_once("://").unwrap_or(("file", repository));
        let mut names = rest.split('/').filter(|name| !name.is_empty());
        let is_bucket =
            |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match (scheme.to_ascii_lowercase().as_str(), names.next().filter(is_bucket)) {
            ("file", _) if rest.starts_with('/') => Ok(Self::Folder {
                root: Path::new(rest).components().collect(),
                cluster: cluster.into(),
            }),
            ("s3", Some(bucket)) => Ok(Self::S3 {
                bucket: bucket.into(),
                prefix: names.chain([cluster]).map(|name| format!("{name}/")).collect(),
            }),
            _ => Err(InvalidValue::new(
                "use a folder's full path, or s3://BUCKET/PREFIX. The server's address goes in \
                 AWS_ENDPOINT_URL, and its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder { root, cluster } => root.join(cluster).display().fmt(f),
            Self::S3 { bucket, prefix } => {
                write!(f, "s3://{bucket}/{}", prefix.trim_end_matches('/'))
            }
        }
    }
}

impl Schedule {
    fn parse(text: &str) -> Result<Self, InvalidValue> {
        let schedule = Self(text.into());
        // Each month and weekday comes within a few years of any start.
        match schedule.next(Time(0)) {
            Some(_) => Ok(schedule),
            None => Err(InvalidValue::new(
                "use cron's five fields with a time that comes, such as \"0 3 * * *\", or @hourly",
            )),
        }
    }

    fn next(&self, time: Time) -> Option<Time> {
        let next = self.0.parse::<Cron>().ok()?.find_next_occurrence(&time.civil(), false).ok()?;
        jiff::tz::Offset::UTC.to_timestamp(next).ok().map(Time::from)
    }

    /// Its first time after this one, in UTC. After its last, there is one each day.
    pub fn next_after(&self, time: Time) -> Time {
        self.next(time).unwrap_or(time.plus(Duration::from_secs(86_400)))
    }
}

/// Takes such as `7d,4w` or `7 days, 4 weeks, 12 months`.
fn retention(text: &str) -> Result<Retention, InvalidValue> {
    let invalid = || InvalidValue::new("give days, and perhaps weeks and months, as in 7d,4w,12m");
    let text = text.to_ascii_lowercase().replace([',', ' '], "");
    let mut retention = Retention { days: 0, weeks: 0, months: 0 };
    let mut rest = text.as_str();
    while let Some(end) = rest.find(|c: char| !c.is_ascii_digit()) {
        let (count, after) = rest.split_at(end);
        let (unit, after) =
            after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
        *match unit {
            "d" | "day" | "days" | "daily" => &mut retention.days,
            "w" | "week" | "weeks" | "weekly" => &mut retention.weeks,
            "m" | "month" | "months" | "monthly" => &mut retention.months,
            _ => return Err(invalid()),
        } = count.parse::<u16>().map_err(|_| invalid())?.into();
        rest = after;
    }
    if rest.is_empty() && retention.days > 0 { Ok(retention) } else { Err(invalid()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(given: &[(&str, &str)]) -> Result<Option<BackupConfig>, FatalError> {
        let given =
            given.iter().map(|(name, value)| (format!("SLOTINIT_{name}").into(), value.into()));
        BackupConfig::read(&Values::from_variables(given), "shop_db", Some("/data".as_ref()))
    }

    #[test]
    fn a_repository_is_the_same_however_it_is_typed() {
        let own = |text| read(&[("BACKUP", text)]).unwrap().unwrap().own.unwrap().to_string();
        for text in ["s3://bucket/a", "S3://bucket/a/", "\"s3://bucket//a\" ", "s3://bucket/a\r"] {
            assert_eq!(own(text), "s3://bucket/a/shop_db", "{text}");
        }
        for text in ["/backups", "/backups/", "file:///backups"] {
            assert_eq!(own(text), "/backups/shop_db", "{text}");
        }
    }

    #[test]
    fn a_setting_that_would_protect_nothing_is_refused_and_shows_no_key() {
        for given in [
            &[("BACKUP", "backups")][..],
            &[("BACKUP", "/data/backups")],
            &[("BACKUP", "s3://key:hunter2@bucket")],
            &[("BACKUP", "https://key:hunter2@host/bucket")],
            &[("BACKUP_SCHEDULE", "@daily")],
            &[("BACKUP", "/b"), ("BACKUP_SCHEDULE", "0 3 30 2 *")],
            &[("BACKUP", "/b"), ("BACKUP_SCHEDULE", "nightly")],
            &[("BACKUP", "/b"), ("BACKUP_KEEP", "7")],
            &[("BACKUP", "/b"), ("BACKUP_KEEP", "0d")],
            &[("BACKUP", "/b"), ("BACKUP_KEEP", "7d,4")],
            &[("BACKUP", "/b"), ("RESTORE_FROM", "/b/shop_db/")],
            &[("RESTORE_FROM", "s3://bucket")],
        ] {
            assert!(!read(given).unwrap_err().to_string().contains("hunter2"), "{given:?}");
        }
    }

    #[test]
    fn the_retention_and_the_schedule_take_the_usual_words() {
        for text in ["7d,4w,12m", "7 days, 4 weeks, 12 months", "12M 7D 4W"] {
            assert_eq!(retention(text).unwrap(), Retention { days: 7, weeks: 4, months: 12 });
        }
        let next = |text| Schedule::parse(text).unwrap().next_after(Time(3 * 3600)).0 / 3600;
        assert_eq!([next("0 3 * * *"), next("@hourly"), next("@daily")], [27, 4, 24]);
    }
}
