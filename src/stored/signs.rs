//! What a Node's labels and taints say of it, taken together.

use crate::{
    api::capped::Labels,
    policy::nodes::{Meaning, Provisioner, Role, Taint, WorkerEvidence, meaning_of_label, meaning_of_taint},
};

#[derive(Default)]
pub struct NodeSigns<'a> {
    pub control_plane: bool,
    pub etcd: bool,
    pub provisioner: Option<Provisioner>,
    pub evidence: WorkerEvidence,
    pub karpenter_initialized: bool,
    pub unavailable: bool,
    pub dedicated: bool,
    is_virtual: bool,
    provisioners_pool: Option<(Provisioner, &'a str)>,
    bare_pool: Option<&'a str>,
}

impl<'a> NodeSigns<'a> {
    pub fn read(labels: &'a Labels, taints: &[Taint]) -> Self {
        let mut signs = Self::default();
        for (key, value) in labels.iter() {
            meaning_of_label(key, value).into_iter().for_each(|meaning| signs.note(meaning, Some(value)));
        }
        for Taint { key, effect, .. } in taints.iter().filter(|taint| !Taint::is_ours(&taint.key)) {
            let meaning = meaning_of_taint(key);
            meaning.into_iter().for_each(|meaning| signs.note(meaning, None));
            // The taints that the table knows go once the Node is ready, or stay only while it is not.
            if effect != "PreferNoSchedule" {
                *(if meaning.is_some() { &mut signs.unavailable } else { &mut signs.dedicated }) = true;
            }
        }
        signs
    }

    pub fn role(&self) -> Option<Role> {
        (self.control_plane || self.etcd).then_some(Role::ControlPlane).or(self.is_virtual.then_some(Role::Virtual))
    }

    pub fn pool(&self) -> Option<&'a str> {
        self.provisioners_pool.map(|(_, pool)| pool).or(self.bare_pool)
    }

    fn note(&mut self, meaning: Meaning, value: Option<&'a str>) {
        match meaning {
            Meaning::ControlPlane => self.control_plane = true,
            Meaning::Etcd => self.etcd = true,
            Meaning::Virtual => self.is_virtual = true,
            Meaning::RegistersWithRole => self.evidence = WorkerEvidence::Certain,
            Meaning::WorkerOf(provisioner) => {
                self.evidence = WorkerEvidence::Certain;
                self.note(Meaning::PoolOf(provisioner), value);
            }
            Meaning::PoolOf(provisioner) => {
                let pools = self.provisioners_pool.into_iter().chain(value.map(|pool| (provisioner, pool)));
                self.provisioners_pool = pools.min();
                self.note(Meaning::MadeBy(provisioner), None);
            }
            Meaning::MadeBy(provisioner) => self.provisioner = self.provisioner.into_iter().chain([provisioner]).min(),
            Meaning::Pool => self.bare_pool = value,
            Meaning::CloudMachine => self.evidence = self.evidence.max(WorkerEvidence::Cloud),
            Meaning::KarpenterInitialized => self.karpenter_initialized = true,
            Meaning::Unavailable => {}
        }
    }
}
