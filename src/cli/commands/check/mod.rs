//! `check`: does the skew policy allow that control-plane upgrade now?

mod pools;
mod text;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cli::{
        Answer, Cluster, ClusterFlags, Identity,
        caveats::{Caveats, Strict},
        cluster::PoolFlags,
        fleet::{Fleet, FleetFlags, Summarized, Summary},
        output::{Format, some_of},
        suggest::Suggest,
        survey::{GuardState, Source, Survey, inventory},
        upgrade,
        upgrade::{Assessment, Direction},
    },
    policy::{
        components::{Component, Judged, spread},
        version::Minor,
    },
    serve::flags::{DiscoveryFlags, values},
    stored::refusals::Refusal,
    text::count,
};

const SCOPE: &str = "this covers version skew only; removed APIs and add-ons were not looked at";

/// Say whether the control plane can go to a version now
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if the step skips a minor, if an upgrade is unfinished, or if it would leave a kubelet or a component outside
the skew policy. --strict also fails on a pool that is being refused and would still be. It does not look for removed APIs.

Examples:
  kube-skew-guard check
  kube-skew-guard check --to 1.35 --strict -o json
  kube-skew-guard check --all-contexts")]
pub struct Flags {
    /// The minor that the apiservers would run; a patch makes no difference. By default, the one after the oldest apiserver's
    #[arg(long, value_name = "VERSION", value_parser = Minor::typed)]
    to: Option<Minor>,

    /// Allow kubelets only this many minors behind the apiservers. If a running guard allows fewer, that counts
    #[arg(long, value_name = "N", value_parser = values::minors)]
    max_lag: Option<u16>,

    #[command(flatten)]
    strict: Strict,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    pools: PoolFlags,

    #[command(flatten)]
    discovery: DiscoveryFlags,

    #[command(flatten)]
    fleet: FleetFlags,
}

/// One step of the control plane, and what stands in its way.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NextStep {
    /// The oldest apiserver's minor.
    from: Minor,
    to: Minor,
    max_lag: Option<u16>,
    #[serde(flatten)]
    verdict: Assessment,
}

#[derive(Serialize)]
pub struct Check {
    safe: bool,
    source: Source,
    #[serde(flatten)]
    step: NextStep,
    /// The plan, in words.
    steps: Vec<String>,
    #[serde(flatten)]
    caveats: Caveats,
    #[serde(skip)]
    summary: Summary,
}

pub async fn run(cluster: &ClusterFlags, identity: &mut Identity, flags: Flags) -> Result<Answer> {
    if let Some(fleet) = Fleet::named_by(cluster, flags.fleet, &flags.discovery)? {
        return fleet.ask(flags.format, async |cluster| examine(cluster, &flags).await).await;
    }
    let cluster = cluster.connect(identity).await?;
    let (check, answer) = examine(&cluster, &flags).await?;
    flags.format.conclude(&cluster, check, answer, |check| text::render(check, flags.format.is_wide()))
}

pub async fn examine(cluster: &Cluster, flags: &Flags) -> Result<(Check, Result<Answer>)> {
    let cluster = &cluster.seen_with(&flags.discovery, &flags.pools);
    let mut surveyor = cluster.surveyor(flags.discovery.clone());
    surveyor.pool_label.clone_from(&flags.pools.pool_label);
    let mut survey = surveyor.survey().await?;
    let refusals = match survey.plane.guard_state {
        GuardState::NotInstalled => Vec::new(),
        _ => survey.plane.optional(inventory::refusals(&cluster.client).await, "refused joins"),
    };
    let check = Check::new(&survey, &refusals, flags.to, flags.max_lag, flags.strict, &cluster.suggest)?;
    let answer = Answer::yes_if(check.safe);
    Ok((check, Ok(answer)))
}

impl NextStep {
    pub fn of(survey: &Survey, to: Option<Minor>, max_lag: Option<u16>) -> Result<Self> {
        let plane = &survey.plane;
        survey.ensure_can_tell()?;
        let live = plane.live();
        let (from, _) = spread(&live).context("cannot tell: no apiserver has told its version")?;
        let (to, max_lag) = (to.unwrap_or(from.next()), max_lag.into_iter().chain(plane.policy.max_lag).min());
        let components = components(survey).filter(|component| !component.kind.is_only_a_note()).collect();
        let verdict = upgrade::check(to, &live, survey.nodes(), &components, max_lag)
            .with_context(|| format!("no kubelet would suit an apiserver of {to}"))?;
        Ok(Self { from, to, max_lag, verdict })
    }

    /// Fills in a fleet's row.
    pub fn summarize(&self, summary: &mut Summary) {
        let Self { from, to, verdict, .. } = self;
        let mut blockers: Vec<String> = verdict.blockers.iter().map(text::in_brief).collect();
        summary.next_step = if from > to {
            if let Some(first) = blockers.first_mut() {
                first.insert_str(0, "a rollback is blocked: ");
            }
            format!("past {to}")
        } else if !blockers.is_empty() {
            format!("{to} blocked")
        } else if verdict.direction == Direction::AlreadyThere {
            format!("{to} done")
        } else {
            format!("{to} ready")
        };
        summary.details.extend(blockers);
    }

    /// What the verdict takes for granted, or passes over.
    fn assumptions(&self, survey: &Survey) -> Vec<String> {
        let Self { to, verdict, .. } = self;
        let mut notes = Vec::new();
        if verdict.direction == Direction::Downgrade {
            notes.push(
                "this is a downgrade, and only version skew was checked: an older apiserver may not be able to read \
                 what a newer one has stored, so follow your installer's way to roll back"
                    .to_owned(),
            );
        }
        if !verdict.dead_nodes.is_empty() {
            let outside = match verdict.dead_nodes_outside.as_slice() {
                [] => String::new(),
                names => format!("; {} would come back outside the window", some_of(names)),
            };
            let dead = count(verdict.dead_nodes.len(), "node");
            notes
                .push(format!("left out {dead} that stopped heartbeating ({}){outside}", some_of(&verdict.dead_nodes)));
        }
        let after = upgrade::control_plane_at(*to);
        let lagging =
            components(survey).filter(|component| component.kind.is_only_a_note() && !component.suits(&after));
        for Component { kind, minor } in lagging.collect::<BTreeSet<_>>() {
            notes.push(format!(
                "{} {minor} would be outside its range at {to}; it blocks nothing, as installers pin it separately",
                kind.as_str()
            ));
        }
        notes
    }
}

fn components(survey: &Survey) -> impl Iterator<Item = Component> {
    survey.components().into_iter().filter_map(|judged| Judged::component(&judged))
}

impl Check {
    fn new(
        survey: &Survey,
        refusals: &[Refusal],
        to: Option<Minor>,
        max_lag: Option<u16>,
        strict: Strict,
        suggest: &Suggest,
    ) -> Result<Self> {
        let (step, mut caveats) = (NextStep::of(survey, to, max_lag)?, Caveats::of(survey, strict));
        caveats.notes.splice(..0, step.assumptions(survey));
        pools::add_caveats(survey, refusals, &step.verdict.window, &mut caveats);
        let safe = step.verdict.blockers.is_empty() && caveats.failures().is_empty();
        if safe {
            caveats.notes.push(SCOPE.to_owned());
        }
        let mut summary = Summary::of(survey);
        step.summarize(&mut summary);
        summary.details.extend(caveats.failures());
        summary.notes = caveats.remarks(&[]);
        Ok(Self {
            safe,
            source: survey.plane.source,
            steps: step.verdict.plan.iter().map(|step| step.describe(suggest)).collect(),
            step,
            caveats,
            summary,
        })
    }
}

impl Summarized for Check {
    const RESULTS: [&str; 2] = ["yes", "no"];

    fn summary(&self) -> &Summary {
        &self.summary
    }
}
