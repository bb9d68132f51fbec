//! The rules. Plain types in, an enum out: no client, no runtime, and time is an argument.

/// Stores a type as the text that users type for it.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub mod apiservers;
pub mod components;
pub mod holds;
pub mod nodes;
pub mod settings;
pub mod version;

#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod properties;
