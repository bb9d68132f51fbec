//! A pool in `-o json`.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{
    index::Pool,
    policy::{holds::Standing, nodes::Provisioner, version::Minor},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow<'a> {
    name: Option<&'a str>,
    provisioner: Option<Provisioner>,
    kubelets: Vec<Minor>,
    nodes: usize,
    usable: usize,
    held: usize,
    would_hold: usize,
    refused: usize,
    last_seen: Option<Timestamp>,
}

impl Serialize for Pool {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = PoolRow {
            name: self.name.as_deref(),
            provisioner: self.provisioner,
            kubelets: self.kubelets().into_iter().collect(),
            nodes: self.size(),
            usable: self.usable,
            held: self.with_standing(Standing::Held),
            would_hold: self.would_hold,
            refused: self.refused_machines(),
            last_seen: self.memory.as_ref().map(|memory| memory.last_seen),
        };
        row.serialize(serializer)
    }
}
