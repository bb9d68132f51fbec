//! Watches the other components for skew. Nothing is enforced.
