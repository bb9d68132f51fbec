//! The formats of what the guard stores. Every later release reads them, so they only gain fields. No I/O.

pub mod denial;
mod earlier;
pub mod events;
pub mod history;
pub mod marks;
pub mod node;
pub mod pause;
pub mod refusals;
mod signs;
pub mod status;
