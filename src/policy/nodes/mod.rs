//! What the rules know of a Node, and of all Nodes together.

mod hosts;
mod node;
mod platforms;
mod tally;

pub use hosts::Hosts;
pub use node::{Health, HoldKind, Marks, NO_SCHEDULE, Node, Role, TAINT_NAME, Taint, WorkerEvidence, same_host};
pub use platforms::{Meaning, Provisioner, is_known_to_cluster_autoscaler, meaning_of_label, meaning_of_taint};
pub use tally::{Tally, WorkerClass, Workers};
