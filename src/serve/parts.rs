//! What the parts of a replica share.

use std::sync::Arc;

use super::{metrics::Metrics, outbox::Outbox};
use crate::{api::Client, feed::SharedIndex};

#[derive(Clone)]
pub struct Parts {
    pub client: Client,
    pub index: SharedIndex,
    pub metrics: Arc<Metrics>,
    pub outbox: Arc<Outbox>,
}
