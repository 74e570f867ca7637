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
    let text = fs::read_to_string(FILE).ok()?;
    let ending = format!(" {host}{MARK}");
    let address = text.lines().find_map(|line| line.strip_suffix(&ending)?.parse().ok());
    address.filter(|address| *address != NOWHERE)
}

fn with_hosts(old: &str, hosts: &BTreeMap<String, Option<IpAddr>>) -> String {
    // The engine may still look for a member that has been removed, and would then ask outside.
    let earlier = old.lines().filter_map(|line| line.strip_suffix(MARK)?.split_once(' '));
    let mut ours: BTreeMap<&str, _> = earlier.map(|(_, host)| (host, None)).collect();
    ours.extend(hosts.iter().map(|(host, address)| (host.as_str(), *address)));
    let theirs = old.lines().filter(|line| !line.ends_with(MARK));
    let theirs = theirs.filter_map(|line| without(line, |name| ours.contains_key(name)));
    let lines =
        ours.iter().map(|(host, address)| format!("{} {host}{MARK}", address.unwrap_or(NOWHERE)));
    lines.chain(theirs).map(|line| line + "\n").collect()
}

/// A lookup gives the addresses of every line that has the name. Docker has one for the container's
/// host name, which may be another task's seat's, and the engine would take that member for itself.
fn without(line: &str, is_ours: impl Fn(&str) -> bool) -> Option<String> {
    let words: Vec<&str> = line.split('#').next()?.split_whitespace().collect();
    let mut kept = words.clone();
    kept.retain(|word| !is_ours(&word.to_lowercase()));
    match kept.len() {
        count if count == words.len() => Some(line.into()),
        0 | 1 => None,
        _ => Some(kept.join(" ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(entries: &[(&str, &str)]) -> BTreeMap<String, Option<IpAddr>> {
        entries.iter().map(|(host, address)| (host.to_string(), address.parse().ok())).collect()
    }

    #[test]
    fn a_members_name_has_only_that_members_address() {
        let dockers = "127.0.0.1\tlocalhost\n10.0.0.4\tdb-Node1\n10.1.0.4\tdb-node1 other\n";
        let members = hosts(&[("db-node1", "10.0.0.1"), ("db-node1-2", "10.0.0.4")]);
        let new = with_hosts(dockers, &members);
        assert_eq!(
            new,
            "10.0.0.1 db-node1 # slotinit\n10.0.0.4 db-node1-2 # slotinit\n\
             127.0.0.1\tlocalhost\n10.1.0.4 other\n"
        );
        assert_eq!(with_hosts(&new, &members), new);
    }

    #[test]
    fn a_name_that_is_no_longer_a_members_leads_nowhere() {
        let before = with_hosts("", &hosts(&[("a", "10.0.0.1"), ("b", "10.0.0.2")]));
        let after = with_hosts(&before, &hosts(&[("a", "10.0.0.1")]));
        assert_eq!(after, "10.0.0.1 a # slotinit\n224.0.0.0 b # slotinit\n");
    }
}
