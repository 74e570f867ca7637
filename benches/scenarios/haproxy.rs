//! Debian's HAProxy, as a baseline.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;

use crate::lab::{project, signal};

/// A program that ends when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        signal(self.0.id() as i32, Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

/// A silent command for a file in `target/`.
pub fn program(path: &str) -> Command {
    let mut command = Command::new(project().join("target").join(path));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Starts it with one thread, in this thread's network. `listeners` are sections of its config.
pub fn start(folder: &Path, connections: usize, listeners: &str) -> Running {
    let config = folder.join("haproxy.cfg");
    let general = format!(
        "global\n nbthread 1\n maxconn {connections}\n\
         defaults\n mode tcp\n timeout connect 2s\n timeout client 1m\n timeout server 1m\n"
    );
    std::fs::write(&config, general + listeners).unwrap();
    let mut haproxy = program("tools/usr/sbin/haproxy");
    haproxy.env("LD_LIBRARY_PATH", project().join("target/tools/usr/lib/x86_64-linux-gnu"));
    Running(haproxy.arg("-f").arg(config).spawn().unwrap())
}
