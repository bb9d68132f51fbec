//! How things stand, and the next command to run: the first lines of `status`.

use serde::Serialize;

use super::{pools::minors, report::StatusReport};
use crate::{
    api::names::{GUARD, NAME_LABEL},
    cli::{
        remedy::Adviser,
        survey::{GuardState, Survey},
    },
    index::Pool,
    policy::{holds::Standing, settings::Mode},
    text::count,
};

#[derive(Default, Serialize)]
pub struct Verdict {
    pub summary: String,
    pub commands: Vec<String>,
}

impl Verdict {
    fn new(summary: String, command: Option<String>) -> Self {
        Self { summary, commands: command.into_iter().collect() }
    }

    /// The gravest thing comes first, and is the only one said.
    pub fn of(report: &StatusReport, survey: &Survey, adviser: Adviser<'_>) -> Self {
        let (plane, suggest) = (&survey.plane, adviser.suggest);
        if let Some(fault) = plane.guard_fault() {
            let pods = suggest.kubectl(&["get", "pods", "-A", "-l", &format!("{NAME_LABEL}={GUARD}")]);
            return Self::new(sentence(fault.describe()), Some(pods));
        }
        if let Err(why) = survey.ensure_can_tell() {
            return Self::new(sentence(&why.to_string()), None);
        }
        if let Some(pool) = report.pools.first().filter(|pool| pool.in_trouble() > 0) {
            return of_pool(pool, report, survey, adviser);
        }
        match (report.problems.first(), report.paused_until) {
            (Some(problem), _) => Self::new(sentence(problem), None),
            (None, Some(_)) => {
                let summary = format!("{} But the guard is paused, and would hold none.", no_skew(report));
                Self::new(summary, Some(suggest.own(&["resume"])))
            }
            (None, None) => Self::new(no_skew(report), None),
        }
    }
}

fn of_pool(pool: &Pool, report: &StatusReport, survey: &Survey, adviser: Adviser<'_>) -> Verdict {
    // Its machines may belong to any pool that labels them only once they have joined.
    let is_unknown = pool.name.is_none() && pool.size() == 0;
    let subject = match &pool.name {
        Some(name) => format!("Pool {name}"),
        None if is_unknown => "A pool whose machines do not give its name".to_owned(),
        None => "The unnamed pool".to_owned(),
    };
    let state = state_of(pool, report);

    let (plane, suggest, upgrade) = (&survey.plane, adviser.suggest, adviser.upgrading_to());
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
        (None, None) => format!("{kubelets}, and no upgrade is under way"),
    };

    let mut summary = format!("{subject} {state}: {cause}.");
    if report.pools.iter().all(|pool| pool.usable == 0) {
        summary += " No worker is usable.";
    } else if pool.would_hold == 0 && !is_unknown {
        let working = if pool.usable == 0 { "no working node".to_owned() } else { count(pool.usable, "working node") };
        summary += &format!(" It has {working}.");
    }
    let others = report.pools.iter().filter(|pool| pool.in_trouble() > 0).count() - 1;
    if others > 0 {
        summary += &format!(" See also {} below.", count(others, "other pool"));
    }
    let command = match upgrade.filter(|target| pool.outside.iter().eq([target])) {
        Some(target) => suggest.own(&["wait", "--version", &target.to_string()]),
        None => suggest.own(&["explain", &format!("pool/{}", pool.label())]),
    };
    Verdict::new(summary, Some(command))
}

fn state_of(pool: &Pool, report: &StatusReport) -> String {
    let (held, in_trouble) = (pool.with_standing(Standing::Held), count(pool.in_trouble(), "node"));
    if pool.refused_machines() > 0 {
        "is being refused".to_owned()
    } else if held > 0 {
        format!("has {} held", count(held, "node"))
    } else if pool.would_hold > 0 && report.paused_until.is_some() {
        format!("would have {} held, were the guard not paused", count(pool.would_hold, "node"))
    } else if pool.would_hold > 0 {
        format!("would lose {} of its {} if the guard enforced", pool.would_lose, count(pool.usable, "working node"))
    } else if report.guard.is_none() {
        format!("has {in_trouble} outside the window, and no guard")
    } else {
        format!("has {in_trouble} outside the window, which the breaker keeps in service")
    }
}

fn no_skew(report: &StatusReport) -> String {
    let sum = |number: fn(&Pool) -> usize| report.pools.iter().map(number).sum::<usize>();
    let (usable, workers) = (sum(|pool| pool.usable), sum(Pool::size));
    let mut summary = match report.guard.as_ref().map(|guard| guard.policy.mode) {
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
    if report.guard_state == GuardState::NotInstalled {
        summary += " No guard is installed.";
    }
    if !report.caveats.failures().is_empty() {
        summary += " But --strict is not satisfied.";
    }
    summary
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
