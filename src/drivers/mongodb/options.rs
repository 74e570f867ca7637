//! The user's own options for mongod.

use std::ffi::OsString;

use crate::drivers::argv::{self, LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};

/// What slotinit sets in any case, and people are used to giving.
const IMPLIED: [&str; 2] = ["--auth", "--bind_ip_all"];
const QUIESCE: &str = "shutdownTimeoutMillisForSignaledShutdown";

pub(super) struct Options {
    pub set_name: String,
    pub rest: Vec<OsString>,
}

impl Options {
    pub fn read(args: &[OsString]) -> Result<Self, String> {
        argv::refuse(argv::options(args), objection)?;
        let (mut set_name, mut rest) = ("rs0".to_owned(), Vec::new());
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            match arg.to_str().unwrap_or_default() {
                "--replSet" => {
                    set_name = args
                        .next()
                        .and_then(|name| name.to_str())
                        .ok_or("--replSet needs a name")?
                        .into()
                }
                text if IMPLIED.contains(&text) => {}
                text => match text.strip_prefix("--replSet=") {
                    Some(name) => set_name = name.into(),
                    None => rest.push(arg.clone()),
                },
            }
        }
        // It would wait 15 s for its clients, although the role has moved by then.
        if !rest.iter().any(|arg| arg.to_string_lossy().contains(QUIESCE)) {
            rest.push(format!("--setParameter={QUIESCE}=1000").into());
        }
        Ok(Self { set_name, rest })
    }
}

fn objection(name: &str) -> Option<&'static str> {
    Some(match name {
        "dbpath" => OUTSIDE_THE_SEAT,
        "nojournal" | "repair" => LOSES_WRITES,
        "keyfile" | "clusterauthmode" | "noauth" | "transitiontoauth" => {
            "the key comes from the cluster's secret"
        }
        "port" | "bind_ip" | "fork" => OURS,
        "configsvr" | "shardsvr" => "the driver runs a replica set, and no shard",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_options_are_taken_and_those_that_break_a_promise_are_not() {
        let read = |line: &str| Options::read(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        for line in ["--replSet shop --auth --quiet", "--bind_ip_all --quiet --replSet=shop"] {
            let options = read(line).unwrap();
            assert_eq!((options.set_name.as_str(), options.rest.len()), ("shop", 2));
        }
        assert!(
            ["--keyFile=/k", "--dbpath /x", "--replSet"].iter().all(|line| read(line).is_err())
        );
    }
}
