//! Tasks as real processes 1, in a network that has only loopback.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};

use crate::common::{Ran, get, run, sh, until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_slotinit");

/// Its tasks share the network of the test's thread, and a folder that has `volume` in it.
pub struct Node {
    dir: tempfile::TempDir,
    next_port: Cell<u16>,
}

pub struct Task<'a> {
    node: &'a Node,
    outer: RefCell<Child>,
    pub port: u16,
}

impl Node {
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root");
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        sh("ip link set lo up; mkdir $1/volume", &[&dir.path()]);
        Self { dir, next_port: 7000.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn journal(&self) -> Vec<String> {
        fs::read_to_string(self.path("journal"))
            .unwrap_or_default()
            .lines()
            .map(Into::into)
            .collect()
    }

    /// `options` are split as a shell would. Those like `NAME=value` are variables.
    pub fn start(&self, options: &str, argv: &[&str]) -> Task<'_> {
        self.start_after(&[], options, argv)
    }

    /// A cluster of one under the recipe in `recipe.toml`, with a hosts file of its own.
    pub fn start_recipe(&self, options: &str, argv: &[&str]) -> Task<'_> {
        self.start_recipe_after(&[], options, argv)
    }

    pub fn start_recipe_after(&self, before: &[&str], options: &str, argv: &[&str]) -> Task<'_> {
        fs::write(self.path("secret"), "the cluster's first secret").unwrap();
        let hosts = ["sh", "-c", r#": >hosts && mount --bind hosts /etc/hosts && exec "$@""#, "sh"];
        let settings = format!(
            "--driver ./recipe.toml --volume {} --secret-file secret --cluster shop --name db-1 --slot 1 \
             --peers 127.0.0.1 --address 127.0.0.1 --bootstrap-expect 1 {options}",
            self.path("volume").display()
        );
        self.start_after(&[&hosts, before].concat(), &settings, argv)
    }

    /// `before` is a command that ends by running the rest of its arguments in its own place.
    pub fn start_after(&self, before: &[&str], options: &str, argv: &[&str]) -> Task<'_> {
        let port = self.next_port.replace(self.next_port.get() + 1);
        let log = File::create(self.path(&format!("{port}.log"))).unwrap();
        // The tests' shared storage is a local folder, which passes for that only once it is in use.
        if options.contains("--storage shared") {
            let _ = fs::create_dir(self.path("volume/.slotinit"));
        }
        let words = shlex::split(options).unwrap();
        let (variables, options): (Vec<_>, Vec<_>) = words
            .iter()
            .partition(|word| word.starts_with(char::is_uppercase) && word.contains('='));
        let mut command = Command::new("unshare");
        command
            .args(["--pid", "--fork", "--mount-proc", "--kill-child", "env"])
            .args(variables)
            .args(before);
        command
            .arg(BINARY)
            .args(options)
            .arg("--")
            .args(argv)
            .env("SLOTINIT_PORT", port.to_string());
        command
            .env_remove("KUBERNETES_SERVICE_HOST")
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Task { node: self, outer: command.spawn().unwrap().into(), port }
    }
}

impl Task<'_> {
    pub fn pid(&self) -> String {
        let outer = self.outer.borrow().id().to_string();
        get("it runs", || {
            Some(run(Command::new("pgrep").args(["-P", &outer]))).filter(|ran| ran.code == 0)
        })
        .ok()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.node.path(&format!("{}.log", self.port))).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        until(&format!("it says {words:?}"), || {
            let ended = self.code().is_some();
            let says = self.log().contains(words);
            assert!(says || !ended, "it ended without {words:?}");
            says
        });
    }

    /// As `docker exec` would.
    pub fn slotinit(&self, line: &str) -> Ran {
        run(Command::new("nsenter")
            .args(["--target", &self.pid(), "--pid", BINARY])
            .args(line.split(' ')))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = get("its port is open", || {
            assert!(self.code().is_none(), "it has ended");
            TcpStream::connect(("127.0.0.1", self.port)).ok()
        });
        let mut answer = String::new();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut answer))
            .unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    #[track_caller]
    pub fn await_reason(&self, code: &str) {
        until(&format!("its reason is {code}"), || {
            self.get("/health").1.starts_with(&format!("[{code}]"))
        });
    }

    pub fn signal(&self, name: &str) {
        sh("kill -s $1 $2", &[&name, &self.pid()]);
    }

    pub fn code(&self) -> Option<i32> {
        self.outer.borrow_mut().try_wait().unwrap().map(|status| status.code().unwrap_or(-1))
    }

    #[track_caller]
    pub fn wait(&self) -> i32 {
        get("it ends", || self.code())
    }

    #[track_caller]
    pub fn stop(&self) -> i32 {
        self.signal("TERM");
        self.wait()
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "The log of the task on port {}:\n{}",
                self.port,
                self.log().replace("tick\n", "")
            );
        }
        let _ = self.outer.get_mut().kill();
        let _ = self.outer.get_mut().wait();
    }
}
