//! Users and groups, read from their files: NSS can crash a static binary.

use std::io;

use nix::unistd::{self, Gid, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    pub home: String,
}

/// Why a command cannot run as the user that was named.
#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("there is no user {0:?} in /etc/passwd. Use a listed name, or a number")]
    NoSuchUser(String),
    #[error("there is no group {0:?} in /etc/group. Use a listed name, or a number")]
    NoSuchGroup(String),
    #[error(
        "cannot become {spec:?} while running as user {uid}. Start the container as root, or as \
         that user"
    )]
    NotRoot { spec: String, uid: u32 },
    #[error("cannot read {path}: {error}")]
    Unreadable { path: &'static str, error: io::Error },
}

impl User {
    /// The user that `USER[:GROUP]` names, or `None` if this process is that user already.
    pub fn switch_to(spec: &str) -> Result<Option<Self>, UserError> {
        let user = Self::parse(spec, &read("/etc/passwd")?, &read("/etc/group")?)?;
        let uid = Uid::effective().as_raw();
        let gid = Gid::effective().as_raw();
        if uid == 0 {
            Ok(Some(user))
        } else if uid == user.uid && (gid == user.gid || !spec.contains(':')) {
            Ok(None)
        } else {
            Err(UserError::NotRoot { spec: spec.into(), uid })
        }
    }

    pub fn owner(&self) -> (u32, u32) {
        (self.uid, self.gid)
    }

    /// A setuid copy would let any local user run any command as its owner.
    pub fn is_setuid_install() -> bool {
        Uid::current() != Uid::effective() || Gid::current() != Gid::effective()
    }

    fn parse(spec: &str, passwd: &str, group: &str) -> Result<Self, UserError> {
        let (name, group_name) = spec.split_once(':').unwrap_or((spec, ""));
        let account = find(passwd, name);
        let uid = id(account.as_ref().map_or(name, |row| row[2]))
            .ok_or_else(|| UserError::NoSuchUser(name.into()))?;
        let gid = if group_name.is_empty() {
            // Docker would give an unlisted user the root group. Its own number grants less.
            account.as_ref().and_then(|row| id(row[3])).unwrap_or(uid)
        } else {
            id(find(group, group_name).map_or(group_name, |row| row[2]))
                .ok_or_else(|| UserError::NoSuchGroup(group_name.into()))?
        };
        let mut groups = vec![Gid::from_raw(gid)];
        if let Some(account) = &account
            && group_name.is_empty()
        {
            let joined = rows(group).filter(|row| row[3].split(',').any(|of| of == account[0]));
            groups.extend(joined.filter_map(|row| id(row[2])).map(Gid::from_raw));
        }
        let home = account.and_then(|row| row.get(5).copied()).unwrap_or("/").to_owned();
        Ok(Self { uid, gid, groups, home })
    }

    /// Runs between fork and exec, so it does not allocate. Each step needs the next one's power.
    pub(super) fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setgid(Gid::from_raw(self.gid))?;
        unistd::setuid(Uid::from_raw(self.uid))
    }
}

fn read(path: &'static str) -> Result<String, UserError> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(UserError::Unreadable { path, error }),
    }
}

fn rows(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|row| row.len() >= 4)
}

fn find<'a>(file: &'a str, name_or_id: &str) -> Option<Vec<&'a str>> {
    rows(file).find(|row| row[0] == name_or_id || row[2] == name_or_id)
}

/// To the kernel, the highest number means "do not change".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(spec: &str) -> Result<(u32, u32, Vec<u32>, String), UserError> {
        let passwd = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:70:71::/home/app:/bin/sh\n";
        let user = User::parse(spec, passwd, "app:x:71:\nlogs:x:4:other,app\n")?;
        Ok((user.uid, user.gid, user.groups.iter().map(|g| g.as_raw()).collect(), user.home))
    }

    #[test]
    fn names_and_numbers_resolve() {
        assert_eq!(parse("app").unwrap(), (70, 71, vec![71, 4], "/home/app".into()));
        assert_eq!(parse("70").unwrap(), parse("app").unwrap());
        assert_eq!(parse("app:logs").unwrap(), (70, 4, vec![4], "/home/app".into()));
        assert_eq!(parse("900").unwrap(), (900, 900, vec![900], "/".into()));
        assert_eq!(parse("900:5").unwrap(), (900, 5, vec![5], "/".into()));
    }

    #[test]
    fn unknown_names_are_refused() {
        assert!(parse("ghost").unwrap_err().to_string().contains("no user \"ghost\""));
        assert!(parse("app:ghost").unwrap_err().to_string().contains("no group \"ghost\""));
        assert!(parse("4294967295").is_err());
    }
}
