//! Certificates for the engines' own traffic, derived from the cluster's secrets.
//!
//! Each secret gives one self-signed Ed25519 certificate, the same on every member. A member shows
//! the first and trusts them all, so a secret can be rotated in the same steps as for signing.

use ed25519_dalek::Signer;
use ed25519_dalek::pkcs8::{EncodePrivateKey, KeypairBytes, spki::der::pem::LineEnding};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, PublicKeyData, SignatureAlgorithm};

use super::private::Private;
use crate::config::secret::Secrets;
use crate::core::History;

const PURPOSE: &str = "slotinit engine tls";

/// In PEM.
pub struct Identity {
    key: String,
    certificate: String,
    trusted: String,
}

impl Identity {
    pub fn write(&self, folder: &Private) -> std::io::Result<()> {
        folder.write("key.pem", &self.key)?;
        folder.write("cert.pem", &self.certificate)?;
        folder.write("ca.pem", &self.trusted)
    }
}

/// `hosts` is a pattern for the members' names, for an engine that checks them.
pub fn derive(secrets: &Secrets, hosts: Option<&str>) -> Identity {
    from_seeds(&secrets.keys(PURPOSE), hosts)
}

/// The same with the cluster's name, so that a key which is taken from one engine opens no other
/// cluster that has the same secret.
pub fn derive_for(
    secrets: &Secrets,
    cluster: &str,
    history: &History,
    hosts: Option<&str>,
) -> Identity {
    if history.has_named_keys() {
        from_seeds(&secrets.keys(&format!("{PURPOSE} of {cluster}")), hosts)
    } else {
        derive(secrets, hosts)
    }
}

fn from_seeds(seeds: &[[u8; 32]], hosts: Option<&str>) -> Identity {
    let certificates: Vec<String> = seeds.iter().map(|seed| certificate(seed, hosts)).collect();
    // OpenSSL 3.0 cannot read the newer form of the key, which includes the public half.
    let key = KeypairBytes { secret_key: seeds[0], public_key: None }.to_pkcs8_pem(LineEnding::LF);
    Identity {
        key: key.expect("any 32 bytes are a key").to_string(),
        certificate: certificates[0].clone(),
        trusted: certificates.concat(),
    }
}

/// It is valid from 1975 to 4096, so a node's clock cannot split the cluster.
fn certificate(seed: &[u8; 32], hosts: Option<&str>) -> String {
    let private = ed25519_dalek::SigningKey::from_bytes(seed);
    let key = Key { public: private.verifying_key().to_bytes(), private };
    let mut params = CertificateParams::new(Vec::from_iter(hosts.map(String::from)))
        .expect("a driver's pattern is valid");
    params
        .distinguished_name
        .push(DnType::CommonName, format!("slotinit-{}", hex::encode(&key.public[..8])));
    params.serial_number = Some(1.into());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(key.public[..20].to_vec());
    params.self_signed(&key).expect("the fields are fixed and valid").pem()
}

struct Key {
    private: ed25519_dalek::SigningKey,
    public: [u8; 32],
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.private.sign(message).to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{Membership, Proposal};

    #[test]
    fn a_new_clusters_keys_are_its_own_and_an_earlier_one_keeps_those_that_it_has() {
        let secrets = Secrets::parse("one secret for two stacks").unwrap();
        let ask = Proposal { epoch: 1, seats: Default::default(), without: Default::default() };
        let mut new = Membership::default();
        new.found(&ask, 0, false, 1);
        let shop = derive_for(&secrets, "shop", &new.history, None);
        let blog = derive_for(&secrets, "blog", &new.history, None);
        assert!(shop.key != blog.key && !blog.trusted.contains(&shop.certificate));

        let mut earlier = new.clone();
        earlier.history.0[0].named_keys = false;
        earlier.found(&ask, 0, false, 2);
        let kept = derive_for(&secrets, "shop", &earlier.history, None);
        assert_eq!(kept.certificate, derive(&secrets, None).certificate);
    }
}
