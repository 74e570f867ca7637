//! The HTTP port. Nothing here changes anything, and all is bounded in size, time and number.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::front::Desk;
use super::metrics;
use super::status::Status;
use crate::forward;
use crate::timing;
use crate::volume::Freezer;

/// One client cannot use up the connections that the peers need.
const MOST_CONNECTIONS_EACH: usize = 16;
const MOST_CONNECTIONS: usize = 512;
const LARGEST_HEAD: usize = 16 * 1024;

pub(super) fn serve(
    desk: Arc<dyn Desk>,
    freezer: Freezer,
    peer_routes: Router,
    port: u16,
) -> io::Result<()> {
    let from_status = |answer: fn(Status) -> Response| {
        let desk = desk.clone();
        get(move || async move { answer(desk.status()) })
    };
    let metered = desk.clone();
    let router = peer_routes
        .route(
            "/metrics",
            get(move || async move {
                let text = metrics::render(&metered.status(), freezer.lease_age());
                ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
            }),
        )
        .route("/health", from_status(|status| verdict(status.healthy, &status)))
        .route("/ready", from_status(|status| verdict(status.ready, &status)))
        .route("/primary", from_status(|status| verdict(status.primary, &status)))
        .route("/status", from_status(|status| json(&status)));
    tokio::spawn(accept(forward::listen(port)?, router));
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

fn verdict(good: bool, status: &Status) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", status.reason)).into_response()
}

pub(super) fn json(value: &impl serde::Serialize) -> Response {
    let json = serde_json::to_string(value).expect("an answer is plain data");
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
