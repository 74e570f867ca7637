//! A connection to a server or a Sentinel, for the few commands that slotinit needs.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::config::ACCOUNT;
use crate::core::timing;
use crate::error::EngineError;

const LARGEST_ANSWER: u64 = 1 << 20;

pub(super) struct Client {
    address: SocketAddr,
    password: String,
    stream: Option<Take<BufReader<TcpStream>>>,
}

/// The answer to `INFO`, or a list of names and values.
#[derive(Default)]
pub(super) struct Fields(BTreeMap<String, String>);

impl Fields {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }

    /// From `INFO`, each replica that has its first copy.
    pub fn replicas(&self) -> Vec<Self> {
        let lines = (0..).map_while(|index| self.0.get(&format!("slave{index}")));
        let replicas = lines.map(|line| Self::split(line.split(','), '='));
        replicas.filter(|replica| replica.text("state") == "online").collect()
    }

    fn split<'a>(pairs: impl Iterator<Item = &'a str>, at: char) -> Self {
        let pairs = pairs.filter_map(|pair| pair.split_once(at));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Client {
    pub fn new(address: SocketAddr, password: &str) -> Self {
        Self { address, password: password.into(), stream: None }
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self::new(address, &self.password)
    }

    /// No word of `line` has a space in it. Lists in the answer are flattened.
    pub async fn call(&mut self, line: &str) -> Result<Vec<String>, EngineError> {
        // A call that is abandoned takes the connection with it, and so its late answer.
        let stream = self.stream.take();
        let exchange = async {
            let mut stream = match stream {
                Some(stream) => stream,
                None => self.connect().await?,
            };
            let answer = ask(&mut stream, line).await?;
            Ok((stream, answer))
        };
        let answer =
            timeout(timing::PROBE, exchange).await.unwrap_or_else(|late| Err(no_answer(late)));
        let (stream, answer) = answer.map_err(|error| error.within(self.address))?;
        self.stream = Some(stream);
        Ok(answer)
    }

    pub async fn info(&mut self) -> Result<Fields, EngineError> {
        let text = self.call("INFO replication persistence").await?.concat();
        Ok(Fields::split(text.lines(), ':'))
    }

    pub async fn fields(&mut self, line: &str) -> Result<Fields, EngineError> {
        let mut words = self.call(line).await?.into_iter();
        Ok(Fields(std::iter::from_fn(|| words.next().zip(words.next())).collect()))
    }

    async fn connect(&self) -> Result<Take<BufReader<TcpStream>>, EngineError> {
        let stream = TcpStream::connect(self.address).await.map_err(no_answer)?;
        let mut stream = BufReader::new(stream).take(0);
        ask(&mut stream, &format!("AUTH {ACCOUNT} {}", self.password)).await?;
        Ok(stream)
    }
}

async fn ask(
    stream: &mut Take<BufReader<TcpStream>>,
    line: &str,
) -> Result<Vec<String>, EngineError> {
    stream.set_limit(LARGEST_ANSWER);
    stream.get_mut().write_all(format!("{line}\r\n").as_bytes()).await.map_err(no_answer)?;
    let cut_short = || no_answer(io::ErrorKind::UnexpectedEof);
    let mut words = Vec::new();
    let mut due = 1_u64;
    while due > 0 {
        let mut head = String::new();
        stream.read_line(&mut head).await.map_err(no_answer)?;
        let (kind, rest) = head.trim_end().split_at_checked(1).ok_or_else(cut_short)?;
        due -= 1;
        match (kind, rest.parse::<u32>().map(u64::from)) {
            ("-", _) => {
                // An error's first word is its kind, such as `LOADING`.
                let code = rest.split(' ').next().unwrap_or_default().into();
                return Err(EngineError::Refused { code, text: rest.into() });
            }
            ("*", Ok(count)) => due += count,
            ("$", Ok(size)) => {
                let mut bytes = Vec::new();
                stream.take(size + 2).read_to_end(&mut bytes).await.map_err(no_answer)?;
                let text = bytes.get(..size as usize).ok_or_else(cut_short)?;
                words.push(String::from_utf8_lossy(text).into_owned());
            }
            _ => words.push(rest.into()),
        }
    }
    Ok(words)
}

fn no_answer(error: impl Into<io::Error>) -> EngineError {
    EngineError::Unreachable(error.into().to_string())
}
