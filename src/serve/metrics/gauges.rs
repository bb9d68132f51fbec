//! The gauges, worked out afresh for each scrape, so that a heartbeat costs them nothing and none goes stale.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts, Registry, Result, proto::MetricFamily};

use tokio::time::Instant;

use super::PREFIX;
use crate::{
    index::snapshot::Snapshot,
    policy::{
        apiservers::{Address, View},
        components::upgrade_in_progress,
        holds::{Enforcement, Risk, Standing, TAINT_PATIENCE},
        version::Minor,
    },
};

/// A kubelet may report any version, so only the commonest get a series each.
const MAX_MINORS: usize = 12;

pub struct State<'a> {
    pub snapshot: &'a Snapshot,
    pub addresses: &'a [Address],
    pub slice_unreadable: bool,
    pub refused_machines: usize,
    pub cache_age: Option<Duration>,
    pub at_rest: bool,
    pub leader: bool,
    pub canary_ok: bool,
    pub certificate_expiry: Option<Timestamp>,
}

#[derive(Default)]
struct Census {
    standings: BTreeMap<Standing, usize>,
    minors: BTreeMap<Option<Minor>, usize>,
    held_workers: usize,
    overdue: usize,
    contested: usize,
}

struct Gauges(Registry);

impl Gauges {
    fn one(&self, name: &str, help: &str, value: impl TryInto<i64>) -> Result<()> {
        self.family(name, help, &[])?.with_label_values::<&str>(&[]).set(value.try_into().unwrap_or(i64::MAX));
        Ok(())
    }

    fn by<L: AsRef<str>>(
        &self,
        name: &str,
        label: &str,
        help: &str,
        rows: impl IntoIterator<Item = (L, usize)>,
    ) -> Result<()> {
        let family = self.family(name, help, &[label])?;
        for (label, value) in rows {
            family.with_label_values(&[label.as_ref()]).add(value.try_into().unwrap_or(i64::MAX));
        }
        Ok(())
    }

    fn family(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        let family = IntGaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }
}

pub fn gather(state: &State<'_>) -> Result<Vec<MetricFamily>> {
    let gauges = Gauges(Registry::new_custom(Some(PREFIX.to_owned()), None)?);
    node_gauges(&gauges, census(state.snapshot), state.snapshot.fleet().cluster.good)?;
    risk_gauges(&gauges, state.snapshot)?;
    let help = "Since the Node watch last heard from an apiserver; -1 until the Nodes are listed.";
    gauges.one("node_cache_age_seconds", help, state.cache_age.map_or(-1, |age| i128::from(age.as_secs())))?;
    view_gauges(&gauges, state)?;
    let help = "Machines that this replica refused in the last minute and that still have no Node.";
    gauges.one("refused_machines", help, state.refused_machines)?;
    gauges.one("at_rest", "1 while nothing is changing, so that the apiservers are asked rarely.", state.at_rest)?;
    gauges.one("leader", "1 on the replica that holds the Lease.", state.leader)?;
    gauges.one("canary_ok", "1 when the last dry run through the apiserver reached a webhook.", state.canary_ok)?;
    let expiry = state.certificate_expiry.map_or(0, Timestamp::as_second);
    gauges.one(
        "certificate_expiry_timestamp_seconds",
        "When the serving certificate expires; 0 until one is loaded.",
        expiry,
    )?;
    gauges.by("build_info", "version", "Always 1.", [(env!("CARGO_PKG_VERSION"), 1)])?;
    Ok(gauges.0.gather())
}

fn census(snapshot: &Snapshot) -> Census {
    let now = Instant::now().into_std();
    let mut census = Census { standings: Standing::ALL.map(|standing| (standing, 0)).into(), ..Census::default() };
    for entry in snapshot.entries() {
        let node = &entry.record.node;
        let standing = snapshot.decide(&entry.record, entry.phase()).standing;
        *census.standings.entry(standing).or_default() += 1;
        *census.minors.entry(node.minor).or_default() += 1;
        census.overdue += usize::from(entry.taint.due_for(now) >= TAINT_PATIENCE);
        census.contested += usize::from(entry.taint.is_contested(now));
        if standing == Standing::Held {
            census.held_workers += usize::from(node.is_live());
        }
    }
    census
}

fn node_gauges(gauges: &Gauges, census: Census, good_workers: usize) -> Result<()> {
    let standings = census.standings.into_iter().map(|(standing, count)| (standing.as_str(), count));
    gauges.by("nodes", "standing", "Nodes by standing.", standings)?;
    let workers = [("good", good_workers), ("held", census.held_workers)];
    gauges.by(
        "workers",
        "state",
        "Workers that are Ready, uncordoned and not held (good), or live and held (held).",
        workers,
    )?;
    let mut minors: Vec<_> = census.minors.into_iter().collect();
    minors.sort_by_key(|(_, count)| Reverse(*count));
    let minors = minors.into_iter().enumerate().map(|(rank, (minor, count))| match minor {
        None => ("unknown".to_owned(), count),
        Some(_) if rank >= MAX_MINORS => ("other".to_owned(), count),
        Some(minor) => (minor.to_string(), count),
    });
    let help = "Nodes by kubelet minor: the 12 commonest, then other and unknown.";
    gauges.by("kubelets", "minor", help, minors.chain([("unknown".to_owned(), 0)]))?;
    gauges.one("contested_holds", "Nodes whose taint something else keeps removing.", census.contested)?;
    gauges.one("overdue_holds", "Nodes whose taint is over 10 s late, so that binds to them pass.", census.overdue)
}

fn risk_gauges(gauges: &Gauges, snapshot: &Snapshot) -> Result<()> {
    let holds = snapshot.join_holds();
    gauges.one("join_holds", "Nodes held at join.", holds.used)?;
    gauges.one(
        "join_hold_limit",
        "How many Nodes mode auto holds at join now, before it refuses workers.",
        holds.limit,
    )?;
    let (mut past_limit, mut initialized, mut custom_prefix) = (0, 0, false);
    for risk in snapshot.risks() {
        match risk {
            Risk::HoldsPastLimit(holds) => past_limit = holds.used - holds.limit,
            Risk::KarpenterInitialized(nodes, _) => initialized = nodes,
            Risk::CustomTaintPrefix(_) => custom_prefix = true,
        }
    }
    let help = "Nodes held at join beyond the limit, unless they are few and only the limit has fallen.";
    gauges.one("join_holds_past_limit", help, past_limit)?;
    gauges.one(
        "held_karpenter_initialized",
        "Nodes held at join that Karpenter has marked initialized.",
        initialized,
    )?;
    gauges.one("custom_taint_prefix", "1 when cluster-autoscaler does not know the --taint-prefix.", custom_prefix)
}

fn view_gauges(gauges: &Gauges, State { snapshot, addresses, slice_unreadable, .. }: &State<'_>) -> Result<()> {
    let context = snapshot.context();
    let states = View::STATES.map(|state| (state, usize::from(state == context.view.state())));
    gauges.by("view", "state", "1 for the state that the view is in.", states)?;
    let (min, max) = context.view.window().map_or((0, 0), |window| (window.min.minor, window.max.minor));
    gauges.one("window_min_minor", "The oldest kubelet minor allowed; 0 when blind.", min)?;
    gauges.one("window_max_minor", "The newest kubelet minor allowed; 0 when blind.", max)?;
    gauges.one(
        "breaker_open",
        "1 while too many workers are outside the window to hold more.",
        context.breaker.open,
    )?;
    gauges.one("paused", "1 while paused.", context.enforcement == Enforcement::Paused)?;

    let live = Address::live(addresses);
    let minors = live.iter().map(|server| (server.version.serves.to_string(), 1));
    gauges.by("apiservers", "minor", "Live apiservers by minor, counting each version at each address.", minors)?;
    gauges.one("upgrade_in_progress", "1 while live apiservers differ in minor.", upgrade_in_progress(&live))?;
    let unreachable = addresses.iter().filter(|address| address.is_expected() && address.error.is_some()).count();
    let help = "Listed or named addresses that do not answer, plus 1 if the EndpointSlice has never been read.";
    gauges.one("apiservers_unreachable", help, unreachable + usize::from(*slice_unreadable))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::Instant;

    use super::*;
    use crate::{
        policy::{
            fixtures::worker,
            nodes::{Node, Role},
        },
        stored::node::NodeRecord,
    };

    #[test]
    fn only_a_machine_that_takes_ordinary_pods_is_a_good_worker() {
        for (role, good) in [(Role::Worker, 1), (Role::Exempted, 1), (Role::ControlPlane, 0), (Role::Virtual, 0)] {
            let mut snapshot = Snapshot::new(Arc::default());
            snapshot.apply(
                NodeRecord { node: Node { role, ..worker(33) }, ..NodeRecord::default() }.into(),
                Instant::now().into_std(),
            );
            assert_eq!(snapshot.fleet().cluster.good, good, "{role:?}");
        }
    }

    #[test]
    fn kubelets_cannot_make_series_without_end() {
        let record = |minor: u16| NodeRecord {
            node: Node { name: minor.to_string(), ..worker(minor) },
            ..NodeRecord::default()
        };
        let mut snapshot = Snapshot::new(Arc::default());
        (1..=500).for_each(|minor| _ = snapshot.apply(record(minor).into(), Instant::now().into_std()));
        let gauges = Gauges(Registry::new());
        node_gauges(&gauges, census(&snapshot), 0).unwrap();
        let text = prometheus::TextEncoder::new().encode_to_string(&gauges.0.gather()).unwrap();
        assert_eq!(text.matches("kubelets{").count(), MAX_MINORS + 2);
        assert!(text.contains("kubelets{minor=\"other\"} 488\n"), "{text}");
    }
}
