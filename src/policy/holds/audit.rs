//! What the guard would have done to a node, were it not in audit mode.

use super::{
    decide::{Context, Enforcement, Phase, Standing, decide},
    join::{Treatment, treatment},
    reason::Reason,
};
use crate::policy::{
    nodes::{Node, Tally},
    settings::{Mode, Policy},
};

/// The reason, and a sentence with the outcome under the default mode. `None` unless audit mode lets this node be.
pub fn would_have(node: &Node, phase: Phase, context: Context<'_>, fleet: &Tally) -> Option<(Reason, String)> {
    let reason = Reason::of(node, context.view.window()?)?;
    if context.policy.mode_for(node, reason.skew) != Mode::Audit {
        return None;
    }
    let policy = &Policy { mode: Mode::Auto, too_old_mode: None, ..context.policy.clone() };
    let standing = decide(node, phase, Context { policy, enforcement: Enforcement::On, ..context }).standing;
    let outcome = match (standing, phase, treatment(node, reason.skew, policy, fleet)) {
        (Standing::Spared, ..) => "left in service, because too many workers are outside to hold them",
        (Standing::Held, Phase::Running, _) => "held",
        (Standing::Held, _, Treatment::Hold) => "held at join",
        (Standing::Held, _, Treatment::HoldWithinLimit) => {
            "held at join, or refused once the limit on such holds is reached"
        }
        (Standing::Held, _, Treatment::Refuse) => "refused",
        _ => return None,
    };
    let sentence = format!("{reason}; in mode auto it would have been {outcome}");
    Some((reason, sentence))
}
