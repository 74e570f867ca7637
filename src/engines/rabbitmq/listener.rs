//! The probe of the port that clients use.

use std::io;
use std::net::IpAddr;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::core::timing;
use crate::error::EngineError;

/// A server answers a header that it does not know with its own, and closes the connection. That
/// needs no account. `node/slotinit_control.erl` keeps it out of the engine's log.
const HEADER: &[u8; 8] = b"slotinit";

#[derive(Clone, Copy, Deserialize)]
pub struct Listener {
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Plain,
    /// Each connection begins with a line of HAProxy's PROXY protocol.
    Proxy,
    /// The server may ask for a client's certificate, so the probe only connects.
    Tls,
}

impl Listener {
    /// False if the port is closed. The kernel accepts connections for a server that hangs, so
    /// silence is an error.
    pub async fn answers(self, address: IpAddr) -> Result<bool, EngineError> {
        match timeout(timing::PROBE, self.greet(address)).await {
            Ok(Ok(answers)) => Ok(answers),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(false),
            Ok(Err(error)) => {
                Err(EngineError::Unreachable(format!("port {} failed: {error}", self.port)))
            }
            Err(_) => {
                Err(EngineError::Unreachable(format!("there is no answer on port {}", self.port)))
            }
        }
    }

    async fn greet(self, address: IpAddr) -> io::Result<bool> {
        let mut stream = TcpStream::connect((address, self.port)).await?;
        match self.protocol {
            Protocol::Tls => return Ok(true),
            Protocol::Proxy => stream.write_all(b"PROXY UNKNOWN\r\n").await?,
            Protocol::Plain => {}
        }
        stream.write_all(HEADER).await?;
        let mut answer = [0; HEADER.len()];
        stream.read_exact(&mut answer).await?;
        Ok(answer.starts_with(b"AMQP"))
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::net::TcpListener;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    async fn listen() -> (TcpListener, Listener) {
        let server = TcpListener::bind((HERE, 0)).await.unwrap();
        let port = server.local_addr().unwrap().port();
        (server, Listener { protocol: Protocol::Plain, port })
    }

    #[tokio::test]
    async fn only_a_server_that_answers_serves() {
        let (server, listener) = listen().await;
        let reply = async {
            let (mut stream, _) = server.accept().await.unwrap();
            stream.read_exact(&mut [0; 8]).await.unwrap();
            stream.write_all(b"AMQP\0\0\x09\x01").await.unwrap();
        };
        assert_eq!(tokio::join!(listener.answers(HERE), reply).0, Ok(true));

        // Nobody accepts now, as when the server's process is stopped.
        let silence = listener.answers(HERE).await;
        assert!(matches!(silence, Err(EngineError::Unreachable(why)) if why.contains("no answer")));
    }
}
