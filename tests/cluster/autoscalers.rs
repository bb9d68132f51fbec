//! The guard beside stand-ins for autoscalers and rollout tools.
