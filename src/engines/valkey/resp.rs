//! The engine's protocol: slotinit's own connection to the server, and reading what others send.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::config::ACCOUNT;
use super::marker;
use crate::core::timing;
use crate::error::EngineError;

const LARGEST_ANSWER: u64 = 1 << 20;
/// Strangers can send these too.
const LARGEST_COMMAND: u64 = 16 << 10;

/// How slotinit reaches the server. It has no `Debug`, so that the password can reach no log.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Login {
    pub socket: PathBuf,
    pub password: String,
}

impl Login {
    pub async fn connect(&self) -> Result<BufReader<UnixStream>, EngineError> {
        let mut stream =
            BufReader::new(UnixStream::connect(&self.socket).await.map_err(no_answer)?);
        stream.write_all(&encode(&["AUTH", ACCOUNT, &self.password])).await.map_err(no_answer)?;
        read_answer(&mut stream).await?;
        Ok(stream)
    }
}

pub(super) struct Client {
    login: Login,
    stream: Option<BufReader<UnixStream>>,
    /// The answers that are yet to come, and that nobody waits for.
    unread: usize,
}

/// The answer to `INFO`.
pub(super) struct Fields(BTreeMap<String, String>);

impl Fields {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Result<u64, EngineError> {
        self.text(name)
            .parse()
            .map_err(|_| EngineError::Failed(format!("INFO has no number {name}")))
    }

    /// Whether the server's log has all that is in its memory. A full copy ends that for a while.
    pub fn is_durable(&self) -> Result<bool, EngineError> {
        Ok(self.number("loading")? == 0
            && self.number("aof_enabled")? == 1
            && self.number("aof_rewrite_scheduled")? == 0)
    }
}

impl Client {
    pub fn new(login: &Login) -> Self {
        Self { login: login.clone(), stream: None, unread: 0 }
    }

    /// Lists in the answer are flattened, and a null is left out.
    pub async fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Vec<String>, EngineError> {
        Ok(self.pipeline(&encode(command), 1, 0).await?.remove(0))
    }

    /// Sends encoded commands, and returns the answers to the first `awaited`. `more` follow those.
    pub async fn pipeline(
        &mut self,
        commands: &[u8],
        awaited: usize,
        more: usize,
    ) -> Result<Vec<Vec<String>>, EngineError> {
        // A call that fails or is abandoned takes the connection with it, and so its late answer.
        let mut kept = self.stream.take();
        // The server closes a connection that is idle for the user's `timeout`.
        kept.take_if(|stream| self.unread == 0 && stream.get_ref().try_read(&mut [0]).is_ok());
        let exchange = async {
            let (mut stream, unread) = match kept {
                Some(stream) => (stream, self.unread),
                None => {
                    let mut stream = self.login.connect().await?;
                    stream
                        .write_all(&encode(&["SELECT", marker::DATABASE]))
                        .await
                        .map_err(no_answer)?;
                    (stream, 1)
                }
            };
            stream.write_all(commands).await.map_err(no_answer)?;
            let mut answers = Vec::new();
            for _ in 0..unread + awaited {
                answers.push(read_answer(&mut stream).await?);
            }
            Ok((stream, answers.split_off(unread)))
        };
        let (stream, answers) =
            timeout(timing::PROBE, exchange).await.unwrap_or_else(|late| Err(no_answer(late)))?;
        self.stream = Some(stream);
        self.unread = more;
        Ok(answers)
    }

    pub async fn info(&mut self) -> Result<Fields, EngineError> {
        let text = self.call(&["INFO", "replication", "persistence"]).await?.concat();
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Fields(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }
}

pub(super) fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

pub(super) async fn read_answer(
    stream: &mut (impl AsyncBufRead + Unpin),
) -> Result<Vec<String>, EngineError> {
    let mut stream = stream.take(LARGEST_ANSWER);
    let mut words = Vec::new();
    let mut due = 1_u64;
    while due > 0 {
        let head = read_line(&mut stream).await.map_err(no_answer)?;
        let (kind, rest) = head.split_at_checked(1).unwrap_or_default();
        due -= 1;
        match (kind, rest.parse::<u32>()) {
            ("-", _) => {
                // An error's first word is its kind, such as `LOADING`.
                let code = rest.split(' ').next().unwrap_or_default().into();
                return Err(EngineError::Refused { code, text: rest.into() });
            }
            ("*", Ok(count)) => due += u64::from(count),
            ("$", Ok(size)) => {
                let bytes = read_bulk(&mut stream, size).await.map_err(no_answer)?;
                words.push(String::from_utf8_lossy(&bytes).into_owned());
            }
            ("$" | "*", Err(_)) => {}
            _ => words.push(rest.into()),
        }
    }
    Ok(words)
}

/// Reads one short command, as a list or as a line of words. An empty line has no words.
pub(super) async fn read_command(
    stream: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Vec<Vec<u8>>> {
    read_command_within(stream, LARGEST_COMMAND).await
}

pub(super) async fn read_command_within(
    stream: &mut (impl AsyncBufRead + Unpin),
    most_bytes: u64,
) -> io::Result<Vec<Vec<u8>>> {
    let mut stream = stream.take(most_bytes);
    let number = |line: &str, sign| line.strip_prefix(sign)?.parse::<u32>().ok();
    let head = read_line(&mut stream).await?;
    let Some(count) = number(&head, '*') else {
        return Ok(head.split_whitespace().map(Into::into).collect());
    };
    let mut words = Vec::new();
    for _ in 0..count {
        let size = number(&read_line(&mut stream).await?, '$').ok_or(io::ErrorKind::InvalidData)?;
        words.push(read_bulk(&mut stream, size).await?);
    }
    Ok(words)
}

async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let line = line.strip_suffix('\n').ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(line.trim_end_matches('\r').into())
}

async fn read_bulk(stream: &mut (impl AsyncBufRead + Unpin), size: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(u64::from(size) + 2).read_to_end(&mut bytes).await?;
    if bytes.len() != size as usize + 2 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    bytes.truncate(size as usize);
    Ok(bytes)
}

fn no_answer(error: impl Into<io::Error>) -> EngineError {
    EngineError::Unreachable(format!("the server does not answer: {}", error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::fuzz::{at_once, fuzz};

    #[test]
    fn fuzz_resp() {
        let samples = [
            "*2\r\n$4\r\nAUTH\r\n$2\r\nab\r\n",
            "*2\r\n*1\r\n:1\r\n$-1\r\n",
            "+OK\r\n",
            "PING a\n",
        ];
        fuzz(&samples, |bytes| {
            let command = at_once(read_command(&mut &bytes[..]));
            assert!(
                command.iter().flatten().map(Vec::len).sum::<usize>() <= LARGEST_COMMAND as usize
            );
            command.is_ok() | at_once(read_answer(&mut &bytes[..])).is_ok()
        });
    }
}
