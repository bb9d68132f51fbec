//! Stories that need root: for a real kubelet, or for a cgroup.

mod flood;
mod helm;
mod kubeadm;
mod kubelet;
