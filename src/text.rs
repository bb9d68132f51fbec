//! Keeps text from outside harmless in a URL, a message or a terminal.

use std::{error::Error, time::Duration};

/// Whether this can be an object's name, and so is safe as a segment of a URL.
pub fn is_dns_subdomain(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.split('.').all(|part| {
            part.starts_with(alphanumeric)
                && part.ends_with(alphanumeric)
                && part.chars().all(|c| alphanumeric(c) || c == '-')
        })
}

/// At most `limit` characters on one line, with none that a terminal would act on.
pub fn printable(text: &str, limit: usize) -> String {
    if is_plain(text, limit) {
        return text.to_owned();
    }
    let is_bidi_control = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        c if c.is_whitespace() => ' ',
        c if c.is_control() || is_bidi_control(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.trim().chars().take(limit).map(shown).collect()
}

/// The same, with no copy in the usual case.
pub fn into_printable(text: String, limit: usize) -> String {
    if is_plain(&text, limit) { text } else { printable(&text, limit) }
}

fn is_plain(text: &str, limit: usize) -> bool {
    text.len() <= limit && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Without the lines after it, where a YAML error quotes its input. That may hold a token.
pub fn first_line(error: &dyn Error) -> String {
    printable(error.to_string().lines().next().unwrap_or_default(), 500)
}

/// The innermost cause, which for a failed request is the one that says what to mend.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source()).last();
    printable(&root.unwrap_or(error).to_string(), 500)
}

/// An age in kubectl's manner.
pub fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_a_url() {
        assert!(is_dns_subdomain("ip-192-0-2-1.ec2.internal"));
        for name in ["", "..", "a/b", "a?watch=1", "a%2f", "A", "-a", &"a".repeat(254)] {
            assert!(!is_dns_subdomain(name), "{name}");
        }
    }

    #[test]
    fn escapes_and_line_breaks_do_not_reach_the_terminal() {
        assert_eq!(printable("v1\x1b[2J\n\tx\u{202e}\u{9b}", 99), "v1\u{fffd}[2J  x\u{fffd}\u{fffd}");
        assert_eq!(printable("ééé", 2), "éé");
    }
}
