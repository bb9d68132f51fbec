//! The lab's certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub pem: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "lab CA");
        let issuer = CertifiedIssuer::self_signed(params, new_key()).unwrap();
        Self { pem: issuer.pem(), issuer }
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A certificate and its key, as PEM. Kubernetes takes the subject for a user and a group.
    pub fn issue(&self, user: &str, group: &str, hosts: &[&str]) -> (String, String) {
        let key = new_key();
        (subject(user, group, hosts).signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }
}

/// As kubeadm's ECDSA keys are. Its default is RSA, which rcgen cannot make with ring.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

pub fn subject(user: &str, group: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, user);
    params.distinguished_name.push(DnType::OrganizationName, group);
    params
}
