//! What becomes of a node, a new machine or a bind that is outside the window.

pub mod bind;
mod breaker;
mod contest;
mod decide;
mod join;
mod joining;
mod reason;
mod risks;

pub use bind::{Gate, PodToPlace, TAINT_PATIENCE, Toleration, awaited_taint};
pub use breaker::{Breaker, Spared};
pub use contest::{TaintHistory, TaintState};
pub use decide::{Context, Decision, Enforcement, Phase, Standing, Unheld, decide};
pub use join::{JoinHolds, LATE_JOIN_AGE, Treatment, installers_patience, treatment};
pub use joining::KnownControlPlane;
pub use reason::Reason;
pub use risks::{Risk, risks};
