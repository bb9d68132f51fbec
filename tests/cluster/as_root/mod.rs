//! Stories that need root: for a real kubelet or a cgroup. Only they get the static binary.

mod flood;
mod helm;
mod kubeadm;
mod kubelet;
mod name_lookups;
