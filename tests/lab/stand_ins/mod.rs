//! Stand-ins for a cloud and for the programs that start machines in it, none of which can run in the lab.
//!
//! Each copies only the rules of the real program that bear on a held or refused Node, and knows nothing of the guard.
//! They act on a real apiserver and move in steps, each of which stands for a minute.

pub mod cloud;
pub mod cluster_autoscaler;
pub mod karpenter;
pub mod replacer;
pub mod signs;
pub mod storm;
pub mod workload;
