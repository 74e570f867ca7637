//! The worker as a process of its own.
//!
//! On shared storage PID 1 has no descriptor on the volume. With one, a hung mount would also
//! hang each child that it spawns.
//!
//! Both sides are the same binary, and exchange lines of JSON. The first line is the volume's
//! layout. Each later one is a numbered request, or the answer with the same number.

use std::collections::HashMap;
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use super::layout::VolumeLayout;
use super::worker::{Request, VolumeWorker};
use super::{lease_ops, read_ops, write_ops};
use crate::background;
use crate::process::{Child, KillScope, Spawn, Supervisor, reexec};

/// The name under which this binary is a worker.
pub const ROLE: &str = "slotinit-volume";

/// Declares [`Message`]. A type that is missing from the list cannot implement [`Request`].
macro_rules! messages {
    ($($module:ident::$request:ident,)*) => {
        /// Any request, on its way to the process.
        #[derive(Serialize, Deserialize)]
        pub(super) enum Message {
            $($request($module::$request),)*
        }

        $(impl From<$module::$request> for Message {
            fn from(request: $module::$request) -> Self {
                Self::$request(request)
            }
        })*

        impl Message {
            fn run(self, worker: &VolumeWorker) -> io::Result<Box<RawValue>> {
                match self {
                    $(Self::$request(request) => encode(&request.run(worker)?),)*
                }
            }
        }
    };
}

messages! {
    lease_ops::Open,
    lease_ops::Take,
    lease_ops::Borrow,
    lease_ops::ListVanished,
    lease_ops::Consent,
    lease_ops::SecureNumber,
    lease_ops::Renew,
    lease_ops::Amend,
    lease_ops::CheckLease,
    read_ops::Inventory,
    read_ops::SeatContents,
    read_ops::SeatRoom,
    read_ops::DiskSpace,
    read_ops::Exists,
    read_ops::ReadText,
    read_ops::ListLinks,
    read_ops::ReadAt,
    read_ops::ListFiles,
    read_ops::Modified,
    read_ops::ReadProgress,
    read_ops::CheckLock,
    read_ops::ForgetMissingNames,
    write_ops::FileOp,
    write_ops::ChangeSeat,
}

/// The kind of its error is never `InvalidData`, which callers read as a damaged file.
fn encode(answer: &impl Serialize) -> io::Result<Box<RawValue>> {
    to_raw_value(answer).map_err(io::Error::other)
}

type Answer = Result<Box<RawValue>, SentError>;

/// An [`io::Error`] on its way from the process.
#[derive(Serialize, Deserialize)]
struct SentError {
    /// The kind's position in [`error_kinds`].
    kind: Option<usize>,
    text: String,
}

/// Every kind of error, in a fixed order. Stable Rust has no name for some of them, so all that
/// the kernel can give are derived from its error numbers.
fn error_kinds() -> impl Iterator<Item = ErrorKind> {
    use ErrorKind::{InvalidData, Other, UnexpectedEof, WriteZero};
    let kernels = (1..=libc::EHWPOISON).map(|number| io::Error::from_raw_os_error(number).kind());
    [Other, InvalidData, UnexpectedEof, WriteZero].into_iter().chain(kernels)
}

impl From<io::Error> for SentError {
    fn from(error: io::Error) -> Self {
        Self { kind: error_kinds().position(|kind| kind == error.kind()), text: error.to_string() }
    }
}

impl From<SentError> for io::Error {
    fn from(error: SentError) -> Self {
        let kind = error.kind.and_then(|position| error_kinds().nth(position));
        Self::new(kind.unwrap_or(ErrorKind::Other), error.text)
    }
}

/// The worker's own side. It keeps all signals blocked, and ends when its input does.
pub fn serve() -> u8 {
    let _ = nix::sys::prctl::set_name(c"slotinit-volume");
    answer_all(io::stdin().lock(), io::stdout());
    0
}

fn answer_all(input: impl BufRead, output: impl Write + Send + 'static) {
    let mut lines = input.lines().map_while(Result::ok);
    let Some(first) = lines.next() else { return };
    let layout = serde_json::from_slice(first.as_bytes()).expect("this binary wrote it");
    let worker = Arc::new(VolumeWorker::new(layout));
    let output = Arc::new(Mutex::new(output));
    for line in lines {
        let (id, message): (u64, Message) =
            serde_json::from_slice(line.as_bytes()).expect("this binary wrote it");
        let worker = worker.clone();
        let output = output.clone();
        std::thread::spawn(move || {
            let answer: Answer = message.run(&worker).map_err(SentError::from);
            let line = serde_json::to_string(&(id, answer)).expect("an answer is plain data");
            let _ = writeln!(output.lock().expect("a panic ends the process"), "{line}");
        });
    }
}

/// The agent's side. Dropping the connection ends the process.
pub(super) struct WorkerProcess {
    pub connection: Connection,
    pub process: Child,
}

impl WorkerProcess {
    pub fn start(
        supervisor: &Supervisor,
        scope: KillScope,
        layout: &VolumeLayout,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = reexec::myself(ROLE);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let process = supervisor.spawn(command, &Spawn { scope, ..Spawn::default() });
        let process = process.map_err(io::Error::other)?;
        Ok(Self { connection: Connection::open(ours, layout)?, process })
    }
}

pub(super) struct Connection(mpsc::UnboundedSender<(Message, oneshot::Sender<Answer>)>);

impl Connection {
    fn open(stream: UnixStream, layout: &VolumeLayout) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(stream)?;
        let (sender, queue) = mpsc::unbounded_channel();
        background::spawn(exchange(stream, line(layout)?, queue));
        Ok(Self(sender))
    }

    pub async fn run<R: Request>(&self, request: R) -> io::Result<R::Answer> {
        let answer = self.send(request.into()).await?;
        Ok(serde_json::from_slice(answer.get().as_bytes())?)
    }

    async fn send(&self, message: Message) -> io::Result<Box<RawValue>> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send((message, sender));
        match answer.await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(io::Error::other("the volume's helper process has ended")),
        }
    }
}

async fn exchange(
    stream: tokio::net::UnixStream,
    first_line: Vec<u8>,
    mut queue: mpsc::UnboundedReceiver<(Message, oneshot::Sender<Answer>)>,
) -> io::Result<()> {
    let (answers, mut requests) = stream.into_split();
    let mut answers = BufReader::new(answers).lines();
    let mut waiting = HashMap::new();
    requests.write_all(&first_line).await?;
    for id in 0_u64.. {
        tokio::select! {
            next = queue.recv() => {
                let Some((message, sender)) = next else { break };
                waiting.insert(id, sender);
                requests.write_all(&line(&(id, message))?).await?;
            }
            line = answers.next_line() => {
                let Some(line) = line? else { break };
                let (id, answer): (u64, Answer) = serde_json::from_slice(line.as_bytes())?;
                if let Some(sender) = waiting.remove(&id) {
                    let _ = sender.send(answer);
                }
            }
        }
    }
    Ok(())
}

fn line(content: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(content)?;
    bytes.push(b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;
    use crate::core::lease::{Family, Holder, LeaseConfig, Locks, MountInfo, Renewal, Takeover};
    use crate::storage::Layout;
    use lease_ops::{Amend, CheckLease, LeaseCheck, Open, Renew, Take};
    use read_ops::{Modified, ReadAt, ReadText};
    use write_ops::FileOp;

    /// A thread stands in for the process, behind the same socket and the same two loops.
    fn with_worker(test: impl AsyncFnOnce(&Path, Connection)) {
        let root = tempfile::tempdir().unwrap();
        let layout = VolumeLayout {
            root: root.path().into(),
            kind: Layout::Whole,
            owner: None,
            shared: true,
        };
        let (ours, theirs) = UnixStream::pair().unwrap();
        let input = io::BufReader::new(theirs.try_clone().unwrap());
        std::thread::spawn(move || answer_all(input, theirs));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime
            .block_on(async { test(root.path(), Connection::open(ours, &layout).unwrap()).await });
    }

    #[test]
    fn an_error_keeps_its_kind_and_its_text_across_the_socket() {
        with_worker(async |root, worker| {
            let missing = root.join("missing");
            let error = worker.run(Modified(missing.clone())).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFound);
            assert!(error.to_string().starts_with(&format!("{}: No such", missing.display())));
            let error = worker.run(ReadText(root.into())).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::IsADirectory);
        });
    }

    #[test]
    fn every_kind_of_error_comes_back() {
        let kernels = (1..200).map(io::Error::from_raw_os_error);
        let own = [ErrorKind::InvalidData, ErrorKind::UnexpectedEof, ErrorKind::Other];
        for error in kernels.chain(own.map(io::Error::from)) {
            let sent = (error.kind(), error.to_string());
            let received = io::Error::from(SentError::from(error));
            assert_eq!((received.kind(), received.to_string()), sent);
        }
    }

    #[test]
    fn files_are_written_and_read_across_the_socket() {
        with_worker(async |root, worker| {
            let path = root.join("file");
            assert_eq!(worker.run(ReadText(path.clone())).await.unwrap(), None);
            worker.run(FileOp::Replace { path: path.clone(), text: "a\nbc".into() }).await.unwrap();
            let bytes = vec![255];
            worker.run(FileOp::WriteAt { path: path.clone(), offset: 2, bytes }).await.unwrap();
            assert_eq!(worker.run(ReadAt(path, 1, 9)).await.unwrap().0, b"\n\xffc");
        });
    }

    #[test]
    fn a_lease_is_taken_renewed_and_released_across_the_socket() {
        with_worker(async |root, worker| {
            let config = LeaseConfig {
                mount: MountInfo {
                    family: Family::Nfs,
                    locks: Locks::Taken,
                    client: String::new(),
                },
                ttl: Duration::from_secs(3600),
                takeover: Takeover::Safe,
                asks_first: false,
                evicts: false,
                settle: Duration::ZERO,
            };
            worker.run(Open(config, Holder::default())).await.unwrap();
            let tenure = worker.run(Take::Whole { ask: None }).await.unwrap().unwrap().claim.tenure;
            assert_eq!(worker.run(Renew(tenure, Renewal::Advance)).await.unwrap(), 2);
            let check = worker.run(CheckLease(tenure)).await.unwrap();
            assert!(matches!(check, LeaseCheck::Held { wanted: false }));
            std::fs::remove_file(root.join(".slotinit/lease")).unwrap();
            assert!(matches!(worker.run(CheckLease(tenure)).await.unwrap(), LeaseCheck::Deleted));
            worker.run(Amend::Release(tenure)).await.unwrap();
            assert!(worker.run(Renew(tenure, Renewal::Renew)).await.is_err());
        });
    }
}
