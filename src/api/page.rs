//! Reads a page of a list while it arrives, so that parsing overlaps with the apiserver's encoding and the
//! page is never in memory whole. serde_json can stream only a sequence of documents, so this finds where they start.
//!
//! Plain pages cannot do both: large ones take several times the memory, and small ones a longer list.

use kube::core::ListMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Deserializer, Result};

const ITEMS_KEY: &[u8] = b"\"items\"";
/// An item that is cut off is parsed again, so it pays to gather several first.
const BATCH: usize = 256 << 10;

#[derive(Default)]
pub struct PageReader {
    /// The page with its items left out.
    envelope: Vec<u8>,
    unread: Vec<u8>,
    /// How much of `unread` the last pass had to leave.
    left_over: usize,
    place: Place,
}

/// In relation to the items.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Before,
    Among,
    After,
}

#[derive(Deserialize)]
pub struct Envelope {
    pub metadata: ListMeta,
}

impl PageReader {
    pub fn feed<T: DeserializeOwned>(&mut self, part: &[u8], take: impl FnMut(T)) -> Result<()> {
        self.unread.extend_from_slice(part);
        // Doubling keeps the time linear however large one item is.
        if self.unread.len() >= BATCH.max(self.left_over * 2) { self.read(take) } else { Ok(()) }
    }

    /// Fails if the page was cut short.
    pub fn finish<T: DeserializeOwned>(mut self, take: impl FnMut(T)) -> Result<ListMeta> {
        self.read(take)?;
        self.envelope.append(&mut self.unread);
        serde_json::from_slice(&self.envelope).map(|envelope: Envelope| envelope.metadata)
    }

    fn read<T: DeserializeOwned>(&mut self, mut take: impl FnMut(T)) -> Result<()> {
        let mut rest = self.unread.as_slice();
        if self.place == Place::Before
            && let Some(items) = after_opening_bracket(rest)
        {
            self.envelope.extend_from_slice(&rest[..rest.len() - items.len()]);
            (rest, self.place) = (items, Place::Among);
        }
        while self.place == Place::Among {
            rest = rest.trim_ascii_start();
            rest = rest.strip_prefix(b",").unwrap_or(rest);
            if rest.starts_with(b"]") {
                self.place = Place::After;
                break;
            }
            // An item ends in a brace. Cut in a number, it would look malformed rather than unfinished.
            let end = rest.iter().rposition(|byte| *byte == b'}').map_or(0, |brace| brace + 1);
            let mut items = Deserializer::from_slice(&rest[..end]).into_iter();
            match items.next() {
                Some(Ok(item)) => take(item),
                Some(Err(error)) if !error.is_eof() => return Err(error),
                _ => break,
            }
            rest = &rest[items.byte_offset()..];
        }
        self.left_over = rest.len();
        self.unread.drain(..self.unread.len() - self.left_over);
        Ok(())
    }
}

/// Before its items, a list has only its kind and its metadata, and neither can hold the key.
fn after_opening_bracket(page: &[u8]) -> Option<&[u8]> {
    let key = page.windows(ITEMS_KEY.len()).position(|window| window == ITEMS_KEY)?;
    page[key + ITEMS_KEY.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"[")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Reads after each part, however small.
    fn read(parts: &[&[u8]]) -> Result<(Vec<Value>, Option<String>)> {
        let (mut reader, mut items) = (PageReader::default(), Vec::new());
        for part in parts {
            reader.feed(part, |item| items.push(item))?;
            reader.read(|item| items.push(item))?;
        }
        let metadata = reader.finish(|item| items.push(item))?;
        Ok((items, metadata.continue_))
    }

    #[test]
    fn a_page_reads_the_same_wherever_it_is_split_and_fails_wherever_it_is_cut() {
        let items =
            vec![json!({ "items": [-1.5e-9, true, null], "text": "],\"é\u{1}" }), json!({}), json!({ "n": 12345 })];
        let as_served = format!(r#"{{"kind":"List","metadata":{{"continue":"c"}},"items":{}}}"#, json!(items));
        let reordered =
            serde_json::to_string_pretty(&json!({ "items": items, "metadata": { "continue": "c" } })).unwrap();
        for page in [as_served, reordered] {
            for position in 0..page.len() {
                let (first, second) = page.as_bytes().split_at(position);
                assert_eq!(read(&[first, second]).unwrap(), (items.clone(), Some("c".into())), "split at {position}");
                assert!(read(&[first]).is_err(), "cut at {position}");
            }
        }
    }

    #[test]
    fn a_split_in_a_number_that_is_being_skipped_is_no_error() {
        let unread = br#"{"metadata":{},"items":[{"a":{},"priority":-"#.into();
        let mut reader = PageReader { unread, ..PageReader::default() };
        reader.read(|_: serde::de::IgnoredAny| unreachable!()).unwrap();
    }

    #[test]
    fn an_empty_list_may_be_null() {
        for page in [r#"{"metadata":{},"items":[]}"#, r#"{"metadata":{},"items":null}"#] {
            assert_eq!(read(&[page.as_bytes()]).unwrap(), (vec![], None));
        }
    }
}
