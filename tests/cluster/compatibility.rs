//! What the first release stored and offered.
