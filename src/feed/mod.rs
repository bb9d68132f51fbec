//! Probes, lists and watches, turned into the index's inputs. Nothing here writes to the cluster, or decides anything.

pub mod apiservers;
pub mod components;
pub mod nodes;
pub mod probe;
mod shared;
mod slices;
pub mod status;

pub use shared::{SharedIndex, now};
