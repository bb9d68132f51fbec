//! Talking to an apiserver, with a deadline on everything.

pub mod capped;
mod client;
mod clock;
mod counters;
mod credentials;
mod error;
mod exchange;
pub mod follow;
pub mod kubeconfig;
pub mod names;
mod page;
mod plugin;
mod proxy;
#[cfg(test)]
pub mod scripted;
mod transport;

pub use client::{Client, Patch};
pub use error::{Error, OrAbsent};
pub use transport::authority;
