//! Lists and maps that stop growing: parsed, a small JSON item can take many times its own size.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

pub const MAX_ITEMS: usize = 4096;

/// The first `MAX_ITEMS` of a list.
#[derive(Clone, Debug)]
pub struct List<T> {
    pub items: Vec<T>,
    pub cut_short: bool,
}

/// The first `MAX_ITEMS` of a map of strings, in one buffer: two allocations a label were a tenth of a review's cost.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    text: String,
    /// Where each key starts, where its value does, and where that ends.
    bounds: Vec<[usize; 3]>,
    pub cut_short: bool,
}

/// Reads a string onto the end of another, and gives the new length.
struct Append<'a>(&'a mut String);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), cut_short: false }
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|&[key, value, end]| (&self.text[key..value], &self.text[value..end]))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<List<T>, A::Error> {
        while self.items.len() < MAX_ITEMS {
            let Some(item) = seq.next_element()? else { return Ok(self) };
            self.items.push(item);
        }
        while seq.next_element::<IgnoredAny>()?.is_some() {
            self.cut_short = true;
        }
        Ok(self)
    }
}

impl<'de> Visitor<'de> for Labels {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Labels, A::Error> {
        (self.text, self.bounds) = (String::with_capacity(1000), Vec::with_capacity(32));
        while self.bounds.len() < MAX_ITEMS {
            let key = self.text.len();
            let Some(value) = map.next_key_seed(Append(&mut self.text))? else { return Ok(self) };
            self.bounds.push([key, value, map.next_value_seed(Append(&mut self.text))?]);
        }
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {
            self.cut_short = true;
        }
        Ok(self)
    }
}

impl Visitor<'_> for Append<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<usize, E> {
        self.0.push_str(text);
        Ok(self.0.len())
    }
}

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}
