//! As much of the client protocol as the agent needs.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::error::EngineError;
use crate::random;

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    /// The clients' port at the task's network address.
    pub address: SocketAddr,
    /// A port on loopback to talk through, if that one needs TLS.
    pub websocket: Option<u16>,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Default)]
pub struct Message {
    pub subject: String,
    /// Empty if no answer is wanted.
    pub reply: String,
    /// The whole block, or nothing.
    pub headers: Vec<u8>,
    pub body: Vec<u8>,
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    is_websocket: bool,
    /// What has come, and is not yet a whole line or message.
    unread: Vec<u8>,
    server_id: String,
    inbox: String,
}

fn fault(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

/// The protocol's `-ERR` line, which has no code.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ErrorLine(String);

/// Says what kind of failure a request has ended in.
pub fn request_error(error: io::Error) -> EngineError {
    let text = error.to_string();
    if error.get_ref().is_some_and(|cause| cause.is::<ErrorLine>()) {
        EngineError::Refused { code: String::new(), text }
    } else if error.kind() == io::ErrorKind::InvalidData {
        EngineError::Failed(text)
    } else {
        EngineError::Unreachable(text)
    }
}

/// Takes the code from the `error` object in one of JetStream's answers.
pub fn refusal(error: &Value, text: String) -> EngineError {
    let code = error["err_code"].as_u64().map(|code| code.to_string());
    EngineError::Refused { code: code.unwrap_or_default(), text }
}

impl Connection {
    pub async fn open(login: &Login) -> io::Result<Self> {
        let mut stream = BufReader::new(TcpStream::connect(login.address).await?);
        if let Some(port) = login.websocket {
            stream = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?);
            upgrade(&mut stream).await?;
        }
        stream.get_ref().set_nodelay(true)?;
        let mut connection = Self {
            stream,
            is_websocket: login.websocket.is_some(),
            unread: Vec::new(),
            server_id: String::new(),
            inbox: format!("_INBOX.{:016x}", random::number()),
        };
        let greeting = connection.line().await?;
        let info: Value = serde_json::from_slice(greeting.trim_start_matches("INFO").as_bytes())?;
        connection.server_id = info["server_id"].as_str().unwrap_or_default().into();
        let connect = json!({
            "name": login.user, "user": login.user, "pass": login.password, "verbose": false,
            "headers": info["headers"], "no_responders": info["headers"],
        });
        let opening = format!("CONNECT {connect}\r\nSUB {}.* 1\r\n", connection.inbox);
        connection.send(opening.as_bytes()).await?;
        Ok(connection)
    }

    pub async fn subscribe(&mut self, subject: &str) -> io::Result<()> {
        self.send(format!("SUB {subject} 2\r\n").as_bytes()).await
    }

    pub async fn publish(&mut self, message: &Message) -> io::Result<()> {
        let Message { subject, reply, headers, body } = message;
        let length = headers.len() + body.len();
        let line = match headers.len() {
            0 => format!("PUB {subject} {reply} {length}\r\n"),
            part => format!("HPUB {subject} {reply} {part} {length}\r\n"),
        };
        self.send(&[line.as_bytes(), headers, body, b"\r\n"].concat()).await
    }

    pub async fn next(&mut self) -> io::Result<Message> {
        loop {
            let line = self.line().await?;
            let words: Vec<&str> = line.split_ascii_whitespace().collect();
            let (subject, reply, part, length) = match words[..] {
                ["MSG", subject, _, length] => (subject, "", "0", length),
                ["MSG", subject, _, reply, length] => (subject, reply, "0", length),
                ["HMSG", subject, _, part, length] => (subject, "", part, length),
                ["HMSG", subject, _, reply, part, length] => (subject, reply, part, length),
                ["-ERR", ..] => return Err(io::Error::other(ErrorLine(line))),
                ["PING"] => {
                    self.send(b"PONG\r\n").await?;
                    continue;
                }
                _ => continue,
            };
            let number = |word: &str| word.parse::<usize>().map_err(io::Error::other);
            let part = number(part)?;
            let length = number(length)?;
            while self.unread.len() < length {
                self.receive().await?;
            }
            // The line break that follows is read as an empty line.
            let mut headers: Vec<u8> = self.unread.drain(..length).collect();
            let body = headers.split_off(part.min(length));
            return Ok(Message { subject: subject.into(), reply: reply.into(), headers, body });
        }
    }

    async fn line(&mut self) -> io::Result<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Ok(String::from_utf8_lossy(&line).trim_end().into());
            }
            self.receive().await?;
        }
    }

    async fn receive(&mut self) -> io::Result<()> {
        let count = if self.is_websocket {
            let length = match self.stream.read_u16().await? & 0x7f {
                126 => self.stream.read_u16().await?.into(),
                127 => self.stream.read_u64().await?,
                short => short.into(),
            };
            (&mut self.stream).take(length).read_to_end(&mut self.unread).await?
        } else {
            self.stream.read_buf(&mut self.unread).await?
        };
        if count == 0 { Err(fault("the server has closed the connection")) } else { Ok(()) }
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.is_websocket {
            return self.stream.write_all(bytes).await;
        }
        // One binary frame, with a long length and a mask of zeros, which changes nothing.
        let length = (bytes.len() as u64).to_be_bytes();
        self.stream.write_all(&[&[0x82, 0xff], &length[..], &[0; 4], bytes].concat()).await
    }
}

async fn upgrade(stream: &mut BufReader<TcpStream>) -> io::Result<()> {
    let request = "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
                   Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    stream.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    if head.starts_with("HTTP/1.1 101") { Ok(()) } else { Err(fault("the WebSocket is refused")) }
}

/// Makes one request at a time, and connects when it needs to.
pub struct Client {
    login: Login,
    connection: Option<Connection>,
}

impl Client {
    pub fn new(login: Login) -> Self {
        Self { login, connection: None }
    }

    /// It is put back only after a success, so one that has failed is never used again.
    async fn take_connection(&mut self) -> io::Result<Connection> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => Connection::open(&self.login).await,
        }
    }

    /// Sends a last message.
    pub async fn publish(mut self, message: &Message, limit: Duration) -> io::Result<()> {
        let publish = async {
            let mut connection = self.take_connection().await?;
            connection.publish(message).await?;
            // A server that sees the connection end may drop what it has not read yet.
            connection.send(b"PING\r\n").await?;
            while connection.line().await? != "PONG" {}
            Ok(())
        };
        timeout(limit, publish).await?
    }

    /// The body of the answer.
    pub async fn exchange(&mut self, request: Message, limit: Duration) -> io::Result<Vec<u8>> {
        let answer = self.round_trip(request, limit).await?;
        if answer.body.is_empty() { Err(fault("no server answers")) } else { Ok(answer.body) }
    }

    pub async fn round_trip(
        &mut self,
        mut request: Message,
        limit: Duration,
    ) -> io::Result<Message> {
        let exchange = async {
            let mut connection = self.take_connection().await?;
            if let Some(rest) = request.subject.strip_prefix(OWN_SERVER) {
                request.subject = format!("$SYS.REQ.SERVER.{}{rest}", connection.server_id);
            }
            request.reply = format!("{}.{:x}", connection.inbox, random::number());
            connection.publish(&request).await?;
            let mut answer = connection.next().await?;
            while answer.subject != request.reply {
                answer = connection.next().await?;
            }
            self.connection = Some(connection);
            Ok(answer)
        };
        timeout(limit, exchange).await?
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        subject: &str,
        body: &Value,
        limit: Duration,
    ) -> io::Result<T> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let request = Message { subject: subject.into(), body, ..Message::default() };
        Ok(serde_json::from_slice(&self.exchange(request, limit).await?)?)
    }
}

/// At the start of a subject, it stands for the system requests of the server that is connected.
pub const OWN_SERVER: &str = "$SYS.REQ.SERVER.OWN";
