//! The room through which all forwarded bytes pass. No connection has its own, so an idle one costs
//! almost no memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use mio::net::TcpStream;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::pipe2;

const BUFFER: usize = 32 * 1024;
const PIPE: usize = 256 * 1024;

pub struct Scratch {
    pub buffer: Box<[u8]>,
    /// The pipe is empty between calls.
    pipe_out: File,
    pipe_in: OwnedFd,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let (pipe_out, pipe_in) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        // A pipe of the usual size works too, with more calls.
        let _ = fcntl(&pipe_in, FcntlArg::F_SETPIPE_SZ(PIPE as i32));
        Ok(Self { buffer: vec![0; BUFFER].into(), pipe_out: pipe_out.into(), pipe_in })
    }

    /// Moves bytes inside the kernel, which is quicker for many and slower for few. Returns their
    /// count, and those that `to` has not taken.
    pub fn splice(&mut self, from: &TcpStream, to: &TcpStream) -> io::Result<(usize, Vec<u8>)> {
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        let length = splice(from, None, &self.pipe_in, None, PIPE, flags)?;
        if length == 0 {
            return Ok((0, Vec::new()));
        }
        // Whatever has made this fail, the pipe must be emptied. A write of the rest then fails too.
        let sent = splice(&self.pipe_out, None, to, None, length, flags).unwrap_or(0);
        let mut rest = vec![0; length - sent];
        self.pipe_out.read_exact(&mut rest).expect("the pipe holds what was not sent");
        Ok((length, rest))
    }
}
