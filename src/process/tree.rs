//! Finding and signalling everything that runs below this process.

use std::collections::BTreeSet;
use std::fs;

use super::Signal;

/// For the final exit. As PID 1 this needs no `/proc`, and reaches `docker exec` sessions too.
pub(super) fn signal_everyone(signal: Signal) {
    if std::process::id() == 1 {
        signal.send(-1);
    } else {
        descendants(&BTreeSet::new()).into_iter().for_each(|pid| signal.send(pid));
    }
}

/// Parents come before their children. The `spared` process groups are left out, with all that
/// they have started.
pub(super) fn descendants(spared: &BTreeSet<i32>) -> Vec<i32> {
    let processes: Vec<(i32, Kin)> = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter_map(|pid| Some((pid, kin_of(pid)?)))
        .filter(|(_, kin)| !spared.contains(&kin.group))
        .collect();
    let mut found = vec![std::process::id() as i32];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(processes.iter().filter(|(_, kin)| kin.parent == parent).map(|(pid, _)| pid));
        next += 1;
    }
    found.split_off(1)
}

struct Kin {
    parent: i32,
    group: i32,
}

fn kin_of(pid: i32) -> Option<Kin> {
    // Reading `stat` instead would wait for a process that hangs in an exec.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    Some(Kin { parent: field("PPid:")?, group: field("NSpgid:").unwrap_or(pid) })
}
