//! `slotinit install DIR`: a copy of this binary, for an image that has none.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::cli::doctor::NOT_STATIC;
use crate::error::FatalError;
use crate::random;
use crate::storage::files;

pub fn run(dir: &Path) -> Result<String, FatalError> {
    let path = dir.join("slotinit");
    let draft = dir.join(format!(".slotinit-{}", random::text()));
    // A task that starts meanwhile gets the old binary or the new one, and one that runs keeps its own.
    let copy = || -> io::Result<()> {
        fs::create_dir_all(dir)?;
        fs::copy("/proc/self/exe", &draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
        File::open(&draft)?.sync_all()?;
        files::rename(&draft, &path)
    };
    copy().map_err(|error| {
        let _ = fs::remove_file(&draft);
        FatalError::Volume(format!(
            "cannot install to {}: {error}. Mount a writable volume there",
            dir.display()
        ))
    })?;
    let warning = NOT_STATIC.map(|why| format!("\n{why}.")).unwrap_or_default();
    Ok(format!("Installed {}.{warning}", path.display()))
}
