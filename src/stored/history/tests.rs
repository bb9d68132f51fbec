use serde_json::json;

use super::*;

fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn change(at: i64, kind: EntryKind, message: &str) -> Entry {
    Entry { time: minute(at), kind, message: message.into(), ..Entry::default() }
}

fn spell(first: i64, last: i64, pool: &str, count: usize) -> Entry {
    let (pool, last) = (Some(pool.to_owned()), Some(minute(last)));
    let mut spell = Entry { pool, last, count: Some(count), ..change(first, EntryKind::Refused, "") };
    spell.describe_spell();
    spell
}

fn add(history: &mut History, entries: impl IntoIterator<Item = Entry>) {
    let (spells, changes) = entries.into_iter().partition(|entry| entry.kind.is_spell());
    history.add(&Additions { changes, spells, ..Additions::default() }, minute(0));
}

fn messages(history: &History) -> Vec<&str> {
    history.entries.iter().map(|entry| entry.message.as_str()).collect()
}

fn stored(json: &str) -> Result<History, Unreadable> {
    History::read(&serde_json::from_value(json!({ "data": { KEY: json } })).unwrap())
}

#[test]
fn what_two_replicas_saw_a_moment_apart_is_recorded_once() {
    let mut history = History::default();
    let end = |at| Entry { ends: true, ..change(at, EntryKind::Blindness, "sees") };
    for offset in [1, 0, 2, 1] {
        add(&mut history, [end(offset), change(10 + offset, EntryKind::Blindness, "blind"), end(20 + offset)]);
    }
    assert_eq!(messages(&history), ["blind", "sees"]);
}

#[test]
fn a_spell_takes_the_larger_count_and_ends_after_ten_quiet_minutes() {
    let mut history = History::default();
    add(&mut history, [spell(1, 5, "a", 1000), spell(0, 3, "a", 900), spell(15, 16, "a", 2), spell(27, 27, "a", 1)]);
    assert_eq!(
        messages(&history),
        ["at least 1000 machines refused in pool a", "at least 1 machine refused in pool a"]
    );
    assert_eq!((history.entries[0].time, history.entries[0].last), (minute(0), Some(minute(16))));

    let of = |name: &str| Entry { machines: vec![name.into()], ..spell(50, 50, "b", 1) };
    add(&mut history, [of("through-one"), of("through-the-other")]);
    assert_eq!(history.entries[2].count, Some(2));
}

#[test]
fn spells_never_push_out_other_kinds_and_the_longest_text_fits() {
    for (text, expected) in [("a".to_owned(), Some(500)), ("\u{1f4a5}\"".repeat(31), None)] {
        let mut history = History::default();
        add(&mut history, (0..600).map(|n| change(n, EntryKind::Pause, &format!("{n}{}", text.repeat(6)))));
        let changes = history.entries.clone();
        let long = |n| Entry { machines: vec![text.repeat(4); 5], ..spell(n, n, &format!("{n}{text}"), 1) };
        let pool = |n| RememberedPool { name: format!("{n}{text}{text}"), ..RememberedPool::default() };
        let (spells, pools) = ((600..3000).map(long).collect(), (0..3000).map(pool).collect());
        history.add(&Additions { spells, pools, ..Additions::default() }, minute(0));
        assert!(history.entries.starts_with(&changes) && history.entries.last() == Some(&long(2999)));
        assert!(expected.is_none_or(|entries| history.entries.len() == entries) && history.pools.len() == 100);
        assert!(json!(history).to_string().len() < 256 << 10);
    }
}

#[test]
fn an_empty_pool_is_remembered_for_thirty_days_and_ahead_of_those_that_have_nodes() {
    let pool = |name: String, seen| RememberedPool { name, last_seen: minute(seen), ..RememberedPool::default() };
    let mut history = History { pools: vec![pool("empty".into(), 0)], ..History::default() };
    for (day, remembered) in [(30, true), (31, false)] {
        let pools: Vec<_> = (0..200).map(|n| pool(n.to_string(), day * 1440)).collect();
        let present = pools.iter().map(|pool| pool.name.clone()).collect();
        history.add(&Additions { pools, present, ..Additions::default() }, minute(day * 1440));
        assert_eq!(history.pools.iter().any(|pool| pool.name == "empty"), remembered);
    }
}

#[test]
fn what_a_later_release_added_is_kept_and_what_cannot_be_read_is_named() {
    let later = json!({ "format": 1, "more": 1, "pools": [], "entries": [
        { "time": "2026-01-01T00:00:00Z", "kind": "new", "message": "m", "detail": [1] },
    ] });
    assert_eq!(json!(stored(&later.to_string()).unwrap()), later);
    assert_eq!(stored(r#"{"format": 2, "entries": 7}"#), Err(Unreadable::Format(2)));
    assert!(matches!(stored("{"), Err(Unreadable::Damaged(_))));
}

#[test]
fn only_an_apiserver_that_takes_an_older_minor_is_a_rollback() {
    // An empty address stands for the whole cluster.
    let rollback = |steps: &[(&str, &[u16])]| {
        let entry = |(address, minors): &(&str, &[u16])| Entry {
            address: Some(address.to_string()),
            minors: minors.iter().copied().map(Minor::v1).collect(),
            ..change(0, if address.is_empty() { EntryKind::Window } else { EntryKind::Apiserver }, "")
        };
        let history = History { entries: steps.iter().map(entry).collect(), ..History::default() };
        history.rollback().map(|rollback| (rollback.from.minor, rollback.to.minor))
    };
    let level: &[(&str, &[u16])] = &[("a", &[34]), ("b", &[34]), ("", &[34])];
    let then = |more: &[(&str, &[u16])]| rollback(&[level, more].concat());
    assert_eq!(rollback(&[("a", &[34]), ("b", &[33]), ("", &[33, 34])]), None, "installed in mid upgrade");
    assert_eq!(then(&[("a", &[33])]), Some((34, 33)));
    assert_eq!(then(&[("new", &[33])]), Some((34, 33)));
    assert_eq!(then(&[("a", &[35]), ("a", &[34])]), Some((35, 34)));
    assert_eq!(then(&[("a", &[33]), ("a", &[34])]), None);
    assert_eq!(then(&[("a", &[35]), ("a", &[34, 35]), ("a", &[35])]), None, "an old one was seen once more");
    assert_eq!(then(&[("a", &[35]), ("a", &[34, 35])]), None, "in mid upgrade behind a balancer");
    assert_eq!(then(&[("a", &[33]), ("a", &[33, 34])]), Some((34, 33)));
    assert_eq!(then(&[("a", &[34, 35]), ("a", &[34])]), Some((35, 34)), "an upgrade was given up");
    assert_eq!(then(&[("a", &[35]), ("b", &[]), ("", &[35]), ("b", &[34])]), None, "back from a long reboot");
}
