//! Label selectors in kubectl's syntax. The Kubernetes crates match selectors but do not parse them.

use std::{fmt, str::FromStr};

use crate::text::is_dns_subdomain;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    /// `None` asks only for the key.
    values: Option<Vec<String>>,
    negated: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSelector {
    #[error("the selector is empty, which would select every node")]
    Empty,
    #[error("{0:?} is not a label key; terms look like pool=a, pool!=a, pool, !pool or pool in (a,b)")]
    Key(String),
    #[error("{0:?} is not a label value")]
    Value(String),
    #[error("{0:?} is not a set; write it like pool in (a,b) or pool notin (a,b)")]
    Set(String),
}

impl Selector {
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.terms.iter().all(|term| {
            let is_listed = |value: &str| term.values.as_ref().is_none_or(|values| values.iter().any(|v| v == value));
            label(&term.key).is_some_and(is_listed) != term.negated
        })
    }
}

impl FromStr for Selector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let text = text.trim();
        if text.is_empty() {
            return Err(BadSelector::Empty);
        }
        let mut in_set = false;
        let terms = text.split(|c: char| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        Ok(Self { text: text.to_owned(), terms: terms.map(term).collect::<Result<_, _>>()? })
    }
}

fn term(text: &str) -> Result<Term, BadSelector> {
    let text = text.trim();
    let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
        let not_a_set = || BadSelector::Set(text.to_owned());
        let set = set.strip_suffix(')').filter(|set| !set.trim().is_empty()).ok_or_else(not_a_set)?;
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace).ok_or_else(not_a_set)?;
        let negated = operator.eq_ignore_ascii_case("notin");
        if !negated && !operator.eq_ignore_ascii_case("in") {
            return Err(not_a_set());
        }
        (key, Some(set.split(',').collect()), negated)
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
    };
    let values = values.map(|values: Vec<&str>| values.into_iter().map(label_value).collect());
    Ok(Term { key: label_key(key)?, values: values.transpose()?, negated })
}

fn label_key(key: &str) -> Result<String, BadSelector> {
    let key = key.trim();
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    if valid { Ok(key.to_owned()) } else { Err(BadSelector::Key(key.to_owned())) }
}

fn label_value(value: &str) -> Result<String, BadSelector> {
    let value = value.trim();
    if value.is_empty() || is_label_name(value) {
        Ok(value.to_owned())
    } else {
        Err(BadSelector::Value(value.to_owned()))
    }
}

fn is_label_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(Selector);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let labels = [("pool", "a"), ("example.com/gpu", "")];
        for (text, expected) in [
            ("pool=a", true),
            (" pool == a \r\n", true),
            ("pool=A", false),
            ("pool!=a", false),
            ("zone!=a", true),
            ("example.com/gpu", true),
            ("example.com/gpu=", true),
            ("!pool", false),
            ("pool in (b, a), !zone", true),
            ("pool NotIn(a,b)", false),
            ("zone notin (a)", true),
            ("pool=a,zone", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            let label = |key: &str| labels.iter().find(|(k, _)| *k == key).map(|(_, value)| *value);
            assert_eq!(selector.matches(label), expected, "{text}");
        }
    }

    #[test]
    fn a_wrong_selector_is_refused_with_the_part_at_fault() {
        for (text, error) in [
            (" ", BadSelector::Empty),
            ("pool: a", BadSelector::Key("pool: a".into())),
            ("pool=a,", BadSelector::Key(String::new())),
            ("pool=a b", BadSelector::Value("a b".into())),
            ("pool===a", BadSelector::Value("=a".into())),
            ("pool in (a", BadSelector::Set("pool in (a".into())),
            ("pool in ()", BadSelector::Set("pool in ()".into())),
            ("pool among (a)", BadSelector::Set("pool among (a)".into())),
        ] {
            assert_eq!(text.parse::<Selector>(), Err(error), "{text}");
        }
    }
}
