//! A NodePool's image becomes too new while three pods are pending.

use super::*;
use crate::lab::stand_ins::{
    karpenter::Karpenter,
    workload::{add_pods, pending_pods},
};

/// Starts from two working nodes, each with a pod.
fn wrong_image(lab: &Lab, guard: &Guard, provisioner: Provisioner, steps: usize) -> (Cloud, Karpenter) {
    let (mut cloud, mut karpenter) = (fresh_cloud(lab, guard, provisioner, 2, OLD), Karpenter::new(POOL));
    add_pods(&lab.api, POOL, 2 + 3);
    cloud.set_image(POOL, NEW);
    (0..steps).for_each(|_| karpenter.step(&mut cloud));
    (cloud, karpenter)
}

#[test]
fn a_stand_in_for_karpenter_runs_away_if_its_nodes_are_tainted_and_not_by_default() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let _scheduler = lab.scheduler(OLD);

        let mut guard = guard_that_only_taints(&lab);
        let (cloud, _) = wrong_image(&lab, &guard, Provisioner::Karpenter, 8);
        assert!(cloud.machines.len() > 8 * 3, "a batch at every step: {:?}", cloud.machines);
        assert_eq!(cloud.in_service(), [""; 0], "the working nodes are drained for held ones");

        restart_with(&lab, &mut guard, &[]);
        // Long enough for it to give up on its first machines and start others.
        let [_, (mut cloud, mut karpenter)] = [Provisioner::KarpenterUnlabelled, Provisioner::Karpenter].map(|signs| {
            let (cloud, karpenter) = wrong_image(&lab, &guard, signs, 20);
            assert_eq!(cloud.in_service(), ["general-1", "general-2"], "{signs:?}");
            assert_eq!((cloud.machines.len(), cloud.waiting().len()), (6, 4), "one for each pod, and one for drift");
            (cloud, karpenter)
        });

        upgrade(&lab, &mut apiserver, &guard, number_of(NEW));
        (0..4).for_each(|_| karpenter.step(&mut cloud));
        assert_eq!(pending_pods(&lab.api), [""; 0]);
        assert_eq!((cloud.machines.len(), cloud.in_service().len(), cloud.outdated().len()), (5, 5, 0));
    });
}
