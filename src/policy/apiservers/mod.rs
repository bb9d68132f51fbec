//! Which apiservers count, and which kubelets they allow.

mod address;
pub mod roster;
mod view;
mod window;

pub use address::Address;
#[cfg(test)]
pub use address::Fading;
pub use roster::{LONGEST_PROBE, LastProbe, Origin, Roster, Timing};
pub use view::{Blindness, SettlingClock, View, window_of};
pub use window::{Apiserver, Floor, Skew, Window, oldest_kubelet};
