//! The cluster's certificate authority. Every task derives the same one from the secret.
//!
//! The keys are on P-256, which every client knows. With Ed25519, a login by SCRAM would find no
//! digest for its channel binding.

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::{EncodePrivateKey, LineEnding};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};

use crate::config::secret::Secrets;
use crate::random;

const VALID: &str = "the fields are fixed and valid";

/// It has no `Debug`, so that its key can reach no log.
pub(super) struct Authority {
    issuer: Issuer<'static, Key>,
    /// In PEM.
    pub certificate: String,
}

impl Authority {
    /// There is one for each of the cluster's secrets, so that those can be rotated.
    pub fn all(secrets: &Secrets, cluster: &str) -> Vec<Self> {
        let seeds = secrets.keys(&format!("slotinit authority of {cluster}"));
        seeds.into_iter().map(Self::from_seed).collect()
    }

    fn from_seed(seed: [u8; 32]) -> Self {
        let key = Key::from_seed(seed);
        let mut params = key.certificate("slotinit authority", Vec::new());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key).expect(VALID).pem();
        Self { issuer: Issuer::new(params, key), certificate }
    }

    /// Returns a new key, its certificate for these ASCII names and addresses, and the authority's,
    /// all in PEM.
    pub fn issue(&self, names: Vec<String>) -> String {
        let key = Key::from_seed(random::bytes());
        let mut params = key.certificate("slotinit member", names);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.signed_by(&key, &self.issuer).expect(VALID).pem();
        let key = key.private.to_pkcs8_pem(LineEnding::LF).expect(VALID);
        [&**key, &certificate, &self.certificate].concat()
    }
}

struct Key {
    private: SigningKey,
    public: Vec<u8>,
}

impl Key {
    fn from_seed(mut seed: [u8; 32]) -> Self {
        // A key must be below the curve's order, and above zero.
        seed[0] = seed[0] & 0x7f | 1;
        let private = SigningKey::from_slice(&seed).expect("the number is in range");
        Self { public: private.verifying_key().to_sec1_point(false).as_bytes().to_vec(), private }
    }

    /// It is valid from 1975 to 4096, so nothing needs renewing and a node's clock cannot split
    /// the cluster.
    fn certificate(&self, role: &str, names: Vec<String>) -> CertificateParams {
        let id = &self.public[1..21];
        let mut params = CertificateParams::new(names).expect("the names are ASCII");
        params
            .distinguished_name
            .push(DnType::CommonName, format!("{role} {}", hex::encode(&id[..8])));
        params.serial_number = Some(id[..16].to_vec().into());
        params.key_identifier_method = KeyIdMethod::PreSpecified(id.to_vec());
        params
    }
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
        let signature: DerSignature = self.private.sign(message);
        Ok(signature.as_bytes().to_vec())
    }
}
