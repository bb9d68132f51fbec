//! Skew in the scheduler, the controller-managers and kube-proxy.
