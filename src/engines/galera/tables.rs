//! Tables of storage engines that Galera does not replicate, such as MyISAM.
//!
//! The first database's are converted. A member makes no new one and writes to none. Those in older data
//! are named, and their files outlive a full copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::sql::{self, Session};
use crate::core::report::Risk;
use crate::core::timing;
use crate::engines::support::upkeep::Round;
use crate::error::EngineError;
use crate::storage::SeatDir;

const SYSTEM: [&str; 4] = ["mysql", "sys", "performance_schema", "information_schema"];
const LIST: &str = "SELECT table_schema, table_name, engine FROM information_schema.tables \
    WHERE table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema') \
    AND engine IN ('MyISAM', 'Aria', 'MEMORY', 'CSV', 'ARCHIVE') ORDER BY 1, 2";
/// The endings of the files that hold such a table's rows, and of those that go with them.
const ROWS: [&str; 4] = ["MYD", "MAD", "CSV", "ARZ"];
const COMPANIONS: [&str; 5] = ["frm", "par", "MYI", "MAI", "CSM"];
/// A table can be of any size.
const UNLIMITED: Duration = Duration::from_secs(30 * 24 * 3600);

/// Each table's quoted name, and its storage engine.
async fn list(session: &mut Session) -> Result<Vec<(String, String)>, EngineError> {
    let rows: Vec<(String, String, String)> = session.rows(LIST, timing::ACTION).await?;
    let named = |(database, table, engine): (String, String, String)| {
        (format!("{}.{}", sql::name(&database), sql::name(&table)), engine)
    };
    Ok(rows.into_iter().map(named).collect())
}

/// InnoDB lacks the row formats that are usual in the other engines.
fn conversion(table: &str) -> String {
    format!("ALTER TABLE {table} ENGINE=InnoDB ROW_FORMAT=DYNAMIC")
}

/// Only for data of which there is no other copy yet.
pub(super) async fn convert_all(session: &mut Session) -> Result<(), EngineError> {
    for (table, engine) in list(session).await? {
        log::warn!("converting {table} to InnoDB, since Galera does not replicate {engine}");
        session.rows::<()>(&conversion(&table), UNLIMITED).await.map_err(|why| {
            EngineError::Config(format!(
                "cannot convert {table} from {engine} to InnoDB: {why}. Change it in the dump"
            ))
        })?;
    }
    Ok(())
}

/// Keeps looking for such tables.
pub(super) struct Watcher {
    session: Session,
    /// Each with its time. A checksum reads the whole table, which changes seldom if at all.
    checksums: BTreeMap<String, (u64, Instant)>,
}

impl Watcher {
    pub fn new(session: Session) -> Self {
        Self { session, checksums: BTreeMap::new() }
    }

    pub async fn round(&mut self) -> Result<Round, EngineError> {
        let mut risks = Vec::new();
        for (table, engine) in list(&mut self.session).await? {
            let checksum = self.checksum(&table).await?;
            risks.push(Risk {
                code: "unreplicated-table".into(),
                text: format!(
                    "The {engine} table {table} is not replicated, and takes no writes. A member's copy \
                     has the checksum {checksum}"
                ),
                remedy: format!(
                    "If the table is listed with several checksums, merge its copies as docs/galera.md \
                     says. Otherwise run: {}",
                    conversion(&table)
                ),
            });
        }
        self.session.close();
        let pause = if risks.is_empty() { timing::SURVEY } else { timing::UPKEEP_AGAIN };
        Ok(Round { risks, pause })
    }

    /// A damaged table has none, and counts as 0.
    async fn checksum(&mut self, table: &str) -> Result<u64, EngineError> {
        let is_recent = |(_, time): &&(u64, Instant)| time.elapsed() < timing::CHECKSUM;
        if let Some((checksum, _)) = self.checksums.get(table).filter(is_recent) {
            return Ok(*checksum);
        }
        let query = format!("CHECKSUM TABLE {table}");
        let rows: Vec<(String, Option<u64>)> = self.session.rows(&query, UNLIMITED).await?;
        let checksum = rows.first().and_then(|row| row.1).unwrap_or(0);
        self.checksums.insert(table.into(), (checksum, Instant::now()));
        Ok(checksum)
    }
}

/// A full copy replaces these files with the donor's, whose rows may be others.
pub(super) async fn guard(seat: &SeatDir) -> io::Result<()> {
    let files = seat.files(seat.data()).await?;
    let files: BTreeSet<_> = files.into_iter().map(|(path, _)| path).collect();
    let mut guarded = BTreeSet::new();
    for path in &files {
        let holds_rows = path.extension().is_some_and(|end| ROWS.iter().any(|rows| end == *rows));
        let is_system =
            SYSTEM.iter().chain(&[".sst"]).any(|it| path.starts_with(seat.data().join(it)));
        if holds_rows && !is_system {
            let companions = COMPANIONS.map(|end| path.with_extension(end));
            guarded.extend(companions.into_iter().filter(|path| files.contains(path)));
            guarded.insert(path.clone());
        }
    }
    seat.keep(guarded.into_iter().collect()).await
}
