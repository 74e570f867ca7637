//! An HTTP client that uses no proxy, follows no redirect, and never calls the C library's DNS.

use std::error::Error;
use std::sync::Arc;

use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder, Response};
use rustls::RootCertStore;

use crate::core::timing;
use crate::error::FatalError;

pub fn client() -> Result<Client, FatalError> {
    builder().build().map_err(FatalError::internal("make an HTTP client"))
}

pub fn builder() -> ClientBuilder {
    with_roots(RootCertStore::empty())
        .no_proxy()
        .dns_resolver(Arc::new(NoNames))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timing::EXCHANGE)
        .pool_idle_timeout(timing::REQUEST / 2)
}

/// A client that trusts these authorities, and none of the image's.
pub fn with_roots(roots: RootCertStore) -> ClientBuilder {
    Client::builder().tls_backend_preconfigured(crate::tls::client_config(roots))
}

/// `None` if it is larger than `most` bytes.
pub async fn body(mut response: Response, most: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// The error, then its cause, and so on.
pub fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source())
}

/// The text leaves out the URL, which may hold a password.
pub fn root_cause(error: reqwest::Error) -> String {
    causes(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
}

struct NoNames;

impl Resolve for NoNames {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(async { Err("servers are asked by address".into()) })
    }
}
