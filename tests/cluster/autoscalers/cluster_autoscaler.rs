//! One node group's image becomes too new while six pods are pending. Later, another group is needed.

use super::*;
use crate::lab::stand_ins::{
    cluster_autoscaler::ClusterAutoscaler,
    workload::{add_pods, pending_pods},
};

struct Outcome {
    cloud: Cloud,
    has_halted: bool,
    /// The pools of the pods that are pending before the image is corrected, and half an hour after.
    pending_before: Vec<String>,
    pending_after: Vec<String>,
}

/// Starts from five working nodes, each with a pod.
fn wrong_image(lab: &Lab, guard: &Guard) -> Outcome {
    let mut cloud = fresh_cloud(lab, guard, Provisioner::EksNodeGroup, 5, OLD);
    let (mut autoscaler, mut has_halted) = (ClusterAutoscaler::default(), false);
    let mut run = |cloud: &mut Cloud, steps: usize| {
        for _ in 0..steps {
            autoscaler.step(cloud);
            has_halted |= autoscaler.is_halted;
        }
        pending_pods(&lab.api)
    };
    add_pods(&lab.api, POOL, 5 + 6);
    cloud.set_image(POOL, NEW);
    run(&mut cloud, 25);

    cloud.set_image("unrelated", OLD);
    add_pods(&lab.api, "unrelated", 1);
    let pending_before = run(&mut cloud, 2);

    cloud.set_image(POOL, OLD);
    let pending_after = run(&mut cloud, 30);
    Outcome { cloud, has_halted, pending_before, pending_after }
}

#[test]
fn a_stand_in_for_cluster_autoscaler_halts_if_every_node_is_tainted_and_not_by_default() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let _scheduler = lab.scheduler(OLD);

        let mut guard = guard_that_only_taints(&lab);
        let tainted = wrong_image(&lab, &guard);
        assert!(tainted.has_halted);
        assert!(tainted.pending_before.contains(&"unrelated".to_owned()), "no pool grows");
        assert_eq!(tainted.pending_after.len(), 6 + 1, "correcting the image does not end it");

        let [_, cloud] = [(&[][..], 0), (&["--max-join-holds=3"], 3)].map(|(flags, held)| {
            restart_with(&lab, &mut guard, flags);
            let Outcome { cloud, has_halted, pending_before, pending_after } = wrong_image(&lab, &guard);
            assert!(!has_halted);
            assert_eq!(pending_before, [POOL; 6]);
            assert_eq!(pending_after, [""; 0]);
            assert_eq!(lab.api.marked_nodes().len(), held);
            cloud
        });

        upgrade(&lab, &mut apiserver, &guard, number_of(NEW));
        assert_eq!(cloud.in_service().len(), cloud.machines.len());
    });
}
