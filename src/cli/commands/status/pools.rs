//! The pools in `status`: which are shown, and their table.

use crate::{
    cli::{
        output::{BAD, Cell, Page, WARN},
        survey::{ControlPlane, Survey},
        upgrade::control_plane_at,
    },
    index::Pool,
    policy::{apiservers::Window, holds::Standing, settings::Mode, version::Minor},
    stored::refusals::Refusal,
    text::{age, count},
};

/// Past this many rows, quiet pools fold into a line.
const ROWS: usize = 20;
/// Troubled ones fold too, but later.
const MOST_ROWS: usize = 40;
const MINORS_SHOWN: usize = 4;

/// An empty pool may well have been deleted, so it is shown only if it is outside the window, or soon will be.
pub fn worth_showing(survey: &Survey, refusals: &[Refusal]) -> Vec<Pool> {
    let plane = &survey.plane;
    let next = plane.view.window().and_then(|now| Window::of(&control_plane_at(now.max.next()), plane.policy.max_lag));
    let is_left_behind = |pool: &Pool| {
        next.as_ref().is_some_and(|next| pool.kubelets().into_iter().any(|minor| next.skew(minor).is_some()))
    };
    let mut pools = survey.pools(refusals);
    pools.retain(|pool| !pool.is_empty() || !pool.outside.is_empty() || is_left_behind(pool));
    pools.sort_by_key(is_quiet);
    pools
}

fn is_quiet(pool: &Pool) -> bool {
    pool.in_trouble() == 0 && !pool.is_empty()
}

pub fn minors(minors: impl IntoIterator<Item = Minor>) -> String {
    let all: Vec<String> = minors.into_iter().map(|minor| minor.to_string()).collect();
    match all.as_slice() {
        [] => "unknown".to_owned(),
        [first, .., last] if all.len() > MINORS_SHOWN => format!("{first} to {last}"),
        all => all.join(", "),
    }
}

pub fn table(page: &mut Page, pools: &[Pool], plane: &ControlPlane, all: bool) {
    let troubled = pools.iter().filter(|pool| !is_quiet(pool)).count();
    let (shown, folded) =
        pools.split_at(pools.len().min(if all { usize::MAX } else { troubled.clamp(ROWS, MOST_ROWS) }));
    let is_auditing = plane.guard.is_some() && plane.policy.mode == Mode::Audit;
    let none_has = |number: fn(&Pool) -> usize| pools.iter().all(|pool| number(pool) == 0);
    let hidden = [
        ("HELD", is_auditing && none_has(|pool| pool.with_standing(Standing::Held))),
        ("WOULD HOLD", !is_auditing && none_has(|pool| pool.would_hold)),
        ("SPARED", none_has(|pool| pool.with_standing(Standing::Spared))),
        ("REFUSED", is_auditing && none_has(Pool::refused_machines)),
    ];
    let hidden: Vec<&str> = hidden.into_iter().filter_map(|(title, is_hidden)| is_hidden.then_some(title)).collect();
    let header = ["POOL", "KUBELETS", "USABLE", "HELD", "WOULD HOLD", "SPARED", "REFUSED"];
    page.table_without(&hidden, header, shown.iter().map(|pool| row(pool, plane)));
    if !folded.is_empty() {
        let (usable, nodes) = (folded.iter().map(|pool| pool.usable), folded.iter().map(Pool::size));
        page.line(format!(
            "and {}, {} of them quiet, with {} of {} usable; --all lists each one",
            count(folded.len(), "more pool"),
            folded.iter().filter(|pool| is_quiet(pool)).count(),
            usable.sum::<usize>(),
            count(nodes.sum(), "node")
        ));
    }
}

fn row(pool: &Pool, plane: &ControlPlane) -> [Cell; 7] {
    let number = |number: usize| match number {
        _ if pool.is_empty() => "".into(),
        0 => "0".into(),
        _ => Cell::styled(BAD, number.to_string()),
    };
    let usable = match &pool.memory {
        Some(memory) if pool.is_empty() => {
            Cell::styled(WARN, format!("empty for {}", age(plane.since(memory.last_seen))))
        }
        _ => format!("{}/{}", pool.usable, pool.size()).into(),
    };
    [
        pool.label().into(),
        minors(pool.kubelets()).into(),
        usable,
        number(pool.with_standing(Standing::Held)),
        number(pool.would_hold),
        number(pool.with_standing(Standing::Spared)),
        number(pool.refused_machines()),
    ]
}
