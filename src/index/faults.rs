//! Mistakes that the simulation plants in the real index, to show that its oracle would catch them.

use std::{sync::Arc, time::Duration};

use super::{nodes::Arrival, *};
use crate::{
    api::{Error, follow::Change},
    policy::nodes::Node,
    stored::node::NodeRecord,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ForgetsWhatLeavesTheSlice,
    OneSampleAtFirstContact,
    NoPatienceWithSilence,
    SkipsTheStoredView,
    RestsThroughADroppedConnection,
    NoBreaker,
    BreakerStuckOpen,
    BreakerCountsCordonedNodes,
    NoLateJoins,
    NoJoinLimit,
    ForgetsWhomItAdmitted,
    HoldsKarpenter,
    RefusesTheControlPlane,
    ForgetsWhatWasJoining,
    ForgetsWhomItSpared,
    TakesA401ForAnAnswer,
    TrustsWhatItKnewBeforeItFroze,
    IgnoresAPause,
}

/// With no fault, it is the index and nothing more.
pub struct FaultyIndex {
    pub index: Index,
    fault: Option<Fault>,
}

impl FaultyIndex {
    pub fn new(mut settings: Settings, fault: Option<Fault>, cluster_time: Timestamp, now: Instant) -> Self {
        match fault {
            Some(Fault::NoPatienceWithSilence) => settings.discovery.timing.silent_limit = Duration::from_secs(2),
            Some(Fault::NoBreaker) => settings.policy.max_hold_percent = 100,
            Some(Fault::BreakerStuckOpen) => settings.policy.max_hold_percent = 0,
            _ => {}
        }
        Self { index: Index::new(settings, cluster_time, now), fault }
    }

    pub fn apply_all(&mut self, inputs: Vec<Input>, now: Instant) {
        if self.fault == Some(Fault::TrustsWhatItKnewBeforeItFroze) {
            self.index.apiservers.roster.forget_when_it_last_asked();
        }
        let inputs: Vec<Input> = inputs.into_iter().filter_map(|input| self.mistake(input)).collect();
        self.index.apply_all(inputs, now);
        if self.fault == Some(Fault::NoLateJoins) {
            self.index.nodes.entries.values_mut().for_each(|entry| entry.arrival = Arrival::InService);
        }
    }

    pub fn register(&mut self, mut node: Node, lookup: Lookup, now: Instant) -> Admission {
        let held_at_join = self.index.basis.tally.held_at_join;
        match self.fault {
            Some(Fault::NoJoinLimit) => self.index.basis.tally.held_at_join = 0,
            Some(Fault::ForgetsWhomItAdmitted) => self.index.admitted.clear(),
            Some(Fault::HoldsKarpenter) => node.provisioner = None,
            Some(Fault::RefusesTheControlPlane) => node.is_known_worker = true,
            _ => {}
        }
        let admission = self.index.register(Registration { node: &node, dry_run: false, record: None }, lookup, now);
        self.index.basis.tally.held_at_join = held_at_join;
        admission
    }

    fn mistake(&self, mut input: Input) -> Option<Input> {
        let has_left = |address: &str| {
            self.index.addresses().iter().any(|known| known.address == address && known.is_direct() && !known.listed)
        };
        match (self.fault, &mut input) {
            (Some(Fault::RestsThroughADroppedConnection), Input::Disconnected) => return None,
            (Some(Fault::IgnoresAPause), Input::Pause(..)) => return None,
            (Some(Fault::ForgetsWhatLeavesTheSlice), Input::Probed { address, samples }) if has_left(address) => {
                *samples = Err(Error::Setup(String::new()));
            }
            (Some(Fault::OneSampleAtFirstContact), Input::Probed { samples: Ok(samples), .. }) => samples.truncate(1),
            (Some(Fault::SkipsTheStoredView), Input::Stored(Some(stored))) => {
                stored.published.iter_mut().for_each(|published| published.apiservers.clear());
            }
            (Some(Fault::ForgetsWhatWasJoining), Input::Stored(Some(stored))) => {
                stored.published.iter_mut().for_each(|published| published.control_plane = None);
            }
            (Some(Fault::ForgetsWhomItSpared), Input::Stored(Some(stored))) => {
                stored.published.iter_mut().for_each(|published| published.spared = Default::default());
            }
            (
                Some(Fault::TakesA401ForAnAnswer),
                Input::Probed { address, samples: samples @ Err(Error::Refused { .. }) },
            ) => {
                let known = self.index.addresses().iter().find(|known| known.address == *address)?;
                *samples = Ok(Some(known.versions.clone()).filter(|versions| !versions.is_empty())?);
            }
            (
                Some(Fault::BreakerCountsCordonedNodes),
                Input::Nodes(Change::Listed(record) | Change::Applied(record)),
            ) => {
                Arc::<NodeRecord>::make_mut(record).node.cordoned = false;
            }
            _ => {}
        }
        Some(input)
    }
}
