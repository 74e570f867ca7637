//! A member's view, against a stand-in that answers as the source of etcd 3.6.14 says.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};

use super::api::Api;
use super::observer::EtcdObserver;
use super::peer_url;
use super::upkeep::risks;
use crate::config::secret::Secrets;
use crate::core::timing;
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::engines::support::await_engine;
use crate::engines::{Members, Observer};

const SECRET: &str = "the cluster's first secret";
const NEXT_SECRET: &str = "the cluster's second secret";

#[derive(Default)]
struct Server {
    password: String,
    is_learner: bool,
    lacks_leader: bool,
    lags: bool,
    is_full: bool,
}

type Shared = Arc<Mutex<Server>>;

async fn answer(
    State(server): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let mut server = server.lock().unwrap();
    let body: Value = serde_json::from_str(&body).unwrap_or_default();
    let refuse = |why| (StatusCode::BAD_REQUEST, json!({"message": why}).to_string());
    let header = json!({"cluster_id": "1", "member_id": "255", "revision": "7"});
    let answer = match uri.path().trim_start_matches("/v3/") {
        "/metrics" => {
            let leaders = u8::from(!server.lacks_leader);
            let id = "etcd_server_id{server_id=\"ff\"} 1";
            return (StatusCode::OK, format!("etcd_server_has_leader {leaders}\n{id}\n"));
        }
        path if server.is_learner && path != "maintenance/status" => {
            return refuse("etcdserver: rpc not supported for learner");
        }
        "auth/authenticate" if server.lacks_leader => return refuse("etcdserver: no leader"),
        "auth/authenticate" if body["password"] == server.password => json!({"token": "t"}),
        "auth/authenticate" => {
            return refuse("etcdserver: authentication failed, invalid user ID or password");
        }
        _ if !headers.contains_key("authorization") => {
            return refuse("etcdserver: user name is empty");
        }
        "auth/user/changepw" => {
            server.password = body["password"].as_str().unwrap().into();
            json!({})
        }
        "maintenance/status" => {
            let errors = Vec::from_iter(server.is_full.then_some("memberID:255 alarm:NOSPACE "));
            json!({"header": header, "leader": "3", "raftTerm": "2", "errors": errors,
                   "raftIndex": "9", "raftAppliedIndex": "9"})
        }
        "cluster/member/list" => json!({"members": [
            {"ID": "255", "peerURLs": [peer_url(SeatId(1))]},
            {"ID": "3", "peerURLs": [peer_url(SeatId(2))]},
        ]}),
        "kv/range" if server.lags => return refuse("etcdserver: request timed out"),
        "kv/range" => json!({"header": header}),
        path => panic!("{path}"),
    };
    (StatusCode::OK, answer.to_string())
}

fn password(secret: &str, purpose: &str) -> String {
    hex::encode(Secrets::parse(secret).unwrap().keys(purpose)[0])
}

/// The account is that of a cluster named `shop`, unless `server` has another password.
async fn stand_in(mut server: Server, secrets: &str, cluster: &str) -> (Shared, Api) {
    if server.password.is_empty() {
        server.password = password(SECRET, "slotinit etcd account of shop");
    }
    let server = Arc::new(Mutex::new(server));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let routes = Router::new().fallback(answer).with_state(server.clone());
    tokio::spawn(async { axum::serve(listener, routes).await });
    (server, Api::new(address, &Secrets::parse(secrets).unwrap(), cluster).unwrap())
}

async fn await_synced(member: &mut EtcdObserver) -> EngineView {
    let synced = async || Ok(member.view().await?.progress == Progress::Synced);
    await_engine("it is synced", timing::FIRST_ANSWER, synced).await.unwrap();
    member.view().await.unwrap()
}

/// The leader promotes a learner only once that reports a quorum.
#[tokio::test]
async fn a_learner_that_cannot_log_in_has_a_view() {
    let (server, api) =
        stand_in(Server { is_learner: true, ..Server::default() }, SECRET, "shop").await;
    let mut member = EtcdObserver::new(api, SeatId(1), Rc::default());
    let view = member.view().await.unwrap();
    assert_eq!((view.quorum, view.progress), (true, Progress::CatchingUp));
    assert_eq!(view.me, EngineId("255".into()));

    server.lock().unwrap().is_learner = false;
    assert!(await_synced(&mut member).await.has(SeatId(2)));
}

/// Without a view it would pass for one that may be live, and so block a recovery.
#[tokio::test]
async fn a_member_without_a_leader_says_so_without_a_login() {
    let (_, api) =
        stand_in(Server { lacks_leader: true, ..Server::default() }, SECRET, "shop").await;
    assert!(!EtcdObserver::new(api, SeatId(1), Rc::default()).view().await.unwrap().quorum);
}

#[tokio::test]
async fn a_member_whose_reads_fail_is_not_synced_whatever_its_own_indexes_say() {
    let (server, api) = stand_in(Server { lags: true, ..Server::default() }, SECRET, "shop").await;
    let mut member = EtcdObserver::new(api, SeatId(1), Rc::default());
    assert_eq!(member.view().await.unwrap().progress, Progress::CatchingUp);

    server.lock().unwrap().lags = false;
    await_synced(&mut member).await;
    server.lock().unwrap().lags = true;
    let falls_out = async || Ok(member.view().await?.progress == Progress::CatchingUp);
    await_engine("it is out of service", timing::FIRST_ANSWER, falls_out).await.unwrap();
}

#[tokio::test]
async fn a_member_that_is_locked_out_asks_for_a_repair_only_while_one_is_on_offer() {
    let (_, api) = stand_in(Server::default(), SECRET, "blog").await;
    let may_repair = Rc::new(Cell::new(true));
    let mut observer = EtcdObserver::new(api, SeatId(1), may_repair.clone());
    assert!(observer.observe(&Members::default()).await.unwrap().awaits_finish);
    may_repair.set(false);
    assert!(!observer.observe(&Members::default()).await.unwrap().awaits_finish);
}

/// The stand-in's other voter has no address. The leader may then be all that is left of a majority.
#[tokio::test]
async fn a_veto_restarts_no_leader_while_a_voter_is_silent() {
    let (_, api) = stand_in(Server::default(), SECRET, "shop").await;
    let mut leader = EtcdObserver::new(api, SeatId(1), Rc::default());
    await_synced(&mut leader).await;
    leader.veto.note(Some(&super::refusal::from_reply("503", "etcdserver: unhealthy cluster")));
    assert!(leader.veto.stands());
    assert!(!leader.observe(&Members::default()).await.unwrap().may_hang);
}

#[tokio::test]
async fn a_full_quota_is_named() {
    let (server, mut api) = stand_in(Server::default(), SECRET, "shop").await;
    assert_eq!(risks(&api.status().await.unwrap()), []);
    server.lock().unwrap().is_full = true;
    assert_eq!(risks(&api.status().await.unwrap())[0].code, "quota-full");
}

#[tokio::test]
async fn one_clusters_password_does_not_open_another() {
    let (_, mut api) = stand_in(Server::default(), SECRET, "blog").await;
    assert!(super::refusal::is_locked_out(&api.follow_secret().await.unwrap_err()));
}

#[tokio::test]
async fn an_account_without_the_clusters_name_stays_until_the_secret_is_rotated() {
    let old = password(SECRET, "slotinit etcd account");
    let rotated = password(NEXT_SECRET, "slotinit etcd account of shop");
    for (secrets, expected) in [(SECRET, &old), (&format!("{NEXT_SECRET}\n{SECRET}"), &rotated)] {
        let server = Server { password: old.clone(), ..Server::default() };
        let (server, mut api) = stand_in(server, secrets, "shop").await;
        api.follow_secret().await.unwrap();
        assert_eq!(server.lock().unwrap().password, *expected);
    }
}
