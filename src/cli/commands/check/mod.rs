//! `check`: does the skew policy allow that control-plane upgrade now?

mod pools;
mod text;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cli::{
        Answer, Cluster, ClusterFlags, Identity,
        finding::{Cause, Finding, Findings, Read, Weight},
        fleet::{Fleet, FleetFlags, Summarized, Summary},
        output::{Format, some_of},
        question::Question,
        suggest::Suggest,
        survey::{GuardState, Source, Survey, inventory},
        upgrade,
        upgrade::{Assessment, Blocker, Direction},
    },
    policy::{
        components::{Component, Judged, spread},
        nodes::{Node, Role},
        version::Minor,
    },
    serve::flags::values,
    stored::refusals::Refusal,
    text::count,
};

const SCOPE: &str = "this covers version skew only; removed APIs and add-ons were not looked at";

/// Say whether the control plane can go to a version now
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if the step skips a minor, if an upgrade is unfinished, if a component is outside the skew policy, or if the
step would leave one or a kubelet outside. Exits 2 if it cannot tell. --strict also fails on a pool that is being refused
and would still be. It does not look for removed APIs.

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
    question: Question,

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
    findings: Findings,
    #[serde(skip)]
    summary: Summary,
}

fn weight(finding: &Finding) -> Weight {
    match finding.cause {
        Cause::ComponentSkew => Weight::No,
        Cause::Unread(Read::Refusals) | Cause::Denied(Read::Refusals) => Weight::Caution,
        cause => cause.usual_weight(),
    }
}

pub async fn run(cluster: &ClusterFlags, identity: &mut Identity, flags: Flags) -> Result<Answer> {
    if let Some(fleet) = Fleet::named_by(cluster, flags.fleet, &flags.question.discovery)? {
        return fleet.ask(flags.question.format, async |cluster| examine(cluster, &flags).await).await;
    }
    let cluster = cluster.connect(identity).await?;
    let (check, answer) = examine(&cluster, &flags).await?;
    flags.question.format.conclude(&cluster, check, answer, |check| text::render(check, flags.question.format))
}

pub async fn examine(cluster: &Cluster, flags: &Flags) -> Result<(Check, Result<Answer>)> {
    let mut survey = flags.question.surveyor(cluster).survey().await?;
    let refusals = match survey.plane.guard_state {
        GuardState::NotInstalled => Vec::new(),
        _ => survey.plane.take(inventory::refusals(&cluster.client).await, Read::Refusals, "refused joins"),
    };
    let check = Check::new(&survey, &refusals, flags, &flags.question.suggest(cluster))?;
    let answer = check.findings.answer();
    Ok((check, answer))
}

impl NextStep {
    pub fn of(survey: &Survey, to: Option<Minor>, max_lag: Option<u16>) -> Result<Self> {
        let plane = &survey.plane;
        plane.window()?;
        plane.require(Read::Nodes)?;
        let live = plane.live();
        let (from, newest) = spread(&live).context("cannot tell: no apiserver has told its version")?;
        let (to, max_lag) = (to.unwrap_or(from.next()), max_lag.into_iter().chain(plane.policy.max_lag).min());
        // In a rollback, a control-plane machine's kubelet and static pods go back with its apiserver, if that has yet to.
        let goes_back = |node: &Node| {
            to < newest
                && survey.index.role_of(node) == Role::ControlPlane
                && survey.apiserver_on(node).is_none_or(|own| own > to)
        };
        let is_judged = |Judged { pod, kind, .. }: &Judged<'_>| {
            let follows = pod.is_static && pod.minor > Some(to) && survey.node(&pod.node).is_some_and(goes_back);
            !kind.is_only_a_note() && !follows
        };
        let components = survey.components().into_iter().filter(is_judged).filter_map(|j| j.component()).collect();
        let nodes = survey.nodes().filter(|node| node.minor <= Some(to) || !goes_back(node));
        let verdict = upgrade::check(to, &live, nodes, &components, max_lag)
            .with_context(|| format!("no kubelet would suit an apiserver of {to}"))?;
        Ok(Self { from, to, max_lag, verdict })
    }

    fn blockers(&self, format: Format) -> impl Iterator<Item = String> {
        let is_there = self.verdict.direction == Direction::AlreadyThere;
        let outside = if is_there { "outside the skew policy" } else { "would fall outside" };
        self.verdict.blockers.iter().map(move |blocker| match blocker {
            Blocker::SkipsMinor { from } => format!("from {from} that skips a minor"),
            Blocker::UnfinishedUpgrade { oldest, newest } => {
                format!("the apiservers still run both {oldest} and {newest}")
            }
            Blocker::Kubelets { pool, minor, nodes } => {
                format!("{pool}: {} on {minor} {outside} ({})", count(nodes.len(), "kubelet"), format.names(nodes))
            }
            Blocker::Component { component, minor } => {
                format!("{} {minor} (by its image tag) {outside}", component.as_str())
            }
        })
    }

    /// Fills in a fleet's row.
    pub fn summarize(&self, summary: &mut Summary) {
        let Self { from, to, verdict, .. } = self;
        let mut blockers: Vec<String> = self.blockers(Format::default()).collect();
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
            notes.push(
                "the kubelet and the static pods of each control-plane machine must go back with its apiserver"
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
        let components = survey.components().into_iter().filter_map(|judged| judged.component());
        let lagging = components.filter(|component| component.kind.is_only_a_note() && !component.suits(&after));
        for Component { kind, minor } in lagging.collect::<BTreeSet<_>>() {
            notes.push(format!(
                "{} {minor} would be outside its range at {to}; it blocks nothing, as installers pin it separately",
                kind.as_str()
            ));
        }
        notes
    }
}

impl Check {
    fn new(survey: &Survey, refusals: &[Refusal], flags: &Flags, suggest: &Suggest) -> Result<Self> {
        let step = NextStep::of(survey, flags.to, flags.max_lag)?;
        let found = (step.blockers(flags.question.format).map(|what| Finding::of_cluster(Cause::BlocksStep, what)))
            .chain(step.assumptions(survey).into_iter().map(Finding::remark))
            .chain(survey.findings())
            .chain(pools::findings(survey, refusals, &step.verdict.window))
            .chain([Finding::remark(SCOPE)]);
        let findings = Findings::weigh(found.collect(), flags.question.strictness, weight);
        let mut summary = Summary::of(survey, &findings);
        step.summarize(&mut summary);
        Ok(Self {
            safe: findings.is_yes(),
            source: survey.plane.source,
            steps: step.verdict.plan.iter().map(|step| step.describe(suggest)).collect(),
            step,
            findings,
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
