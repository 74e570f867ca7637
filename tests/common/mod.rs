//! Waiting for conditions, and running commands, for all the test programs.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Far beyond what any step needs on a loaded machine. Only a failing test waits this long.
/// `DEADLINE` gives another number of seconds.
fn deadline() -> Duration {
    Duration::from_secs(number("DEADLINE").unwrap_or(300))
}

pub fn number(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// The seconds since 1970, as the clients note them.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Looks again and again, and less often as time passes, until `look` gives a value or `limit` is up.
fn poll<T>(limit: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let (began, found) = (Instant::now(), look());
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        // A dear look must leave the cores to what it waits for.
        let cost = began.elapsed().min(Duration::from_secs(2));
        let pause =
            (start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(500));
        std::thread::sleep(pause.max(cost));
    }
}

#[track_caller]
pub fn get<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(deadline(), look) else { panic!("gave up waiting until {what}") };
    found
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    get(what, || holds().then_some(()));
}

/// For claims that something does not happen.
#[track_caller]
pub fn throughout(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let broke = poll(Duration::from_secs(seconds), || (!holds()).then_some(()));
    assert!(broke.is_none(), "it did not stay true that {what}");
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// The output of a command that must have worked.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out.trim().to_owned()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, saying: &str) {
        assert!(
            self.code == code && self.err.contains(saying),
            "expected {code} and {saying:?}: {self:?}"
        );
    }
}

pub fn run(command: &mut Command) -> Ran {
    feed(command, "")
}

pub fn feed(command: &mut Command, input: &str) -> Ran {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

/// Runs a bash script with these arguments. It must work.
#[track_caller]
pub fn sh(script: &str, args: &[&dyn AsRef<std::ffi::OsStr>]) -> String {
    run(Command::new("bash")
        .args(["-euo", "pipefail", "-c", script, "sh"])
        .args(args.iter().map(|arg| arg.as_ref())))
    .ok()
}

/// Prometheus accepts these metrics and the example's rules, which use no others and fire when they should.
pub fn check_metrics(metrics: &str) {
    let project = env!("CARGO_MANIFEST_DIR");
    let promtool = || Command::new(format!("{project}/target/tools/usr/bin/promtool"));
    feed(promtool().args(["check", "metrics"]), metrics).ok();
    let rules = format!("{project}/examples/alerts.yml");
    run(promtool().args(["test", "rules", &format!("{project}/tests/alerts.yml")])).ok();
    for name in sh("grep -o 'slotinit_[a-z_]*' $1", &[&rules]).lines() {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "there is no metric {name}");
    }
}
