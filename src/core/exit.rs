//! The status with which a process ends.

use std::fmt;

/// How a process ended, as a shell reports it: its code, or 128 plus its signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit(pub u8);

impl Exit {
    pub const KILLED: Self = Self(128 + libc::SIGKILL as u8);

    pub const TERMINATED: Self = Self(128 + libc::SIGTERM as u8);

    pub fn success(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {}", self.0)
    }
}
