//! What happens when something fails. docs/failure-modes.md lists these tests.

mod access;
mod addresses;
mod clock;
mod control_plane;
mod guard;
mod old_knowledge;
mod outages;
mod restore;
