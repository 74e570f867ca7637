//! The keys of a repository. Each object is zstd inside age, so that standard tools open it.
//!
//! Anyone who knows the public half of a key can make an age file. So every object is signed too.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use age::secrecy::ExposeSecret;
use age::stream::StreamWriter;
use age::x25519::Identity;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::{BackupError, Result};
use crate::config::secret;
use crate::error::FatalError;

const COMPRESSION: i32 = 3;
const SIGNATURE_BYTES: usize = 16;

/// The first key makes new objects, and any of them opens one.
pub struct Keys(Vec<Identity>);

impl Keys {
    /// The text of a new key file.
    #[expect(
        deprecated,
        reason = "the `age` program of today's distributions reads no post-quantum key"
    )]
    pub fn generate() -> String {
        let identity = Identity::generate();
        format!("# public key: {}\n{}", identity.to_public(), identity.to_string().expose_secret())
    }

    pub fn read(path: &Path) -> std::result::Result<Self, FatalError> {
        let refuse = |why: String| {
            FatalError::Settings(format!(
                "SLOTINIT_BACKUP_KEY_FILE: cannot use {}: {why}. Make a key with `slotinit backup \
                 key`, keep a copy outside the Swarm, and list it under the service's `secrets`",
                path.display()
            ))
        };
        let text = secret::read_text(path).map_err(|error| refuse(error.to_string()))?;
        let lines = text.lines().map(str::trim).enumerate();
        let identities = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let parse = |(index, line): (usize, &str)| {
            let why = format!("line {} is no key that begins with AGE-SECRET-KEY-1", index + 1);
            line.parse().map_err(|_| refuse(why))
        };
        match identities.map(parse).collect::<std::result::Result<Vec<_>, _>>()? {
            identities if identities.is_empty() => Err(refuse("it has no key".into())),
            identities => Ok(Self(identities)),
        }
    }

    pub(super) fn recipient(&self) -> String {
        self.0[0].to_public().to_string()
    }

    pub(super) fn has(&self, recipient: &str) -> bool {
        self.0.iter().any(|identity| identity.to_public().to_string() == recipient)
    }

    /// Compresses and encrypts all that `fill` writes.
    pub(super) fn seal<T>(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<(T, Vec<u8>)> {
        let mut compressor = zstd::Encoder::new(self.encryptor(0)?, COMPRESSION)?;
        let filled = fill(&mut compressor)?;
        Ok((filled, compressor.finish()?.finish()?))
    }

    /// It seals as many buffers as it is given. zstd is much faster on a whole buffer than on a stream.
    pub(super) fn sealer(&self) -> Result<impl FnMut(&[u8]) -> Result<Vec<u8>>> {
        let (mut compressor, mut frame) = (zstd::bulk::Compressor::new(COMPRESSION)?, Vec::new());
        Ok(move |bytes: &[u8]| {
            frame.clear();
            frame.reserve(zstd::compress_bound(bytes.len()));
            compressor.compress_to_buffer(bytes, &mut frame)?;
            // age adds a header, and 16 bytes for each 64 KiB.
            let mut sealed = self.encryptor(frame.len() + frame.len() / 4096 + 4096)?;
            sealed.write_all(&frame)?;
            Ok(sealed.finish()?)
        })
    }

    fn encryptor(&self, capacity: usize) -> io::Result<StreamWriter<Vec<u8>>> {
        let recipient = self.0[0].to_public();
        let recipients = std::iter::once(&recipient as &dyn age::Recipient);
        let encryptor = age::Encryptor::with_recipients(recipients).ok();
        encryptor.expect("there is one plain recipient").wrap_output(Vec::with_capacity(capacity))
    }

    /// The object at `path` must have passed its check.
    pub(super) fn open(&self, path: &str, sealed: Vec<u8>) -> Result<impl Read + use<>> {
        Ok(zstd::Decoder::new(self.decryptor(path, sealed)?)?)
    }

    /// The same for what a `sealer` has made. It must fit into the capacity of `bytes`.
    pub(super) fn open_into(&self, path: &str, sealed: Vec<u8>, bytes: &mut Vec<u8>) -> Result<()> {
        let mut frame = Vec::with_capacity(sealed.len());
        self.decryptor(path, sealed)?.read_to_end(&mut frame)?;
        Ok(zstd::bulk::Decompressor::new()?.decompress_to_buffer(&frame, bytes).map(drop)?)
    }

    fn decryptor(&self, path: &str, sealed: Vec<u8>) -> Result<impl Read + use<>> {
        let identities = self.0.iter().map(|identity| identity as &dyn age::Identity);
        age::Decryptor::new_buffered(Cursor::new(sealed))
            .and_then(|decryptor| decryptor.decrypt(identities))
            .map_err(|_| BackupError::Altered(path.into()))
    }

    /// The signature covers the path too, so that no object can stand in for another.
    pub(super) fn sign(&self, path: &str, content: &[u8]) -> String {
        let signature = mac(&self.0[0], path, &Sha256::digest(content)).finalize().into_bytes();
        hex::encode(&signature[..SIGNATURE_BYTES])
    }

    pub(super) fn has_signed(&self, path: &str, content: &[u8], signature: &str) -> bool {
        let (digest, signature) =
            (Sha256::digest(content), hex::decode(signature).unwrap_or_default());
        let fits =
            |identity| mac(identity, path, &digest).verify_truncated_left(&signature).is_ok();
        signature.len() == SIGNATURE_BYTES && self.0.iter().any(fits)
    }
}

fn mac(identity: &Identity, path: &str, digest: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(identity.to_string().expose_secret().as_bytes());
    mac.expect("HMAC takes any key")
        .chain_update(format!("slotinit backup {path}\n"))
        .chain_update(digest)
}

/// A reader or a writer can fail only with this type.
pub(super) fn to_io(error: &BackupError) -> io::Error {
    io::Error::other(error.to_string())
}
