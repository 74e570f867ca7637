//! A repository on S3, or on any server that speaks its protocol.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use md5::{Digest, Md5};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::Store;
use crate::backup::site::runtime;
use crate::backup::{BackupError, Result};
use crate::config::table::tidy;
use crate::core::timing;
use crate::engines::variables;
use crate::error::EngineError;
use crate::net::dns::Dns;
use crate::net::http;

/// With the pauses between them, the tries take about half a minute.
const TRIES: u32 = 7;
const SIGNED_FOR: Duration = Duration::from_secs(3600);
/// An upload that is slower than this counts as stuck.
const LEAST_BYTES_A_SECOND: u64 = 32 << 10;

pub(super) struct S3 {
    bucket: Bucket,
    prefix: String,
    credentials: Credentials,
    client: Client,
    runtime: Runtime,
}

/// The first of these variables that is set, also as `NAME_FILE`.
fn variable(names: &[&str]) -> Result<Option<String>> {
    let mut values = names.iter().filter_map(|name| variables::get(name).transpose());
    Ok(values.next().transpose()?.map(|value| tidy(&value).to_owned()))
}

fn setting(why: impl std::fmt::Display) -> BackupError {
    EngineError::config(why).into()
}

impl S3 {
    pub fn from_environment(bucket: String, prefix: String) -> Result<Self> {
        let required = |name| {
            let missing =
                || setting(format!("a repository on S3 needs {name} or {name}_FILE. Set one"));
            variable(&[name])?.ok_or_else(missing)
        };
        let (id, secret) = (required("AWS_ACCESS_KEY_ID")?, required("AWS_SECRET_ACCESS_KEY")?);
        let credentials = match variable(&["AWS_SESSION_TOKEN"])? {
            Some(token) => Credentials::new_with_token(id, secret, token),
            None => Credentials::new(id, secret),
        };
        let region = variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])?.unwrap_or("us-east-1".into());
        let endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])?;
        // Amazon's certificate does not cover a bucket's name with a dot in it.
        let is_by_path = endpoint.is_some() || bucket.contains('.');
        let style = if is_by_path { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = endpoint.unwrap_or(format!("https://s3.{region}.amazonaws.com"));
        let bucket =
            Url::parse(&endpoint).ok().and_then(|url| Bucket::new(url, style, bucket, region).ok());
        let bucket = bucket.ok_or_else(|| {
            setting("AWS_ENDPOINT_URL is not a server's address. Begin it with https:// or http://")
        })?;
        Self::new(bucket, prefix, credentials, authorities()?)
    }

    pub fn new(
        bucket: Bucket,
        prefix: String,
        credentials: Credentials,
        roots: RootCertStore,
    ) -> Result<Self> {
        let client = http::with_roots(roots)
            .dns_resolver(Arc::new(Names))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(timing::STATEMENT)
            .pool_idle_timeout(timing::REQUEST);
        let client =
            client.build().map_err(|error| BackupError::Repository(http::root_cause(error)))?;
        Ok(Self { bucket, prefix, credentials, client, runtime: runtime()? })
    }

    /// Each request is safe to repeat. `path` is that of the object, and `sent` its size.
    fn ask(
        &self,
        path: &str,
        sent: usize,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        let limit = timing::REPOSITORY + Duration::from_secs(sent as u64 / LEAST_BYTES_A_SECOND);
        let host = self.bucket.base_url().host_str().unwrap_or_default();
        let mut tries = 0;
        loop {
            let (why, may_pass) = match self.runtime.block_on(exchange(request(), limit)) {
                Ok((status, body)) if status.is_success() => return Ok(body),
                Ok((status, body)) => {
                    let code = error_code(&body);
                    if code == "NoSuchKey" {
                        return Err(BackupError::Missing(path.into()));
                    }
                    let may_pass = status.is_server_error()
                        || status == StatusCode::TOO_MANY_REQUESTS
                        || code == "RequestTimeout";
                    (format!("{host} answers {status} {code}{}", advice(status)), may_pass)
                }
                Err(error) => (format!("{host} does not answer: {error}"), true),
            };
            tries += 1;
            if !may_pass || tries == TRIES {
                return Err(BackupError::Repository(why));
            }
            log::debug!("the request is repeated, since {why}");
            std::thread::sleep(timing::back_off(tries));
        }
    }

    fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }
}

/// The error leaves out the URL, which has the signature.
async fn exchange(
    request: RequestBuilder,
    limit: Duration,
) -> std::io::Result<(StatusCode, Vec<u8>)> {
    let failed = |error| std::io::Error::other(http::root_cause(error));
    let mut response = timeout(limit, request.send()).await?.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = timeout(timing::REPOSITORY, response.chunk()).await?.map_err(failed)? {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}

/// The rest of an error's text may quote the request.
fn error_code(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let code = text.split_once("<Code>").map_or("", |(_, rest)| rest);
    code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect()
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => ". Check the two AWS keys, their rights, and this host's clock",
        404 => ". Make the bucket, or check its name and AWS_ENDPOINT_URL",
        300..=400 => ". Check AWS_REGION and AWS_ENDPOINT_URL",
        _ => "",
    }
}

/// Many images have no certificates of their own, so the usual ones are built in.
fn authorities() -> Result<RootCertStore> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() };
    if let Some(path) = variable(&["AWS_CA_BUNDLE"])? {
        let text = std::fs::read_to_string(&path);
        let text =
            text.map_err(|error| setting(format!("AWS_CA_BUNDLE: cannot read {path}: {error}")))?;
        let listed = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
        if roots.add_parsable_certificates(listed.flatten()).0 == 0 {
            return Err(setting(format!(
                "AWS_CA_BUNDLE: {path} has no certificate in the PEM format"
            )));
        }
    }
    Ok(roots)
}

/// A static binary cannot rely on the C library's lookup.
struct Names;

impl Resolve for Names {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = Dns::outside(name.as_str()).await?;
            Ok(Box::new(found.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

impl Store for S3 {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        // A bucket with locked objects demands this checksum, and every vendor takes it.
        let checksum = BASE64.encode(Md5::digest(&bytes));
        let (key, bytes) = (self.key(path), Bytes::from(bytes));
        let mut action = self.bucket.put_object(Some(&self.credentials), &key);
        action.headers_mut().insert("content-md5", &checksum);
        let request = || {
            self.client
                .put(action.sign(SIGNED_FOR))
                .header("content-md5", &checksum)
                .body(bytes.clone())
        };
        self.ask(path, bytes.len(), request).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        let key = self.key(path);
        let action = self.bucket.get_object(Some(&self.credentials), &key);
        self.ask(path, 0, || self.client.get(action.sign(SIGNED_FOR)))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
        action.with_prefix(self.key(folder));
        let mut paths = Vec::new();
        loop {
            let body = self.ask(folder, 0, || self.client.get(action.sign(SIGNED_FOR)))?;
            let page =
                ListObjectsV2::parse_response(&String::from_utf8_lossy(&body)).map_err(|_| {
                    let why =
                        "its answer is no list of objects. Check the port in AWS_ENDPOINT_URL";
                    BackupError::Repository(why.into())
                })?;
            let keys = page.contents.iter().filter_map(|it| it.key.strip_prefix(&self.prefix));
            paths.extend(keys.map(str::to_owned));
            match page.next_continuation_token {
                Some(token) => action.with_continuation_token(token),
                None => return Ok(paths),
            }
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        let key = self.key(path);
        let action = self.bucket.delete_object(Some(&self.credentials), &key);
        match self.ask(path, 0, || self.client.delete(action.sign(SIGNED_FOR))) {
            Ok(_) | Err(BackupError::Missing(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// The listing of a server on loopback that gives one answer.
    fn list(status: &'static str, body: &'static str) -> Result<Vec<String>> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        });
        let bucket = Bucket::new(url, UrlStyle::Path, "bucket", "here").unwrap();
        let credentials = Credentials::new("id", "secret");
        S3::new(bucket, "db/".into(), credentials, RootCertStore::empty())?.list("")
    }

    #[test]
    fn no_other_answer_passes_for_an_empty_listing() {
        for (status, body) in [
            ("200 OK", "<html><body>Please log in</body></html>"),
            ("200 OK", ""),
            ("200 OK", "<Error><Code>InternalError</Code></Error>"),
            ("302 Found", ""),
            ("404 Not Found", "<Error><Code>NoSuchBucket</Code></Error>"),
            (
                "403 Forbidden",
                "<Error><Code>AccessDenied</Code><Message>X-Amz-Signature</Message></Error>",
            ),
        ] {
            let refusal = list(status, body).unwrap_err();
            assert!(
                matches!(&refusal, BackupError::Repository(why) if !why.contains("Signature")),
                "{refusal}"
            );
        }
    }
}
