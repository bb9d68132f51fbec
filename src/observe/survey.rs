//! One look at the cluster, for the commands.
