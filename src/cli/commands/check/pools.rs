//! Pools whose next machine the step would leave outside the window, though no Node shows it.

use crate::{
    cli::{
        finding::{Cause, Finding},
        survey::Survey,
    },
    policy::apiservers::Window,
    stored::refusals::Refusal,
    text::{age, count},
};

/// `after` is the window once the step is taken.
pub fn findings(survey: &Survey, refusals: &[Refusal], after: &Window) -> Vec<Finding> {
    let (to, mut findings) = (after.max, Vec::new());
    for pool in survey.pools(refusals) {
        let name = pool.label();
        for (minor, machines) in pool.refused.iter().filter(|(minor, _)| after.skew(**minor).is_some()) {
            let machines = count(*machines, "machine");
            let message = format!("pool {name} is being refused ({machines} on {minor}), and would be at {to} too");
            findings.push(Finding::of_cluster(Cause::StillRefused, message));
        }
        // It may have been deleted rather than scaled to zero, so it fails nothing.
        if let Some(memory) = pool.memory.as_ref().filter(|_| pool.is_empty())
            && let Some(minor) = memory.kubelet.filter(|minor| after.skew(*minor).is_some())
        {
            let empty_for = age(survey.plane.since(memory.last_seen));
            findings.push(Finding::remark(format!(
                "pool {name} has been empty for {empty_for}, and last ran {minor}, which is outside the window at {to}; \
                 if it still exists, change its image before it scales up"
            )));
        }
    }
    let unlisted = survey.refused_besides(refusals);
    if unlisted > 0 {
        let machines = count(unlisted, "refused machine");
        findings.push(Finding::of_cluster(Cause::StillRefused, format!("no Event shows the version of {machines}")));
    }
    findings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::Check, *};
    use crate::{
        cli::{
            commands::properties::flags,
            suggest::Suggest,
            survey::fixtures::{control_plane, refusal, survey},
        },
        policy::{fixtures::worker, version::Minor},
        stored::history::RememberedPool,
    };

    /// Whether a step from 1.33 to 1.34 gets a yes without and with `--strict`, and what is said of it.
    fn answers(survey: &Survey, refusals: &[Refusal]) -> ([bool; 2], String) {
        let checks =
            ["", "--strict"].map(|line| Check::new(survey, refusals, &flags(line), &Suggest::default()).unwrap());
        (checks.each_ref().map(|check| check.safe), crate::text::join(checks[0].findings.iter(), "\n"))
    }

    #[test]
    fn a_refused_pool_fails_strict_only_if_the_step_leaves_it_outside() {
        let mut survey = survey(control_plane(&[33]), [worker(33)], vec![]);
        let early = refusal(&survey.plane);
        let old = Refusal { kubelet_version: "v1.29.1".into(), ..early.clone() };
        let given_up = Refusal { last_seen: survey.plane.now - Duration::from_secs(600), ..old.clone() };
        assert_eq!(answers(&survey, &[early, given_up]).0, [true, true]);
        let (safe, notes) = answers(&survey, &[old]);
        assert!(safe == [true, false] && notes.contains("pool c is being refused (1 machine on 1.29)"), "{notes}");

        survey.plane.guard.as_mut().unwrap().refused_machines = 2;
        let (safe, notes) = answers(&survey, &[]);
        assert!(safe == [true, false] && notes.contains("the version of 2 refused machines"), "{notes}");
    }

    #[test]
    fn an_empty_pool_is_shown_if_the_step_leaves_it_outside_and_fails_nothing() {
        let mut survey = survey(control_plane(&[33]), [worker(33)], vec![]);
        let last_seen = survey.plane.now - Duration::from_secs(3 * 86_400);
        let pool = |(name, minor): (&str, u16)| RememberedPool {
            name: name.into(),
            kubelet: Some(Minor::v1(minor)),
            last_seen,
            ..RememberedPool::default()
        };
        survey.history.pools = [("batch", 30), ("spare", 31)].map(pool).into();
        let (safe, notes) = answers(&survey, &[]);
        assert_eq!(safe, [true, true]);
        assert!(
            notes.contains("pool batch has been empty for 3d, and last ran 1.30") && !notes.contains("spare"),
            "{notes}"
        );
    }
}
