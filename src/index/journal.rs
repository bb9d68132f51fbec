//! What this replica has seen that belongs in the history, until it is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Index, Purpose};
use crate::{
    policy::{
        apiservers::{Address, View},
        holds::Standing,
        nodes::Node,
        settings::Policy,
        version::{Minor, ServerVersion},
    },
    stored::{
        history::{Additions, Entry, EntryKind, RememberedPool, SPELL_GAP},
        pause::Pause,
    },
    text::{join, printable},
};

const MAX_UNSTORED: usize = 200;
const MAX_SPELLS: usize = 100;
const MAX_EMPTIED_POOLS: usize = 100;
/// For a spell's count and end.
const COUNT_INTERVAL: Duration = Duration::from_secs(60);
/// For when a pool was last seen, in case it empties while no guard is running.
const POOL_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub(super) struct Journal {
    /// How things stood at the last look.
    facts: Option<Facts>,
    /// The cluster's clock is set anew all the time, and that must not turn two changes round.
    last_change: Timestamp,
    unstored: Vec<Entry>,
    spells: BTreeMap<(EntryKind, Option<String>), Entry>,
    /// The pools that have Nodes, and those that have emptied since the last write.
    pools: BTreeMap<String, RememberedPool>,
    /// No Node has changed since the pools were last found stored as they are.
    pub has_current_pools: bool,
    /// What was last stored, and when.
    stored: Option<(Additions, Instant)>,
}

#[derive(Clone, PartialEq)]
struct Facts {
    apiservers: BTreeMap<String, Vec<ServerVersion>>,
    /// The kubelets allowed and the apiservers' minors, or why there is no window.
    window: Result<(Minor, Minor, BTreeSet<Minor>), String>,
    breaker_is_open: bool,
    pause: Option<Pause>,
}

impl Journal {
    /// One more hold, or one more machine refused or audited.
    pub fn count(&mut self, kind: EntryKind, node: &Node, time: Timestamp) {
        let Some(spell) = self.spell(kind, &node.pool, time) else { return };
        *spell.count.get_or_insert(0) += 1;
        spell.add_to_spell(std::slice::from_ref(&node.name), node.minor.as_slice());
    }

    pub fn note_unreached(&mut self, from: Timestamp, until: Timestamp) {
        if let Some(spell) = self.spell(EntryKind::Unreached, &None, until) {
            spell.time = spell.time.min(from);
        }
    }

    /// The spell that is under way, made to last until `time`.
    fn spell(&mut self, kind: EntryKind, pool: &Option<String>, time: Timestamp) -> Option<&mut Entry> {
        let key = (kind.clone(), pool.clone());
        if self.spells.len() >= MAX_SPELLS && !self.spells.contains_key(&key) {
            return None;
        }
        let spell = self.spells.entry(key).or_insert(Entry { time, kind, pool: pool.clone(), ..Entry::default() });
        spell.last = Some(time);
        Some(spell)
    }

    /// Then it need not look at every Node, which would be much of what a guard at rest spends.
    fn has_nothing_new(&self, now: Instant) -> bool {
        let is_recent = self.stored.as_ref().is_some_and(|(_, at)| now < *at + POOL_INTERVAL);
        is_recent && self.has_current_pools && self.unstored.is_empty() && self.spells.is_empty()
    }

    fn is_due(&self, additions: &Additions, now: Instant) -> bool {
        let Some((stored, at)) = &self.stored else { return true };
        let spells = |of: &Additions| -> Vec<_> {
            of.spells.iter().map(|spell| (spell.kind.clone(), spell.pool.clone(), spell.time)).collect()
        };
        let pools = |of: &Additions| -> Vec<_> {
            let present = of.pools.iter().filter(|pool| of.present.contains(&pool.name));
            present.map(|pool| RememberedPool { last_seen: Timestamp::UNIX_EPOCH, ..pool.clone() }).collect()
        };
        let age = now.saturating_duration_since(*at);
        let is_news =
            !additions.changes.is_empty() || spells(additions) != spells(stored) || pools(additions) != pools(stored);
        is_news || (additions.spells != stored.spells && age >= COUNT_INTERVAL) || age >= POOL_INTERVAL
    }
}

impl Index {
    /// Notes what has changed since the last look.
    pub(super) fn keep_journal(&mut self, now: Instant) {
        if self.purpose == Purpose::Command || self.awaited().is_some() {
            return;
        }
        let facts = self.facts(now);
        if self.journal.facts.as_ref() == Some(&facts) {
            return;
        }
        let time = self.cluster_time(now).max(self.journal.last_change);
        let changes = self.changes(self.journal.facts.as_ref(), &facts, time);
        let journal = &mut self.journal;
        let room = MAX_UNSTORED.saturating_sub(journal.unstored.len());
        journal.unstored.extend(changes.into_iter().take(room).map(|change| Entry { time, ..change }));
        journal.facts = Some(facts);
        journal.last_change = time;
    }

    fn facts(&self, now: Instant) -> Facts {
        let current = |address: &Address| -> Vec<ServerVersion> {
            // A silent address counts every version that it has had of late, which is no news.
            let known = self.journal.facts.as_ref().and_then(|facts| facts.apiservers.get(&address.address));
            let answered = address.versions.iter().filter(|version| !address.is_fading(version));
            known.filter(|_| !address.is_answering()).cloned().unwrap_or_else(|| answered.cloned().collect())
        };
        let heard = self.addresses().iter().filter(|address| !address.versions.is_empty());
        // Where only the balancer answers, it stands for them all.
        let has_direct = heard.clone().any(Address::is_direct);
        let recorded = heard.filter(|address| address.is_direct() || !has_direct);
        let minors = self.addresses().iter().flat_map(|address| &address.versions).map(|version| version.serves);
        Facts {
            apiservers: recorded.map(|address| (address.address.clone(), current(address))).collect(),
            window: match self.view() {
                View::Blind(why) => Err(why.to_string()),
                View::Settling(window) | View::Settled(window) => Ok((window.min, window.max, minors.collect())),
            },
            breaker_is_open: self.breaker_is_open(),
            pause: self.pause_in_force(now).cloned(),
        }
    }

    /// With nothing `before`, all that holds now. The history passes over what it has already.
    fn changes(&self, before: Option<&Facts>, now: &Facts, time: Timestamp) -> Vec<Entry> {
        let mut changes = Vec::new();
        if before.is_none() {
            changes.push(begins(EntryKind::Guard, &describe_guard(&self.basis.policy)));
        }
        let known = |address: &String| before.and_then(|before| before.apiservers.get(address));
        for (address, versions) in now.apiservers.iter().filter(|(address, now)| known(address) != Some(now)) {
            let entry =
                begins(EntryKind::Apiserver, &format!("the apiserver at {address} runs {}", join(versions, " and ")));
            let minors = versions.iter().map(|version| version.serves).collect();
            changes.push(Entry { address: Some(address.clone()), minors, ..entry });
        }
        let addresses_before = before.iter().flat_map(|before| before.apiservers.keys());
        for address in addresses_before.filter(|address| !now.apiservers.contains_key(*address)) {
            let entry =
                ends(EntryKind::Apiserver, &format!("the apiserver at {address} has gone, and counts no longer"));
            changes.push(Entry { address: Some(address.clone()), ..entry });
        }
        if before.is_none_or(|before| before.window != now.window) {
            changes.extend(window_changes(now));
        }
        if before.is_none_or(|before| before.breaker_is_open != now.breaker_is_open) {
            changes.push(match now.breaker_is_open {
                true => begins(EntryKind::Breaker, "the breaker opened: running workers outside the window are spared"),
                false => ends(EntryKind::Breaker, "the breaker closed"),
            });
        }
        if before.is_none_or(|before| before.pause != now.pause) {
            changes.push(match &now.pause {
                Some(pause) => pause_began(pause),
                None => self.pause_ended(before.and_then(|before| before.pause.as_ref()), time),
            });
        }
        changes
    }

    fn pause_ended(&self, pause: Option<&Pause>, time: Timestamp) -> Entry {
        let until = pause.and_then(|pause| pause.until.clone().ok());
        let resumed = self.resumed.as_ref().filter(|resumed| Some(resumed.pause_until) == until);
        let message = match (resumed, until) {
            (Some(resumed), _) => format!("resumed by {}", resumed.by),
            (None, Some(until)) if until <= time => "the pause ran out".to_owned(),
            (None, _) => "the pause ended".to_owned(),
        };
        Entry { by: resumed.map(|resumed| resumed.by.clone()), ..ends(EntryKind::Pause, &message) }
    }

    /// What should be added to the history now, if anything. Call it every few seconds: it also looks at the pools.
    pub fn due_for_history(&mut self, now: Instant) -> Option<Additions> {
        self.machines.forget_old(now);
        if self.awaited().is_some() {
            return None;
        }
        let time = self.cluster_time(now);
        if self.is_resting() && self.journal.has_nothing_new(now) {
            self.journal.pools.values_mut().for_each(|pool| pool.last_seen = time);
            return None;
        }
        let pools = self.pools(self.refused_machines(now), &[], now);
        let journal = &mut self.journal;
        let is_over =
            |spell: &Entry| spell.last.is_some_and(|last| time.duration_since(last).unsigned_abs() > SPELL_GAP);
        let stored = journal.stored.as_ref().map_or(&[][..], |(stored, _)| &stored.spells);
        // One that is over and has not been stored stays, until the history can be written again.
        journal.spells.retain(|_, spell| !is_over(spell) || !stored.contains(spell));

        let mut present = BTreeSet::new();
        for pool in pools {
            let machines =
                [(EntryKind::Held, pool.with_standing(Standing::Held)), (EntryKind::Refused, pool.refused_machines())];
            for (kind, machines) in machines.into_iter().filter(|(_, machines)| *machines > 0) {
                if let Some(spell) = journal.spell(kind, &pool.name, time) {
                    spell.count = spell.count.max(Some(machines));
                }
            }
            if let Some((name, memory)) = pool.name.zip(pool.memory) {
                present.insert(name.clone());
                journal.pools.insert(name, memory);
            }
        }
        let mut emptied = 0;
        journal.pools.retain(|name, _| {
            emptied += usize::from(!present.contains(name));
            present.contains(name) || emptied <= MAX_EMPTIED_POOLS
        });
        journal.spells.values_mut().for_each(Entry::describe_spell);
        let additions = Additions {
            changes: journal.unstored.clone(),
            spells: journal.spells.values().cloned().collect(),
            pools: journal.pools.values().cloned().collect(),
            present,
        };
        let is_due = journal.is_due(&additions, now);
        journal.has_current_pools = !is_due;
        is_due.then_some(additions)
    }

    /// `additions` is what `due_for_history` last gave.
    pub fn note_stored(&mut self, additions: Additions, now: Instant) {
        let journal = &mut self.journal;
        journal.unstored.drain(..additions.changes.len());
        journal.pools.retain(|name, _| additions.present.contains(name));
        journal.stored = Some((additions, now));
    }
}

fn begins(kind: EntryKind, message: &str) -> Entry {
    Entry { kind, message: printable(message, 500), ..Entry::default() }
}

fn ends(kind: EntryKind, message: &str) -> Entry {
    Entry { ends: true, ..begins(kind, message) }
}

fn window_changes(facts: &Facts) -> Vec<Entry> {
    match &facts.window {
        Err(why) => vec![begins(EntryKind::Blindness, &format!("the guard is blind: {why}"))],
        Ok((min, max, minors)) => {
            let message = format!("apiservers of {} allow kubelets {min} to {max}", join(minors, " and "));
            let window = Entry { minors: minors.iter().copied().collect(), ..begins(EntryKind::Window, &message) };
            vec![ends(EntryKind::Blindness, "the guard sees the apiservers again"), window]
        }
    }
}

fn pause_began(Pause { until, reason, by }: &Pause) -> Entry {
    let until = until.as_ref().map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let who = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    let why = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Entry { by: by.clone(), reason: reason.clone(), ..begins(EntryKind::Pause, &format!("paused{until}{who}{why}")) }
}

/// Its version, its mode, and whatever else differs from the defaults.
fn describe_guard(policy: &Policy) -> String {
    let (set, default) = (serde_json::json!(policy), serde_json::json!(Policy::default()));
    let settings = set.as_object().into_iter().flatten();
    let changed = settings.filter(|(name, value)| *name != "mode" && default[name] != **value);
    let changed: String = changed.map(|(name, value)| format!(", {name} {value}")).collect();
    format!("guard {} runs in mode {}{changed}", env!("CARGO_PKG_VERSION"), policy.mode.as_str())
}
