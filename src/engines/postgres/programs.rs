//! The server's programs. An image may have those of several major versions, and the data chooses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Setup;
use crate::engines::Context;
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::storage::SeatDir;

const OLDEST: u32 = 15;
/// Debian's packages, and so the official images, have each version's programs here.
const ALL_VERSIONS: &str = "/usr/lib/postgresql/*/bin/postgres";
/// Users set these for their own clients. They would win over, or spoil, what the members are told.
const FOR_CLIENTS: [&str; 12] = [
    "PGPASSWORD",
    "PGSERVICE",
    "PGHOSTADDR",
    "PGOPTIONS",
    "PGSSLCERT",
    "PGSSLKEY",
    "PGSSLROOTCERT",
    "PGSSLNEGOTIATION",
    "PGREQUIREAUTH",
    "PGGSSENCMODE",
    "PGTARGETSESSIONATTRS",
    "POSTGRES_PASSWORD",
];

/// The folder of each major version.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Programs(BTreeMap<u32, PathBuf>);

impl Programs {
    pub async fn find(context: &Context) -> Result<Self, FatalError> {
        let mut ask = context.program();
        ask.arg("--version");
        let ([major, _], _) = context.release(ask, "(PostgreSQL)").await?;
        if major < OLDEST {
            return Err(FatalError::Settings(format!(
                "this image has PostgreSQL {major}. Use version {OLDEST} or later"
            )));
        }
        let others = glob::glob(ALL_VERSIONS).into_iter().flatten().flatten();
        let mut folders: BTreeMap<u32, PathBuf> = others
            .filter_map(|program| {
                let folder = program.parent()?;
                Some((folder.parent()?.file_name()?.to_str()?.parse().ok()?, folder.into()))
            })
            .filter(|(major, _)| *major >= OLDEST)
            .collect();
        folders.insert(major, folder_of(context.argv[0].as_ref())?);
        Ok(Self(folders))
    }

    pub fn oldest(&self) -> u32 {
        self.0.keys().copied().min().unwrap_or(OLDEST)
    }

    pub fn newest(&self) -> u32 {
        self.0.keys().copied().max().unwrap_or(OLDEST)
    }

    pub fn folder(&self, major: u32) -> Result<&Path, EngineError> {
        self.0.get(&major).map(PathBuf::as_path).ok_or_else(|| {
            EngineError::Config(format!(
                "the data is PostgreSQL {major}'s. Use an image that has that version"
            ))
        })
    }

    /// `PATH` for the scripts that make the first data.
    pub fn path_with_newest(&self) -> Result<OsString, EngineError> {
        let mut path = self.folder(self.newest())?.as_os_str().to_owned();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        Ok(path)
    }
}

pub(super) fn command_in(folder: &Path, program: &str) -> Command {
    let mut command = Command::new(folder.join(program));
    command.stdin(Stdio::null()).current_dir("/");
    for variable in FOR_CLIENTS {
        command.env_remove(variable);
    }
    command
}

fn folder_of(program: &Path) -> Result<PathBuf, FatalError> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Joining an absolute path gives that path.
    let mut places = std::env::split_paths(&path).map(|folder| folder.join(program));
    let found = places.find_map(|place| Some(place.canonicalize().ok()?.parent()?.into()));
    found.ok_or_else(|| FatalError::NotFound(format!("cannot find {program:?}. Check PATH")))
}

/// The major version of the data in `folder`. Before 10 a version had two numbers.
pub(super) async fn major_of(seat: &SeatDir, folder: &Path) -> Result<u32, EngineError> {
    let text = seat.read(folder.join("PG_VERSION")).await?.unwrap_or_default();
    let major = text.trim().split('.').next().and_then(|major| major.parse().ok());
    major.ok_or_else(|| EngineError::BadData("its file PG_VERSION is missing or garbled".into()))
}

/// The programs of one major version, for work on one seat.
#[derive(Clone)]
pub(super) struct Tools {
    pub setup: Rc<Setup>,
    pub seat: SeatDir,
    pub data: PathBuf,
    pub major: u32,
    pub folder: PathBuf,
}

impl Setup {
    pub async fn tools_for(self: &Rc<Self>, seat: &SeatDir) -> Result<Tools, EngineError> {
        self.tools(seat, major_of(seat, &seat.data()).await?)
    }

    pub fn tools(self: &Rc<Self>, seat: &SeatDir, major: u32) -> Result<Tools, EngineError> {
        let folder = self.programs.folder(major)?.into();
        Ok(Tools { setup: self.clone(), seat: seat.clone(), data: seat.data(), major, folder })
    }
}

impl Tools {
    /// A program of the engine's by its name, or any other by its absolute path.
    pub fn command(&self, program: &str) -> Command {
        let mut command = command_in(&self.folder, program);
        command.env("PGDATA", &self.data);
        command
    }

    /// What the server says of itself in its lock file, such as `starting` or `ready`. Asking there
    /// keeps refused connections out of its log.
    pub async fn status(&self) -> Result<String, EngineError> {
        let text = self.seat.read(self.data.join("postmaster.pid")).await?.unwrap_or_default();
        Ok(text.lines().nth(7).unwrap_or_default().trim().into())
    }

    /// Runs a program whose output is read, and so must be in English.
    pub async fn capture(&self, mut command: Command) -> Result<(Exit, String), EngineError> {
        command.env("LC_ALL", "C").env_remove("LANGUAGE");
        let context = &self.setup.context;
        let how = context.spawn(Some(&self.seat));
        context.supervisor.capture(command, &how).await.map_err(EngineError::failed)
    }

    /// Runs a program to its end, with its output in the container's log.
    pub async fn finish(&self, what: &str, command: Command) -> Result<(), EngineError> {
        self.setup.context.finish(what, command, &self.seat).await
    }
}
