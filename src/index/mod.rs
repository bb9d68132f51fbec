//! The cluster, as last seen.

pub mod snapshot;
