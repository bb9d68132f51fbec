//! Apiservers and Nodes, gathered into one snapshot. Nothing here writes to the cluster.

pub mod apiservers;
pub mod components;
mod observer;
pub mod probe;
pub mod status;

pub use observer::Observer;
