//! One module for each command.

pub mod check;
pub mod completions;
pub mod explain;
pub mod history;
pub mod manifests;
pub mod pause;
#[cfg(test)]
mod properties;
pub mod status;
pub mod uninstall;
pub mod wait;
