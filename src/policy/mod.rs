//! The rules. Plain types in, an enum out: no client, no runtime, and time is an argument.

pub mod address;
pub mod bind;
pub mod breaker;
pub mod components;
pub mod decide;
pub mod diagnose;
pub mod node;
pub mod reason;
pub mod roster;
pub mod selector;
pub mod settings;
pub mod suggest;
pub mod upgrade;
pub mod version;
pub mod view;
pub mod window;

#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod simulation;
