//! A trial start, without data and without a port, in which the server itself judges the user's settings.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::grammar::{Directive, quoted};
use super::options::Options;
use crate::core::timing;
use crate::engines::Context;
use crate::engines::support::private::Private;
use crate::error::{EngineError, FatalError};

/// The error has the place of the setting that the server refuses.
pub(super) async fn run(context: &Context, options: &Options) -> Result<(), FatalError> {
    let folder = Private::new(context.owner())?;
    let directives = [options.directives(&folder, &folder), options.accounts.users.clone()];
    start(context, &folder, &directives.concat()).await?;
    // It may hold the user's `tls-port`, which slotinit listens on next.
    Ok(context.kill_all().await?)
}

async fn start(
    context: &Context,
    folder: &Private,
    directives: &[Directive],
) -> Result<(), EngineError> {
    let word = |path: &Path| quoted(path.as_os_str().as_bytes());
    let socket = match directives.iter().rfind(|directive| directive.name == "unixsocket") {
        Some(theirs) if !theirs.text().is_empty() => theirs.path()?.into(),
        _ => folder.join("trial.sock"),
    };
    // In a file of their own, the settings keep their line numbers, and the server tries their log file.
    let theirs: String = directives.iter().map(Directive::line).collect();
    let ours = format!(
        "include {}\ndir {}\nport 0\nbind 127.0.0.1\nunixsocket {}\npidfile \"\"\nlogfile \"\"\n\
         syslog-enabled no\nloglevel warning\nsave \"\"\n",
        word(&folder.join("user.conf")),
        word(folder),
        word(&socket),
    );
    folder.write("user.conf", &theirs)?;
    folder.write("trial.conf", &ours)?;
    let mut server = context.program();
    server.arg(folder.join("trial.conf"));
    let how = context.spawn(None);
    tokio::select! {
        () = answers(&socket) => Ok(()),
        ended = context.supervisor.capture_within(server, &how, timing::FIRST_ANSWER) => {
            let (_, output) = ended.map_err(|why| EngineError::failed(why).within("a trial start of the server failed"))?;
            Err(EngineError::Config(explain(&output, directives)))
        }
    }
}

/// Any answer will do, also a demand to log in.
async fn answers(socket: &Path) {
    let ping = async || {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(b"PING\r\n").await?;
        stream.read_u8().await
    };
    while ping().await.is_err() {
        tokio::time::sleep(timing::POLL).await;
    }
}

fn messages(output: &str) -> Vec<&str> {
    let lines =
        output.lines().map(|line| line.split_once(" # ").map_or(line, |(_, message)| message));
    lines.filter(|line| !line.is_empty() && !line.starts_with("WARNING")).collect()
}

/// Why a server with sound settings has ended. What follows a colon is its advice, or quotes data.
pub(super) fn last_words(output: &str) -> &str {
    let last = messages(output).pop().unwrap_or("it gives no reason");
    last.split(": ").next().unwrap_or(last)
}

/// The server quotes the line that it refuses, which may hold a password. Its place is given instead.
pub(super) fn explain(output: &str, directives: &[Directive]) -> String {
    let lines = messages(output);
    let after = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
    let last = lines.last().copied().unwrap_or("it gives no reason");
    let named = |name: &str| directives.iter().rfind(|directive| directive.name == name);

    let (directive, cause) = if let Some(number) = after("Reading the configuration file, at line ")
    {
        let directive =
            number.parse().ok().and_then(|number: usize| directives.get(number.checked_sub(1)?));
        let is_of_a_user = last.starts_with("Error in user declaration");
        let cause = match last.rsplit_once("': ") {
            Some((_, cause)) if is_of_a_user => cause,
            _ => last,
        };
        (directive, cause.to_owned())
    } else if let Some(line) = after(">>> '").or(after("Unused Module Configuration: ")) {
        (
            line.split([' ', '\'']).next().and_then(named),
            "neither it nor a module has such a setting".into(),
        )
    } else {
        let cause =
            lines[lines.len().saturating_sub(2)..].iter().filter(|line| !line.starts_with("***"));
        let cause = cause.copied().collect::<Vec<_>>().join("; ");
        (directives.iter().rfind(|directive| is_blamed(directive, &cause)), cause)
    };
    let place = directive.map_or("the settings", |directive| &directive.place);
    format!("{place}: the server refuses this: {}", cause.trim_end_matches('.'))
}

/// For what the server finds only once it has read all settings.
fn is_blamed(directive: &Directive, cause: &str) -> bool {
    let first = String::from_utf8_lossy(directive.values.first().map_or(&[], Vec::as_slice));
    match directive.name.as_str() {
        "user" => cause.contains(&format!("user named '{first}'")),
        "unixsocket" => cause.contains("Unix socket"),
        "logfile" => cause.contains("log file"),
        "locale-collate" => cause.contains("LOCALE"),
        "tls-port" if !cause.contains('/') => cause.contains("TLS"),
        _ => first.starts_with('/') && cause.contains(&*first),
    }
}
