//! The pods that run the other components.
