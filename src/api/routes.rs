//! The HTTP port. Nothing here changes anything, and all is bounded in size, time and number.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::metrics;
use super::status::Status;
use crate::core::timing;
use crate::net::forward;
use crate::runtime::servers::StatusSource;
use crate::storage::Freezer;

/// One client cannot use up the connections that the peers need.
const MOST_CONNECTIONS_EACH: usize = 16;
const MOST_CONNECTIONS: usize = 512;
const LARGEST_HEAD: usize = 16 * 1024;

pub fn serve(
    source: Arc<dyn StatusSource>,
    freezer: Freezer,
    peer_routes: Router,
    port: u16,
) -> io::Result<()> {
    let from_status = |answer: fn(Status) -> Response| {
        let source = source.clone();
        get(move || async move { answer(source.status().without_raw_text()) })
    };
    let metered = source.clone();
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
            tokio::time::sleep(timing::ACCEPT_RETRY).await;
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
                converse(stream, router, timing::CONNECTION).await;
                drop((one, other));
            });
        }
    }
}

/// Past its `term`, a connection ends with an answer that says so. To close it between two requests
/// would fail the one that is on its way.
async fn converse(stream: TcpStream, router: Router, term: Duration) {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let opened = Instant::now();
    let caller = stream.peer_addr().map(|caller| caller.ip().to_canonical());
    let Ok(caller) = caller else { return };
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(caller);
        let response = router.call(request);
        async move {
            let mut response = response.await?;
            if opened.elapsed() >= term {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(timing::REQUEST)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    // This ends a client that never reads its answers.
    let _ = timeout(term + 2 * timing::REQUEST, connection).await;
}

fn verdict(good: bool, status: &Status) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", status.reason)).into_response()
}

pub fn json(value: &impl serde::Serialize) -> Response {
    let json = serde_json::to_string(value).expect("an answer is plain data");
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn an_old_connection_gets_a_last_answer_that_says_so() {
        for (term, answers) in [(Duration::ZERO, 1), (Duration::from_secs(3600), 2)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let requests = "GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nconnection: close\r\n\r\n";
            client.write_all(requests.as_bytes()).await.unwrap();
            converse(listener.accept().await.unwrap().0, Router::new(), term).await;
            let mut text = String::new();
            client.read_to_string(&mut text).await.unwrap();
            assert_eq!(text.matches("HTTP/1.1 404").count(), answers, "{text}");
            assert_eq!(text.matches("connection: close").count(), 1, "{text}");
        }
    }
}
