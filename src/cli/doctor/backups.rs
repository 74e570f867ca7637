//! Whether the backups are there, recent, tested, and the same for every task.

use super::Findings;
use crate::api::status::Status;
use crate::backup::{self, Repository};
use crate::config::backup::BackupConfig;

pub(super) fn examine(
    config: Option<&BackupConfig>,
    status: Option<&Status>,
    findings: &mut Findings,
) {
    let Some((config, location)) = config.and_then(|it| Some((it, it.own.as_ref()?))) else {
        return findings
            .lines
            .push("note     There are no backups. SLOTINIT_BACKUP turns them on".into());
    };
    let holdings = match Repository::open(config, location).and_then(|it| it.holdings()) {
        Ok(holdings) => holdings,
        Err(error) => return findings.fault("repository", error),
    };
    findings.fine(format!("The repository {location} answers"));
    for fault in holdings.faults() {
        findings.fault("backup-unusable", fault);
    }
    let Some(state) = status.and_then(|status| status.backups.as_ref()) else {
        return findings.unknown("No agent here knows whether backups are being taken");
    };
    let here = holdings.fulls.last().map(|full| full.ended);
    if state.last_backup > here {
        let why = "Another task has a backup that this one does not see. Give all the same repository, and for a folder a shared mount";
        findings.fault("repository", why);
    }
    state.faults().iter().for_each(|fault| findings.fault("backup", fault));
    if state.is_overdue(backup::now()) {
        findings
            .fault("backup", "A backup or its test is overdue. Run `slotinit backup` to see why");
    }
    match (state.last_backup.zip(state.restorable), state.last_test) {
        (Some((last, (_, until))), Some((tested, true))) => findings.fine(format!(
            "The last backup is of {last}, the data can be restored up to {until}, and a test restore passed at {tested}"
        )),
        (Some(_), Some(_)) => {}
        (Some((last, _)), None) => findings.unknown(format!("The backup of {last} has not been tested yet")),
        (None, _) => findings.unknown("There is no backup yet"),
    }
}
