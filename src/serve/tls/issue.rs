//! Issues and renews the CA and the serving certificate. Pure: the time is an argument.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{parse_x509_certificate, time::ASN1Time};

use super::pair::{Pair, timestamp};

/// Allows for clocks that differ.
const BACKDATING: Duration = Duration::from_secs(3600);
/// How long an earlier CA stays trusted, while replicas move to the new one.
const OVERLAP: Duration = Duration::from_secs(600);
const MAX_AUTHORITIES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub leaf: Duration,
    pub ca: Duration,
}

/// The Secret's contents, as PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Material {
    /// Every CA to trust; the one that signs comes first.
    pub bundle: String,
    pub ca_key: String,
    pub cert: String,
    pub key: String,
}

struct Authority {
    der: CertificateDer<'static>,
    public_key: Vec<u8>,
    start: Timestamp,
    expiry: Timestamp,
}

impl Material {
    /// The CA that signs, if others are still trusted beside it.
    pub fn incoming_ca(&self) -> Option<CertificateDer<'static>> {
        let mut authorities = CertificateDer::pem_slice_iter(self.bundle.as_bytes()).flatten();
        authorities.next().filter(|_| authorities.next().is_some())
    }

    /// The same material if all is well. Whatever is missing, damaged, not yet valid or in its last third is made anew.
    pub fn renewed(
        &self,
        names: &BTreeSet<String>,
        lifetimes: Lifetimes,
        now: Timestamp,
    ) -> Result<Self, rcgen::Error> {
        let parsed = CertificateDer::pem_slice_iter(self.bundle.as_bytes()).flatten().filter_map(Authority::parse);
        let mut authorities: Vec<Authority> = parsed.filter(|ca| ca.expiry > now).collect();
        let mut next = self.clone();
        let usable = |key: &KeyPair| {
            let signer = authorities.first();
            signer.is_some_and(|ca| {
                let is_current = ca.start <= now && !is_due(ca.expiry, lifetimes.ca, now);
                is_current && ca.public_key == key.subject_public_key_info()
            })
        };
        let ca_key = match KeyPair::from_pem(&self.ca_key).ok().filter(usable) {
            Some(key) => key,
            None => {
                let key = new_key()?;
                authorities.insert(0, Authority::issue(&key, lifetimes.ca, now)?);
                next.ca_key = key.serialize_pem();
                key
            }
        };
        let overlapping = now < later(authorities[0].start, BACKDATING + OVERLAP);
        authorities.truncate(if overlapping { MAX_AUTHORITIES } else { 1 });
        next.bundle = authorities.iter().map(Authority::pem).collect();

        let signer = &authorities[0];
        let is_good = |leaf: Pair| {
            leaf.check(now).is_ok()
                && !is_due(leaf.expiry, lifetimes.leaf, now)
                && names.iter().all(|name| leaf.check_name(name).is_ok())
                && signer.has_signed(&leaf.key.cert[0])
        };
        if !Pair::from_pem(self.cert.as_bytes(), self.key.as_bytes()).is_ok_and(is_good) {
            let key = new_key()?;
            let mut params = params("kube-skew-guard", names, now, later(now, lifetimes.leaf).min(signer.expiry))?;
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            next.cert = params.signed_by(&key, &Issuer::from_ca_cert_der(&signer.der, ca_key)?)?.pem();
            next.key = key.serialize_pem();
        }
        Ok(next)
    }
}

impl Authority {
    fn parse(der: CertificateDer<'static>) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(&der).ok()?;
        let (validity, public_key) = (certificate.validity(), certificate.public_key().raw.to_vec());
        let (start, expiry) = (timestamp(validity.not_before), timestamp(validity.not_after));
        Some(Self { der, public_key, start, expiry })
    }

    fn issue(key: &KeyPair, lifetime: Duration, now: Timestamp) -> Result<Self, rcgen::Error> {
        let name = format!("kube-skew-guard CA {}", now.as_millisecond());
        let mut params = params(&name, &BTreeSet::new(), now, later(now, lifetime))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Self::parse(params.self_signed(key)?.into()).ok_or(rcgen::Error::CouldNotParseCertificate)
    }

    fn pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE", self.der.to_vec()), config)
    }

    fn has_signed(&self, leaf: &CertificateDer<'_>) -> bool {
        let parsed = parse_x509_certificate(&self.der).ok().zip(parse_x509_certificate(leaf).ok());
        parsed.is_some_and(|((_, ca), (_, leaf))| leaf.verify_signature(Some(ca.public_key())).is_ok())
    }
}

fn params(
    subject: &str,
    names: &BTreeSet<String>,
    now: Timestamp,
    expiry: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let date = |time: Timestamp| {
        ASN1Time::from_timestamp(time.as_second()).map(|t| t.to_datetime()).or(Err(rcgen::Error::Time))
    };
    let mut params = CertificateParams::new(names.iter().cloned().collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = date(now.checked_sub(BACKDATING).unwrap_or(now))?;
    params.not_after = date(expiry)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

/// rcgen's default, P-384, makes each handshake many times dearer.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

fn is_due(expiry: Timestamp, lifetime: Duration, now: Timestamp) -> bool {
    later(now, lifetime / 3) >= expiry
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn renew(material: &Material, names: &[&str], after: Duration) -> Material {
        let now = later("2026-01-01T00:00:00Z".parse().unwrap(), after);
        let lifetimes = Lifetimes { leaf: DAY * 90, ca: DAY * 900 };
        let names = names.iter().map(|name| name.to_string()).collect();
        let renewed = material.renewed(&names, lifetimes, now).unwrap();
        assert_eq!(renewed.renewed(&names, lifetimes, now).unwrap(), renewed, "a second pass must change nothing");
        renewed
    }

    fn first() -> Material {
        renew(&Material::default(), &["a.svc"], Duration::ZERO)
    }

    #[test]
    fn the_leaf_is_renewed_in_its_last_third_or_for_a_new_name_under_the_same_ca() {
        let first = first();
        assert_eq!(renew(&first, &["a.svc"], DAY * 59), first);
        for second in [renew(&first, &["a.svc"], DAY * 60), renew(&first, &["a.svc", "2001:db8::1", "192.0.2.1"], DAY)]
        {
            assert!(second.cert != first.cert && second.bundle == first.bundle);
        }
    }

    #[test]
    fn what_a_clock_that_was_ahead_issued_is_replaced_unless_it_is_valid_already() {
        let issued_after = |time| renew(&Material::default(), &["a.svc"], time);
        let (slightly_ahead, far_ahead) = (issued_after(BACKDATING), issued_after(BACKDATING * 2));
        assert_eq!(renew(&slightly_ahead, &["a.svc"], Duration::ZERO), slightly_ahead);
        let mended = renew(&far_ahead, &["a.svc"], Duration::ZERO);
        assert!(mended.ca_key != far_ahead.ca_key && mended.cert != far_ahead.cert);

        let early_leaf = renew(&first(), &["a.svc"], DAY * 60);
        let mended = renew(&early_leaf, &["a.svc"], DAY);
        assert!(mended.bundle == early_leaf.bundle && mended.cert != early_leaf.cert);
    }

    #[test]
    fn both_keys_are_p256() {
        let Material { ca_key, key, .. } = first();
        assert!([ca_key, key].iter().all(|key| KeyPair::from_pem(key).unwrap().algorithm() == &PKCS_ECDSA_P256_SHA256));
    }

    #[test]
    fn a_new_ca_overlaps_with_the_old_and_then_stands_alone() {
        let first = first();
        let second = renew(&first, &["a.svc"], DAY * 600);
        assert!(second.bundle.ends_with(&first.bundle) && second.incoming_ca().is_some());
        let third = renew(&second, &["a.svc"], DAY * 600 + OVERLAP);
        assert!(!third.bundle.contains(&first.bundle) && third.incoming_ca().is_none() && third.cert == second.cert);
    }

    #[test]
    fn each_damaged_part_is_made_anew() {
        let (first, other) = (first(), first());
        let lost_ca_key = renew(&Material { ca_key: other.ca_key, ..first.clone() }, &["a.svc"], DAY);
        assert!(lost_ca_key.bundle.ends_with(&first.bundle) && lost_ca_key.cert != first.cert);
        let foreign_leaf =
            renew(&Material { cert: other.cert.clone(), key: other.key, ..first.clone() }, &["a.svc"], DAY);
        assert!(foreign_leaf.bundle == first.bundle && foreign_leaf.cert != other.cert);
        assert_ne!(renew(&Material { bundle: "junk".into(), ..first.clone() }, &["a.svc"], DAY).cert, first.cert);
    }
}
