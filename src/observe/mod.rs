//! Apiservers and Nodes, gathered into one snapshot. Nothing here writes to the cluster.

pub mod apiservers;
pub mod components;
pub mod node;
mod observer;
pub mod probe;
mod signs;
pub mod snapshot;
pub mod status;
pub mod survey;

pub use observer::Observer;
