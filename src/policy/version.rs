//! Kubernetes versions. The skew policy speaks only of the major and minor.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A minor release, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor {
    pub major: u16,
    pub minor: u16,
}

/// A version as it is written, which may name a patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: Minor,
    pub patch: Option<u64>,
    /// What follows the numbers, such as `-eks-036c24b`. Vendors' suffixes have no common order.
    pub suffix: String,
}

#[derive(Debug, thiserror::Error)]
pub enum BadVersion {
    #[error("{0:?} is not a Kubernetes version; write it like 1.34 or v1.34.3")]
    Unreadable(String),
    #[error("did you mean {0}0? YAML reads that as the number {0} unless it is in quotes")]
    LostZero(Minor),
}

impl Version {
    /// `None` for what is empty, unreadable or 0.x, which unstamped builds report.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
        // Vendors' suffixes are not always valid semver, and never change the numbers. An image tag has `_` for `+`.
        let (release, suffix) = text.split_at(text.find(['-', '+', '_']).unwrap_or(text.len()));
        if !release.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        // A comparator, unlike a version, may leave the patch number out.
        let parsed = semver::Comparator::parse(release).ok()?;
        let major = parsed.major.try_into().ok().filter(|major| *major > 0)?;
        let minor = Minor { major, minor: parsed.minor?.try_into().ok()? };
        Some(Self { minor, patch: parsed.patch, suffix: suffix.to_owned() })
    }

    /// How a program stands to this version, if it acts as `minor` and reports `reported`. With no patch named, every
    /// patch is equal. `None` if that takes its patch, and it reports none.
    pub fn rank(&self, minor: Minor, reported: &str) -> Option<Ordering> {
        if minor != self.minor || self.patch.is_none() {
            return Some(minor.cmp(&self.minor));
        }
        let reported = Self::parse(reported).filter(|reported| reported.patch.is_some())?;
        let key = |version: &Self| (version.minor, version.patch, !version.is_prerelease());
        Some(key(&reported).cmp(&key(self)))
    }

    fn is_prerelease(&self) -> bool {
        ["-alpha.", "-beta.", "-rc."].iter().any(|stage| self.suffix.starts_with(stage))
    }
}

impl From<Minor> for Version {
    fn from(minor: Minor) -> Self {
        Self { minor, patch: None, suffix: String::new() }
    }
}

/// For what a user types.
impl FromStr for Version {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        match Self::parse(text) {
            // No cluster that old can be asked, so a gate for it would always be open.
            Some(Self { minor: minor @ Minor { major: 1, minor: 1..10 }, .. }) => Err(BadVersion::LostZero(minor)),
            Some(version) if version.minor != Minor::v1(0) => Ok(version),
            _ => Err(BadVersion::Unreadable(text.to_owned())),
        }
    }
}

/// Without the suffix, which is not compared.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.patch {
            Some(patch) => write!(f, "{}.{patch}", self.minor),
            None => self.minor.fmt(f),
        }
    }
}

impl Minor {
    pub const fn v1(minor: u16) -> Self {
        Self { major: 1, minor }
    }

    /// For what a program reports. `None` if it is empty, unreadable or unstamped.
    pub fn parse(text: &str) -> Option<Self> {
        Version::parse(text).map(|version| version.minor)
    }

    /// For a flag that needs only the minor of what a user types.
    pub fn typed(text: &str) -> Result<Self, BadVersion> {
        text.parse().map(|version: Version| version.minor)
    }

    pub fn back(self, minors: u16) -> Self {
        Self { minor: self.minor.saturating_sub(minors), ..self }
    }

    pub fn next(self) -> Self {
        Self { minor: self.minor.saturating_add(1), ..self }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl FromStr for Minor {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        Self::parse(text).ok_or_else(|| BadVersion::Unreadable(text.to_owned()))
    }
}

serde_as_text!(Minor);

/// What one apiserver says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerVersion {
    pub git_version: String,
    /// The release whose API it serves: the emulated one, if it emulates.
    pub serves: Minor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_compatibility: Option<Minor>,
}

impl ServerVersion {
    /// An apiserver of this release with no emulation.
    pub fn plain(serves: Minor) -> Self {
        Self { git_version: format!("v{serves}"), serves, min_compatibility: None }
    }

    /// From the fields of `/version`. Vendors write a minor as `28+`.
    pub fn from_fields(git_version: &str, emulation: &str, min_compatibility: &str) -> Option<Self> {
        let binary = Minor::parse(git_version)?;
        let sibling = |minor: &str| Some(Minor { minor: minor.trim_end_matches('+').parse().ok()?, ..binary });
        Some(Self {
            git_version: git_version.to_owned(),
            serves: sibling(emulation).unwrap_or(binary),
            min_compatibility: sibling(min_compatibility),
        })
    }
}

impl fmt::Display for ServerVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.git_version)?;
        if Minor::parse(&self.git_version) != Some(self.serves) {
            write!(f, " (emulating {})", self.serves)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_distribution_gives_its_minor() {
        for (text, minor) in [
            ("v1.34.3", 34),
            ("v1.30.0-eks-036c24b", 30),
            ("v1.14.8-eks", 14),
            ("v1.33.5-gke.1162000", 33),
            ("v1.36.3+k3s1", 36),
            ("v1.33.8+rke2r1", 33),
            ("v1.30.0+k0s", 30),
            ("v1.27.13+048520e", 27),
            ("v1.23.8+IKS", 23),
            ("v1.28+IKS", 28),
            ("v1.36.1-aliyun.1", 36),
            ("v1.33.6+vmware.1-fips", 33),
            ("v1.19.10-vk-azure-aci-1.4.8", 19),
            ("v1.29.5-kubeedge-v1.18.0", 29),
            ("v1.7.0-alpha.0.746+1d97472361e611-dirty", 7),
        ] {
            assert_eq!(Minor::parse(text), Some(Minor::v1(minor)), "{text}");
        }
    }

    #[test]
    fn what_people_type_reads_like_the_clean_form() {
        for text in ["1.34", "v1.34", "V1.34", " 1.34.3\r\n", "1.34.x"] {
            assert_eq!(Minor::parse(text), Some(Minor::v1(34)), "{text:?}");
        }
    }

    #[test]
    fn unstamped_simulated_and_ambiguous_versions_are_unknown() {
        let reported = ["v0.0.0-master+$Format:%H$", "fake", "kwok-v0.8.0", ""];
        let typed = ["34", "1", "1.x", "1,34", ">=1.34", "1.99999999", "1.34.3.1"];
        for text in reported.into_iter().chain(typed) {
            assert_eq!(Minor::parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_typed_version_that_has_lost_its_zero_is_refused_with_a_question() {
        for (text, meant) in [("1.3", "1.30?"), ("v1.3", "1.30?"), ("1.3.0", "1.30?"), ("1.4", "1.40?")] {
            assert!(Minor::typed(text).unwrap_err().to_string().contains(meant), "{text}");
        }
        assert!(Minor::typed("1.0").is_err());
        assert_eq!(Minor::typed("1.30").unwrap(), Minor::v1(30));
    }

    #[test]
    fn a_patch_counts_if_one_is_typed_and_a_vendors_suffix_never_does() {
        use Ordering::*;
        for (typed, reported, rank) in [
            ("1.33", "v1.33.4", Some(Equal)),
            ("1.33.x", "v1.33.4", Some(Equal)),
            ("v1.33.9", "v1.33.4", Some(Less)),
            ("v1.33.9", "v1.33.10", Some(Greater)),
            ("v1.33.9", "v1.34.0", Some(Greater)),
            ("v1.33.9", "v1.32.11", Some(Less)),
            ("v1.33.9", "v1.33.9-eks-036c24b", Some(Equal)),
            ("v1.33.9", "v1.33.9_vmware.1", Some(Equal)),
            ("v1.33.9+rke2r1", "v1.33.9", Some(Equal)),
            ("v1.33.9", "v1.33+IKS", None),
            ("v1.34.0", "v1.34.0-rc.1", Some(Less)),
            ("v1.34.0-rc.1", "v1.34.0-rc.1", Some(Equal)),
        ] {
            let typed: Version = typed.parse().unwrap();
            assert_eq!(typed.rank(Minor::parse(reported).unwrap(), reported), rank, "{typed} {reported}");
        }
    }

    #[test]
    fn an_emulating_apiserver_serves_the_emulated_minor_and_says_so() {
        let version = ServerVersion::from_fields("v1.34.3", "32+", "31").unwrap();
        assert_eq!(version.serves, Minor::v1(32));
        assert_eq!(version.min_compatibility, Some(Minor::v1(31)));
        assert_eq!(version.to_string(), "v1.34.3 (emulating 1.32)");
    }
}
