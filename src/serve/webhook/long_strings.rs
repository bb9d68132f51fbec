//! Takes the long strings out of a review before it is parsed.
//!
//! The parser copies a string that it keeps or must unescape, and quotes one of the wrong type in its error at up to six
//! times the size. Nothing that the guard judges by can be long in a valid object.

use std::ops::Range;

/// Each string of over `limit` bytes becomes `""`, and spaces fill the rest of its place.
pub fn empty(json: &mut [u8], limit: usize) {
    let mut from = 0;
    // An ordinary review is too short to hold one, and is not scanned.
    while json.len() > from + limit
        && let Some(Range { start, end }) = next_string(json, from)
    {
        if end - start > limit {
            if let Some(place) = json.get_mut(start..=end) {
                place.fill(b' ');
                place[0] = b'"';
            } else {
                // It never ends. No string may hold a NUL, so the parser gives up here.
                json[start] = 0;
            }
        }
        from = end + 1;
    }
}

/// What lies between the quotes, or between the opening one and the end.
fn next_string(json: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + json[from..].iter().position(|&byte| byte == b'"')? + 1;
    let mut escaped = false;
    let length = json[start..].iter().position(|&byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    Some(start..length.map_or(json.len(), |length| start + length))
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::json;

    use super::*;

    const LIMIT: usize = 6;

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn long_strings_are_emptied_and_all_else_reads_as_before(texts in prop::array::uniform3(r#"[a"\\é\n:,]{0,8}"#)) {
            let document = |[key, first, second]: &[String; 3]| json!({ key: [first, 1, { "a": second }] });
            let fits = |text: &String| json!(text).to_string().len() - 2 <= LIMIT;
            let mut bytes = document(&texts).to_string().into_bytes();
            empty(&mut bytes, LIMIT);
            let expected = document(&texts.map(|text| if fits(&text) { text } else { String::new() }));
            prop_assert_eq!(serde_json::from_slice::<serde_json::Value>(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn a_string_that_never_ends_is_still_an_error_and_is_not_read() {
        for text in [r#"""#, r#""\"#, r#""0123456789"#, r#""0123456789\""#] {
            let mut bytes = text.as_bytes().to_vec();
            empty(&mut bytes, LIMIT);
            assert!(serde_json::from_slice::<String>(&bytes).unwrap_err().column() <= 2, "{text}");
        }
    }
}
