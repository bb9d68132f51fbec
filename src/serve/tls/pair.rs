//! A certificate chain and its key, checked to belong together.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::time::ASN1Time;

use super::flaw::Flaw;

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    pub start: Timestamp,
    pub expiry: Timestamp,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPair {
    #[error("there is no whole PEM certificate")]
    Certificate,
    #[error("there is no unencrypted PEM key in PKCS#1, PKCS#8 or SEC1 form")]
    Key,
    #[error("the key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")]
    KeyType,
    #[error("the key does not belong to the first certificate; a chain starts with the server's own")]
    Mismatch,
    #[error(transparent)]
    Flawed(#[from] Flaw),
}

impl Pair {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, BadPair> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(without_bom(chain))
            .collect::<Result<_, _>>()
            .or(Err(BadPair::Certificate))?;
        let leaf = chain.first().ok_or(BadPair::Certificate)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).or(Err(BadPair::Certificate))?;
        let (start, expiry) = (timestamp(leaf.validity().not_before), timestamp(leaf.validity().not_after));
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).or(Err(BadPair::Key))?;
        let key = super::provider().key_provider.load_private_key(key).or(Err(BadPair::KeyType))?;
        if key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
            return Err(BadPair::Mismatch);
        }
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, key)), start, expiry })
    }
}

/// Windows editors add one, and it would hide the first block.
fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

pub fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    fn load(chain: &str, key: &str) -> Result<usize, BadPair> {
        Pair::from_pem(chain.as_bytes(), key.as_bytes()).map(|pair| pair.key.cert.len())
    }

    #[test]
    fn files_load_as_people_save_them() {
        let ((cert, key), (other, _)) = (pem(), pem());
        let windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        assert_eq!(load(&windows(&cert), &windows(&key)), Ok(1));
        assert_eq!(load(&format!("subject=CN = a\n{cert}\n\n{}", other.trim_end()), &key), Ok(2));
        assert_eq!(load(&format!("{key}{cert}"), &format!("{cert}{key}")), Ok(1));
    }

    #[test]
    fn a_bad_pair_is_refused_with_its_cause() {
        let ((cert, key), (other, _)) = (pem(), pem());
        assert_eq!(load(&cert[..200], &key), Err(BadPair::Certificate));
        assert_eq!(load(&cert, &key.replace("PRIVATE", "ENCRYPTED PRIVATE")), Err(BadPair::Key));
        assert_eq!(load(&format!("{other}{cert}"), &key), Err(BadPair::Mismatch));
    }
}
