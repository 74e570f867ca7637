//! A connection to a server, as the account that the key file opens.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocument, RawDocumentBuf, rawdoc};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::core::timing;
use crate::error::EngineError;
use crate::random;
use crate::tls::{Connector, Stream};

const OP_MSG: i32 = 2013;
/// The length, two ids, the kind of message, its flags, and the kind of its only section.
const HEAD: usize = 21;
const LARGEST_ANSWER: usize = 1 << 20;
const MOST_ROUNDS: u32 = 1_000_000;

pub(super) struct Client {
    address: SocketAddr,
    /// `None` for a server that has no key file.
    key: Option<String>,
    tls: Option<Connector>,
    stream: Option<Stream>,
}

impl Client {
    pub fn new(address: SocketAddr, key: Option<String>) -> Self {
        Self { address, key, tls: None, stream: None }
    }

    pub fn at(&self, address: SocketAddr, tls: Option<Connector>) -> Self {
        Self { tls, ..Self::new(address, self.key.clone()) }
    }

    pub fn login(&self) -> (SocketAddr, Option<String>) {
        (self.address, self.key.clone())
    }

    /// For the same server, with a connection of its own.
    pub fn another(&self) -> Self {
        self.at(self.address, self.tls.clone())
    }

    /// Asks something of the database `admin` that changes nothing.
    pub async fn query(&mut self, command: RawDocumentBuf) -> Result<RawDocumentBuf, EngineError> {
        self.call("admin", command, timing::PROBE).await
    }

    /// A refusal has the server's `codeName` as its code.
    pub async fn call(
        &mut self,
        database: &str,
        command: RawDocumentBuf,
        limit: Duration,
    ) -> Result<RawDocumentBuf, EngineError> {
        // A call that is abandoned takes the connection with it, and so its late answer.
        let stream = self.stream.take();
        let exchange = async {
            let mut stream = match stream {
                Some(stream) => stream,
                None => self.connect().await?,
            };
            let answer = ask(&mut stream, database, command).await?;
            Ok((stream, answer))
        };
        let answer = timeout(limit, exchange).await.unwrap_or_else(|late| {
            Err(EngineError::Unreachable(io::Error::from(late).to_string()))
        });
        let (stream, answer) = answer.map_err(|error| error.within(self.address))?;
        self.stream = Some(stream);
        accepted(answer)
    }

    /// SCRAM-SHA-256, as in RFC 7677.
    async fn connect(&self) -> Result<Stream, EngineError> {
        let stream = TcpStream::connect(self.address).await.map_err(no_answer)?;
        let mut stream = match &self.tls {
            Some(tls) => {
                // The login follows the handshake's last message at once, and must not wait for its ACK.
                stream.set_nodelay(true).map_err(no_answer)?;
                tls.connect(stream).await.map_err(no_answer)?
            }
            None => Box::new(stream),
        };
        let Some(key) = &self.key else { return Ok(stream) };
        let payload = |text: String| Binary { subtype: BinarySubtype::Generic, bytes: text.into() };
        let nonce = random::text();
        let first = format!("n=__system,r={nonce}");
        let start = rawdoc! {
            "saslStart": 1, "mechanism": "SCRAM-SHA-256", "payload": payload(format!("n,,{first}")),
            "options": {"skipEmptyExchange": true},
        };
        let answer = accepted(ask(&mut stream, "local", start).await?)?;
        let challenge = String::from_utf8_lossy(
            answer.get_binary("payload").map_err(EngineError::failed)?.bytes,
        );
        let proof = prove(key, &first, &challenge).ok_or_else(malformed)?;
        let id = answer.get_i32("conversationId").map_err(EngineError::failed)?;
        let end = rawdoc! {"saslContinue": 1, "conversationId": id, "payload": payload(proof)};
        accepted(ask(&mut stream, "local", end).await?)?;
        Ok(stream)
    }
}

fn prove(password: &str, first: &str, challenge: &str) -> Option<String> {
    let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
    let rounds = field("i=")?.parse().ok().filter(|rounds| *rounds <= MOST_ROUNDS)?;
    let salt = BASE64.decode(field("s=")?).ok()?;
    let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), &salt, rounds);
    let sign = |key: &[u8], text: &str| {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key");
        mac.chain_update(text).finalize().into_bytes()
    };
    let key = sign(&salted, "Client Key");
    let last = format!("c=biws,r={}", field("r=")?);
    let signature = sign(&Sha256::digest(key), &format!("{first},{challenge},{last}"));
    let proof: Vec<u8> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
    Some(format!("{last},p={}", BASE64.encode(proof)))
}

async fn ask(
    stream: &mut Stream,
    database: &str,
    mut command: RawDocumentBuf,
) -> Result<RawDocumentBuf, EngineError> {
    command.append(bson::raw::cstr!("$db"), database);
    let head = [(HEAD + command.as_bytes().len()) as i32, 0, 0, OP_MSG, 0].map(i32::to_le_bytes);
    stream
        .write_all(&[head.as_flattened(), &[0], command.as_bytes()].concat())
        .await
        .map_err(no_answer)?;
    stream.flush().await.map_err(no_answer)?;
    read_answer(stream).await
}

async fn read_answer(stream: &mut (impl AsyncRead + Unpin)) -> Result<RawDocumentBuf, EngineError> {
    let size = stream.read_u32_le().await.map_err(no_answer)? as usize;
    if !(HEAD..=LARGEST_ANSWER).contains(&size) {
        return Err(malformed());
    }
    let mut rest = vec![0; size - 4];
    stream.read_exact(&mut rest).await.map_err(no_answer)?;
    RawDocumentBuf::from_bytes(rest.split_off(HEAD - 4)).map_err(EngineError::failed)
}

fn accepted(answer: RawDocumentBuf) -> Result<RawDocumentBuf, EngineError> {
    let text = |name| answer.get_str(name).unwrap_or_default();
    match number(&answer, "ok") {
        Some(1) => Ok(answer),
        _ => Err(EngineError::Refused {
            code: text("codeName").into(),
            text: format!("{}: {}", text("codeName"), text("errmsg")),
        }),
    }
}

fn no_answer(error: io::Error) -> EngineError {
    EngineError::Unreachable(error.to_string())
}

fn malformed() -> EngineError {
    EngineError::failed(io::ErrorKind::InvalidData)
}

/// The server is free with its types of numbers.
pub(super) fn number(document: &RawDocument, name: &str) -> Option<i64> {
    let value = document.get(name).ok()??;
    value.as_i64().or(value.as_i32().map(i64::from)).or(value.as_f64().map(|it| it as i64))
}

/// The documents in a list.
pub(super) fn each<'a>(
    document: &'a RawDocument,
    name: &str,
) -> impl Iterator<Item = &'a RawDocument> + use<'a> {
    document.get_array(name).into_iter().flatten().filter_map(|item| item.ok()?.as_document())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::fuzz::{at_once, fuzz};

    #[test]
    fn fuzz_mongodb() {
        let answer =
            rawdoc! {"members": [{"state": 1_i64, "name": "a"}, {"optime": {"t": 2}}], "ok": 1.0};
        let size = (HEAD + answer.as_bytes().len()) as u32;
        fuzz(&[[&size.to_le_bytes()[..], &[0; HEAD - 4], answer.as_bytes()].concat()], |bytes| {
            let answer = at_once(read_answer(&mut &bytes[..])).and_then(accepted);
            answer.is_ok_and(|it| {
                each(&it, "members").any(|member| number(member, "state").is_some())
            })
        });
    }

    #[test]
    fn the_proof_is_that_of_rfc_7677() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let proof = prove("pencil", "n=user,r=rOprNGfwEbeRWgbNEkqO", &challenge).unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    }
}
