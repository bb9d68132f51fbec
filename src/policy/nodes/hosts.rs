//! The apiservers' addresses, and the control-plane Nodes that have them.

use super::{
    node::{Node, Role},
    platforms::Provisioner,
};
use crate::policy::apiservers::Address;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    hosts: Vec<Host>,
    /// `None` where the control plane has no Node, as when it is hosted.
    pub installer: Option<Installer>,
}

/// What made the control-plane Nodes. In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installer {
    Kops,
    Kubeadm,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Host {
    address: String,
    apiserver: Presence,
    /// The live Nodes that have this address and a control-plane role.
    owners: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Answering,
    /// It still counts, and may be rebooting.
    Silent,
    /// The address is a balancer's, or no version counts there.
    Absent,
}

impl Hosts {
    /// `control_plane` has the Nodes whose own labels or taints give them that role.
    pub fn of<'a>(addresses: &[Address], control_plane: impl Iterator<Item = &'a Node> + Clone) -> Self {
        let host = |address: &Address| {
            let owners = control_plane.clone().filter(|node| node.is_live() && node.is_at(&address.address));
            Host {
                address: address.address.clone(),
                apiserver: match address.is_direct() && !address.versions.is_empty() {
                    true if address.is_answering() => Presence::Answering,
                    true => Presence::Silent,
                    false => Presence::Absent,
                },
                owners: owners.map(|node| node.name.clone()).collect(),
            }
        };
        let installer = |node: &Node| match node.provisioner {
            Some(Provisioner::Kops) => Installer::Kops,
            _ if node.by_kubeadm => Installer::Kubeadm,
            _ => Installer::Other,
        };
        Self { hosts: addresses.iter().map(host).collect(), installer: control_plane.map(installer).min() }
    }

    /// Whatever its labels say, a Node that runs a live apiserver is part of the control plane.
    pub fn role_of(&self, node: &Node) -> Role {
        let is_rebooting = node.marks.is_empty() && self.runs_on(node, Presence::Silent);
        if is_rebooting { Role::ControlPlane } else { self.role_at_join(node) }
    }

    /// A new machine may have been given the address of one that has gone.
    pub fn role_at_join(&self, node: &Node) -> Role {
        if self.runs_on(node, Presence::Answering) { Role::ControlPlane } else { node.role }
    }

    /// Whether the Node has any of these addresses, whoever else does.
    pub fn include(&self, node: &Node) -> bool {
        self.hosts.iter().any(|host| node.is_at(&host.address))
    }

    /// A machine of kops shows no sign of it until it has joined, and on AWS it may never.
    pub fn provisioner_of(&self, node: &Node) -> Option<Provisioner> {
        node.provisioner.or((self.installer == Some(Installer::Kops)).then_some(Provisioner::Kops))
    }

    /// Behind NAT, workers share the address of the control-plane Node that runs the apiserver.
    fn runs_on(&self, node: &Node, presence: Presence) -> bool {
        let is_anothers = |host: &Host| host.owners.iter().any(|owner| *owner != node.name);
        self.hosts.iter().any(|host| host.apiserver == presence && node.is_at(&host.address) && !is_anothers(host))
    }
}
