//! Finding and signalling everything that runs below this process.

use std::collections::BTreeSet;
use std::{fs, io};

use super::Signal;

/// For the final exit. As PID 1 this needs no `/proc`, and reaches `docker exec` sessions too.
pub(super) fn signal_everyone(signal: Signal) {
    if std::process::id() == 1 {
        signal.send(-1);
    } else {
        descendants(&BTreeSet::new()).into_iter().flatten().for_each(|pid| signal.send(pid));
    }
}

/// Parents come before their children. The `spared` process groups are left out, with all that
/// they have started.
pub(super) fn descendants(spared: &BTreeSet<i32>) -> io::Result<Vec<i32>> {
    let mut processes: Vec<(i32, Kin)> = Vec::new();
    for entry in fs::read_dir("/proc")? {
        if let Ok(pid) = entry?.file_name().to_string_lossy().parse() {
            let kin = kin_of(pid)?.filter(|kin| !spared.contains(&kin.group));
            processes.extend(kin.map(|kin| (pid, kin)));
        }
    }
    let mut found = vec![std::process::id() as i32];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(processes.iter().filter(|(_, kin)| kin.parent == parent).map(|(pid, _)| pid));
        next += 1;
    }
    Ok(found.split_off(1))
}

struct Kin {
    parent: i32,
    group: i32,
}

/// `None` if it has ended, or is another user's and hidden.
fn kin_of(pid: i32) -> io::Result<Option<Kin>> {
    // Reading `stat` instead would wait for a process that hangs in an exec.
    let status = match fs::read(format!("/proc/{pid}/status")) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH | libc::EPERM)) =>
        {
            return Ok(None);
        }
        status => status?,
    };
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    Ok(field("PPid:").map(|parent| Kin { parent, group: field("NSpgid:").unwrap_or(pid) }))
}
