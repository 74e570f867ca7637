//! The server's certificate, where the user gives none.
//!
//! Its key is on P-256. With one on Ed25519, as the other engines have, a client's login by SCRAM
//! finds no digest for its channel binding.

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::{EncodePrivateKey, LineEnding};
use rcgen::{CertificateParams, DnType, PublicKeyData, SignatureAlgorithm};

use super::Setup;
use crate::error::EngineError;

/// It is the same on every member, so a client can pin it.
pub(super) fn write(Setup { context, private, .. }: &Setup) -> Result<(), EngineError> {
    let mut seed =
        context.secrets.keys(&format!("slotinit postgres tls of {}", context.cluster))[0];
    // A key must be below the curve's order.
    seed[0] &= 0x7f;
    let private_key = SigningKey::from_slice(&seed).map_err(EngineError::failed)?;
    let public = private_key.verifying_key().to_sec1_point(false).as_bytes().to_vec();
    let pem = private_key.to_pkcs8_pem(LineEnding::LF).map_err(EngineError::failed)?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "slotinit");
    params.serial_number = Some(1.into());
    params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(public[..20].to_vec());
    let certificate =
        params.self_signed(&Key { private_key, public }).map_err(EngineError::failed)?;
    private.write("key.pem", pem.as_bytes())?;
    Ok(private.write("cert.pem", certificate.pem())?)
}

struct Key {
    private_key: SigningKey,
    public: Vec<u8>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: DerSignature = self.private_key.sign(message);
        Ok(signature.as_bytes().to_vec())
    }
}
