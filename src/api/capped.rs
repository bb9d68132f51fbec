//! Lists and maps that stop growing: parsed, a small JSON item can take many times its own size.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};

pub const MAX_ITEMS: usize = 4096;

/// The first `MAX_ITEMS` of a list.
#[derive(Clone, Debug)]
pub struct List<T> {
    pub items: Vec<T>,
    pub cut_short: bool,
}

/// The first `MAX_ITEMS` of a map of strings.
#[derive(Clone, Debug, Default)]
pub struct Labels(pub List<(String, String)>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), cut_short: false }
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.items.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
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
        while self.0.items.len() < MAX_ITEMS {
            let Some(entry) = map.next_entry()? else { return Ok(self) };
            self.0.items.push(entry);
        }
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {
            self.0.cut_short = true;
        }
        Ok(self)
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
