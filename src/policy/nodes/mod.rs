//! What the rules know of a Node, and of all Nodes together.

mod hosts;
mod node;
mod platforms;
mod tally;

pub use hosts::{Hosts, Installer};
pub use node::{Health, HoldKind, Marks, NO_SCHEDULE, Node, Role, Taint, same_host};
pub use platforms::{
    Meaning, POOL_LABELS, Provisioner, UNNAMED_POOL, machine_deployment, meaning_of_label, meaning_of_taint,
};
pub use tally::{Tally, WorkerClass};
