//! The routes of the HTTP port. None of them changes anything.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::metrics;
use super::server::Server;
use super::status::Status;
use crate::journal;
use crate::runtime::servers::StatusSource;
use crate::storage::Freezer;

pub const EVENTS_PATH: &str = "/events";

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
        .route("/status", from_status(|status| json(&status)))
        .route(EVENTS_PATH, get(|| async { json(&journal::read().events) }));
    Server { router, most_connections: 512, tls: None }.start(port)
}

fn verdict(good: bool, status: &Status) -> Response {
    let code = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{}\n", status.reason)).into_response()
}

pub fn json(value: &impl serde::Serialize) -> Response {
    let json = serde_json::to_string(value).expect("an answer is plain data");
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
