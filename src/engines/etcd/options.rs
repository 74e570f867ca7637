//! The user's own flags and variables for etcd.

use std::ffi::OsString;
use std::path::Path;

use crate::engines::support::argv;
use crate::engines::support::argv::{LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};
use crate::engines::support::variables;
use crate::error::EngineError;

/// Variables that slotinit reads, and etcd must not see.
pub(super) const HIDDEN: [&str; 2] = ["ETCD_ROOT_PASSWORD", "ETCD_ROOT_PASSWORD_FILE"];

/// Each flag is also a variable.
pub(super) fn check(
    flags: &[OsString],
    variables: impl Iterator<Item = (OsString, OsString)>,
    volume: &Path,
) -> Result<(), EngineError> {
    let flags: Vec<_> = flags.iter().map(|flag| flag.to_string_lossy()).collect();
    for (index, flag) in flags.iter().enumerate().filter(|(_, flag)| flag.starts_with('-')) {
        let flag = flag.trim_start_matches('-');
        let next = flags.get(index + 1);
        let (name, value) = flag.split_once('=').unwrap_or((flag, next.map_or("", |it| it)));
        if let Some(why) = objection(name, value, volume) {
            return Err(EngineError::Config(format!("remove the engine's option --{name}: {why}")));
        }
    }
    for (variable, value) in variables {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix("ETCD_") else { continue };
        let name = name.to_ascii_lowercase().replace('_', "-");
        if let Some(why) = objection(&name, &value.to_string_lossy(), volume) {
            return Err(EngineError::Config(format!("unset {variable}: {why}")));
        }
    }
    Ok(())
}

/// Whether the user's options would make a client show a certificate. etcd's own JSON gateway has
/// none, and would so shut slotinit out as soon as the client port had TLS.
pub(super) fn demands_client_certificates(flags: &[OsString]) -> bool {
    ["trusted-ca-file", "client-cert-auth"].iter().any(|name| {
        let variable = format!("ETCD_{}", name.to_ascii_uppercase().replace('-', "_"));
        argv::options(flags).any(|flag| flag == *name)
            || std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "false")
    })
}

fn objection(name: &str, value: &str, volume: &Path) -> Option<String> {
    // The official image's working folder is the volume.
    let is_in_volume = |output: &str| {
        !["default", "stdout", "stderr", "systemd/journal"].contains(&output)
            && std::path::absolute(output).is_ok_and(|path| path.starts_with(volume))
    };
    match name {
        "config-file" => Some(format!(
            "with {value}, etcd would pass over every flag of slotinit's. Give the file's settings \
             as variables, such as ETCD_QUOTA_BACKEND_BYTES for quota-backend-bytes"
        )),
        "log-outputs" if value.split(',').any(is_in_volume) => Some(
            "members on one volume would share the file. Name a path outside the volume".into(),
        ),
        _ => objection_by_name(name).map(Into::into),
    }
}

fn objection_by_name(name: &str) -> Option<&'static str> {
    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    Some(match name {
        "force-new-cluster" => "use `slotinit recover`, which picks the freshest member",
        "data-dir" | "wal-dir" => OUTSIDE_THE_SEAT,
        "unsafe-no-fsync" | "strict-reconfig-check" => LOSES_WRITES,
        "name" | "enable-grpc-gateway" | "advertise-client-urls" => OURS,
        _ if begins(&["listen-client", "listen-peer", "initial-cluster", "initial-advertise"]) => {
            OURS
        }
        _ if begins(&["discovery", "peer-"]) => {
            "slotinit finds the members, and secures their traffic"
        }
        "cert-file" | "key-file" | "auto-tls" => {
            "the client port has TLS already. Give your own certificate in SLOTINIT_TLS_CERT_FILE"
        }
        _ => return None,
    })
}

/// `None` if the user has chosen to run without authentication.
pub(super) fn root_password() -> Result<Option<String>, EngineError> {
    match variables::get(HIDDEN[0])? {
        None if variables::flag("ALLOW_NONE_AUTHENTICATION")? != Some(true) => {
            Err(EngineError::Config(
                "set ETCD_ROOT_PASSWORD_FILE, or ALLOW_NONE_AUTHENTICATION=yes to let anyone in"
                    .into(),
            ))
        }
        password => Ok(password),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str, variable: &str) -> Option<String> {
        let flags: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let variable = variable.split_once('=').map(|(name, value)| (name.into(), value.into()));
        check(&flags, variable.into_iter(), "/var/lib/etcd".as_ref())
            .err()
            .map(|error| error.to_string())
    }

    #[test]
    fn an_option_that_breaks_a_promise_is_refused_in_any_spelling() {
        let harmless = "--auto-compaction-retention=1h --log-outputs stderr,/var/log/etcd.log";
        assert_eq!(refusal(harmless, "ETCD_ROOT_PASSWORD=x"), None);
        for (line, variable, named) in [
            ("-force-new-cluster", "", "--force-new-cluster"),
            ("--initial-cluster-state=new", "", "--initial-cluster-state"),
            ("", "ETCD_DATA_DIR=/data", "unset ETCD_DATA_DIR"),
            ("--config-file /etc/etcd.yml", "", "/etc/etcd.yml"),
            ("--log-outputs stderr,/var/lib/etcd/log", "", "outside the volume"),
            ("", "ETCD_LOG_OUTPUTS=/var/lib/etcd/log", "outside the volume"),
        ] {
            assert!(refusal(line, variable).unwrap().contains(named), "{line}{variable}");
        }
    }
}
