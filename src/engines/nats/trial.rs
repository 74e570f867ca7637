//! Asking the server whether it would start with a config, before any seat is touched.

use std::ffi::OsString;
use std::path::Path;

use super::config::{Config, Keys, ServerSpec};
use super::grammar::Written;
use crate::core::timing;
use crate::engines::Context;
use crate::engines::support::private::Private;
use crate::error::EngineError;

const FILE: &str = "trial.conf";

/// The server's own `-t` misses settings that contradict each other, and files that it cannot
/// write. So it is really started, on a store that stops it before it takes clients or routes.
pub async fn run(
    context: &Context,
    private: &Private,
    config: &Config,
    options: &[OsString],
) -> Result<(), EngineError> {
    let key = || "trial".to_owned();
    let keys = Keys { system: key(), streams: key(), routes: key(), ..Keys::default() };
    let host = "localhost".to_owned();
    let store = Path::new("/dev/null");
    let hosts = vec![host.clone()];
    let member = ServerSpec { hosts, host, store, room: 1 << 30, keys: &keys, relay: "TRIAL" };
    let written = Written::of(&config.of_member(&member));
    private.write(FILE, &written.text)?;
    let mut command = context.program();
    command.arg("--config").arg(private.join(FILE)).args(options);
    let how = context.spawn(None);
    let ended = context.supervisor.capture_within(command, &how, timing::ACTION).await;
    let (_, output) = ended?;
    // With a log file of its own, it has nothing to say here.
    if output.contains("Can't start JetStream") || output.trim().is_empty() {
        return Ok(());
    }
    Err(EngineError::Config(explain_failure(&output, &written)))
}

/// The server's words, with the user's file and line in place of the written file's.
fn explain_failure(output: &str, written: &Written) -> String {
    let located = |line: &str| {
        let (number, rest) = line.split_once(&format!("{FILE}:"))?.1.split_once(':')?;
        let origin = written.origins.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(format!("{origin}: {}", rest.split_once(": ")?.1))
    };
    let unparsed = |line: &str| {
        let number = line.split_once("Parse error on line ")?.1.split_once(':')?.0;
        let origin = written.origins.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(format!("{origin}: the server cannot read the value. Put text in quotes"))
    };
    let lines = || output.lines().filter(|line| !line.contains("[INF]") && !line.contains("[WRN]"));
    let faults: Vec<String> = lines().filter_map(|it| located(it).or(unparsed(it))).collect();
    if !faults.is_empty() {
        return faults.join("; ");
    }
    let mut sources: Vec<&str> =
        written.origins.iter().filter_map(|origin| Some(origin.split_once(", line")?.0)).collect();
    sources.sort_unstable();
    sources.dedup();
    sources.push("its command line");
    let cause = lines().find(|line| line.contains("[FTL]")).or(lines().next()).unwrap_or_default();
    format!("the server does not start: {cause}. Mend {}", sources.join(" or "))
}
