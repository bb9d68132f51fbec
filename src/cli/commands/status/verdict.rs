//! How things stand, and the next command to run: the first lines of `status`.

use serde::Serialize;

use super::pools::minors;
use crate::{
    api::names::{GUARD, NAME_LABEL},
    cli::{
        finding::{Cause, Findings, Read},
        remedy::Adviser,
        survey::{ControlPlane, GuardState},
    },
    index::Pool,
    policy::{holds::Standing, settings::Mode},
    text::count,
};

#[derive(Serialize)]
pub struct Verdict {
    pub summary: String,
    pub commands: Vec<String>,
}

impl Verdict {
    fn new(summary: String, command: Option<String>) -> Self {
        Self { summary, commands: command.into_iter().collect() }
    }

    /// The gravest thing comes first, and is the only one said.
    pub fn of(pools: &[Pool], findings: &Findings, adviser: Adviser<'_>) -> Self {
        let (plane, suggest) = (adviser.plane, adviser.suggest);
        if let Some(fault) = plane.guard_fault() {
            let pods = suggest.kubectl(&["get", "pods", "-A", "-l", &format!("{NAME_LABEL}={GUARD}")]);
            return Self::new(sentence(&fault), Some(pods));
        }
        if let Err(why) = plane.window().and(plane.require(Read::Nodes)) {
            return Self::new(sentence(&why.to_string()), None);
        }
        if let Some(pool) = pools.first().filter(|pool| pool.in_trouble() > 0) {
            return of_pool(pool, pools, adviser);
        }
        if let Some(problem) = findings.problems().next() {
            return Self::new(sentence(&problem.what), None);
        }
        match findings.obstacle().or(findings.iter().find(|one| one.finding.cause == Cause::Paused)) {
            None => Self::new(no_skew(pools, plane), None),
            Some(first) if first.finding.cause == Cause::Paused => {
                let summary = format!("{} But the guard is paused, and would hold none.", no_skew(pools, plane));
                Self::new(summary, Some(suggest.own(&["resume"])))
            }
            Some(first) => Self::new(sentence(&first.to_string()), None),
        }
    }
}

fn of_pool(pool: &Pool, pools: &[Pool], adviser: Adviser<'_>) -> Verdict {
    // Its machines may belong to any pool that labels them only once they have joined.
    let is_unknown = pool.name.is_none() && pool.size() == 0;
    let (plane, suggest, upgrade) = (adviser.plane, adviser.suggest, adviser.upgrading_to());
    let rollback =
        adviser.rollback.filter(|rollback| adviser.is_rolling_back() || pool.outside.contains(&rollback.from));
    let is_inside_soon = plane
        .view
        .window()
        .and_then(|window| window.next.as_ref())
        .is_some_and(|(next, _)| pool.outside.iter().all(|minor| next.skew(*minor).is_none()));
    let is_ending = pool.outside.is_empty() || is_inside_soon;
    let kubelets = format!("its kubelets are {}", minors(pool.outside.iter().copied()));
    let cause = match (rollback, upgrade) {
        _ if is_ending => "no apiserver rules out its kubelets any more".to_owned(),
        (Some(rollback), _) => format!("{kubelets}, and the control plane has gone back to {}", rollback.to),
        (None, Some(target)) => format!("{kubelets}, and the upgrade to {target} is unfinished"),
        (None, None) if adviser.undecided().is_some() => format!("{kubelets}, and the apiservers differ"),
        (None, None) => format!("{kubelets}, and no upgrade is under way"),
    };

    let mut summary = format!("Pool {} {}: {cause}.", pool.label(), state_of(pool, plane));
    if is_unknown {
        summary += " Its machines do not give their pool's name.";
    }
    if pools.iter().all(|pool| pool.usable == 0) {
        summary += " No worker is usable.";
    } else if pool.would_hold == 0 && !is_unknown {
        let working = if pool.usable == 0 { "no working node".to_owned() } else { count(pool.usable, "working node") };
        summary += &format!(" It has {working}.");
    }
    let others = pools.iter().filter(|pool| pool.in_trouble() > 0).count() - 1;
    if others > 0 {
        summary += &format!(" See also {} below.", count(others, "other pool"));
    }
    let command = match upgrade.filter(|target| pool.outside.iter().eq([target])) {
        Some(target) => suggest.own(&["wait", "--version", &target.to_string()]),
        None => suggest.own(&["explain", &format!("pool/{}", pool.label())]),
    };
    Verdict::new(summary, Some(command))
}

fn state_of(pool: &Pool, plane: &ControlPlane) -> String {
    let (held, in_trouble) = (pool.with_standing(Standing::Held), count(pool.in_trouble(), "node"));
    if pool.refused_machines() > 0 {
        "is being refused".to_owned()
    } else if held > 0 {
        format!("has {} held", count(held, "node"))
    } else if pool.would_hold > 0 && plane.paused_until().is_some() {
        format!("would have {} held, were the guard not paused", count(pool.would_hold, "node"))
    } else if pool.would_hold > 0 {
        format!("would lose {} of its {} if the guard enforced", pool.would_lose, count(pool.usable, "working node"))
    } else if plane.guard.is_none() {
        format!("has {in_trouble} outside the window, and no guard")
    } else {
        format!("has {in_trouble} outside the window, which the breaker keeps in service")
    }
}

fn no_skew(pools: &[Pool], plane: &ControlPlane) -> String {
    let sum = |number: fn(&Pool) -> usize| pools.iter().map(number).sum::<usize>();
    let (usable, workers) = (sum(|pool| pool.usable), sum(Pool::size));
    let mut summary = match plane.guard.as_ref().map(|guard| guard.policy.mode) {
        _ if workers == 0 => "There is no worker to judge".to_owned(),
        Some(Mode::Audit) => format!("Enforcing would hold no worker now, and {usable} of {workers} are usable"),
        _ => format!("No worker is held or refused, and {usable} of {workers} are usable"),
    };
    for (nodes, state) in [
        (sum(|pool| pool.dead), "stopped heartbeating"),
        (sum(|pool| pool.with_standing(Standing::Unknown)), "told no version"),
    ] {
        if nodes > 0 {
            summary += &format!("; {nodes} {state}");
        }
    }
    summary.push('.');
    if plane.guard_state == GuardState::NotInstalled {
        summary += " No guard is installed.";
    }
    summary
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
