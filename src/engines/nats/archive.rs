//! Backups: a tar with a folder for each stream, as `nats stream backup` would write it.
//!
//! A stream's leader makes its snapshot, which has the consumers too. The founder of a new cluster
//! sends the snapshots back before it opens.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::replicas::{self, NO_STREAM};
use super::survey::{Clients, Logins};
use super::wire::{Client, Connection, Login, Message, refusal, request_error};
use crate::backup::{BackupError, Backups, LogStart, Result, Site, Source, files};
use crate::core::timing;
use crate::engines::support::{import, not_running};
use crate::error::EngineError;
use crate::random;
use crate::storage::SeatDir;

const DESCRIPTION: &str = "backup.json";
/// A stream in memory has none, and comes back empty.
const SNAPSHOT: &str = "stream.tar.s2";
/// It is well below the least `max_payload` that is in use.
const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive(pub(super) Option<Logins>);

async fn ask(
    client: &mut Client,
    subject: &str,
    body: &Value,
) -> std::result::Result<Value, EngineError> {
    let answer: Value = client.ask(subject, body, timing::ACTION).await.map_err(request_error)?;
    checked(answer).map_err(|error| error.within(subject))
}

fn checked(answer: Value) -> std::result::Result<Value, EngineError> {
    match answer.get("error") {
        Some(error) => Err(refusal(error, error["description"].to_string())),
        None => Ok(answer),
    }
}

fn is_absent(error: &EngineError) -> bool {
    matches!(error, EngineError::Refused { code, .. } if *code == NO_STREAM.to_string())
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        let logins = self.0.as_ref().ok_or_else(not_running)?;
        let mut tar = tar::Builder::new(out);
        site.block_on(async {
            let mut clients = Clients::new(logins);
            for name in clients.names().await? {
                let subject = format!("$JS.API.STREAM.INFO.{name}");
                let mut info = match ask(&mut clients.streams, &subject, &Value::Null).await {
                    Err(error) if is_absent(&error) => continue,
                    info => info?,
                };
                if info["config"]["storage"] != "memory" {
                    // A tar must know a file's size before its content.
                    let spool = site.scratch.join(SNAPSHOT);
                    site.need_room(info["state"]["bytes"].as_u64().unwrap_or(0))?;
                    crate::storage::files::remove(&spool)?;
                    info = snapshot(&logins.streams, &name, &mut File::create_new(&spool)?).await?;
                    let (size, content) =
                        (spool.metadata()?.len(), BufReader::new(File::open(&spool)?));
                    files::append(&mut tar, &format!("{name}/{SNAPSHOT}"), size, content)?;
                }
                let text = json!({"config": info["config"], "state": info["state"]}).to_string();
                files::append(
                    &mut tar,
                    &format!("{name}/{DESCRIPTION}"),
                    text.len() as u64,
                    text.as_bytes(),
                )?;
            }
            Ok(())
        })?;
        tar.finish()?;
        Ok(None)
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        let streams = folder.join(import::NAME);
        site.make_empty(&streams)?;
        files::unpack(site, source.full, &streams)?;
        for stream in crate::storage::files::list(&streams)? {
            serde_json::from_slice::<Value>(&std::fs::read(stream.join(DESCRIPTION))?)
                .map_err(io::Error::from)?;
        }
        Ok(())
    }
}

/// Returns the stream's config and state as of the snapshot.
async fn snapshot(login: &Login, name: &str, file: &mut File) -> Result<Value> {
    let inbox = format!("_INBOX.{}", random::text());
    let mut connection = Connection::open(login).await?;
    connection.subscribe(&format!("{inbox}.*")).await?;
    let body = json!({"deliver_subject": format!("{inbox}.data"), "chunk_size": CHUNK_BYTES});
    let request = Message {
        subject: format!("$JS.API.STREAM.SNAPSHOT.{name}"),
        reply: format!("{inbox}.answer"),
        body: body.to_string().into(),
        ..Message::default()
    };
    connection.publish(&request).await?;
    let (mut answer, mut has_ended) = (None, false);
    while answer.is_none() || !has_ended {
        let message =
            timeout(timing::ACTION, connection.next()).await.map_err(io::Error::from)??;
        let status = String::from_utf8_lossy(&message.headers);
        if message.subject == request.reply {
            answer =
                Some(checked(serde_json::from_slice(&message.body).map_err(io::Error::from)?)?);
        } else if !message.body.is_empty() {
            file.write_all(&message.body)?;
            if !message.reply.is_empty() {
                connection
                    .publish(&Message { subject: message.reply, ..Message::default() })
                    .await?;
            }
        } else if status.is_empty() || status.starts_with("NATS/1.0 204") {
            has_ended = true;
        } else {
            return Err(BackupError::failed(format!(
                "the snapshot of {name} was broken off: {}",
                status.trim()
            )));
        }
    }
    Ok(answer.unwrap_or_default())
}

/// Makes each stream of a restore, and then deletes its folder. It can be repeated after a crash.
pub(super) async fn import(
    seat: &SeatDir,
    login: &Login,
    members: usize,
) -> std::result::Result<(), EngineError> {
    let Some(streams) = import::waiting(seat).await? else { return Ok(()) };
    let mut client = Client::new(login.clone());
    for (path, _) in
        seat.files(streams).await?.iter().filter(|(path, _)| path.ends_with(DESCRIPTION))
    {
        let saved = seat.read_at(path.clone(), 0, 64 << 20).await?;
        let mut saved: Value = serde_json::from_slice(&saved).map_err(EngineError::failed)?;
        let count = saved["config"]["num_replicas"].as_u64().unwrap_or(1) as usize;
        saved["config"]["num_replicas"] = count.min(replicas::wanted(members)).into();
        let name = saved["config"]["name"].as_str().unwrap_or_default().to_owned();
        if make_way(&mut client, &name, &saved).await? {
            log::info!("restoring the stream {name}");
            send(seat, &mut client, &name, &saved, &path.with_file_name(SNAPSHOT)).await?;
        }
        seat.remove(vec![path.clone()]).await?;
    }
    Ok(import::forget(seat).await?)
}

/// Returns false if the stream has been restored already.
async fn make_way(
    client: &mut Client,
    name: &str,
    saved: &Value,
) -> std::result::Result<bool, EngineError> {
    let existing = match ask(client, &format!("$JS.API.STREAM.INFO.{name}"), &Value::Null).await {
        Err(error) if is_absent(&error) => return Ok(true),
        info => info?,
    };
    let time = |value: &Value| value.as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    if existing["state"]["last_seq"] == 0 {
        ask(client, &format!("$JS.API.STREAM.DELETE.{name}"), &Value::Null).await.map(|_| true)
    } else if time(&existing["state"]["first_ts"]) <= time(&saved["state"]["last_ts"]) {
        Ok(false)
    } else {
        Err(EngineError::WouldLose(format!(
            "a client has made the stream {name} before it was restored. Save what it has, and run \
             `nats stream rm {name}`"
        )))
    }
}

async fn send(
    seat: &SeatDir,
    client: &mut Client,
    name: &str,
    saved: &Value,
    snapshot: &Path,
) -> std::result::Result<(), EngineError> {
    if !seat.exists(snapshot.into()).await? {
        return ask(client, &super::relay::direct("CREATE", name), &saved["config"])
            .await
            .map(drop);
    }
    let answer = ask(client, &format!("$JS.API.STREAM.RESTORE.{name}"), saved).await?;
    let subject = answer["deliver_subject"].as_str().unwrap_or_default();
    let mut offset = 0;
    loop {
        let body = seat.read_at(snapshot.into(), offset, CHUNK_BYTES).await?;
        offset += body.len() as u64;
        // An empty chunk ends the snapshot, and its answer comes once the stream is there.
        let is_last = body.is_empty();
        let chunk = Message { subject: subject.into(), body, ..Message::default() };
        let answer = client.round_trip(chunk, timing::LONG_REPLAY).await.map_err(request_error)?;
        if is_last {
            return checked(serde_json::from_slice(&answer.body).map_err(EngineError::failed)?)
                .map(drop);
        } else if !answer.body.is_empty() || !answer.headers.is_empty() {
            let said =
                String::from_utf8_lossy(&[answer.headers, answer.body].concat()).into_owned();
            return Err(EngineError::Failed(format!(
                "the stream {name} is not taken: {}",
                said.trim()
            )));
        }
    }
}
