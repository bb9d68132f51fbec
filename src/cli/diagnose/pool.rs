//! What is wrong in a pool: one finding for each kind of trouble, however many machines have it.

use serde::Serialize;

use super::{
    Cause, Finding,
    skew::{Occasion, why_not_held},
};
use crate::{
    cli::remedy::{Adviser, WrongPool},
    index::Pool,
    policy::{
        apiservers::Skew,
        holds::{Reason, Standing, Unheld},
        nodes::UNNAMED_POOL,
    },
    text::count,
};

/// One of a pool's Nodes, or a machine of it that is being refused.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub kubelet_version: String,
    /// `None` for a refused machine.
    pub standing: Option<Standing>,
    /// It has never been in service, so it has no ordinary pods to mind.
    pub held_at_join: bool,
    pub ready: bool,
    #[serde(skip)]
    pub reason: Option<Reason>,
    #[serde(skip)]
    pub unheld: Option<Unheld>,
}

impl Member {
    fn is_held(&self) -> bool {
        self.standing == Some(Standing::Held)
    }

    fn is_refused(&self) -> bool {
        self.standing.is_none()
    }

    pub fn is_in_order(&self) -> bool {
        self.ready && self.reason.is_none() && !self.is_held()
    }
}

/// `unplaced` is the number of refused machines whose pool is not known, and may be this one.
pub fn diagnose(pool: &Pool, members: &[Member], unplaced: usize, adviser: Adviser<'_>) -> Vec<Finding> {
    let outside = [Skew::TooNew, Skew::TooOld].map(|skew| outside(pool, members, skew, adviser));
    let inside = |has_it: fn(&Member) -> bool, cause: Cause, noun: &str, trouble: &str| {
        let those: Vec<&Member> = members.iter().filter(|member| member.reason.is_none() && has_it(member)).collect();
        let name = &those.first()?.name;
        let what = format!("It has {} {trouble}.", count(those.len(), noun));
        Some(Finding::new(cause, what, format!("About {name}:")).run(adviser.suggest.own(&["explain", name])))
    };
    let others = [
        (unplaced > 0).then(|| {
            let what = format!("The guard is refusing {} of no known pool.", count(unplaced, "machine"));
            let remedy = "A machine may get its pool's label only once it has joined, so this may be the pool:";
            let explain = adviser.suggest.own(&["explain", &format!("pool/{UNNAMED_POOL}")]);
            Finding::new(Cause::RefusedWithNoPool, what, remedy).run(explain)
        }),
        inside(Member::is_held, Cause::AwaitingRelease, "held node", "with no skew in sight now"),
        inside(Member::is_refused, Cause::RefusalLifted, "refused machine", "that would be admitted now"),
        inside(|member| !member.ready && !member.is_refused(), Cause::NotReady, "node", "not Ready"),
    ];
    outside.into_iter().chain(others).flatten().collect()
}

fn outside(pool: &Pool, members: &[Member], skew: Skew, adviser: Adviser<'_>) -> Option<Finding> {
    let outside = members.iter().filter_map(|member| Some((member, member.reason.as_ref()?)));
    let outside: Vec<(&Member, &Reason)> = outside.filter(|(_, reason)| reason.skew == skew).collect();
    // What the guard keeps out comes first, and of that, what the control plane's next step does least for.
    let &(worst, reason) =
        outside.iter().max_by_key(|(member, reason)| (member.is_refused() || member.is_held(), reason.needed))?;
    let refused = outside.iter().any(|(member, _)| member.is_refused());
    let held = outside.iter().any(|(member, _)| member.is_held());
    let held_at_join = outside.iter().any(|(member, _)| member.held_at_join);
    let wrong = WrongPool { name: pool.name.as_deref(), provisioner: pool.provisioner, reason, held_at_join, refused };
    let (occasion, remedy) = (Occasion::of(reason, adviser), adviser.for_pool(wrong));
    Some(if refused {
        occasion.refused(reason, remedy)
    } else if held {
        occasion.held(reason, remedy)
    } else {
        let (nodes, why) = (count(outside.len(), "node"), why_not_held(worst.unheld));
        let what = format!("It has {nodes} outside the skew policy: {reason}. None is held, because {why}.");
        Finding::new(Cause::OutsideButNotHeld, what, remedy)
    })
}
