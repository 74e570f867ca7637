//! Reading secrets from files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::FatalError;

/// Anyone on the network can record a signed message and guess at the secret offline.
const SHORTEST: usize = 16;
const LARGEST_FILE: u64 = 64 * 1024;

/// The cluster's secrets. The first signs, and all are accepted. It has no `Debug`, so that no
/// log line can show them.
#[derive(Clone)]
pub struct Secrets(Vec<String>);

/// Why a file of secrets cannot be used. No variant holds any of its text.
#[derive(Debug, thiserror::Error)]
pub enum SecretsError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("line {line} has under {SHORTEST} characters")]
    TooShort { line: usize },
    #[error("it is empty")]
    Empty,
    #[error("it has more than 8 lines")]
    TooMany,
}

impl Secrets {
    pub fn read(path: &Path) -> Result<Self, FatalError> {
        let text = read_text(path).map_err(SecretsError::from);
        text.and_then(|text| Self::parse(&text)).map_err(|why| {
            let remedy = match &why {
                SecretsError::Unreadable(error) if error.kind() == io::ErrorKind::PermissionDenied => format!(
                    "Add `uid: \"{}\"` to that entry of the service's `secrets`, to go with `user:`",
                    nix::unistd::Uid::effective()
                ),
                _ => "Make a secret with `openssl rand -hex 32 | docker secret create slotinit -`, \
                      and list it under the service's `secrets`"
                    .into(),
            };
            FatalError::Settings(format!("SLOTINIT_SECRET_FILE: cannot use {}: {why}. {remedy}", path.display()))
        })
    }

    pub fn parse(text: &str) -> Result<Self, SecretsError> {
        let mut secrets = Vec::new();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            match line.len() {
                0 => {}
                SHORTEST.. => secrets.push(line.to_owned()),
                _ => return Err(SecretsError::TooShort { line: index + 1 }),
            }
        }
        match secrets.len() {
            0 => Err(SecretsError::Empty),
            1..=8 => Ok(Self(secrets)),
            _ => Err(SecretsError::TooMany),
        }
    }

    /// One key for each secret, in their order. Keys for different purposes are unrelated.
    pub fn keys(&self, purpose: &str) -> Vec<[u8; 32]> {
        use hmac::{KeyInit, Mac};
        let derive = |secret: &String| {
            let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes());
            mac.expect("HMAC takes any key").chain_update(purpose).finalize().into_bytes().into()
        };
        self.0.iter().map(derive).collect()
    }
}

/// A small text file, without the byte-order mark that Windows editors add.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
