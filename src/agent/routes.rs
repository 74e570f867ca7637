//! The HTTP port. Nothing here changes anything, and all is bounded in size, time and number.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::host::Desk;
use crate::peers::wire;
use crate::settings::timing;

/// One client cannot use up the connections that the peers need.
const MOST_CONNECTIONS_EACH: usize = 16;
const MOST_CONNECTIONS: usize = 512;
const LARGEST_HEAD: usize = 16 * 1024;

pub(super) async fn serve(desk: Arc<Desk>, port: u16) -> io::Result<()> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(both_families) => both_families,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
    };
    let router = Router::new()
        .route("/health", get(health))
        .route("/ready", get(ready))
        .route("/status", get(status))
        .route(wire::PATH, post(peer))
        .with_state(desk);
    tokio::spawn(accept(listener, router));
    Ok(())
}

async fn accept(listener: TcpListener, router: Router) {
    let total = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut clients: HashMap<IpAddr, Arc<Semaphore>> = HashMap::new();
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            tokio::time::sleep(timing::BUSY).await;
            continue;
        };
        clients.retain(|_, share| share.available_permits() < MOST_CONNECTIONS_EACH);
        let share = clients
            .entry(client.ip())
            .or_insert_with(|| Semaphore::new(MOST_CONNECTIONS_EACH).into());
        if let (Ok(one), Ok(other)) =
            (share.clone().try_acquire_owned(), total.clone().try_acquire_owned())
        {
            let router = router.clone();
            tokio::spawn(async move {
                converse(stream, router).await;
                drop((one, other));
            });
        }
    }
}

async fn converse(stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(timing::REQUEST)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    // This also ends a client that never reads its answers.
    if timeout(timing::CONNECTION, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(timing::REQUEST, connection).await;
    }
}

async fn health(State(desk): State<Arc<Desk>>) -> Response {
    verdict(desk.report().healthy, &desk)
}

async fn ready(State(desk): State<Arc<Desk>>) -> Response {
    verdict(desk.report().ready, &desk)
}

fn verdict(good: bool, desk: &Desk) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", desk.report().reason)).into_response()
}

async fn status(State(desk): State<Arc<Desk>>) -> Response {
    let json = serde_json::to_string(&desk.status()).expect("a status is plain data");
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

async fn peer(State(desk): State<Arc<Desk>>, headers: HeaderMap, body: Body) -> Response {
    let Some(signature) = headers.get(wire::SIGNATURE) else {
        return StatusCode::UNAUTHORIZED.into_response();
    };
    let body =
        match timeout(timing::EXCHANGE, axum::body::to_bytes(body, wire::LARGEST_QUESTION)).await {
            Ok(Ok(body)) => body,
            Ok(Err(_)) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
            Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
        };
    match desk.exchange.answer(&body, signature.as_bytes()) {
        Some(answer) => ([(wire::SIGNATURE, answer.signature)], answer.body).into_response(),
        None => StatusCode::UNAUTHORIZED.into_response(),
    }
}
