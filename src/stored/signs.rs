//! What a Node's labels and taints say of it, taken together.

use crate::{
    api::capped::Labels,
    policy::nodes::{Meaning, POOL_LABELS, Provisioner, Role, Taint, meaning_of_label, meaning_of_taint},
};

#[derive(Default)]
pub struct NodeSigns<'a> {
    pub control_plane: bool,
    pub etcd: bool,
    pub pool: Option<&'a str>,
    pub provisioner: Option<Provisioner>,
    pub is_known_worker: bool,
    pub karpenter_initialized: bool,
    pub unavailable: bool,
    pub dedicated: bool,
    is_virtual: bool,
}

impl<'a> NodeSigns<'a> {
    /// `taints` has all but the guard's own.
    pub fn read<'t>(labels: &'a Labels, taints: impl Iterator<Item = &'t Taint>) -> Self {
        let named = POOL_LABELS.iter().find_map(|(key, provisioner)| Some((labels.get(key)?, *provisioner)));
        let (pool, provisioner) = named.unzip();
        let mut signs = Self { pool, provisioner: provisioner.flatten(), ..Self::default() };
        labels.iter().filter_map(|(key, value)| meaning_of_label(key, value)).for_each(|meaning| signs.note(meaning));
        for Taint { key, effect, .. } in taints {
            let meaning = meaning_of_taint(key);
            meaning.into_iter().for_each(|meaning| signs.note(meaning));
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

    fn note(&mut self, meaning: Meaning) {
        match meaning {
            Meaning::ControlPlane => self.control_plane = true,
            Meaning::Etcd => self.etcd = true,
            Meaning::Virtual => self.is_virtual = true,
            Meaning::RegistersWithRole => self.is_known_worker = true,
            Meaning::WorkerOf(provisioner) => {
                self.is_known_worker = true;
                self.note(Meaning::MadeBy(provisioner));
            }
            Meaning::MadeBy(provisioner) => self.provisioner = self.provisioner.into_iter().chain([provisioner]).min(),
            Meaning::KarpenterInitialized => self.karpenter_initialized = true,
            Meaning::Unavailable => {}
        }
    }
}
