//! Finds the machine or the pool that the user means.

use anyhow::{Result, bail};

use crate::{
    cli::{output::some_of, survey::ControlPlane},
    index::Pool,
    policy::nodes::{Node, UNNAMED_POOL, same_host},
    stored::{node::NodeRecord, refusals::Refusal},
};

const MAX_SIMILAR: usize = 3;

/// Addresses are reused, so a live Node comes first, then a machine being refused now, then what is left of earlier ones.
/// `refusals` has audit mode's records too, and the latest first.
pub fn find<'a>(
    wanted: &str,
    records: &'a [NodeRecord],
    refusals: &'a [Refusal],
    plane: &ControlPlane,
) -> Result<(Option<&'a NodeRecord>, Option<&'a Refusal>)> {
    let answers_to = |node: &Node| {
        let id = node.provider_id.iter().flat_map(|id| [id.as_str(), id.rsplit('/').next().unwrap_or(id)]);
        id.chain(node.addresses.iter().map(String::as_str))
            .chain([node.name.as_str()])
            .chain(node.machine.as_deref())
            .any(|known| same_host(known, wanted))
    };
    let named = |name: &str| records.iter().find(|record| record.node.name == name);
    if let Some(record) = named(wanted) {
        return Ok((Some(record), None));
    }
    let (live, silent): (Vec<&NodeRecord>, Vec<&NodeRecord>) =
        records.iter().filter(|record| answers_to(&record.node)).partition(|record| record.node.is_live());
    let refusal = refusals.iter().find(|refusal| answers_to(&refusal.node()) && named(&refusal.name).is_none());
    let is_recent = refusal.is_some_and(|refusal| plane.is_still_trying(refusal));
    match (if live.is_empty() && !is_recent { silent } else { live }).as_slice() {
        [] => Ok((None, refusal)),
        [record] => Ok((Some(record), None)),
        several => {
            let names: Vec<String> = several.iter().map(|record| record.node.name.clone()).collect();
            bail!("{wanted} could be {}; name one", some_of(&names))
        }
    }
}

/// Letter case counts only between pools that differ in nothing else.
pub fn find_pool<'a>(wanted: &str, pools: &'a [Pool]) -> Result<&'a Pool> {
    let wanted = if wanted.is_empty() { UNNAMED_POOL } else { wanted };
    if let Some(pool) = pools.iter().find(|pool| pool.label() == wanted) {
        return Ok(pool);
    }
    let labels = |pools: &[&Pool]| some_of(&pools.iter().map(|pool| pool.label().to_owned()).collect::<Vec<_>>());
    let alike: Vec<&Pool> = pools.iter().filter(|pool| pool.label().to_lowercase() == wanted.to_lowercase()).collect();
    match (alike.as_slice(), similar_names(wanted, pools.iter().map(Pool::label)).as_slice()) {
        ([pool], _) => Ok(pool),
        ([_, ..], _) => bail!("pool {wanted} could be {}; name one", labels(&alike)),
        _ if pools.is_empty() => bail!("no pool {wanted} is known, nor any other: there are no workers"),
        (_, []) => bail!("no pool {wanted} is known, only {}", labels(&pools.iter().collect::<Vec<_>>())),
        (_, similar) => bail!("no pool {wanted} is known; did you mean {}?", similar.join(" or ")),
    }
}

/// The names that `wanted` may be a slip for, or a part of. Only the nearest are given.
pub fn similar_names<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    // An address that is one digit off is another machine's.
    if wanted.parse::<std::net::IpAddr>().is_ok() {
        return Vec::new();
    }
    let allowed = (wanted.len() / 4).clamp(1, 3);
    let distance = |name: &str| {
        let host = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
        let slips = |a: &str, b: &str| (a.len().abs_diff(b.len()) <= allowed).then(|| strsim::osa_distance(a, b));
        let nearest = slips(wanted, name).into_iter().chain(slips(&host(wanted), &host(name))).min();
        nearest
            .filter(|slips| *slips <= allowed)
            .or((wanted.len() >= 4 && name.contains(wanted)).then_some(allowed + 1))
    };
    let mut near: Vec<(usize, &str)> = names.filter_map(|name| Some((distance(name)?, name))).collect();
    near.sort_unstable();
    near.dedup();
    let nearest = near.iter().take_while(|(distance, _)| *distance == near[0].0);
    nearest.take(MAX_SIMILAR).map(|(_, name)| (*name).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::fixtures::{control_plane, refusal},
        policy::{fixtures::worker, nodes::Health},
    };

    #[test]
    fn a_slip_or_a_part_of_a_name_finds_the_nearest() {
        let names = ["worker-7", "worker-17", "ip-10-0-1-5.ec2.internal", "gke-prod-pool-1a2b-x9zq", "192.0.2.1"];
        let similar = |wanted: &str| similar_names(wanted, names.into_iter());
        assert_eq!(similar("wroker-7"), ["worker-7"]);
        assert_eq!(similar("worker-7.example.com"), ["worker-7"]);
        assert_eq!(similar("ip-10-0-1-5"), ["ip-10-0-1-5.ec2.internal"]);
        assert_eq!(similar("x9zq"), ["gke-prod-pool-1a2b-x9zq"]);
        for wanted in ["database", "w", "192.0.2.2", &"worker-7".repeat(10_000)] {
            assert_eq!(similar(wanted), [""; 0]);
        }
    }

    #[test]
    fn a_pool_is_found_in_any_case_unless_two_differ_only_in_that() {
        let pools = [Some("GPU"), Some("gpu"), Some("Web_1"), Some("größe/1 a"), None];
        let pools = pools.map(|name| Pool { name: name.map(str::to_owned), ..Pool::default() });
        let found =
            |wanted| find_pool(wanted, &pools).map_or_else(|error| error.to_string(), |pool| pool.label().to_owned());
        for (wanted, expected) in [
            ("gpu", "gpu"),
            ("GPU", "GPU"),
            ("Gpu", "pool Gpu could be GPU, gpu; name one"),
            ("web_1", "Web_1"),
            ("GRÖßE/1 A", "größe/1 a"),
            ("", "(none)"),
            ("(none)", "(none)"),
            ("Web_2", "no pool Web_2 is known; did you mean Web_1?"),
            ("batch", "no pool batch is known, only GPU, gpu, Web_1 and 2 more"),
        ] {
            assert_eq!(found(wanted), expected);
        }
    }

    #[test]
    fn a_reused_address_means_the_machine_that_has_it_now() {
        let plane = control_plane(&[33]);
        let at = |name: &str, health| NodeRecord {
            node: Node { name: name.into(), addresses: vec!["192.0.2.9".into()], health, ..worker(33) },
            ..NodeRecord::default()
        };
        let refusals = [Refusal { addresses: vec!["192.0.2.9".into()], ..refusal(&plane) }];
        let found = |records: &[NodeRecord], refusals| {
            let found = find("192.0.2.9", records, refusals, &plane).map_err(|error| error.to_string())?;
            Ok(found.0.map(|record| record.node.name.clone()).or(found.1.map(|refusal| refusal.name.clone())).unwrap())
        };
        assert_eq!(found(&[at("dead", Health::Silent)], &[]), Ok("dead".into()));
        assert_eq!(found(&[at("dead", Health::Silent)], &refusals), Ok("c-1".into()));
        assert_eq!(found(&[at("dead", Health::Silent), at("live", Health::Ready)], &refusals), Ok("live".into()));
        assert_eq!(
            found(&[at("a", Health::Ready), at("b", Health::Ready)], &[]),
            Err("192.0.2.9 could be a, b; name one".to_owned())
        );
    }
}
