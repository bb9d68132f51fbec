//! The inside of the `kube-skew-guard` binary. Its interface is the command line; this is no library API.
//!
//! Imports point down this list: `cli`, `serve`, `feed`, `index`, `stored`, `api`, `policy`, and the helpers
//! `failure` and `text`.

mod api;
#[doc(hidden)]
pub mod cli;
mod failure;
mod feed;
mod index;
#[cfg(test)]
mod layers;
mod policy;
mod serve;
#[cfg(test)]
mod simulation;
mod stored;
mod text;

#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{policy::version::Minor, serve::webhook::fuzz_reviews};
}
