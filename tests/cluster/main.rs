//! The guard on real Kubernetes binaries. Each test has a cluster of its own; those in `as_root` need root.

#[path = "../lab/mod.rs"]
mod lab;

mod alerting;
mod as_root;
mod at_rest;
mod autoscalers;
mod bad_input;
mod binds;
mod busy;
mod certificates;
mod chart;
mod commands;
mod compatibility;
mod components;
mod faults;
mod holding;
mod install;
mod kubeconfigs;
mod owned_fields;
mod pools;
mod rejecting;
mod start_up;
mod upgrades;

/// What nearly every story uses.
mod prelude {
    pub use std::time::Duration;

    pub use serde_json::{Value, json};

    /// For a story that needs a new machine to be held, where by default it is refused.
    pub const HOLD_JOINS: &str = "--mode=taint";

    pub use crate::lab::{
        Lab,
        apiserver::{DRAINS_FOR_LONG, address},
        guard::{GRACE, Guard},
        isolation::isolated,
        nodes::*,
        pods::*,
        versions::*,
        wait::*,
    };
}
