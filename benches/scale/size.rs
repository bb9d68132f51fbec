//! How large the run is. With `SKEW_LAB_SMALL` set it is only large enough to show that every part works.

use std::env;

#[derive(Clone, Copy, PartialEq)]
pub enum Fleet {
    Full,
    Tenth,
    Few,
}

impl Fleet {
    pub fn nodes(self) -> usize {
        match self {
            Self::Full => sized(5000, 100),
            Self::Tenth => sized(500, 50),
            Self::Few => 10,
        }
    }
}

pub fn sized<T>(full: T, small: T) -> T {
    if env::var_os("SKEW_LAB_SMALL").is_some() { small } else { full }
}
