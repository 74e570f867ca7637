//! Gives a stream its replicas as it is created.
//!
//! The server has no setting for the default of one replica. So it maps each client's request to
//! create or update a stream to its own agent, which sets the count and passes the request on. While
//! no agent listens, such a request is refused.

use std::io;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::meta_snapshot::MetaSnapshots;
use super::replicas::{self, NO_PEERS, NO_STREAM};
use super::wire::{Client, Connection, Login, Message};
use crate::background;
use crate::core::timing;

/// Requests that are passed on at one time, each through a connection of its own.
const MOST_REQUESTS: usize = 16;

/// From the subjects of the API to the relay's, and from the agent's own to the API's. The server
/// maps a subject only once.
pub fn mappings(token: &str, domain: Option<&str>) -> Vec<(String, String)> {
    let mut mappings = Vec::new();
    for verb in ["CREATE", "UPDATE"] {
        let mut map = |from: &str, to: &str| {
            let to = format!("$JS.{to}.STREAM.{verb}.{{{{wildcard(1)}}}}");
            mappings.push((format!("$JS.{from}.STREAM.{verb}.*"), to));
        };
        map("API", token);
        map("SLOTINIT", "API");
        if let Some(domain) = domain {
            map(&format!("{domain}.API"), token);
        }
    }
    mappings
}

/// The subject by which a request passes the relay by.
pub fn direct(verb: &str, stream: &str) -> String {
    format!("$JS.SLOTINIT.STREAM.{verb}.{stream}")
}

/// Runs until it is dropped. `listens` says whether it takes requests.
pub async fn serve(
    login: Login,
    snapshots: MetaSnapshots,
    token: String,
    members: watch::Receiver<usize>,
    may_make: watch::Receiver<bool>,
    listens: watch::Sender<bool>,
) {
    let mut requests = JoinSet::new();
    loop {
        let listen = async {
            let mut connection = Connection::open(&login).await?;
            connection.subscribe(&format!("$JS.{token}.STREAM.*.*")).await?;
            listens.send_replace(true);
            loop {
                let request = connection.next().await?;
                while requests.try_join_next().is_some() {}
                if requests.len() >= MOST_REQUESTS {
                    requests.join_next().await;
                }
                let count = *members.borrow();
                let work =
                    answer(login.clone(), snapshots.clone(), request, count, may_make.clone());
                background::spawn_in(&mut requests, work);
            }
        };
        let ended: io::Result<()> = listen.await;
        log::debug!("the relay does not listen: {ended:?}");
        listens.send_replace(false);
        sleep(timing::ACCEPT_RETRY).await;
    }
}

async fn answer(
    login: Login,
    snapshots: MetaSnapshots,
    request: Message,
    members: usize,
    mut may_make: watch::Receiver<bool>,
) {
    let mut client = Client::new(login);
    let is_time = timeout(timing::PROBE, may_make.wait_for(|may| *may)).await.is_ok();
    let passed = match is_time {
        true => pass_on(&mut client, &snapshots, &request, members).await,
        false => Err(io::Error::other("this server is still starting")),
    };
    let answer = passed.unwrap_or_else(|why| {
        // The code is JetStream's own for that.
        let description = format!("JetStream system temporarily unavailable: {why}");
        json!({"error": {"code": 503, "err_code": 10008, "description": description}})
    });
    if !request.reply.is_empty() {
        let body = answer.to_string().into();
        let answer = Message { subject: request.reply, body, ..Message::default() };
        if let Err(why) = client.publish(&answer, timing::PROBE).await {
            log::debug!("cannot answer a relayed request: {why}");
        }
    }
}

async fn pass_on(
    client: &mut Client,
    snapshots: &MetaSnapshots,
    request: &Message,
    members: usize,
) -> io::Result<Value> {
    let [_, _, _, verb @ ("CREATE" | "UPDATE"), stream] =
        request.subject.split('.').collect::<Vec<_>>()[..]
    else {
        return Err(io::Error::other("there is no such request"));
    };
    let send = async |client: &mut Client, body: Vec<u8>| -> io::Result<Value> {
        let request = Message { subject: direct(verb, stream), body, ..request.clone() };
        let answer = client.exchange(request, timing::STATEMENT).await;
        // An update that got no answer may have taken effect.
        if verb == "UPDATE" && answer.is_err() {
            snapshots.owe();
        }
        Ok(serde_json::from_slice(&answer?)?)
    };
    // The server has the words for a request that is wrong.
    let mut config: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let info = format!("$JS.API.STREAM.INFO.{stream}");
    let Some(asked) = replicas::asked(&config).filter(|asked| *asked <= members) else {
        // Only an update to several replicas can add one.
        if verb == "CREATE" || config["num_replicas"].as_u64().is_none_or(|count| count < 2) {
            return send(client, request.body.clone()).await;
        }
        let before = client.ask(&info, &Value::Null, timing::PROBE).await.unwrap_or_default();
        let answer = send(client, request.body.clone()).await?;
        keep_new_replicas(snapshots, count_in(&before), &answer).await;
        return Ok(answer);
    };
    let mut answer: Value = client.ask(&info, &Value::Null, timing::STATEMENT).await?;
    let existing = count_in(&answer);
    if existing.is_none() && answer["error"]["err_code"] != NO_STREAM {
        return Ok(answer);
    }
    for count in replicas::to_try(asked, existing, verb == "UPDATE", members) {
        config["num_replicas"] = count.into();
        answer = send(client, config.to_string().into()).await?;
        if answer["error"]["err_code"] != NO_PEERS {
            break;
        }
    }
    // After a crash, a 2.12 server does not know that its log's last entry was committed. If that
    // entry made a stream, two empty servers take the stream for a new one, and outvote its only
    // copy. The same request again changes nothing, and puts an entry behind that one.
    if existing.is_none() && answer.get("error").is_none() {
        send(client, config.to_string().into()).await?;
    }
    if verb == "UPDATE" {
        keep_new_replicas(snapshots, existing, &answer).await;
    }
    Ok(answer)
}

/// The count of replicas in the server's description of a stream.
fn count_in(answer: &Value) -> Option<usize> {
    answer["config"]["num_replicas"].as_u64().map(|count| count as usize)
}

/// The update has taken effect either way, so the client gets its answer even after a failure here.
/// The upkeep then tries again.
async fn keep_new_replicas(snapshots: &MetaSnapshots, before: Option<usize>, answer: &Value) {
    if count_in(answer) > before
        && let Err(why) = snapshots.take().await
    {
        log::warn!("{why}. That is tried again");
    }
}
