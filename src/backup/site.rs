//! Where an engine's part of a job is done: its folders, its user, and the tools that it runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::{BackupError, Result};
use crate::core::timing;
use crate::process::{Signal, Spawn, User};
use crate::storage::files::{self, Owner};

const PIPE_BYTES: usize = 1 << 20;
/// Of a tool's output, only this much of the end is read.
const OUTPUT_BYTES: u64 = 64 << 10;
/// A job leaves this much of the volume free, or a twentieth of it, for the member's own writes.
const MOST_RESERVE: u64 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    pub volume: PathBuf,
    /// The seat's data folder.
    pub data: PathBuf,
    /// An empty folder in the seat, which is deleted after the job.
    pub scratch: PathBuf,
    /// The engine's user, if that is not this process's own.
    pub owner: Owner,
    /// The member's engine runs, so a second one must use little memory.
    pub is_in_use: bool,
    /// The work is done in a user's own command, whose interrupts are not for a server.
    pub has_terminal: bool,
}

/// A command line with its variables, in a form that can pass to the backup process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    words: Vec<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
}

impl From<&Command> for Tool {
    fn from(command: &Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let variables =
            command.get_envs().map(|(name, value)| (name.into(), value.map(Into::into)));
        Self { words: words.map(Into::into).collect(), variables: variables.collect() }
    }
}

impl Tool {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// A tool that has been started. Dropping it kills the tool.
pub struct Running {
    name: String,
    child: Child,
    output: File,
}

impl Site {
    /// The same site, whose tools run as this process's own user.
    pub fn as_agent(&self) -> Self {
        Self { owner: None, ..self.clone() }
    }

    /// Its error output is kept, and so is its other output unless `output` says where that goes.
    pub fn start(
        &self,
        mut command: Command,
        input: Stdio,
        output: Option<Stdio>,
    ) -> Result<Running> {
        let kept =
            File::from(memfd_create("slotinit", MFdFlags::MFD_CLOEXEC).map_err(io::Error::from)?);
        command
            .stdin(input)
            .stdout(output.unwrap_or(kept.try_clone()?.into()))
            .stderr(kept.try_clone()?);
        // Some of the output is read, and so must be in English.
        command
            .current_dir("/")
            .env("LC_MESSAGES", "C")
            .env_remove("LANGUAGE")
            .env_remove("LC_ALL");
        let name = files::name_of(command.get_program().as_ref());
        let user = self.owner.map(|(user, group)| User::switch_to(&format!("{user}:{group}")));
        let user = user.transpose().map_err(BackupError::failed)?.flatten();
        let child = Spawn { user, ..Spawn::default() }.start_unsupervised(command)?;
        Ok(Running { name, child, output: kept })
    }

    pub fn start_server(&self, mut command: Command) -> Result<Running> {
        if self.has_terminal {
            command.process_group(0);
        }
        self.start(command, Stdio::null(), None)
    }

    /// Runs a tool to its end, and returns the end of its output.
    pub fn run(&self, command: Command) -> Result<String> {
        self.start(command, Stdio::null(), None)?.finish()
    }

    /// Runs a tool whose output is a backup.
    pub fn stream_from(&self, command: Command, out: &mut dyn Write) -> Result<()> {
        self.stream_while_harmless(command, out, || false)
    }

    /// The same for a tool that takes locks. If its stream stands still while it `does_harm`, it is
    /// killed, so that a stalled repository does not stall the engine.
    pub fn stream_while_harmless(
        &self,
        command: Command,
        out: &mut dyn Write,
        does_harm: impl Fn() -> bool + Send,
    ) -> Result<()> {
        let (reader, writer) = pipe()?;
        let mut tool = self.start(command, Stdio::null(), Some(writer.into()))?;
        let (pid, (moved, moves)) = (tool.child.id() as i32, mpsc::channel());
        let watch = move || {
            loop {
                match moves.recv_timeout(timing::STALLED_BACKUP) {
                    Err(RecvTimeoutError::Disconnected) => return false,
                    Err(RecvTimeoutError::Timeout) if does_harm() => break,
                    _ => {}
                }
            }
            Signal::KILL.send(pid);
            true
        };
        let was_killed = thread::scope(|scope| -> Result<bool> {
            let (watcher, moved) = (scope.spawn(watch), moved);
            let mut reader = BufReader::with_capacity(PIPE_BYTES, reader);
            while let bytes @ [_, ..] = reader.fill_buf()? {
                let count = bytes.len();
                out.write_all(bytes)?;
                reader.consume(count);
                let _ = moved.send(());
            }
            drop(moved);
            Ok(watcher.join().expect("a panic ends the process"))
        })?;
        if was_killed {
            return Err(BackupError::failed("it stood still while it held up the member's writes"));
        }
        tool.finish().map(drop)
    }

    /// Runs a tool whose input is a backup.
    pub fn stream_to(&self, command: Command, input: &mut dyn Read) -> Result<()> {
        let (reader, mut writer) = pipe()?;
        let mut tool = self.start(command, reader.into(), None)?;
        let copied = io::copy(&mut BufReader::with_capacity(PIPE_BYTES, input), &mut writer);
        drop(writer);
        tool.finish()?;
        Ok(copied.map(drop)?)
    }

    /// Runs an engine's client, which is made for the agent's runtime.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        runtime()?.block_on(work)
    }

    /// Fails unless the volume can take this much more, and still has room for the member's own writes.
    pub fn need_room(&self, bytes: u64) -> Result<()> {
        let (free, total) = files::space(&self.scratch)?;
        let needed = bytes + (total / 20).min(MOST_RESERVE);
        if free < needed { Err(BackupError::NoRoom { free, needed }) } else { Ok(()) }
    }

    /// Makes a folder anew, for the engine's user.
    pub fn make_empty(&self, folder: &Path) -> io::Result<()> {
        files::remove(folder)?;
        files::make_dir(folder, self.owner)
    }
}

impl Running {
    /// Waits for its end, and returns the end of its output. An error quotes the last complaints.
    pub fn finish(&mut self) -> Result<String> {
        let status = self.child.wait()?;
        let output = self.output()?;
        if status.success() {
            return Ok(output);
        }
        let is_complaint = |line: &&str| {
            let line = line.to_ascii_lowercase();
            ["error", "fatal", "panic", r#""s":"f""#].iter().any(|word| line.contains(word))
        };
        let mut lines: Vec<&str> = output.lines().filter(is_complaint).take(3).collect();
        if lines.is_empty() {
            lines.extend(output.lines().next_back());
        }
        let quote: String = lines.join("; ").chars().take(600).collect();
        Err(BackupError::failed(format!("{} ended with {status}: {quote}", self.name)))
    }

    pub fn output(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        let length = self.output.metadata()?.len();
        self.output.seek(SeekFrom::Start(length.saturating_sub(OUTPUT_BYTES)))?;
        self.output.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Waits until a server answers. Its crash recovery takes as long as it takes.
    pub fn await_answer(&mut self, mut answers: impl FnMut() -> bool) -> Result<()> {
        while !answers() {
            if self.child.try_wait()?.is_some() {
                self.finish()?;
                return Err(BackupError::failed(format!("{} ended before it answered", self.name)));
            }
            thread::sleep(timing::POLL);
        }
        Ok(())
    }

    /// Stops a server in good order.
    pub fn stop(mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            Signal::TERM.send(self.child.id() as i32);
        }
        self.finish().map(drop)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn pipe() -> io::Result<(io::PipeReader, io::PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    // A pipe of the usual size is only slower.
    let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    Ok((reader, writer))
}

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
