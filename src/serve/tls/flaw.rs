//! Why an apiserver would refuse a certificate. A webhook that fails open is given no reason, so the guard works it out.
//!
//! Only what is certain counts. rustls's own verifier refuses chains that Go accepts, such as a CA used as the leaf.

use jiff::Timestamp;
use rustls::{
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use x509_parser::{certificate::X509Certificate, error::X509Error, parse_x509_certificate};

use super::pair::Pair;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the certificate is not valid until {0}")]
    NotYetValid(Timestamp),
    #[error("the certificate expired at {0}")]
    Expired(Timestamp),
    #[error("the certificate is not for servers; add serverAuth to its extended key usage")]
    NotForServers,
    #[error("the certificate is not valid for {0}; add that to its subject alternative names")]
    LacksName(String),
    #[error("no CA in caBundle has signed the certificate; correct caBundle, or add the missing CA to the chain")]
    Untrusted,
}

impl Pair {
    /// What would make any client refuse it.
    pub fn check(&self, now: Timestamp) -> Result<(), Flaw> {
        if now < self.start {
            return Err(Flaw::NotYetValid(self.start));
        }
        if self.expiry <= now {
            return Err(Flaw::Expired(self.expiry));
        }
        let leaf = parse(&self.key.cert[0]);
        let usage = leaf.as_ref().and_then(|leaf| leaf.extended_key_usage().ok()?);
        if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
            return Err(Flaw::NotForServers);
        }
        Ok(())
    }

    pub fn check_name(&self, host: &str) -> Result<(), Flaw> {
        // No certificate could match such a name, so it is no flaw of this one.
        let Ok(name) = ServerName::try_from(host) else { return Ok(()) };
        let leaf = &self.key.cert[0];
        let lacks_it = match ParsedCertificate::try_from(leaf) {
            Ok(parsed) => verify_server_name(&parsed, &name).is_err(),
            // rustls cannot read version 1, which has no names. An apiserver ignores the common name.
            Err(_) => parse(leaf).is_some_and(|leaf| leaf.extensions().is_empty()),
        };
        if lacks_it { Err(Flaw::LacksName(printable(host, 253))) } else { Ok(()) }
    }

    /// With an empty `caBundle` an apiserver trusts its system's CAs, which the guard cannot see.
    pub fn check_trust(&self, ca_bundle: &[u8]) -> Result<(), Flaw> {
        let trusted: Vec<_> = CertificateDer::pem_slice_iter(ca_bundle).flatten().collect();
        let is_trusted = |link| trusted.iter().any(|ca| ca == link || may_have_signed(ca, link));
        if ca_bundle.is_empty() || self.key.cert.iter().any(is_trusted) { Ok(()) } else { Err(Flaw::Untrusted) }
    }
}

fn may_have_signed(ca: &CertificateDer<'_>, certificate: &CertificateDer<'_>) -> bool {
    let (Some(ca), Some(certificate)) = (parse(ca), parse(certificate)) else { return true };
    // Any other error is about an algorithm that ring lacks.
    let is_forged = certificate.verify_signature(Some(ca.public_key())) == Err(X509Error::SignatureVerificationError);
    certificate.issuer() == ca.subject() && !is_forged
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose::*, KeyPair};

    use super::*;

    type Authority = CertifiedIssuer<'static, KeyPair>;

    fn authority() -> Authority {
        CertifiedIssuer::self_signed(CertificateParams::default(), KeyPair::generate().unwrap()).unwrap()
    }

    fn pair(ca: &Authority, rest_of_chain: &str, change: impl FnOnce(&mut CertificateParams)) -> Pair {
        let mut params =
            CertificateParams::new(["guard.n.svc", "*.example.com", "2001:db8::1"].map(String::from)).unwrap();
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        let chain = params.signed_by(&key, ca).unwrap().pem() + rest_of_chain;
        Pair::from_pem(chain.as_bytes(), key.serialize_pem().as_bytes()).unwrap()
    }

    #[test]
    fn a_certificate_must_be_within_its_dates_and_allow_servers() {
        let plain = pair(&authority(), "", |_| {});
        assert_eq!(plain.check(plain.start), Ok(()));
        assert_eq!(plain.check(Timestamp::UNIX_EPOCH), Err(Flaw::NotYetValid(plain.start)));
        assert_eq!(plain.check(plain.expiry), Err(Flaw::Expired(plain.expiry)));

        let used_for = |usages| pair(&authority(), "", |params| params.extended_key_usages = usages).check(plain.start);
        assert_eq!([used_for(vec![ClientAuth, ServerAuth]), used_for(vec![Any])], [Ok(()), Ok(())]);
        assert_eq!(used_for(vec![ClientAuth]), Err(Flaw::NotForServers));
    }

    #[test]
    fn the_name_must_be_among_the_alternative_names() {
        let named = pair(&authority(), "", |_| {});
        for host in ["guard.n.svc", "GUARD.n.svc", "a.example.com", "2001:db8:0::1"] {
            assert_eq!(named.check_name(host), Ok(()));
        }
        assert_eq!(named.check_name("guard.other.svc"), Err(Flaw::LacksName("guard.other.svc".into())));
        let common_name_only = pair(&authority(), "", |params| {
            params.subject_alt_names.clear();
            params.distinguished_name.push(rcgen::DnType::CommonName, "guard.n.svc");
        });
        assert!(common_name_only.check_name("guard.n.svc").is_err());
    }

    #[test]
    fn a_ca_in_the_bundle_must_have_signed_a_link_of_the_chain_or_be_one() {
        let (root, namesake) = (authority(), authority());
        let middle =
            CertifiedIssuer::signed_by(CertificateParams::default(), KeyPair::generate().unwrap(), &root).unwrap();
        let (whole, leaf_only) = (pair(&middle, &middle.pem(), |_| {}), pair(&middle, "", |_| {}));
        let leaf = pem::encode(&pem::Pem::new("CERTIFICATE", whole.key.cert[0].to_vec()));
        for bundle in [namesake.pem() + &root.pem(), middle.pem(), leaf, String::new()] {
            assert_eq!(whole.check_trust(bundle.as_bytes()), Ok(()));
        }
        assert_eq!(whole.check_trust(namesake.pem().as_bytes()), Err(Flaw::Untrusted));
        assert_eq!(leaf_only.check_trust(root.pem().as_bytes()), Err(Flaw::Untrusted));
    }
}
