//! One of a forwarded connection's two sockets, and how bytes pass from one to the other.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;

use super::scratch::Scratch;

pub struct End {
    pub stream: TcpStream,
    /// A read may give something. The poll tells of each arrival only once.
    has_news: bool,
    /// The peer has closed or reset its side, which a read shows after the last byte.
    has_hung_up: bool,
    /// The last read has filled the buffer.
    is_bulk: bool,
    pub is_read_to_end: bool,
    /// What the socket has had no room for. Nothing more is read for it until that has gone out.
    pub unsent: Vec<u8>,
}

impl End {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            has_news: false,
            has_hung_up: false,
            is_bulk: false,
            is_read_to_end: false,
            unsent: Vec::new(),
        }
    }

    /// Has the next pass try a read, without waiting for the poll's word.
    pub fn expect_news(&mut self) {
        self.has_news = true;
    }

    pub fn note(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed() || event.is_error();
        self.has_news |= event.is_readable() || self.has_hung_up;
    }

    /// Passes on one portion, so that a large transfer cannot hold up other connections.
    /// Returns whether more can be passed at once.
    pub fn pass(&mut self, to: &mut Self, scratch: &mut Scratch) -> io::Result<bool> {
        if !to.unsent.is_empty() {
            let unsent = std::mem::take(&mut to.unsent);
            to.send(&unsent)?;
        }
        let can_pass =
            |from: &Self, to: &Self| from.has_news && !from.is_read_to_end && to.unsent.is_empty();
        if !can_pass(self, to) {
            return Ok(false);
        }
        match self.pass_portion(to, scratch) {
            Ok(0) => {
                self.is_read_to_end = true;
                // This fails only for a socket that has been reset, which its own next read shows.
                let _ = to.stream.shutdown(Shutdown::Write);
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.has_news = false,
            Err(error) => return Err(error),
        }
        Ok(can_pass(self, to))
    }

    /// Returns the count of bytes that were read.
    fn pass_portion(&mut self, to: &mut Self, scratch: &mut Scratch) -> io::Result<usize> {
        let length = if self.is_bulk {
            let (length, rest) = scratch.splice(&self.stream, &to.stream)?;
            to.send(&rest).map(|()| length)?
        } else {
            let length = self.stream.read(&mut scratch.buffer)?;
            self.has_news = length == scratch.buffer.len() || self.has_hung_up;
            to.send(&scratch.buffer[..length]).map(|()| length)?
        };
        self.is_bulk = length >= scratch.buffer.len();
        Ok(length)
    }

    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.unsent = bytes.to_vec();
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
