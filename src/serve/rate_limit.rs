//! A token bucket.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

pub struct RateLimit(DefaultDirectRateLimiter);

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let at_least_one = |count: u32| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self(RateLimiter::direct(Quota::per_second(at_least_one(per_second)).allow_burst(at_least_one(burst))))
    }

    pub fn spend(&self) -> bool {
        self.0.check().is_ok()
    }
}
