//! A pool is replaced with machines whose image is too new or too old.

use super::*;
use crate::lab::stand_ins::{replacer::Replacer, signs::Provisioner::*};

/// With the surge of each.
const TOOLS: [(Provisioner, usize); 8] = [
    (Kops, 1),
    (ClusterApi, 2),
    (ClusterApiUntainted, 1),
    (EksNodeGroup, 6),
    (OpenShift, 1),
    (Hosted, 1),
    (K3s, 1),
    (Kubeadm, 1),
];

fn roll_out(cloud: &mut Cloud, surge: usize, image: &str) -> Replacer {
    cloud.set_image(POOL, image);
    let replacer = Replacer { pool: POOL, size: cloud.in_service().len(), surge };
    replacer.run(cloud);
    replacer
}

#[test]
fn stand_ins_for_rollouts_leave_no_worker_if_nodes_are_tainted_and_lose_none_by_default() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);

        let mut guard = guard_that_only_taints(&lab);
        for (tool, surge) in TOOLS {
            let mut cloud = fresh_cloud(&lab, &guard, tool, 2, OLD);
            roll_out(&mut cloud, surge, NEW);
            assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (0, 0), "{tool:?}");
        }

        restart_with(&lab, &mut guard, &[]);
        for ((tool, surge), size) in TOOLS.into_iter().flat_map(|tool| [1, 2, 3, 6].map(|size| (tool, size))) {
            let mut cloud = fresh_cloud(&lab, &guard, tool, size, OLD);
            let working = cloud.in_service();
            for image in [OLD_MINUS_4, NEW] {
                roll_out(&mut cloud, surge, image);
                assert_eq!(cloud.in_service(), working, "{size} of {tool:?} rolling to {image}");
                assert_eq!(cloud.terminate(|machine| !machine.is_registered), surge.min(size as usize));
            }
        }

        let mut cloud = fresh_cloud(&lab, &guard, Kops, 3, OLD);
        let replacer = roll_out(&mut cloud, 1, NEW);
        upgrade(&lab, &mut apiserver, &guard, number_of(NEW));
        replacer.run(&mut cloud);
        assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (3, 0));
    });
}
