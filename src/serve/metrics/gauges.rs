//! The gauges, worked out afresh for each scrape, so that a heartbeat costs them nothing and none goes stale.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts, Registry, Result, proto::MetricFamily};

use super::PREFIX;
use crate::{
    feed::now,
    index::Index,
    policy::{
        apiservers::{Address, View},
        components::upgrade_in_progress,
        holds::{Enforcement, Risk, Standing, TAINT_PATIENCE},
        settings::Mode,
        version::Minor,
    },
};

/// A kubelet may report any version, so only the commonest get a series each.
const MAX_MINORS: usize = 12;
/// And any pool. Those past this many share a label, which no pool's name can be.
const MAX_POOLS: usize = 100;
const OTHER_POOLS: &str = "(other)";

/// What the index does not know.
pub struct Replica {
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

pub fn gather(index: &Index, state: &Replica) -> Result<Vec<MetricFamily>> {
    let gauges = Gauges(Registry::new_custom(Some(PREFIX.to_owned()), None)?);
    let census = census(index);
    pool_gauges(&gauges, index, &census)?;
    node_gauges(&gauges, census, index.context().tally.usable)?;
    risk_gauges(&gauges, index)?;
    let help = "Since the Node watch last heard from an apiserver; -1 until the Nodes are listed.";
    gauges.one("node_cache_age_seconds", help, index.cache_age(now()).map_or(-1, |age| i128::from(age.as_secs())))?;
    view_gauges(&gauges, index)?;
    let help = "Machines that this replica refused in the last minute and that still have no Node.";
    gauges.one("refused_machines", help, index.refused_machines(now()).count())?;
    let modes = Mode::ALL.map(|mode| (mode.as_str(), usize::from(mode == index.policy().mode)));
    gauges.by("mode", "mode", "1 for the mode that the guard is in.", modes)?;
    gauges.one(
        "at_rest",
        "1 while nothing is changing, so that the apiservers are asked rarely.",
        index.is_resting(),
    )?;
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

fn census(index: &Index) -> Census {
    let now = now();
    let mut census = Census { standings: Standing::ALL.map(|standing| (standing, 0)).into(), ..Census::default() };
    for (entry, decision) in index.decisions() {
        let (node, standing) = (&entry.record.node, decision.standing);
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

/// The label of each minor, given how many machines have it.
fn minor_labels(counts: &BTreeMap<Option<Minor>, usize>) -> impl Fn(Option<Minor>) -> String + use<> {
    let mut minors: Vec<_> = counts.iter().collect();
    minors.sort_by_key(|(_, count)| Reverse(**count));
    let commonest: Vec<Minor> = minors.into_iter().filter_map(|(minor, _)| *minor).take(MAX_MINORS).collect();
    move |minor| match minor {
        None => "unknown".to_owned(),
        Some(minor) if commonest.contains(&minor) => minor.to_string(),
        Some(_) => "other".to_owned(),
    }
}

fn pool_gauges(gauges: &Gauges, index: &Index, census: &Census) -> Result<()> {
    let help =
        "Workers by pool, kubelet minor and standing. Pools past the first 100, troubled ones first, are (other).";
    let nodes = gauges.family("pool_nodes", help, &["pool", "minor", "standing"])?;
    let help = "Machines that this replica refused in the last minute and that still have no Node, by pool.";
    let refused = gauges.family("pool_refused_machines", help, &["pool", "minor"])?;
    let pools = index.pools(index.refused_machines(now()), &[], now());
    let mut refused_minors = BTreeMap::new();
    for (minor, machines) in pools.iter().flat_map(|pool| &pool.refused) {
        *refused_minors.entry(Some(*minor)).or_default() += machines;
    }
    let (of_node, of_refused) = (minor_labels(&census.minors), minor_labels(&refused_minors));
    let amount = |count: &usize| i64::try_from(*count).unwrap_or(i64::MAX);
    for (rank, pool) in pools.iter().enumerate() {
        let name = if rank < MAX_POOLS { pool.label() } else { OTHER_POOLS };
        for ((minor, standing), count) in &pool.nodes {
            nodes.with_label_values(&[name, &of_node(*minor), standing.as_str()]).add(amount(count));
        }
        for (minor, count) in &pool.refused {
            refused.with_label_values(&[name, &of_refused(Some(*minor))]).add(amount(count));
        }
    }
    Ok(())
}

fn node_gauges(gauges: &Gauges, census: Census, usable_workers: usize) -> Result<()> {
    let label = minor_labels(&census.minors);
    let standings = census.standings.into_iter().map(|(standing, count)| (standing.as_str(), count));
    gauges.by("nodes", "standing", "Nodes by standing.", standings)?;
    let workers = [("good", usable_workers), ("held", census.held_workers)];
    gauges.by(
        "workers",
        "state",
        "Workers that are Ready, uncordoned and not held (good), or live and held (held).",
        workers,
    )?;
    let minors = census.minors.into_iter().map(|(minor, count)| (label(minor), count));
    let help = "Nodes by kubelet minor: the 12 commonest, then other and unknown.";
    gauges.by("kubelets", "minor", help, minors.chain([("unknown".to_owned(), 0)]))?;
    gauges.one("contested_holds", "Nodes whose taint something else keeps removing.", census.contested)?;
    gauges.one("overdue_holds", "Nodes whose taint is over 10 s late, so that binds to them pass.", census.overdue)
}

fn risk_gauges(gauges: &Gauges, index: &Index) -> Result<()> {
    let holds = index.join_holds();
    gauges.one("join_holds", "Nodes held at join.", holds.used)?;
    gauges.one(
        "join_hold_limit",
        "How many Nodes mode auto holds at join now, before it refuses workers.",
        holds.limit,
    )?;
    let (mut past_limit, mut initialized) = (0, 0);
    for risk in index.risks() {
        match risk {
            Risk::HoldsPastLimit(holds) => past_limit = holds.used - holds.limit,
            Risk::KarpenterInitialized(nodes, _) => initialized = nodes,
        }
    }
    let help = "Nodes held at join beyond the limit or 3, whichever is more.";
    gauges.one("join_holds_past_limit", help, past_limit)?;
    gauges.one("held_karpenter_initialized", "Nodes held at join that Karpenter has marked initialized.", initialized)
}

fn view_gauges(gauges: &Gauges, index: &Index) -> Result<()> {
    let (context, addresses) = (index.context(), index.addresses());
    let states = View::STATES.map(|state| (state, usize::from(state == context.view.state())));
    gauges.by("view", "state", "1 for the state that the view is in.", states)?;
    let (min, max) = context.view.window().map_or((0, 0), |window| (window.min.minor, window.max.minor));
    gauges.one("window_min_minor", "The oldest kubelet minor allowed; 0 when blind.", min)?;
    gauges.one("window_max_minor", "The newest kubelet minor allowed; 0 when blind.", max)?;
    gauges.one(
        "breaker_open",
        "1 while too many workers are outside the window to hold more, and until the last that it spared has moved.",
        index.breaker_is_open(),
    )?;
    gauges.one("paused", "1 while paused.", context.enforcement == Enforcement::Paused)?;

    let live = Address::live(addresses);
    let minors = live.iter().map(|server| (server.version.serves.to_string(), 1));
    gauges.by("apiservers", "minor", "Live apiservers by minor, counting each version at each address.", minors)?;
    gauges.one("upgrade_in_progress", "1 while live apiservers differ in minor.", upgrade_in_progress(&live))?;
    let unreachable = addresses.iter().filter(|address| address.is_expected() && address.error.is_some()).count();
    let help = "Listed or named addresses that do not answer, plus 1 if the EndpointSlice has never been read.";
    gauges.one("apiservers_unreachable", help, unreachable + usize::from(matches!(index.listing(), Some(Err(_)))))
}
