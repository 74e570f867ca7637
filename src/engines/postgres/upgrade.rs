//! Making a copy of the data for another major version, beside the seat's own.

use std::path::PathBuf;

use super::programs::{Tools, major_of};
use super::settings::quoted;
use super::wal::Control;
use super::{access, adoption};
use crate::error::EngineError;

const UPGRADE: &str = include_str!("upgrade.sh");

pub(super) struct Target {
    pub major: u32,
    /// The set-aside data that undoing an upgrade goes back to.
    earlier: Option<PathBuf>,
}

pub(super) async fn target(tools: &Tools, undo: bool) -> Result<Target, EngineError> {
    let Tools { setup, seat, major, .. } = tools;
    let newest = setup.programs.newest();
    if !undo && newest > *major {
        return Ok(Target { major: newest, earlier: None });
    } else if !undo {
        return Err(EngineError::Config(format!(
            "the data is PostgreSQL {major}'s, and this image has no later version. First update the \
             service to an image with both versions in /usr/lib/postgresql"
        )));
    }
    for folder in seat.data_set_aside().await?.into_iter().rev() {
        if let Ok(earlier) = major_of(seat, &folder).await
            && earlier < *major
        {
            setup.programs.folder(earlier)?;
            return Ok(Target { major: earlier, earlier: Some(folder) });
        }
    }
    Err(EngineError::config(
        "this member has no data of an earlier version set aside. If another has, make that the \
         primary with `slotinit handover`",
    ))
}

pub(super) async fn prepare(tools: &Tools, undo: bool) -> Result<(), EngineError> {
    let next = tools.seat.next();
    let target = target(tools, undo).await?;
    tools.seat.remove(vec![next.clone()]).await?;
    let made = match target.earlier {
        Some(earlier) => {
            let mut copy = tools.command("/bin/sh");
            copy.args(["-ec", r#"cp -a "$0" "$1"; sync -f "$1""#]).arg(earlier).arg(&next);
            tools.finish("the copy of the earlier data", copy).await
        }
        None => convert(tools, target.major).await,
    };
    if made.is_err() {
        tools.seat.remove(vec![next]).await?;
    }
    made.map_err(|error| error.within("the upgrade is given up, and the cluster goes on as it was"))
}

async fn convert(tools: &Tools, major: u32) -> Result<(), EngineError> {
    let (setup, next) = (&tools.setup, tools.seat.next());
    // pg_upgrade takes only the data of a primary that has stopped in good order.
    tools.finish("the recovery of the old data", adoption::run_alone(tools)?).await?;
    let control = Control::read(tools).await?;
    setup.private.write("upgrade-hba.conf", "local all all trust\n")?;
    for (name, data) in [("upgrade-old.conf", &tools.data), ("upgrade-new.conf", &next)] {
        let lines = format!(
            "{}data_directory = {}\nhba_file = {}\nident_file = '/dev/null'\nssl = off\narchive_mode = off\n\
             wal_level = replica\nwal_log_hints = on\nsynchronous_standby_names = ''\nmax_slot_wal_keep_size = -1\n",
            setup.options.lines_for(data),
            quoted(data.display()),
            quoted(setup.private.join("upgrade-hba.conf").display()),
        );
        setup.private.write(name, lines)?;
    }
    let mut script = tools.command("/bin/sh");
    script.args(["-c", UPGRADE, "slotinit"]).arg(&tools.folder).arg(setup.programs.folder(major)?);
    script
        .arg(next)
        .arg(&*setup.private)
        .arg(format!("--wal-segsize={}", control.segment_bytes >> 20));
    // From version 18 on, checksums are the default.
    script.args(match (control.has_checksums, major) {
        (true, _) => Some("--data-checksums"),
        (false, 18..) => Some("--no-data-checksums"),
        (false, _) => None,
    });
    access::name_the_user(&setup.private, &mut script)?;
    tools.finish("pg_upgrade", script).await
}
