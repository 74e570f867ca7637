//! TLS on the ports that the agent serves itself.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::core::timing;

/// The first byte of a handshake.
const HANDSHAKE: u8 = 0x16;
const KNOWN: &str = "the provider has the default versions";

#[expect(
    deprecated,
    reason = "the other provider alone would outgrow the limit on the binary's size"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// For a client that trusts these authorities, and none of the image's.
pub fn client_config(roots: RootCertStore) -> ClientConfig {
    let config = ClientConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions().expect(KNOWN);
    config.with_root_certificates(roots).with_no_client_auth()
}

/// A connection with or without TLS. What is written may stay in a buffer until it is flushed.
pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// No variant holds any of the text, which has a key.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadIdentity {
    #[error("there is no certificate")]
    NoCertificate,
    #[error("there is no key")]
    NoKey,
    #[error("the key is not the certificate's")]
    OtherKey,
    #[error(transparent)]
    Unfit(rustls::Error),
}

#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// `identity` has a key and its chain, in PEM.
    pub(super) fn new(identity: &str) -> Result<Self, BadIdentity> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(identity.as_bytes()).flatten().collect();
        if chain.is_empty() {
            return Err(BadIdentity::NoCertificate);
        }
        let key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).or(Err(BadIdentity::NoKey))?;
        let config = ServerConfig::builder_with_provider(provider());
        let config = config.with_safe_default_protocol_versions().expect(KNOWN);
        match config.with_no_client_auth().with_single_cert(chain, key) {
            Ok(config) => Ok(Self(Arc::new(config).into())),
            Err(rustls::Error::InconsistentKeys(_)) => Err(BadIdentity::OtherKey),
            Err(error) => Err(BadIdentity::Unfit(error)),
        }
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        Ok(Box::new(timeout(timing::REQUEST, self.0.accept(stream)).await??))
    }

    /// For a protocol in which the client speaks first. One that wants TLS does so at once.
    pub async fn accept_or_pass(&self, stream: TcpStream) -> io::Result<Stream> {
        let mut first = [0];
        let _ = timeout(timing::REQUEST, stream.peek(&mut first)).await;
        if first == [HANDSHAKE] { self.accept(stream).await } else { Ok(Box::new(stream)) }
    }
}

#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub(super) fn new(trusted: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten(),
        );
        Self(Arc::new(client_config(roots)).into())
    }

    /// Fails unless the other end is a member of this cluster.
    pub async fn connect(&self, stream: TcpStream) -> io::Result<Stream> {
        let name = super::ANY_MEMBER.try_into().expect("it is a valid name");
        Ok(Box::new(self.0.connect(name, stream).await?))
    }
}
