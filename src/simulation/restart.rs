//! A roster that is stored and read back, at any point of any history, is never more lenient than one that ran on.

use std::{collections::BTreeSet, time::Instant};

use fastrand::Rng;
use jiff::Timestamp;

use super::{GRACE, SILENT_LIMIT, TICK, guard::read_back};
use crate::{
    policy::{
        apiservers::{Address, Origin, Roster, SettlingClock, Timing, window_of},
        fixtures::server,
        version::Minor,
    },
    stored::status::{FORMAT, Published},
};

const ADDRESSES: [&str; 4] = ["own", "a", "b", "c"];
const TIMING: Timing = Timing { grace: TICK.saturating_mul(GRACE), silent_limit: TICK.saturating_mul(SILENT_LIMIT) };

#[derive(Clone, Copy, Debug)]
enum Reply {
    Version(u16),
    Unauthorized,
    Silence,
}

/// For each address, whether it is listed, and what it says.
type Round = [(bool, Reply); 4];
type Restore = fn(&mut Roster, Vec<Address>, u32, Instant);

struct Replica(Roster, SettlingClock);

impl Replica {
    fn new(now: Instant) -> Self {
        let mut roster = Roster::new(TIMING);
        roster.add(ADDRESSES[0], Origin::Configured, now);
        Self(roster, SettlingClock::default())
    }

    /// The minors that count, and whether it would release.
    fn play(&mut self, round: &Round, now: Instant) -> (BTreeSet<Minor>, bool) {
        let Self(roster, sight) = self;
        let listed =
            ADDRESSES.iter().zip(round).filter(|(_, (listed, _))| *listed).map(|(address, _)| address.to_string());
        roster.set_listed(&listed.collect::<Vec<_>>(), now);
        // They come together, and what a 401 shows depends on the others.
        let mut replies: Vec<_> = ADDRESSES.iter().zip(round).collect();
        replies.sort_by_key(|(_, (_, reply))| matches!(reply, Reply::Unauthorized));
        for (address, (_, reply)) in replies {
            match reply {
                Reply::Version(minor) => roster.answered(address, &[server(*minor)], now),
                Reply::Unauthorized => roster.refused(address, String::new(), now),
                Reply::Silence => roster.failed(address, String::new(), now),
            }
        }
        roster.prune(now);
        let minors = Address::live(&Address::all(roster, now)).iter().map(|live| live.version.serves).collect();
        (minors, sight.view(roster, window_of(&Address::all(roster, now), None), now).is_settled())
    }
}

fn history(seed: u64, restore: Restore) -> Result<(), String> {
    let rng = &mut Rng::with_seed(seed);
    let mut now = Instant::now() + TICK * 1000;
    let mut round: Round =
        [(false, Reply::Version(33)), (true, Reply::Version(33)), (true, Reply::Version(34)), (false, Reply::Silence)];
    let (mut running, mut restarted) = (Replica::new(now), Replica::new(now));
    // Remembering an address for longer, it may hear an apiserver that the other cannot, and so rightly settle.
    let mut heard_more = false;
    for tick in 0..80 {
        now += TICK;
        let (listed, reply) = &mut round[rng.usize(..ADDRESSES.len())];
        match rng.u8(..12) {
            0 => *listed ^= true,
            1 => *reply = Reply::Version(rng.u16(33..=34)),
            2 => *reply = Reply::Unauthorized,
            3 => *reply = Reply::Silence,
            _ => {}
        }
        let ((minors, settled), (kept_minors, kept_settled)) = (running.play(&round, now), restarted.play(&round, now));
        let mut answering = Address::all(&restarted.0, now).into_iter().filter(Address::is_answering);
        heard_more |= answering.any(|address| !running.0.records().contains_key(&address.address));
        if !kept_minors.is_superset(&minors) || (kept_settled && !settled && !heard_more) {
            return Err(format!("seed {seed}, tick {tick}:\n{:?}\nagainst\n{:?}", restarted.0, running.0));
        }
        if rng.u8(..20) == 0 {
            let published =
                Published { format: FORMAT, apiservers: Address::all(&restarted.0, now), ..Published::default() };
            // Nothing changes while it is down, since it could not know of that. A view that is older than the silent
            // limit is distrusted on purpose.
            let down = rng.u32(..SILENT_LIMIT);
            for _ in 0..down {
                now += TICK;
                running.play(&round, now);
            }
            let stored = read_back(&published, Timestamp::UNIX_EPOCH + TICK * down);
            (restarted, heard_more) = (Replica::new(now), false);
            restore(&mut restarted.0, stored.published.unwrap().apiservers, down, now);
        }
    }
    Ok(())
}

fn first_violation(restore: Restore) -> Option<String> {
    (0..1500).find_map(|seed| history(seed, restore).err())
}

#[test]
fn a_restart_forgets_nothing() {
    let found = first_violation(|roster, stored, age, now| roster.restore(&stored, TICK * age, now));
    assert!(found.is_none(), "{}", found.unwrap());
}

#[test]
fn the_property_fails_without_the_last_sign_of_life_or_if_a_first_answer_overrides_what_was_stored() {
    let without_sign: Restore = |roster, mut stored, age, now| {
        stored.iter_mut().for_each(|address| address.seconds_since_sign_of_life = None);
        roster.restore(&stored, TICK * age, now);
    };
    assert!(first_violation(without_sign).is_some());
    assert!(
        first_violation(|roster, stored, age, now| {
            *roster = Roster::for_command(TIMING);
            roster.add(ADDRESSES[0], Origin::Configured, now);
            roster.recall(&stored, TICK * age, now);
        })
        .is_some()
    );
}
