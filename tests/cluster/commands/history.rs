use crate::prelude::*;

fn messages(lab: &Lab, flags: &str) -> Vec<String> {
    let history = lab.cli(format!("history -o json {flags}").trim()).expect(0, &[]).json();
    history["entries"].as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_history_has_what_either_replica_saw_and_is_read_when_no_guard_runs() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        lab.cli("history").expect(0, &["Nothing is on record"]);
        let mut guards = lab.two_guards(&[]);
        let is_recorded = |text: &str| until(text, || messages(&lab, "").iter().any(|message| message.contains(text)));

        for (guard, pool) in guards.iter().zip(["first", "second"]) {
            let machine = labelled(node(&format!("{pool}-1"), NEW), "karpenter.sh/nodepool", pool);
            assert_eq!(guard.review("/nodes", &machine)["allowed"], false);
            is_recorded(&format!("at least 1 machine refused in pool {pool} (kubelet {NEW})"));
        }
        let paused = lab.cli("pause --for 1h --reason capacity -o json").expect(0, &[]).json();
        let user = paused["pausedBy"].as_str().unwrap();
        is_recorded(&format!("by {user}: capacity"));
        lab.cli("resume").expect(0, &[]);
        is_recorded(&format!("resumed by {user}"));
        apiserver.restart_as(NEW);
        is_recorded(&format!("apiservers of {NEW} allow kubelets {OLD_MINUS_2} to {NEW}"));

        guards.iter_mut().for_each(|guard| guard.kill());
        let all = messages(&lab, "");
        let upgrade = format!("the apiserver at {} runs {NEW_RELEASE}", address(1));
        let places = ["pool first", "capacity", "resumed by", &upgrade].map(|text| {
            let found: Vec<_> = (0..all.len()).filter(|place| all[*place].contains(text)).collect();
            assert_eq!(found.len(), 1, "{text} in {all:#?}");
            found[0]
        });
        assert!(places.is_sorted(), "{all:#?}");
        assert_eq!(messages(&lab, "--since 1h"), all);
        until_equal(|| messages(&lab, "--since 1s"), [""; 0]);
    });
}
