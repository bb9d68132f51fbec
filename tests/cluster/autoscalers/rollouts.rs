//! Ten workers are replaced with machines whose image is too new.

use super::*;
use crate::lab::stand_ins::replacer::Replacer;

/// With the surge of each.
const TOOLS: [(Provisioner, usize); 3] =
    [(Provisioner::Kops, 1), (Provisioner::ClusterApi, 2), (Provisioner::EksNodeGroup, 6)];

fn roll_out(lab: &Lab, guard: &Guard, (provisioner, surge): (Provisioner, usize), minor: u32) -> (Cloud, Replacer) {
    let mut cloud = fresh_cloud(lab, guard, provisioner, 10, &format!("1.{minor}"));
    cloud.set_image(POOL, &format!("1.{}", minor + 1));
    let replacer = Replacer { pool: POOL, size: 10, surge };
    replacer.run(&mut cloud);
    (cloud, replacer)
}

#[test]
fn stand_ins_for_rollouts_leave_no_worker_if_nodes_are_tainted_and_stall_by_default() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD_MINUS_2);

        let guard = guard_that_only_taints(&lab);
        for tool in TOOLS {
            let (cloud, _) = roll_out(&lab, &guard, tool, number_of(OLD_MINUS_2));
            assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (0, 0), "{tool:?}");
        }

        let guard = restart_with_defaults(&lab, guard);
        for (tool, minor) in TOOLS.into_iter().zip(number_of(OLD_MINUS_2)..) {
            let (mut cloud, replacer) = roll_out(&lab, &guard, tool, minor);
            let counts = (cloud.in_service().len(), lab.api.marked_nodes().len(), cloud.waiting().len());
            assert_eq!(counts, (7, 3, replacer.surge), "in service, held and refused under {tool:?}");

            upgrade(&lab, &mut apiserver, &guard, minor + 1);
            replacer.run(&mut cloud);
            assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (10, 0), "{tool:?}");
        }
    });
}
