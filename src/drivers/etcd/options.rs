//! The user's own flags and variables for etcd.

use std::ffi::OsString;

use crate::drivers::argv::{self, LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};
use crate::drivers::variables;

/// Variables that slotinit reads, and etcd must not see.
pub(super) const HIDDEN: [&str; 2] = ["ETCD_ROOT_PASSWORD", "ETCD_ROOT_PASSWORD_FILE"];

/// Each flag is also a variable.
pub(super) fn check(
    flags: &[OsString],
    variables: impl Iterator<Item = OsString>,
) -> Result<(), String> {
    let variables = variables.filter_map(|name| {
        Some(name.to_str()?.strip_prefix("ETCD_")?.to_ascii_lowercase().replace('_', "-"))
    });
    argv::refuse(argv::options(flags), objection)?;
    argv::refuse(variables, objection)
        .map_err(|why| format!("{why}. It is set by an ETCD_ variable"))
}

fn objection(name: &str) -> Option<&'static str> {
    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    Some(match name {
        "force-new-cluster" => "use `slotinit recover`, which picks the freshest member",
        "data-dir" | "wal-dir" => OUTSIDE_THE_SEAT,
        "config-file" => {
            "etcd would then pass over every flag of slotinit's. Use flags or variables"
        }
        "unsafe-no-fsync" | "strict-reconfig-check" => LOSES_WRITES,
        "name" | "enable-grpc-gateway" | "advertise-client-urls" => OURS,
        _ if begins(&["listen-client", "listen-peer", "initial-cluster", "initial-advertise"]) => {
            OURS
        }
        _ if begins(&["discovery", "peer-"]) => {
            "slotinit finds the members, and secures their traffic"
        }
        "cert-file" | "key-file" | "auto-tls" => {
            "the client port has no TLS. Use an encrypted network"
        }
        _ => return None,
    })
}

/// `None` if the user has chosen to run without authentication.
pub(super) fn root_password() -> Result<Option<String>, String> {
    match variables::get(HIDDEN[0])? {
        None if variables::flag("ALLOW_NONE_AUTHENTICATION")? != Some(true) => {
            Err("set ETCD_ROOT_PASSWORD_FILE, or ALLOW_NONE_AUTHENTICATION=yes to let anyone in"
                .into())
        }
        password => Ok(password),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_breaks_a_promise_is_refused_in_any_spelling() {
        let check =
            |flag: &str, variable: &str| check(&[flag.into()], std::iter::once(variable.into()));
        assert_eq!(check("--auto-compaction-retention=1h", "ETCD_ROOT_PASSWORD"), Ok(()));
        for (flag, variable) in
            [("-force-new-cluster", ""), ("--initial-cluster-state=new", ""), ("", "ETCD_DATA_DIR")]
        {
            assert!(check(flag, variable).is_err(), "{flag}{variable}");
        }
    }
}
