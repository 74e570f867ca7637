//! The part of MariaDB's client protocol that the agent needs: a login on the server's socket, and
//! statements whose answers are text. The usual crate for this would be a tenth of the binary.

use std::io;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use sha1::{Digest, Sha1};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::error::EngineError;

/// A packet of this size says that its message goes on in the next.
const FULL_PACKET: usize = 0xff_ffff;
const PLUGIN: &[u8] = b"mysql_native_password\0";
const UTF8MB4: u8 = 45;

// What this client tells the server that it can do.
const LONG_PASSWORD: u32 = 1;
const PROTOCOL_41: u32 = 1 << 9;
const TRANSACTIONS: u32 = 1 << 13;
const SECURE_CONNECTION: u32 = 1 << 15;
const MULTI_STATEMENTS: u32 = 1 << 16;
const MULTI_RESULTS: u32 = 1 << 17;
const PLUGIN_AUTH: u32 = 1 << 19;

// The first byte of a message.
const QUIT: u8 = 1;
const QUERY: u8 = 3;
const OK: u8 = 0;
const NULL: u8 = 0xfb;
const END_OR_OTHER_LOGIN: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// A flag at the end of a result.
const MORE_RESULTS: u16 = 8;

/// Each cell is `None` for NULL.
pub(super) type Row = Vec<Option<Bytes>>;

pub(super) struct Connection {
    stream: BufReader<UnixStream>,
    sequence: u8,
    /// No statement is under way, so the server would read a farewell.
    is_idle: bool,
}

impl Connection {
    pub async fn open(socket: &Path, user: &str, password: &str) -> Result<Self, EngineError> {
        let stream = UnixStream::connect(socket).await.map_err(unreachable)?;
        let mut this = Self { stream: BufReader::new(stream), sequence: 0, is_idle: false };
        let proof = proof(password, &challenge(&this.receive().await?).ok_or_else(garbled)?);
        let mut login = Vec::new();
        login.put_u32_le(
            LONG_PASSWORD
                | PROTOCOL_41
                | TRANSACTIONS
                | SECURE_CONNECTION
                | MULTI_STATEMENTS
                | MULTI_RESULTS
                | PLUGIN_AUTH,
        );
        login.put_u32_le(FULL_PACKET as u32);
        login.put_u8(UTF8MB4);
        login.put_bytes(0, 23);
        login.extend([user.as_bytes(), &[0, proof.len() as u8], &proof, PLUGIN].concat());
        this.send(&login).await?;

        let mut answer = this.receive().await?;
        if let Some(request) = answer.strip_prefix(&[END_OR_OTHER_LOGIN]) {
            let challenge = request.strip_prefix(PLUGIN).and_then(|rest| rest.get(..20));
            let challenge = challenge.ok_or_else(|| {
                EngineError::Failed(format!(
                    "the account {user} has a kind of login that slotinit lacks"
                ))
            })?;
            this.send(&self::proof(password, challenge)).await?;
            answer = this.receive().await?;
        }
        this.is_idle = answer.first() == Some(&OK);
        if this.is_idle { Ok(this) } else { Err(garbled()) }
    }

    /// Runs one statement or several, and returns the rows of all.
    pub async fn query(&mut self, statements: &str) -> Result<Vec<Row>, EngineError> {
        (self.sequence, self.is_idle) = (0, false);
        self.send(&[&[QUERY], statements.as_bytes()].concat()).await?;
        let mut rows = Vec::new();
        let read = self.read_results(&mut rows).await;
        self.is_idle = matches!(read, Ok(()) | Err(EngineError::Refused { .. }));
        read.map(|()| rows)
    }

    async fn read_results(&mut self, rows: &mut Vec<Row>) -> Result<(), EngineError> {
        loop {
            let mut head = self.receive().await?;
            let flags = match length(&mut head)? {
                0 => {
                    let _rows_and_last_id = (length(&mut head)?, length(&mut head)?);
                    head.try_get_u16_le()?
                }
                _ => {
                    // The columns' descriptions come first.
                    self.read_list(|_| Ok(())).await?;
                    self.read_list(|message| row(message).map(|row| rows.push(row))).await?
                }
            };
            if flags & MORE_RESULTS == 0 {
                return Ok(());
            }
        }
    }

    /// Returns the flags at the list's end.
    async fn read_list(
        &mut self,
        mut take: impl FnMut(Bytes) -> Result<(), EngineError>,
    ) -> Result<u16, EngineError> {
        loop {
            let message = self.receive().await?;
            match message[..] {
                [END_OR_OTHER_LOGIN, _, _, low, high] => {
                    return Ok(u16::from_le_bytes([low, high]));
                }
                _ => take(message)?,
            }
        }
    }

    async fn send(&mut self, message: &[u8]) -> Result<(), EngineError> {
        if message.len() >= FULL_PACKET {
            return Err(EngineError::failed("the statement is longer than 16 MiB"));
        }
        let mut packet = Vec::new();
        packet.put_uint_le(message.len() as u64, 3);
        packet.put_u8(self.sequence);
        packet.extend(message);
        self.stream.write_all(&packet).await.map_err(unreachable)
    }

    /// The server can send its error in place of any message.
    async fn receive(&mut self) -> Result<Bytes, EngineError> {
        let head = self.stream.read_u32_le().await.map_err(unreachable)?;
        let mut message = vec![0; head as usize & FULL_PACKET];
        if message.len() == FULL_PACKET {
            return Err(EngineError::failed("a row of the engine's answer is longer than 16 MiB"));
        }
        self.sequence = ((head >> 24) as u8).wrapping_add(1);
        self.stream.read_exact(&mut message).await.map_err(unreachable)?;
        let [ERROR, low, high, text @ ..] = &message[..] else { return Ok(message.into()) };
        // Once the client has logged in, an SQL state of five characters comes before the text.
        let text = text.strip_prefix(b"#").and_then(|rest| rest.get(5..)).unwrap_or(text);
        let code = u16::from_le_bytes([*low, *high]).to_string();
        let text = format!("the engine says: ERROR {code}: {}", String::from_utf8_lossy(text));
        Err(EngineError::Refused { code, text })
    }
}

/// Without a farewell, the server logs a warning for each connection.
impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_idle {
            let _ = self.stream.get_ref().try_write(&[1, 0, 0, 0, QUIT]);
        }
    }
}

/// The server's greeting has its 20 random bytes in two parts, after its version.
fn challenge(greeting: &[u8]) -> Option<Vec<u8>> {
    let rest = &greeting[greeting.iter().position(|byte| *byte == 0)? + 1..];
    Some([rest.get(4..12)?, rest.get(31..43)?].concat())
}

fn proof(password: &str, challenge: &[u8]) -> Vec<u8> {
    if password.is_empty() {
        return Vec::new();
    }
    let hash = Sha1::digest(password);
    let mask = Sha1::new().chain_update(challenge).chain_update(Sha1::digest(hash)).finalize();
    hash.iter().zip(mask).map(|(hash, mask)| hash ^ mask).collect()
}

fn row(mut message: Bytes) -> Result<Row, EngineError> {
    let mut cells = Vec::new();
    while let Some(&first) = message.first() {
        if first == NULL {
            message.advance(1);
            cells.push(None);
            continue;
        }
        let length = length(&mut message)?;
        if length > message.len() as u64 {
            return Err(garbled());
        }
        cells.push(Some(message.split_to(length as usize)));
    }
    Ok(cells)
}

/// A number whose first byte says how many more it has.
fn length(message: &mut Bytes) -> Result<u64, TryGetError> {
    match message.try_get_u8()? {
        0xfc => message.try_get_uint_le(2),
        0xfd => message.try_get_uint_le(3),
        0xfe => message.try_get_uint_le(8),
        small => Ok(small.into()),
    }
}

fn unreachable(error: io::Error) -> EngineError {
    EngineError::Unreachable(format!("the engine does not answer: {error}"))
}

pub(super) fn garbled() -> EngineError {
    EngineError::failed("the engine's answer has another form")
}

impl From<TryGetError> for EngineError {
    fn from(_: TryGetError) -> Self {
        garbled()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// What a query gives if the server answers with these messages.
    fn answered_with(messages: &[&[u8]]) -> Result<Vec<Row>, EngineError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            for message in messages {
                theirs.write_u32_le(message.len() as u32).await.unwrap();
                theirs.write_all(message).await.unwrap();
            }
            theirs.shutdown().await.unwrap();
            Connection { stream: BufReader::new(ours), sequence: 0, is_idle: true }.query("").await
        })
    }

    const END: &[u8] = &[0xfe, 0, 0, 2, 0];
    const OK_AND_MORE: &[u8] = &[0, 0, 0, 10, 0, 0, 0];

    #[test]
    fn rows_come_with_their_nulls_and_their_empty_cells() {
        let rows = answered_with(&[OK_AND_MORE, &[3], b"a", b"b", b"c", END, b"\0\xfb\x02hi", END]);
        assert_eq!(rows.unwrap(), [[Some("".into()), None, Some("hi".into())]]);
    }

    #[test]
    fn an_error_in_a_later_statement_or_among_the_rows_is_not_lost() {
        let error: &[u8] = b"\xff\x7a\x04#42S02no table";
        for messages in [&[OK_AND_MORE, error][..], &[&[1], b"a", END, b"\x011", error]] {
            let Err(EngineError::Refused { code, text }) = answered_with(messages) else {
                panic!()
            };
            assert_eq!((&*code, &*text), ("1146", "the engine says: ERROR 1146: no table"));
        }
    }

    #[test]
    fn an_answer_that_is_cut_short_is_not_an_empty_one() {
        let cut = answered_with(&[&[1], b"a", END, b"\x011"]);
        assert!(matches!(cut, Err(EngineError::Unreachable(_))));
    }

    proptest! {
        #![proptest_config(crate::formats::samples::seeded())]

        #[test]
        fn a_row_never_has_more_than_its_message(message in vec(any::<u8>(), 0..40)) {
            let cells = row(message.clone().into()).unwrap_or_default();
            prop_assert!(cells.iter().flatten().map(Bytes::len).sum::<usize>() <= message.len());
        }
    }
}
