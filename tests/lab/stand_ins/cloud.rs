//! A stand-in for a cloud. Its machines try to register at every step until they get in, as kubelets do.

use std::collections::BTreeMap;

use serde_json::Value;

use super::signs::Provisioner;
use crate::lab::{
    api::Api,
    nodes::{name_of, node_path},
};

pub struct Cloud {
    pub api: Api,
    /// Oldest first.
    pub machines: Vec<Machine>,
    /// The kubelet version that each pool's next machine will have.
    pub images: BTreeMap<String, String>,
    provisioner: Provisioner,
    launched: usize,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub pool: String,
    pub image: String,
    /// In steps.
    pub age: u32,
    pub is_registered: bool,
}

impl Cloud {
    /// With a control-plane Node at this version, if the provisioner's clusters have one.
    pub fn new(api: &Api, provisioner: Provisioner, version: &str) -> Self {
        provisioner.add_control_plane_node(api, "control-plane", version);
        Self { api: api.clone(), machines: Vec::new(), images: BTreeMap::new(), provisioner, launched: 0 }
    }

    pub fn set_image(&mut self, pool: &str, version: &str) {
        self.images.insert(pool.to_owned(), version.to_owned());
    }

    pub fn launch(&mut self, pool: &str, count: usize) {
        for _ in 0..count {
            self.launched += 1;
            let (name, image) = (format!("{pool}-{}", self.launched), self.images[pool].clone());
            self.machines.push(Machine { name, pool: pool.to_owned(), image, age: 0, is_registered: false });
        }
    }

    pub fn step(&mut self) {
        for machine in &mut self.machines {
            machine.age += 1;
            if machine.is_registered {
                continue;
            }
            let reply = self.api.register(&self.provisioner.registration(&machine.name, &machine.pool, &machine.image));
            if reply.is_ok() {
                self.provisioner.initialize(&self.api, &machine.name, &machine.pool);
                machine.is_registered = true;
            } else {
                // Any other failure would pass for a refusal, and hide a fault in the story.
                reply.assert_refused(400, "denied the request");
            }
        }
    }

    /// Ends these machines and deletes their Nodes. Returns how many there were.
    pub fn terminate(&mut self, is_chosen: impl Fn(&Machine) -> bool) -> usize {
        let ended: Vec<_> = self.machines.extract_if(.., |machine| is_chosen(machine)).collect();
        for machine in ended.iter().filter(|machine| machine.is_registered) {
            self.api.delete(&node_path(&machine.name)).assert_ok();
        }
        ended.len()
    }

    /// Those that were started from an earlier image of their pool's.
    pub fn outdated(&self) -> Vec<Machine> {
        self.machines.iter().filter(|machine| machine.image != self.images[&machine.pool]).cloned().collect()
    }

    /// Those that have no Node yet.
    pub fn waiting(&self) -> Vec<&Machine> {
        self.machines.iter().filter(|machine| !machine.is_registered).collect()
    }

    /// The names of the Nodes that an ordinary pod could be put on.
    pub fn in_service(&self) -> Vec<String> {
        let nodes = self.api.items("/api/v1/nodes");
        nodes.iter().filter(|node| is_in_service(node)).map(|node| name_of(node).to_owned()).collect()
    }
}

pub fn is_in_service(node: &Value) -> bool {
    node["spec"]["taints"].as_array().is_none_or(Vec::is_empty)
}
