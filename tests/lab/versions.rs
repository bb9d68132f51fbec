//! The versions of Kubernetes that the lab runs. scripts/tools.sh reads `RELEASES` and `DEFAULT` from this file.
//!
//! A story is about an upgrade from `OLD` to `NEW`, and names other minors by their distance from those two. It spells
//! a version out only if it is about that very version, such as one that a fixture recorded.

/// One release of each supported minor.
const RELEASES: &[&str] =
    &["v1.29.4", "v1.30.3", "v1.31.4", "v1.32.3", "v1.33.4", "v1.34.3", "v1.35.6", "v1.36.2", "v1.37.0"];
/// The newest minor that conda-forge has.
const DEFAULT: &str = "1.34";

pub const OLDEST_SUPPORTED: &str = minor_of(RELEASES[0]);
/// Set when the tests are built, so that the names below are constants, which `format!` can take.
pub const NEW: &str = match option_env!("SKEW_LAB_KUBERNETES") {
    None => DEFAULT,
    Some(chosen) if chosen.eq_ignore_ascii_case("newest") => minor_of(RELEASES[RELEASES.len() - 1]),
    Some(chosen) => chosen,
};
pub const NEW_PLUS_1: &str = minor(number_of(NEW) + 1);
pub const OLD: &str = minor(number_of(NEW) - 1);
pub const OLD_MINUS_1: &str = minor(number_of(OLD) - 1);
/// The oldest kubelet that suits `NEW`.
pub const OLD_MINUS_2: &str = minor(number_of(OLD) - 2);
/// The oldest kubelet that suits `OLD`.
pub const OLD_MINUS_3: &str = minor(number_of(OLD) - 3);
pub const OLD_MINUS_4: &str = minor(number_of(OLD) - 4);
pub const OLD_MINUS_5: &str = minor(number_of(OLD) - 5);

pub const OLD_RELEASE: &str = release_of(OLD);
pub const NEW_RELEASE: &str = release_of(NEW);

/// What the real programs of this minor report: v1.34.3 for 1.34.
pub const fn release_of(minor: &str) -> &'static str {
    let place = number_of(minor).wrapping_sub(number_of(OLDEST_SUPPORTED)) as usize;
    assert!(place < RELEASES.len(), "RELEASES lacks a minor that SKEW_LAB_KUBERNETES calls for");
    RELEASES[place]
}

/// 34 for 1.34.
pub const fn number_of(minor: &str) -> u32 {
    match minor.as_bytes() {
        [b'1', b'.', tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => (*tens - b'0') as u32 * 10 + (*ones - b'0') as u32,
        _ => panic!("a minor reads like 1.34"),
    }
}

/// 1.34 for 34.
const fn minor(number: u32) -> &'static str {
    // A constant cannot be formatted, only cut from another.
    const FROM_20: &str = "1.20 1.21 1.22 1.23 1.24 1.25 1.26 1.27 1.28 1.29 1.30 1.31 1.32 1.33 1.34 1.35 1.36 1.37 \
                           1.38 1.39 1.40 1.41 1.42 1.43 1.44 1.45 1.46 1.47 1.48 1.49";
    let (_, rest) = FROM_20.split_at((number as usize - 20) * "1.xx ".len());
    rest.split_at("1.xx".len()).0
}

pub const fn minor_of(release: &str) -> &str {
    let (_, rest) = release.split_at("v".len());
    rest.split_at("1.xx".len()).0
}
