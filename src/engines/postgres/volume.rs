//! Where the official images keep the data. That changed with version 18, and `PGDATA` can move it.

use std::path::{Path, PathBuf};

use crate::engines::Context;
use crate::storage::{files, mount};

pub(super) const UP_TO_17: &str = "/var/lib/postgresql/data";
pub(super) const FROM_18: &str = "/var/lib/postgresql";
/// Where the image's clients look for the server's socket.
pub(super) const SOCKETS: &str = "/var/run/postgresql";

/// The volume, and the folders in it where a plain server may have left its data.
pub(super) fn find() -> (&'static str, &'static [&'static str]) {
    let data = PathBuf::from(std::env::var_os("PGDATA").unwrap_or(UP_TO_17.into()));
    // An image declares its own layout as a volume, so the user's is the one that has a name.
    let mounted = [&data, Path::new(UP_TO_17)].into_iter().find_map(mount::lasting_volume);
    let volume = mounted.or_else(|| mount::lasting_volume(FROM_18.as_ref())).unwrap_or_else(|| {
        if data.starts_with(UP_TO_17) || !data.starts_with(FROM_18) { UP_TO_17 } else { FROM_18 }
            .into()
    });
    let mut folders: Vec<String> = ["", "data", "pgdata", "data/pgdata"].map(Into::into).into();
    folders.extend(data.strip_prefix(&volume).ok().map(|below| below.display().to_string()));
    folders.extend((9..=25).rev().map(|major| format!("{major}/docker")));
    let folders: Vec<&str> = folders.into_iter().map(|folder| &*folder.leak()).collect();
    (volume.display().to_string().leak(), folders.leak())
}

/// Where the root is read-only and has no such folder, the server does without that socket.
pub(super) fn make_socket_folder(context: &Context) {
    let _ = files::make_dir(SOCKETS.as_ref(), context.owner());
}
