//! The members' names in the hosts file, for engines that store each other's names.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::FileExt;

const FILE: &str = "/etc/hosts";
const MARK: &str = " # slotinit";
/// An absent member's old address may be another task's by now. A connection to a multicast
/// address fails at once, and sends nothing.
const NOWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 0));

/// It writes in place, since the file is a mount point.
pub fn keep(hosts: &BTreeMap<String, Option<IpAddr>>) -> io::Result<()> {
    let write = || {
        let old = fs::read_to_string(FILE)?;
        let new = with_hosts(&old, hosts);
        if new != old {
            let file = OpenOptions::new().write(true).open(FILE)?;
            file.write_all_at(new.as_bytes(), 0)?;
            file.set_len(new.len() as u64)?;
        }
        io::Result::Ok(())
    };
    write().map_err(|error| {
        io::Error::other(format!(
            "cannot keep the members' names in {FILE}: {error}. Start the container as root, and \
             without read_only. slotinit runs the engine as its own user"
        ))
    })
}

/// The address that [`keep`] gave a member that is present.
pub fn address(host: &str) -> Option<IpAddr> {
    let (text, ending) = (fs::read_to_string(FILE).ok()?, format!(" {host}{MARK}"));
    let address = text.lines().find_map(|line| line.strip_suffix(&ending)?.parse().ok());
    address.filter(|address| *address != NOWHERE)
}

fn with_hosts(old: &str, hosts: &BTreeMap<String, Option<IpAddr>>) -> String {
    let theirs = old.lines().filter(|line| !line.ends_with(MARK)).map(|line| format!("{line}\n"));
    let ours = hosts
        .iter()
        .map(|(host, address)| format!("{} {host}{MARK}\n", address.unwrap_or(NOWHERE)));
    ours.chain(theirs).collect()
}
