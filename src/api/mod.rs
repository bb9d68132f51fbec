//! Talking to an apiserver, with a deadline on everything.

pub mod capped;
mod client;
mod error;
pub mod follow;
pub mod kubeconfig;
pub mod names;
mod page;
#[cfg(test)]
pub mod scripted;

pub use client::{Client, Patch, Reply, authority};
pub use error::{Error, OrAbsent};
