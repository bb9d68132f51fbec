//! A kubeconfig that works with kubectl works here.
