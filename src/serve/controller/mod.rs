//! The writes: holding and releasing running nodes and publishing the view, by the one replica that leads.

pub mod components;
pub mod leader;
pub mod publish;
mod queue;
pub mod reconcile;
mod write;
