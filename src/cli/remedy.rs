//! What to do about a wrong pool or a risk.
//!
//! Advice gets pasted unread, so no suggested command removes a working node, and one that blocks comes with its undo.

use serde::Serialize;

use super::{
    finding::{Cause, Finding},
    output::Page,
    suggest::Suggest,
    survey::{ControlPlane, Survey},
};
use crate::{
    api::names::GUARD,
    policy::{
        apiservers::{Skew, oldest_kubelet},
        components::spread,
        holds::{JoinHolds, Reason, Risk},
        nodes::Provisioner,
        version::{Minor, ServerVersion},
    },
    stored::{
        history::{EntryKind, Rollback},
        marks::HELD_LABEL,
    },
    text::{age, count, is_dns_subdomain},
};

const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
/// No object's name has capitals, so a command that is pasted with this in it changes nothing.
const UNKNOWN_NODE_POOL: &str = "NODEPOOL";
const CLAIMS_WITH_NO_NODE: &str =
    "go-template={{range .items}}{{if not .status.nodeName}}{{.metadata.name}} {{end}}{{end}}";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Remedy {
    pub text: String,
    /// To paste into a shell together, in this order.
    pub commands: Vec<String>,
    /// Second choices and undos, which must not be pasted along with `commands`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further: Vec<Remedy>,
}

/// A pool with machines outside the window.
#[derive(Clone, Copy, Debug)]
pub struct WrongPool<'a> {
    pub name: Option<&'a str>,
    pub provisioner: Option<Provisioner>,
    /// Why one of its kubelets is outside.
    pub reason: &'a Reason,
    /// Some of its Nodes have been held since they joined. One that was in service is never a stuck machine.
    pub held_at_join: bool,
    /// Some of its machines are being refused. With neither, as in audit mode, no pod waits and nothing needs blocking.
    pub refused: bool,
}

/// Gives the advice that suits how the control plane stands.
#[derive(Clone, Copy, Debug)]
pub struct Adviser<'a> {
    pub suggest: &'a Suggest,
    pub plane: &'a ControlPlane,
    /// The oldest and the newest release that an apiserver serves.
    serving: Option<(Minor, Minor)>,
    /// The one release that they all last served, by the history.
    began_at: Option<Minor>,
    /// Under way or done, if that was the control plane's last move.
    pub rollback: Option<Rollback>,
    /// Some Node is Cluster API's, so a machine that shows no provisioner may be too.
    pub has_cluster_api: bool,
}

impl<T: Into<String>> From<T> for Remedy {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl Remedy {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn run(mut self, command: String) -> Self {
        self.commands.push(command);
        self
    }

    pub fn then(mut self, mut next: Self) -> Self {
        let rest = std::mem::take(&mut next.further);
        self.further.push(next);
        self.further.extend(rest);
        self
    }

    /// Puts a paragraph in front.
    pub fn after(self, paragraph: &str) -> Self {
        Self { text: format!("{paragraph}\n{}", self.text), ..self }
    }

    pub fn every_command(&self) -> Vec<&String> {
        self.commands.iter().chain(self.further.iter().flat_map(|next| &next.commands)).collect()
    }

    pub fn show(&self, page: &mut Page) {
        self.text.lines().for_each(|paragraph| page.indented(2, paragraph));
        self.commands.iter().for_each(|command| page.indented(4, command));
        self.further.iter().for_each(|next| next.show(page));
    }
}

impl<'a> Adviser<'a> {
    pub fn new(survey: &'a Survey, suggest: &'a Suggest) -> Self {
        let serving = spread(&survey.plane.serving_now());
        // The history misses what happened while no guard ran.
        let fits = |rollback: &Rollback| {
            serving.is_some_and(|(oldest, newest)| oldest == rollback.to && newest <= rollback.from)
        };
        let windows = survey.history.entries.iter().rev().filter(|entry| entry.kind == EntryKind::Window);
        let began_at = windows.filter(|entry| entry.minors.len() == 1).map(|entry| entry.minors[0]).next();
        let rollback = survey.history.rollback().filter(fits);
        let has_cluster_api = survey.nodes().any(|node| node.provisioner == Some(Provisioner::ClusterApi));
        Self { suggest, plane: &survey.plane, serving, began_at, rollback, has_cluster_api }
    }

    /// The apiservers' oldest and newest release, if they differ and are not known to be going back.
    fn mixed(&self) -> Option<(Minor, Minor)> {
        self.serving.filter(|(oldest, newest)| oldest != newest && self.rollback.is_none())
    }

    /// The release that the control plane is on its way up to.
    pub fn upgrading_to(&self) -> Option<Minor> {
        self.mixed().filter(|(oldest, _)| self.began_at == Some(*oldest)).map(|(_, newest)| newest)
    }

    /// The same two releases, if nothing shows which way the control plane is going.
    pub fn undecided(&self) -> Option<(Minor, Minor)> {
        self.mixed().filter(|_| self.upgrading_to().is_none())
    }

    pub fn is_rolling_back(&self) -> bool {
        self.rollback.is_some() && self.serving.is_some_and(|(oldest, newest)| oldest != newest)
    }

    /// The rollback that has left this kubelet too new, in a sentence.
    pub fn left_behind(&self, reason: &Reason) -> Option<String> {
        let Rollback { from, to, .. } =
            self.rollback.filter(|rollback| reason.skew == Skew::TooNew && reason.needed <= rollback.from)?;
        let went = if self.is_rolling_back() { "is being" } else { "was" };
        Some(format!("The control plane {went} rolled back from {from} to {to}, so waiting does not end this."))
    }

    /// The advice to wait, if the control plane's own move will end this skew.
    pub fn wait_for_the_control_plane(&self, reason: &Reason) -> Option<Remedy> {
        if reason.skew == Skew::TooNew {
            if let Some((oldest, newest)) = self.undecided().filter(|(_, newest)| *newest >= reason.needed) {
                let text = format!(
                    "No history shows which way the control plane is going. If it is being upgraded to {newest}, this \
                     ends by itself. If it is being rolled back, the kubelet must go back to {oldest} too. To wait \
                     until the apiservers agree:"
                );
                return Some(Remedy::new(text).run(self.suggest.own(&["wait"])));
            }
            return (self.upgrading_to() >= Some(reason.needed)).then(|| self.finish_the_upgrade(reason.needed));
        }
        let to = self.rollback?.to;
        let suits_then = Minor::parse(&reason.kubelet_version)? >= oldest_kubelet(&ServerVersion::plain(to));
        let text = format!("Finish the rollback: this ends by itself once every apiserver runs {to}. To follow that:");
        let wait = self.suggest.own(&["wait", "--version", &to.to_string(), "--exact"]);
        (suits_then && reason.blocker.version.serves > to).then(|| Remedy::new(text).run(wait))
    }

    /// The kubelet version that suits every apiserver.
    pub fn right_version(&self, reason: &Reason) -> Minor {
        self.serving.map_or(reason.blocker.version.serves, |(oldest, _)| oldest)
    }

    pub fn for_pool(&self, pool: WrongPool<'_>) -> Remedy {
        let Reason { skew, needed, lapses_within, .. } = *pool.reason;
        if let Some(within) = lapses_within {
            return Remedy::new(format!(
                "Nothing to do: this ends by itself within {}, unless that version answers again.",
                age(within)
            ));
        }
        let relief = match pool.provisioner {
            _ if !pool.held_at_join && !pool.refused => None,
            Some(Provisioner::Karpenter) => Some(self.block_node_pool(pool.name, pool.held_at_join)),
            // They choose for themselves which machine goes, and a smaller size costs working ones.
            Some(Provisioner::ClusterApi | Provisioner::Kops) => None,
            None if self.has_cluster_api => None,
            _ => Some(cap_the_group()),
        };
        if let Some(wait) = self.wait_for_the_control_plane(pool.reason) {
            return relief.into_iter().fold(wait, Remedy::then);
        }
        let correct = self.correct_the_version(pool);
        let cure = match (skew, self.left_behind(pool.reason)) {
            (_, Some(rollback)) => format!("{rollback} {correct}"),
            (Skew::TooNew, None) if pool.provisioner == Some(Provisioner::Kops) => format!(
                "No apiserver runs {needed}. Roll the control plane first; `{}` gives the steps. Or else go back: \
                 {correct}",
                self.suggest.own(&["check", "--to", &needed.to_string()])
            ),
            (Skew::TooNew, None) => format!(
                "No apiserver runs {needed}, so the pool probably has the wrong image. {correct} {}",
                self.or_upgrade_to(needed)
            ),
            (Skew::TooOld, None) => correct,
        };
        match relief {
            Some(relief) => relief.after(&cure),
            None => Remedy::new(cure),
        }
    }

    pub fn for_risk(&self, risk: &Risk) -> Finding {
        let (cause, what, remedy) = match risk {
            Risk::HoldsPastLimit(JoinHolds { used, limit }) => (
                Cause::HoldsPastLimit,
                format!(
                    "{} held at join, past the limit of {limit}. cluster-autoscaler stops scaling every pool about 18 \
                     minutes after such nodes join, if they are more than 3 and over 45% of the cluster.",
                    count(*used, "node")
                ),
                self.for_halt(),
            ),
            Risk::KarpenterInitialized(nodes, pool) => (
                Cause::KarpenterInitialized,
                format!(
                    "Karpenter has marked {} as initialized. It takes them for working nodes, so it goes on launching \
                     machines for the same pods, and may drain a working node in their favour.",
                    count(*nodes, "held node")
                ),
                self.after_any_upgrade(self.block_node_pool(pool.as_deref(), true)),
            ),
        };
        Finding { remedy: Some(remedy), ..Finding::of_cluster(cause, what) }
    }

    /// When holds make cluster-autoscaler stop scaling.
    pub fn for_halt(&self) -> Remedy {
        let columns = "custom-columns=NODE:.metadata.name,TAINTS:.spec.taints[*].value";
        let remedy = Remedy::new(
            "To avoid or end a halt, correct the pool's version, then terminate the machines that were held at join \
             and run no pods. The version alone does not end it. Those held at join show `join` here:",
        );
        self.after_any_upgrade(remedy.run(self.suggest.kubectl(&["get", "nodes", "-l", HELD_LABEL, "-o", columns])))
    }

    fn after_any_upgrade(&self, remedy: Remedy) -> Remedy {
        match self.upgrading_to() {
            Some(target) => self.finish_the_upgrade(target).then(remedy),
            None => remedy,
        }
    }

    /// By way of `check`, since the step may skip a minor or leave other pools too old.
    pub fn or_upgrade_to(&self, target: Minor) -> String {
        let check = self.suggest.own(&["check", "--to", &target.to_string()]);
        format!("If the control plane is meant to follow instead, `{check}` gives the steps.")
    }

    pub fn finish_the_upgrade(&self, target: Minor) -> Remedy {
        Remedy::new(format!(
            "Finish the upgrade: this ends by itself once every apiserver runs {target}. To follow that:"
        ))
        .run(self.suggest.own(&["wait", "--version", &target.to_string()]))
    }

    /// A GitOps tool puts `limits.cpu` back, but leaves `limits.pods` alone unless it sets that too.
    fn block_node_pool(&self, pool: Option<&str>, has_held_nodes: bool) -> Remedy {
        // A name from another label may be that of a NodePool in good order.
        let is_karpenters_name = self.plane.policy.pool_label.as_ref().is_none_or(|label| label == NODE_POOL_LABEL);
        let known = pool.filter(|name| is_karpenters_name && is_dns_subdomain(name));
        let name = known.unwrap_or(UNKNOWN_NODE_POOL);
        let selector = format!("{NODE_POOL_LABEL}={name}");
        let kubectl = |arguments: &[&str]| self.suggest.kubectl(arguments);
        let set_limit = |pods: &str| {
            let patch = format!(r#"{{"spec":{{"limits":{{"pods":{pods}}}}}}}"#);
            kubectl(&["patch", "nodepool", name, "--field-manager", GUARD, "--type", "merge", "-p", &patch])
        };

        let mut text = format!(
            "If pods cannot wait, block the NodePool: Karpenter does not try another by itself. These show the limits \
             of {name} (note any on pods), stop its launches, and delete its machines that have no Node."
        );
        if known.is_none() {
            text += &format!(
                " Write its name in place of {name}; `{}` shows it.",
                kubectl(&["get", "nodeclaims", "-o", "wide"])
            );
        }
        let mut remedy = Remedy::new(text)
            .run(kubectl(&["get", "nodepool", name, "-o", "custom-columns=LIMITS:.spec.limits"]))
            .run(set_limit(r#""0""#))
            .run(format!(
                "{} | xargs -r {}",
                kubectl(&["get", "nodeclaims", "-l", &selector, "-o", CLAIMS_WITH_NO_NODE]),
                kubectl(&["delete", "nodeclaims"])
            ));
        if has_held_nodes {
            let text = "A held machine has a Node, so it stays. If it runs no pods, delete its NodeClaim by name:";
            remedy = remedy.then(Remedy::new(text).run(kubectl(&["get", "nodeclaims", "-l", &selector])));
        }
        let undo = "The block outlasts an upgrade and a corrected image, and drift goes on moving working nodes to \
                    other pools. Only this lifts it; if you noted a limit on pods, write that in place of null:";
        remedy.then(Remedy::new(undo).run(set_limit("null")))
    }

    fn correct_the_version(&self, pool: WrongPool<'_>) -> String {
        let (right, is_too_new) = (self.right_version(pool.reason), pool.reason.skew == Skew::TooNew);
        let the = |noun: &str| format!("the {noun}{}", pool.name.map(|name| format!(" {name}")).unwrap_or_default());
        let by_cluster_api = || {
            let change = if is_too_new { "back" } else { "forward" };
            format!(
                "In the management cluster, put the template of {} {change}, to the version and machine template for \
                 {right}. Cluster API then replaces the machines. Leave its replicas and its maximum as they are.",
                the("MachineDeployment")
            )
        };
        let correct = match pool.provisioner {
            Some(Provisioner::Karpenter) => {
                return format!(
                    "Give its node class an image with kubelet {right}; Karpenter then replaces the machines."
                );
            }
            Some(Provisioner::ClusterApi) => return by_cluster_api(),
            None if self.has_cluster_api => {
                return format!(
                    "Nothing shows what made it. If Cluster API did: {} If not, give it an image with kubelet {right}.",
                    by_cluster_api()
                );
            }
            Some(cloud @ (Provisioner::Gke | Provisioner::Aks)) => {
                let (cloud, pool) = (cloud.name(), the("node pool"));
                return format!("Have {cloud} put {pool} on {right}, stopping any upgrade to a later one.");
            }
            Some(Provisioner::Eks) => {
                format!("Give {} an AMI or launch template with kubelet {right}.", the("node group"))
            }
            Some(Provisioner::Kops) => format!(
                "kops has one version for the whole cluster, so see that its kubernetesVersion is {}on {right}, and \
                 apply that with `kops update cluster`. Leave the instance groups' sizes as they are.",
                if is_too_new { "back " } else { "" }
            ),
            _ => format!("Give the pool an image with kubelet {right}."),
        };
        let refused = if pool.refused { " Then terminate its refused machines." } else { "" };
        let registered = if pool.held_at_join || !pool.refused {
            " Replace its nodes that are outside one at a time, draining each first."
        } else {
            ""
        };
        format!("{correct}{refused}{registered}")
    }
}

/// A group that is only made smaller chooses which machines go, and may choose the working ones, as they are oldest.
fn cap_the_group() -> Remedy {
    Remedy::new(
        "If pods cannot wait and cluster-autoscaler scales this pool, cap it, as the autoscaler may never try another. \
         In each of its node groups, terminate by id the machines that are refused or held at join, lowering the size \
         with each, and set the maximum to the number left. Note the old maximum, to put it back afterwards.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::{
            ControlPlane,
            fixtures::{control_plane, survey},
        },
        policy::{fixtures::worker, nodes::Node},
        stored::history::Entry,
    };

    /// For a Karpenter pool with kubelets of 1.34.
    fn advice(plane: &ControlPlane, name: Option<&str>, refused: bool) -> Remedy {
        let reason = &plane.skew_of(&worker(34)).unwrap();
        let pool = WrongPool { name, provisioner: Some(Provisioner::Karpenter), reason, held_at_join: false, refused };
        Adviser::new(&survey(plane.clone(), [], Vec::new()), &Suggest::default()).for_pool(pool)
    }

    #[test]
    fn a_block_comes_after_wait_during_an_upgrade_and_not_at_all_when_nothing_is_enforced() {
        let (steady, upgrading) = (control_plane(&[33]), control_plane(&[33, 34]));
        let (block, during) = (advice(&steady, Some("gpu"), true), advice(&upgrading, Some("gpu"), true));
        assert!(block.commands[1].contains(r#"{"pods":"0"}"#) && block.further[0].commands[0].contains("null"));
        assert_eq!(during.commands, ["kube-skew-guard wait --version 1.34"]);
        assert_eq!((&during.further[0].commands, &during.further[1]), (&block.commands, &block.further[0]));
        for plane in [steady, upgrading] {
            assert!(!format!("{:?}", advice(&plane, Some("gpu"), false)).contains("kubectl"));
        }
    }

    #[test]
    fn no_node_pool_is_blocked_by_a_name_that_may_not_be_its_own() {
        for (label, name, expected) in [
            (None, Some("gpu"), "gpu"),
            (Some(NODE_POOL_LABEL), Some("gpu"), "gpu"),
            (Some("team"), Some("gpu"), UNKNOWN_NODE_POOL),
            (None, Some("--all"), UNKNOWN_NODE_POOL),
            (None, None, UNKNOWN_NODE_POOL),
        ] {
            let mut plane = control_plane(&[33]);
            plane.policy.pool_label = label.map(str::to_owned);
            let block = &advice(&plane, name, true).commands[1];
            assert!(block.starts_with(&format!("kubectl patch nodepool {expected} ")), "{block}");
        }
    }

    /// For a pool that is being refused with kubelets of 1.34.
    fn words(survey: &Survey, provisioner: Option<Provisioner>) -> String {
        let reason = &survey.plane.skew_of(&worker(34)).unwrap();
        let pool = WrongPool { name: Some("web"), provisioner, reason, held_at_join: false, refused: true };
        format!("{:?}", Adviser::new(survey, &Suggest::default()).for_pool(pool))
    }

    #[test]
    fn no_size_is_lowered_where_cluster_api_or_kops_would_choose_which_machine_goes() {
        use Provisioner::*;
        for (provisioner, of_a_node, cure) in [
            (Some(ClusterApi), None, "put the template of the MachineDeployment web back"),
            (None, Some(ClusterApi), "If Cluster API did: In the management cluster, put the template"),
            (Some(Kops), None, "Roll the control plane first"),
            (Some(Kops), None, "kubernetesVersion is back on 1.33"),
        ] {
            let words = |minors| {
                let node = Node { provisioner: of_a_node, ..worker(33) };
                words(&survey(control_plane(minors), [node], Vec::new()), provisioner)
            };
            assert!(words(&[33]).contains(cure), "{}", words(&[33]));
            assert!(!words(&[33]).contains("cap it") && !words(&[33, 34]).contains("cap it"), "{provisioner:?}");
        }
        assert!(words(&survey(control_plane(&[33]), [], Vec::new()), Some(Eks)).contains("cap it"));
    }

    #[test]
    fn only_the_history_tells_which_way_apiservers_that_differ_are_going() {
        for (windows, expected) in [
            (&[][..], "No history shows which way"),
            (&[&[33, 34][..]], "No history shows which way"),
            (&[&[34], &[33], &[33, 34]], "Finish the upgrade"),
            // The guard may never have seen the older one.
            (&[&[34]], "No history shows which way"),
            (&[&[33], &[34]], "No history shows which way"),
        ] {
            let mut survey = survey(control_plane(&[33, 34]), [], Vec::new());
            let entry = |minors: &&[u16]| Entry {
                kind: EntryKind::Window,
                minors: minors.iter().copied().map(Minor::v1).collect(),
                ..Entry::default()
            };
            survey.history.entries = windows.iter().map(entry).collect();
            assert!(words(&survey, None).contains(expected), "{windows:?}: {}", words(&survey, None));
        }
    }
}
