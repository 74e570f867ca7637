//! An HTTP server whose connections are bounded in size, time and number.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderValue, header};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::background;
use crate::core::timing;
use crate::net::forward;
use crate::tls::{Acceptor, Stream};

/// One client cannot use up the connections that the others need.
const MOST_CONNECTIONS_EACH: usize = 16;
const LARGEST_HEAD: usize = 16 * 1024;

/// Each request gets its caller's `IpAddr` as an extension.
#[derive(Clone)]
pub(super) struct Server {
    pub router: Router,
    pub most_connections: usize,
    /// With it, a client can have TLS on the same port.
    pub tls: Option<Acceptor>,
}

impl Server {
    pub fn start(self, port: u16) -> io::Result<()> {
        background::spawn(self.accept(forward::listen(port)?));
        Ok(())
    }

    async fn accept(self, listener: TcpListener) {
        let total = Arc::new(Semaphore::new(self.most_connections));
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
                let this = self.clone();
                background::spawn(async move {
                    this.converse(stream, timing::CONNECTION).await;
                    drop((one, other));
                });
            }
        }
    }

    /// Past its `term`, a connection ends with an answer that says so. To close it between two requests
    /// would fail the one that is on its way.
    async fn converse(self, stream: TcpStream, term: Duration) {
        let _ = stream.set_nodelay(true);
        let router = TowerToHyperService::new(self.router);
        let opened = Instant::now();
        let caller = stream.peer_addr().map(|caller| caller.ip().to_canonical());
        let Ok(caller) = caller else { return };
        let stream = match &self.tls {
            Some(tls) => tls.accept_or_pass(stream).await,
            None => Ok(Box::new(stream) as Stream),
        };
        let Ok(stream) = stream else { return };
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
            let server = Server { router: Router::new(), most_connections: 1, tls: None };
            server.converse(listener.accept().await.unwrap().0, term).await;
            let mut text = String::new();
            client.read_to_string(&mut text).await.unwrap();
            assert_eq!(text.matches("HTTP/1.1 404").count(), answers, "{text}");
            assert_eq!(text.matches("connection: close").count(), 1, "{text}");
        }
    }
}
