//! A full backup's stream as parts, each of which is an object of its own.
//!
//! A few threads take the parts in turn. Each holds one at a time, so memory does not grow with the data.

use std::io::{self, Read, Write};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use super::key::to_io;
use super::{BackupError, Repository, Result};
use crate::formats::backup_v1::Part;

pub(super) const PART_BYTES: usize = 8 << 20;

fn lanes() -> usize {
    thread::available_parallelism().map_or(2, usize::from).clamp(2, 3)
}

/// Stores all that `dump` writes. `progress` is told how many bytes that has been.
pub(super) fn upload<T>(
    repository: &Repository,
    folder: &str,
    progress: &dyn Fn(u64),
    dump: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<(T, u64, Vec<Part>)> {
    let (give_back, spare) = mpsc::channel();
    let store = |queue: Receiver<(usize, Vec<u8>)>| -> Result<Vec<(usize, Part)>> {
        let mut seal = repository.keys.sealer()?;
        let put = |(index, bytes): (usize, Vec<u8>)| {
            let sealed = seal(&bytes)?;
            let _ = give_back.send(bytes);
            Ok((index, repository.put_part(folder, index, sealed)?))
        };
        queue.into_iter().map(put).collect()
    };
    thread::scope(|scope| {
        let start = |_| {
            let (sender, queue) = mpsc::sync_channel(0);
            (sender, scope.spawn(|| store(queue)))
        };
        let (lanes, threads): (Vec<_>, Vec<_>) = (0..lanes()).map(start).unzip();
        let mut cutter = Cutter { lanes, spare, part: Vec::new(), count: 0, bytes: 0, progress };
        let dumped = dump(&mut cutter).and_then(|dumped| Ok(cutter.send().map(|()| dumped)?));
        let bytes = cutter.bytes;
        drop(cutter);
        // A failure to store makes the dump fail too, and says more.
        let mut parts = Vec::new();
        for thread in threads {
            parts.extend(thread.join().expect("a panic ends the process")?);
        }
        parts.sort_by_key(|(index, _)| *index);
        Ok((dumped?, bytes, parts.into_iter().map(|(_, part)| part).collect()))
    })
}

struct Cutter<'a> {
    lanes: Vec<SyncSender<(usize, Vec<u8>)>>,
    spare: Receiver<Vec<u8>>,
    part: Vec<u8>,
    count: usize,
    bytes: u64,
    progress: &'a dyn Fn(u64),
}

impl Cutter<'_> {
    fn send(&mut self) -> io::Result<()> {
        self.bytes += self.part.len() as u64;
        let lane = &self.lanes[self.count % self.lanes.len()];
        lane.send((self.count, std::mem::take(&mut self.part)))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.count += 1;
        (self.progress)(self.bytes);
        self.part = self.spare.try_recv().unwrap_or_default();
        self.part.clear();
        Ok(())
    }
}

impl Write for Cutter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            self.send()?;
        }
        let room = PART_BYTES - self.part.len();
        self.part.reserve_exact(room);
        self.part.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `restore` the stream, and checks every part, even those that it does not read.
/// `progress` is told how many bytes have been given, and may end the download.
pub(super) fn download(
    repository: &Repository,
    folder: &str,
    parts: &[Part],
    progress: &dyn Fn(u64) -> Result<()>,
    restore: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    let (give_back, spare) = mpsc::channel::<Vec<u8>>();
    let spare = Mutex::new(spare);
    let fetch = |(index, part)| {
        let mut bytes =
            spare.lock().expect("a panic ends the process").try_recv().unwrap_or_default();
        bytes.clear();
        bytes.reserve_exact(PART_BYTES);
        repository.get_part(folder, index, part, &mut bytes).map(|()| bytes)
    };
    thread::scope(|scope| {
        let count = lanes();
        let start = |lane| {
            let (sender, queue) = mpsc::sync_channel(0);
            let mut own = parts.iter().enumerate().skip(lane).step_by(count).map(fetch);
            scope.spawn(move || own.all(|part| sender.send(part).is_ok()));
            queue
        };
        let lanes = (0..count).map(start).collect();
        let part = io::Cursor::default();
        let mut joiner =
            Joiner { lanes, give_back, part, count: 0, bytes: 0, failure: None, progress };
        let restored = restore(&mut joiner)
            .and_then(|()| Ok(io::copy(&mut joiner, &mut io::sink()).map(drop)?));
        joiner.failure.map_or(restored, Err)
    })
}

struct Joiner<'a> {
    lanes: Vec<Receiver<Result<Vec<u8>>>>,
    /// Fresh memory costs more time than the decompression that fills it.
    give_back: Sender<Vec<u8>>,
    part: io::Cursor<Vec<u8>>,
    count: usize,
    bytes: u64,
    /// The reader of the stream would report only that it has ended early.
    failure: Option<BackupError>,
    progress: &'a dyn Fn(u64) -> Result<()>,
}

impl Read for Joiner<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.position() == self.part.get_ref().len() as u64 {
            if let Some(failure) = &self.failure {
                return Err(to_io(failure));
            }
            self.bytes += self.part.position();
            let _ = self.give_back.send(std::mem::take(&mut self.part).into_inner());
            let Ok(next) = self.lanes[self.count % self.lanes.len()].recv() else { return Ok(0) };
            self.count += 1;
            match (self.progress)(self.bytes).and(next) {
                Ok(bytes) => self.part = io::Cursor::new(bytes),
                Err(error) => self.failure = Some(error),
            }
        }
        self.part.read(buffer)
    }
}
