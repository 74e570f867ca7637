//! The server's log, without passwords. A member that fails to apply a statement logs its whole text.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;

use tokio::sync::oneshot;

/// What comes before a password in a statement.
const LEAD_INS: [&str; 5] = ["IDENTIFIED", "SET PASSWORD", "PASSWORD(", "_PASSWORD", "PASSWORD '"];

/// Passes the command's error output on, from a thread of its own, so that a busy agent never holds the
/// server up. The receiver resolves after the last line.
pub(super) fn redact(command: &mut Command) -> io::Result<oneshot::Receiver<()>> {
    let (reader, writer) = io::pipe()?;
    let (running, ended) = oneshot::channel();
    command.stderr(writer);
    std::thread::Builder::new().spawn(move || {
        let mut redactor = Redactor::default();
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            if let Some(line) = redactor.pass(&String::from_utf8_lossy(&line)) {
                let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
            }
        }
        drop(running);
    })?;
    Ok(ended)
}

/// A statement can span lines, and only the first line of an entry begins with the date.
#[derive(Default)]
struct Redactor {
    in_statement: bool,
    hides: bool,
}

impl Redactor {
    fn pass(&mut self, line: &str) -> Option<String> {
        let upper = line.to_ascii_uppercase();
        if begins_entry(line) {
            *self = Self::default();
        }
        self.in_statement |= ["QUERY", "SQL", "IDENTIFIED"].iter().any(|word| upper.contains(word));
        if self.hides {
            return None;
        }
        let lead_in =
            LEAD_INS.iter().filter_map(|words| Some(upper.find(words)? + words.len())).min();
        match lead_in {
            Some(end) if self.in_statement => {
                self.hides = true;
                Some(format!("{} (the rest is left out, as it may hold a password)", &line[..end]))
            }
            _ => Some(line.into()),
        }
    }
}

/// The server begins with a date such as `2026-01-31 `, and its transfer scripts with their name.
fn begins_entry(line: &str) -> bool {
    let is_dated = line.get(..10).is_some_and(|date| {
        date.bytes().enumerate().all(|(at, byte)| byte.is_ascii_digit() != (at == 4 || at == 7))
    });
    is_dated || line.starts_with("WSREP_SST: ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_statement_shows_no_password() {
        let log = "2026-01-31 10:00:00 2 [ERROR] Slave SQL: Error 'Operation failed' on query. Query: 'CREATE USER a\n\
                   identified by\n'hunter2'', Error_code: 1396\n\
                   2026-01-31 10:00:01 2 [ERROR] Query: 'SET PASSWORD FOR a = PASSWORD('hunter2')'\n\
                   2026-01-31 10:00:02 9 [Warning] Access denied for user 'a'@'b' (using password: YES)";
        let mut redactor = Redactor::default();
        let shown: String = log.lines().filter_map(|line| redactor.pass(line)).collect();
        assert!(!shown.contains("hunter2"), "{shown}");
        assert!(shown.contains("CREATE USER a") && shown.ends_with("(using password: YES)"));
    }
}
