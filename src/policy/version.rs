//! Kubernetes versions, cut down to the major and minor that the skew policy speaks of.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A minor release, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor {
    pub major: u16,
    pub minor: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a Kubernetes version; write it like 1.34 or v1.34.3")]
pub struct BadVersion(String);

impl Minor {
    pub const fn v1(minor: u16) -> Self {
        Self { major: 1, minor }
    }

    /// `None` for what is empty, unreadable or 0.x, which unstamped builds report.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
        // Vendors' suffixes are not always valid semver, and never change the minor.
        let release = text.split(['-', '+']).next()?;
        if !release.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        // A comparator, unlike a version, may leave the patch number out.
        let parsed = semver::Comparator::parse(release).ok()?;
        Some(Self {
            major: parsed.major.try_into().ok().filter(|major| *major > 0)?,
            minor: parsed.minor?.try_into().ok()?,
        })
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
        Self::parse(text).ok_or_else(|| BadVersion(text.to_owned()))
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
    fn an_emulating_apiserver_serves_the_emulated_minor_and_says_so() {
        let version = ServerVersion::from_fields("v1.34.3", "32+", "31").unwrap();
        assert_eq!(version.serves, Minor::v1(32));
        assert_eq!(version.min_compatibility, Some(Minor::v1(31)));
        assert_eq!(version.to_string(), "v1.34.3 (emulating 1.32)");
    }
}
