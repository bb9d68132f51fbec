//! Adds what one replica saw. Adding it twice, or adding what another replica has, changes nothing.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Entry, EntryKind, FORMAT, History, POOL_MEMORY, RememberedPool, SPELL_GAP};

const MAX_ENTRIES: usize = 500;
const MAX_ENTRY_BYTES: usize = 200 << 10;
/// The rest of the room is the spells', which so never push out another kind.
const MAX_CHANGES: usize = 400;
const MAX_CHANGE_BYTES: usize = 150 << 10;
const MAX_POOLS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Additions {
    /// Oldest first.
    pub changes: Vec<Entry>,
    pub spells: Vec<Entry>,
    pub pools: Vec<RememberedPool>,
    /// The names of the pools that have Nodes now.
    pub present: BTreeSet<String>,
}

impl History {
    pub fn add(&mut self, additions: &Additions, now: Timestamp) {
        self.format = FORMAT;
        additions.changes.iter().for_each(|change| self.add_change(change));
        additions.spells.iter().for_each(|spell| self.add_spell(spell));
        self.entries.sort_by_key(|entry| entry.time);
        self.drop_oldest(|entry| !entry.kind.is_spell(), MAX_CHANGES, MAX_CHANGE_BYTES);
        self.drop_oldest(|_| true, MAX_ENTRIES, MAX_ENTRY_BYTES);
        self.remember(additions, now);
    }

    /// Replicas see a change a moment apart, so the entries on both sides of it are compared.
    fn add_change(&mut self, change: &Entry) {
        let place = self.entries.partition_point(|entry| entry.time <= change.time);
        let is_of_its_subject = |entry: &&Entry| entry.kind == change.kind && entry.address == change.address;
        let before = self.entries[..place].iter().rfind(is_of_its_subject);
        let after = self.entries[place..].iter().find(is_of_its_subject);
        let says_the_same = |entry: &Entry| entry.message == change.message || (entry.ends && change.ends);
        let ends_nothing = change.ends && before.is_none();
        // A pause is known by its end time, and may be over before a replica with a slow watch hears of it.
        let is_known_pause = change.kind == EntryKind::Pause && !change.ends && self.entries.iter().any(says_the_same);
        if !ends_nothing && !is_known_pause && !before.into_iter().chain(after).any(says_the_same) {
            self.entries.insert(place, change.clone());
        }
    }

    fn add_spell(&mut self, spell: &Entry) {
        let follows = |a: &Entry, b: &Entry| is_older(b.last.unwrap_or(b.time), a.time, SPELL_GAP);
        let is_the_same = |entry: &&mut Entry| {
            entry.kind == spell.kind && entry.pool == spell.pool && !follows(spell, entry) && !follows(entry, spell)
        };
        let Some(known) = self.entries.iter_mut().rfind(is_the_same) else { return self.entries.push(spell.clone()) };
        known.time = known.time.min(spell.time);
        known.last = known.last.max(spell.last);
        known.add_to_spell(&spell.machines, &spell.minors);
        // A machine retries through both replicas, so their counts cannot be added up.
        known.count = known.count.max(spell.count).map(|count| count.max(known.machines.len()));
        known.describe_spell();
    }

    /// Until those that are `counted` fit. Spells go first.
    fn drop_oldest(&mut self, counted: impl Fn(&Entry) -> bool, most: usize, most_bytes: usize) {
        let size = |entry: &Entry| serde_json::to_string(entry).map_or(0, |json| json.len() + 1);
        let mut number = self.entries.iter().filter(|entry| counted(entry)).count();
        let mut bytes: usize = self.entries.iter().filter(|entry| counted(entry)).map(size).sum();
        for spells in [true, false] {
            self.entries.retain(|entry| {
                let goes = (number > most || bytes > most_bytes) && counted(entry) && entry.kind.is_spell() == spells;
                if goes {
                    number -= 1;
                    bytes -= size(entry);
                }
                !goes
            });
        }
    }

    /// Of too many, the empty pools stay: the others can be seen in the cluster, and are added again as they empty.
    fn remember(&mut self, Additions { pools, present, .. }: &Additions, now: Timestamp) {
        self.pools.extend_from_slice(pools);
        self.pools.retain(|pool| !is_older(pool.last_seen, now, POOL_MEMORY));
        self.pools.reverse();
        self.pools.sort_by(|a, b| (&a.name, b.last_seen).cmp(&(&b.name, a.last_seen)));
        self.pools.dedup_by(|a, b| a.name == b.name);
        self.pools.sort_by_key(|pool| (present.contains(&pool.name), Reverse(pool.last_seen)));
        self.pools.truncate(MAX_POOLS);
        self.pools.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

fn is_older(time: Timestamp, than: Timestamp, by: Duration) -> bool {
    time.checked_add(by).is_ok_and(|later| later < than)
}
