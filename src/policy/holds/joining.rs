//! Whether a control-plane machine is joining: its apiserver is listed, and its Node has yet to appear.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::{apiservers::Address, nodes::Node};

/// An apiserver that has had no Node for this long runs without one.
const LONGEST_JOIN: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: usize = 64;

/// It is stored, so that a restart neither begins nor ends a join.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownControlPlane {
    /// Those that have ever been listed, the current ones first.
    addresses: Vec<String>,
    /// The new ones among them, whose Node has yet to appear.
    awaited: BTreeSet<String>,
    nodes: BTreeSet<String>,
    /// How many ran with no Node when nothing was joining.
    apiservers_without_node: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joining_since: Option<Timestamp>,
}

impl KnownControlPlane {
    /// `nodes` has those with a control-plane role, live or not. With nothing known, nothing is joining.
    pub fn updated<'a>(
        known: Option<Self>,
        addresses: &[Address],
        nodes: impl Iterator<Item = &'a Node>,
        time: Timestamp,
    ) -> Self {
        let nodes: Vec<&Node> = nodes.filter(|node| !node.etcd_only).take(MAX_REMEMBERED).collect();
        let listed: Vec<String> = addresses.iter().filter(|at| at.listed).map(|at| at.address.clone()).collect();
        let mut now = Self {
            apiservers_without_node: listed.len().saturating_sub(nodes.len()),
            addresses: listed.clone(),
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            ..Self::default()
        };
        let Some(known) = known else { return now };
        now.addresses.extend(known.addresses.iter().filter(|address| !listed.contains(address)).cloned());
        now.addresses.truncate(MAX_REMEMBERED);

        let has_lasted = |since: Timestamp| time.duration_since(since).unsigned_abs() >= LONGEST_JOIN;
        if known.joining_since.is_some_and(has_lasted) {
            return now;
        }
        if now.nodes.is_subset(&known.nodes) {
            let new = listed.into_iter().filter(|address| !known.addresses.contains(address));
            let has_no_node = |address: &String| !nodes.iter().any(|node| node.is_at(address));
            now.awaited = new.chain(known.awaited).filter(has_no_node).take(MAX_REMEMBERED).collect();
        }
        if !now.awaited.is_empty() || now.apiservers_without_node > known.apiservers_without_node {
            now.joining_since = known.joining_since.or(Some(time));
        }
        // One that is restarting has left the list, and still counts.
        let counted = addresses.iter().filter(|at| at.listed || (at.is_direct() && !at.versions.is_empty())).count();
        Self { apiservers_without_node: known.apiservers_without_node.min(counted.saturating_sub(nodes.len())), ..now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{addresses, worker},
        nodes::Health,
    };

    /// Each step has its minute, the listed apiservers and the Nodes. Node `n` is at apiserver `n`'s address if it is
    /// under 10, dead if it is 3, and etcd's if it is 99. Apiservers 1 to 3 count throughout.
    fn joining(steps: &[(i64, &[usize], &[u8])]) -> Vec<bool> {
        let node = |number: &u8| Node {
            name: number.to_string(),
            addresses: vec![format!("192.0.2.{number}")],
            health: if *number == 3 { Health::Silent } else { Health::Ready },
            etcd_only: *number == 99,
            ..worker(33)
        };
        let mut known = None;
        let step = |(minute, listed, nodes): &(i64, &[usize], &[u8])| {
            let all = (1..).zip(addresses(&[33; 5])).map(|(n, at)| (n, Address { listed: listed.contains(&n), ..at }));
            let lapse =
                |(n, at): (usize, Address)| if at.listed || n <= 3 { at } else { Address { versions: vec![], ..at } };
            let all: Vec<_> = all.map(lapse).collect();
            let (nodes, time): (Vec<_>, _) = (nodes.iter().map(node).collect(), Timestamp::from_second(minute * 60));
            let updated = KnownControlPlane::updated(known.take(), &all, nodes.iter(), time.unwrap());
            known.insert(updated).joining_since.is_some()
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_new_address_begins_it_and_a_new_node_or_ten_minutes_end_it() {
        let (before, replaced): (&[usize], &[usize]) = (&[1, 2, 3], &[1, 2, 4]);
        let nodes: &[u8] = &[1, 2, 3];
        assert_eq!(
            joining(&[(0, before, nodes), (1, replaced, nodes), (2, replaced, &[1, 2, 14])]),
            [false, true, false]
        );
        let waits = [0, 1, 10, 11, 12].map(|minute| (minute, if minute == 0 { before } else { replaced }, nodes));
        assert_eq!(joining(&waits), [false, true, true, false, false]);
        assert_eq!(joining(&[(0, &[1], &[1, 4]), (1, &[1, 4], &[1, 4])]), [false, false], "its Node came first");
    }

    #[test]
    fn an_address_that_comes_back_begins_it_only_if_its_node_has_gone() {
        for nodes in [&[1, 2, 3][..], &[11, 12, 13], &[1, 2], &[]] {
            assert_eq!(joining(&[(0, &[1, 2, 3], nodes), (1, &[1, 2], nodes), (2, &[1, 2, 3], nodes)]), [false; 3]);
        }
        let left: &[u8] = &[11, 12, 99];
        assert_eq!(
            joining(&[(0, &[1, 2, 3], &[11, 12, 13]), (1, &[1, 2], left), (2, &[1, 2, 3], left)]),
            [false, false, true]
        );
    }

    #[test]
    fn an_apiserver_that_ran_with_no_node_is_not_allowed_for_once_it_has_gone() {
        assert_eq!(
            joining(&[(0, &[1, 2, 3, 4], &[1, 2, 3]), (5, &[1, 2, 3], &[1, 2, 3]), (6, &[1, 2, 3, 4], &[1, 2, 3])]),
            [false, false, true]
        );
    }

    #[test]
    fn an_apiserver_that_is_restarting_when_its_node_appears_is_not_new_when_it_returns() {
        let (before, after): (&[u8], &[u8]) = (&[11, 12], &[11, 13]);
        let steps =
            [(0, &[1, 2][..], before), (1, &[1, 4], before), (2, &[1], before), (3, &[1], after), (4, &[1, 4], after)];
        assert_eq!(joining(&steps), [false, true, true, false, false]);
    }

    #[test]
    fn of_two_that_join_together_the_first_node_does_not_end_it() {
        let all: &[usize] = &[1, 4, 5];
        assert_eq!(
            joining(&[(0, &[1], &[1]), (1, all, &[1]), (2, all, &[1, 14]), (3, all, &[1, 14, 15])]),
            [false, true, true, false]
        );
    }

    #[test]
    fn a_node_that_is_deleted_before_its_apiserver_stops_begins_it_only_until_then() {
        assert_eq!(joining(&[(0, &[1, 2], &[1, 2]), (1, &[1, 2], &[1]), (2, &[1], &[1])]), [false, true, false]);
    }
}
