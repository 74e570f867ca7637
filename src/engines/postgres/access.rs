//! The accounts of slotinit and of the members, and who may log in when.

use std::path::Path;
use std::process::Command;

use super::PORT;
use super::programs::Tools;
use crate::core::replication::{Quorum, Source};
use crate::core::{EpochId, SeatId};
use crate::engines::Context;
use crate::engines::support::private::Private;
use crate::error::EngineError;

/// A superuser with no password, which only slotinit's own process can log in as.
pub(super) const AGENT: &str = "slotinit_agent";
/// The role that the members' logins belong to. It may read the server's files, as a rewind must.
const MEMBERS: &str = "slotinit_member";
/// Users may drop any database of theirs. This one is marked as a template, so it cannot be dropped.
pub(super) const DATABASE: &str = "slotinit";

fn creation(role: &str) -> String {
    format!("DO $$ BEGIN IF to_regrole('{role}') IS NULL THEN CREATE ROLE {role}; END IF; END $$")
}

/// Makes both roles, one statement to a line. Their rights keep a `DROP ROLE` from working.
pub(super) fn roles_script() -> String {
    [
        creation(AGENT),
        creation(MEMBERS),
        format!("ALTER ROLE {AGENT} SUPERUSER LOGIN PASSWORD NULL"),
        format!("REVOKE ALL ON DATABASE {DATABASE} FROM PUBLIC"),
        format!("GRANT CONNECT ON DATABASE {DATABASE} TO {AGENT}, {MEMBERS}"),
        format!("GRANT pg_checkpoint TO {MEMBERS}"),
        format!(
            "GRANT EXECUTE ON FUNCTION pg_catalog.pg_ls_dir(text, boolean, boolean), \
             pg_catalog.pg_stat_file(text, boolean), pg_catalog.pg_read_binary_file(text), \
             pg_catalog.pg_read_binary_file(text, bigint, bigint, boolean) TO {MEMBERS}"
        ),
    ]
    .join("\n")
}

/// A member's login. It has no `Debug`, so that its password can reach no log.
pub(super) struct Login {
    pub name: String,
    password: String,
}

/// There is one for each of the cluster's secrets, so that those can be rotated.
pub(super) fn logins(context: &Context, epoch: EpochId) -> Vec<Login> {
    let names = context.passwords("slotinit postgres name", epoch).into_iter();
    let passwords = context.passwords("slotinit postgres password", epoch);
    let login = |(name, password): (String, String)| Login {
        name: format!("slotinit_{}", &name[..8]),
        password,
    };
    names.zip(passwords).map(login).collect()
}

/// It also finds the superusers that Patroni's members logged in as.
pub(super) const LIST_LOGINS: &str =
    "SELECT rolname FROM pg_roles WHERE rolname ~ '^slotinit_[0-9a-f]{8}$' AND rolcanlogin";

impl Login {
    /// The server is given only a verifier, and never the password.
    pub fn creation(&self) -> String {
        let verifier = postgres_protocol::password::scram_sha_256(self.password.as_bytes());
        let name = &self.name;
        format!(
            "{}; ALTER ROLE {name} LOGIN REPLICATION PASSWORD '{verifier}'; GRANT {MEMBERS} TO {name}",
            creation(name)
        )
    }
}

/// A primary's list has only names with its own term.
pub(super) fn standby_name(seat: SeatId, term: u64) -> String {
    format!("slotinit_{seat}_{term}")
}

/// The seat of a standby that confirms writes in this term.
pub(super) fn seat_of(name: &str, term: u64) -> Option<SeatId> {
    let seat = name.strip_prefix("slotinit_")?.strip_suffix(&format!("_{term}"))?;
    SeatId::try_from(seat.to_owned()).ok()
}

/// A standby has a list that nobody is on. The server so waits from the moment of its promotion.
pub(super) fn standby_names(quorum: Option<&Quorum>) -> String {
    match quorum {
        None => "slotinit_nobody".into(),
        Some(quorum) if quorum.standbys.is_empty() => String::new(),
        Some(quorum) => {
            let names = quorum.standbys.iter().map(|seat| standby_name(*seat, quorum.term));
            format!("ANY {} ({})", quorum.needed(), names.collect::<Vec<_>>().join(", "))
        }
    }
}

/// How `seat` reaches its source. With channel binding, SCRAM proves the server's certificate too.
pub(super) fn connection(
    tools: &Tools,
    epoch: EpochId,
    seat: SeatId,
    source: &Source,
) -> Result<String, EngineError> {
    let private = &tools.setup.private;
    let Login { name, password } = logins(&tools.setup.context, epoch).swap_remove(0);
    if !private.join(&name).exists() {
        private.write(&name, format!("*:*:*:{name}:{password}\n"))?;
    }
    let standby = if source.confirms {
        standby_name(seat, source.term)
    } else {
        format!("slotinit_{seat}_copy")
    };
    Ok(format!(
        "host={} port={PORT} dbname={DATABASE} user={name} passfile={} application_name={standby} \
         sslmode=require channel_binding=require connect_timeout=5 keepalives_idle=5 \
         keepalives_interval=2 keepalives_count=3",
        source.peer.address,
        private.join(&name).display(),
    ))
}

/// The rules that come before the user's own. Only a primary lets members in, so that nobody takes
/// a copy from a standby that has got the primary's old address.
pub(super) fn own_rules(is_primary: bool) -> String {
    let local = if system_user().is_some() { "peer map=slotinit" } else { "trust" };
    let members = if is_primary { "scram-sha-256" } else { "reject" };
    format!(
        "local {DATABASE},replication {AGENT} {local}\n\
         hostssl {DATABASE},replication +{MEMBERS} all {members}\n\
         host all,replication {AGENT},+{MEMBERS} all reject\n"
    )
}

pub(super) fn own_map() -> String {
    system_user().map_or(String::new(), |user| format!("slotinit \"{user}\" {AGENT}\n"))
}

/// A container may run under a user id that has no name, which the server's peer check needs.
fn system_user() -> Option<String> {
    let id = nix::unistd::Uid::effective().to_string();
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    let mut entries = users.lines().map(|line| line.split(':').collect::<Vec<_>>());
    entries.find(|fields| fields.get(2) == Some(&&*id)).map(|fields| fields[0].into())
}

/// initdb and a server in single-user mode refuse a user id that has no name. The official image has
/// a library that makes one up.
pub(super) fn name_the_user(private: &Private, command: &mut Command) -> Result<(), EngineError> {
    if system_user().is_none() {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        private.write("passwd", format!("postgres:x:{user}:{group}::/:/bin/false\n"))?;
        private.write("group", format!("postgres:x:{group}:\n"))?;
        command.env("NSS_WRAPPER_PASSWD", private.join("passwd"));
        command
            .env("NSS_WRAPPER_GROUP", private.join("group"))
            .env("LD_PRELOAD", "libnss_wrapper.so");
    }
    Ok(())
}

/// The lines that stand for the user's own file. Version 15 cannot include one.
pub(super) async fn users_lines(tools: &Tools, file: &Path) -> Result<Vec<u8>, EngineError> {
    if tools.major >= 16 {
        return Ok(format!("include_if_exists \"{}\"\n", file.display()).into());
    }
    if !tools.seat.exists(file.into()).await? {
        return Ok(Vec::new());
    }
    Ok(tools.seat.read_at(file.into(), 0, 1 << 20).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_waits_for_a_majority_of_its_own_term() {
        let names = |count: u64| {
            standby_names(Some(&Quorum { term: 7, standbys: (1..=count).map(SeatId).collect() }))
        };
        assert_eq!(names(0), "");
        assert_eq!(names(1), "ANY 1 (slotinit_0000000000000001_7)");
        assert_eq!(
            [2, 3, 4].map(|count| names(count)[..5].to_owned()),
            ["ANY 1", "ANY 2", "ANY 2"]
        );
        let name = standby_name(SeatId(9), 17);
        assert_eq!((seat_of(&name, 17), seat_of(&name, 7)), (Some(SeatId(9)), None));
    }
}
