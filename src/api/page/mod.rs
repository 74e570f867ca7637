//! The status page, on a port of its own. It changes nothing, and shows nothing without the password.
//!
//! The browser gets three files that never change, and then asks for `data` again and again.

mod limits;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::routes::json;
use super::server::Server;
use super::status::Status;
use super::summary::Summary;
use crate::config::Cluster;
use crate::config::page::PageConfig;
use crate::config::table::Values;
use crate::core::backup::Time;
use crate::core::timeline::Event;
use crate::error::FatalError;
use crate::runtime::servers::StatusSource;
use crate::tls::{Acceptor, Tls};
use crate::{backup, journal};
use limits::Limit;

const USER: &str = "admin";

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];

/// The browser loads nothing from elsewhere, and would run no script that a name smuggled in.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Page {
    port: u16,
    /// The hash of `admin:PASSWORD`. The time that a comparison of hashes takes gives nothing away.
    login: [u8; 32],
    tls: Option<Acceptor>,
}

struct Site {
    login: [u8; 32],
    source: Arc<dyn StatusSource>,
    requests: Mutex<Limit>,
    guesses: Mutex<Limit>,
}

/// Both of its ends are the same binary, so it has no version.
#[derive(Serialize)]
struct Data<'a> {
    now: Time,
    summary: Summary,
    status: Status,
    events: &'a [Event],
}

impl Page {
    /// `None` if the settings ask for no page.
    pub fn new(
        values: &Values,
        settings: &Cluster,
        tls: Option<&Tls>,
    ) -> Result<Option<Self>, FatalError> {
        let Some(config) = PageConfig::read(values, settings)? else { return Ok(None) };
        let login = Sha256::digest(format!("{USER}:{}", config.password()?)).into();
        Ok(Some(Self { port: config.port, login, tls: tls.map(Tls::for_clients) }))
    }

    pub fn serve(self, source: Arc<dyn StatusSource>) -> Result<(), FatalError> {
        let Self { port, login, tls } = self;
        let requests = Limit::new(100, Duration::from_millis(100)).into();
        let guesses = Limit::new(10, Duration::from_secs(6)).into();
        let site = Arc::new(Site { login, source, requests, guesses });
        let router = Router::new().fallback(answer).with_state(site);
        Server { router, most_connections: 64, tls }.start(port).map_err(|error| {
            FatalError::Settings(format!(
                "SLOTINIT_PAGE_PORT: cannot listen on {port}: {error}. Choose a free port"
            ))
        })
    }
}

async fn answer(State(site): State<Arc<Site>>, request: Request) -> Response {
    let mut response = site.refusal(&request).unwrap_or_else(|| site.content(&request));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Site {
    /// An address that has guessed too often is refused with the right password too, since the
    /// answer would otherwise still tell it which one that is.
    fn refusal(&self, request: &Request) -> Option<Response> {
        let caller = *request.extensions().get::<IpAddr>().expect("the server adds it");
        let [mut requests, mut guesses] =
            [&self.requests, &self.guesses].map(|it| it.lock().expect("a panic ends the process"));
        let now = Instant::now();
        if !requests.allows(caller, now) || !guesses.allows(caller, now) {
            let text = "Your address has asked too often, or given too many wrong passwords. Wait a minute.\n";
            return Some(
                (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "60")], text)
                    .into_response(),
            );
        }
        requests.count(caller, now);
        match request.headers().get(header::AUTHORIZATION).map(login_hash) {
            Some(Some(hash)) if hash == self.login => return None,
            Some(_) => guesses.count(caller, now),
            // A browser always asks without a password first.
            None => {}
        }
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="slotinit", charset="UTF-8""#)];
        let text = "Log in as admin, with the status page's password.\n";
        Some((StatusCode::UNAUTHORIZED, challenge, text).into_response())
    }

    fn content(&self, request: &Request) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, HEAD")])
                .into_response();
        }
        let path = request.uri().path();
        if path == "/data" {
            let (mut status, now) = (self.source.status(), backup::now());
            status.members = status.current().cloned().collect();
            let summary = Summary::of(&status, now);
            return json(&Data { now, summary, status, events: &journal::read().events });
        }
        match FILES.iter().find(|(name, ..)| *name == path) {
            Some((_, kind, text)) => ([(header::CONTENT_TYPE, *kind)], *text).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        }
    }
}

fn login_hash(header: &HeaderValue) -> Option<[u8; 32]> {
    let (scheme, login) = header.to_str().ok()?.split_once(' ')?;
    let login = BASE64_STANDARD.decode(login.trim()).ok()?;
    scheme.eq_ignore_ascii_case("basic").then(|| Sha256::digest(login).into())
}
