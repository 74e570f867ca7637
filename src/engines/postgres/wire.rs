//! slotinit's connection to the server, over the socket in its own folder.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::access::{AGENT, DATABASE};
use crate::core::timing;
use crate::error::EngineError;

/// The server is starting or stopping, or its data is not consistent yet.
pub(super) const CANNOT_CONNECT_NOW: &str = "57P03";
/// These win over whatever the user has set for the server, the database or every role.
const SESSION: &str = "-c search_path=pg_catalog -c synchronous_commit=local -c statement_timeout=0 \
    -c lock_timeout=0 -c idle_session_timeout=0 -c default_transaction_read_only=off \
    -c default_transaction_isolation=read\\ committed -c log_statement=none -c log_duration=off \
    -c log_min_duration_statement=-1 -c jit=off";

/// It connects when it has to, and keeps its connection, since clients may take every other.
pub(super) struct Client {
    socket: PathBuf,
    is_replication: bool,
    connection: Option<Connection>,
}

struct Connection {
    stream: UnixStream,
    buffer: BytesMut,
}

/// The values of one row, as text.
#[derive(Default)]
pub(super) struct Row(Vec<Option<String>>);

impl Row {
    /// `None` stands for SQL's null.
    pub fn get<T: FromStr>(&self, column: usize) -> Result<Option<T>, EngineError> {
        let text = self.0.get(column).ok_or_else(unexpected)?;
        text.as_ref().map(|text| text.parse().map_err(|_| unexpected())).transpose()
    }

    pub fn value<T: FromStr>(&self, column: usize) -> Result<T, EngineError> {
        self.get(column)?.ok_or_else(unexpected)
    }

    pub fn is_true(&self, column: usize) -> Result<bool, EngineError> {
        Ok(self.get::<String>(column)?.as_deref() == Some("t"))
    }
}

fn unexpected() -> EngineError {
    EngineError::failed("the server's answer has an unexpected form")
}

impl Client {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, is_replication: false, connection: None }
    }

    /// Such a connection takes none of `max_connections`, and only a few commands.
    pub fn for_replication(socket: PathBuf) -> Self {
        Self { is_replication: true, ..Self::new(socket) }
    }

    pub async fn row(&mut self, sql: &str) -> Result<Row, EngineError> {
        self.rows(sql).await?.pop().ok_or_else(unexpected)
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, EngineError> {
        self.rows_within(sql, timing::PROBE).await
    }

    pub async fn rows_within(
        &mut self,
        sql: &str,
        limit: Duration,
    ) -> Result<Vec<Row>, EngineError> {
        // A query that fails or is abandoned takes the connection with it, and so its late answer.
        let kept = self.connection.take().filter(Connection::is_idle);
        let exchange = async {
            let mut connection = match kept {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let mut query = BytesMut::new();
            frontend::query(sql, &mut query)?;
            let rows = connection.exchange(&query).await?;
            Ok((connection, rows))
        };
        let (connection, rows) =
            timeout(limit, exchange).await.unwrap_or_else(|late| Err(no_answer(late.into())))?;
        self.connection = Some(connection);
        Ok(rows)
    }

    async fn connect(&self) -> Result<Connection, EngineError> {
        let stream = UnixStream::connect(&self.socket).await.map_err(no_answer)?;
        let parameters = [
            ("user", AGENT),
            ("database", DATABASE),
            ("application_name", "slotinit"),
            ("options", SESSION),
            ("replication", if self.is_replication { "on" } else { "off" }),
        ];
        let mut greeting = BytesMut::new();
        frontend::startup_message(parameters, &mut greeting)?;
        let mut connection = Connection { stream, buffer: BytesMut::new() };
        connection.exchange(&greeting).await?;
        Ok(connection)
    }
}

impl Connection {
    /// A server that has ended the session has left its last words, or closed the socket.
    fn is_idle(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    async fn exchange(&mut self, request: &[u8]) -> Result<Vec<Row>, EngineError> {
        self.stream.write_all(request).await.map_err(no_answer)?;
        let mut rows = Vec::new();
        loop {
            match Message::parse(&mut self.buffer)? {
                Some(Message::ReadyForQuery(_)) => return Ok(rows),
                Some(Message::DataRow(row)) => rows.push(values(&row)?),
                Some(Message::ErrorResponse(error)) => return Err(refusal(&error)?),
                Some(_) => {}
                None if self.stream.read_buf(&mut self.buffer).await.map_err(no_answer)? > 0 => {}
                None => return Err(no_answer(io::ErrorKind::UnexpectedEof.into())),
            }
        }
    }
}

impl Drop for Connection {
    /// The server logs a complaint about a client that leaves without a word.
    fn drop(&mut self) {
        let mut farewell = BytesMut::new();
        frontend::terminate(&mut farewell);
        let _ = self.stream.try_write(&farewell);
    }
}

fn values(row: &DataRowBody) -> io::Result<Row> {
    let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
    row.ranges().map(|range| Ok(range.map(text))).collect().map(Row)
}

fn refusal(error: &ErrorResponseBody) -> io::Result<EngineError> {
    let field = |kind: u8| -> io::Result<String> {
        let found = error.fields().find(|field| Ok(field.type_() == kind))?;
        Ok(found.map(|it| String::from_utf8_lossy(it.value_bytes()).into()).unwrap_or_default())
    };
    Ok(EngineError::Refused { code: field(b'C')?, text: field(b'M')? })
}

fn no_answer(error: io::Error) -> EngineError {
    EngineError::Unreachable(format!("the server does not answer: {error}"))
}
