//! The stand-in's objects: resource versions, conflicts, field selectors and watches. It has no label selectors,
//! pages, defaults or validation.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Seen, event};

/// Every write, in order. A resource version is a position in it, counted from 1.
#[derive(Default)]
pub struct Store(watch::Sender<Vec<Write>>);

pub struct Write {
    path: String,
    kind: &'static str,
    object: Value,
}

impl Store {
    pub fn get(&self, path: &str) -> Option<Value> {
        let log = self.0.borrow();
        let last = log.iter().rfind(|write| write.path == path)?;
        (last.kind != "DELETED").then(|| last.object.clone())
    }

    pub fn put(&self, path: &str, object: Value) -> Value {
        self.write(path, if self.get(path).is_some() { "MODIFIED" } else { "ADDED" }, object)
    }

    pub fn remove(&self, path: &str) -> Option<Value> {
        self.get(path).map(|object| self.write(path, "DELETED", object))
    }

    pub fn version(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn go_back_to(&self, version: usize) {
        self.0.send_modify(|log| log.truncate(version));
    }

    fn write(&self, path: &str, kind: &'static str, mut object: Value) -> Value {
        self.0.send_modify(|log| {
            object["metadata"]["name"] = path.rsplit('/').next().into();
            object["metadata"]["resourceVersion"] = (log.len() + 1).to_string().into();
            log.push(Write { path: path.to_owned(), kind, object: object.clone() });
        });
        object
    }

    /// The body of the answer, or the status of a refusal.
    pub fn answer(&self, seen: &Seen) -> Result<Value, u16> {
        let (path, mut body) = (seen.path.as_str(), seen.body.clone());
        match seen.verb.as_str() {
            "GET" => self.get(path).ok_or(404),
            "DELETE" => self.remove(path).ok_or(404),
            "LIST" => {
                let log = self.0.borrow();
                let last: BTreeMap<_, _> = log.iter().map(|write| (&write.path, write)).collect();
                let items = last.values().filter(|write| write.kind != "DELETED" && write.is_selected(seen));
                let items: Vec<_> = items.map(|write| &write.object).collect();
                Ok(json!({ "metadata": { "resourceVersion": log.len().to_string() }, "items": items }))
            }
            "POST" => {
                let generated = format!("generated-{}", self.0.borrow().len());
                let path = format!("{path}/{}", body["metadata"]["name"].as_str().unwrap_or(&generated));
                if self.get(&path).is_some() { Err(409) } else { Ok(self.put(&path, body)) }
            }
            "APPLY" if self.get(path).is_none() => Ok(self.put(path, body)),
            verb => {
                let stored = self.get(path).ok_or(404_u16)?;
                if verb != "PUT" {
                    let patch = std::mem::replace(&mut body, stored.clone());
                    match serde_json::from_value::<json_patch::Patch>(patch.clone()) {
                        Ok(operations) => json_patch::patch(&mut body, &operations).map_err(|_| 422_u16)?,
                        Err(_) => json_patch::merge(&mut body, &patch),
                    }
                }
                let version = &body["metadata"]["resourceVersion"];
                let stale = !version.is_null() && *version != stored["metadata"]["resourceVersion"];
                if stale { Err(409) } else { Ok(self.put(path, body)) }
            }
        }
    }

    /// From the request's resource version, or else from now.
    pub fn events(&self, seen: Seen) -> impl Stream<Item = Vec<u8>> + use<> {
        let from = seen.query.get("resourceVersion").and_then(|version| version.parse().ok());
        let start = (self.0.subscribe(), from.unwrap_or(self.0.borrow().len()), seen);
        stream::unfold(start, |(mut log, next, seen)| async move {
            let line = {
                let write = &log.wait_for(|log| log.len() > next).await.ok()?[next];
                write.is_selected(&seen).then(|| event(write.kind, &write.object))
            };
            Some((stream::iter(line), (log, next + 1, seen)))
        })
        .flatten()
    }
}

impl Write {
    fn is_selected(&self, seen: &Seen) -> bool {
        let (own, asked) = (parts(&self.path), parts(&seen.path));
        let terms = seen.query.get("fieldSelector").into_iter().flat_map(|selector| selector.split(','));
        own.1.first() == asked.1.first()
            && asked.0.is_none_or(|namespace| own.0 == Some(namespace))
            && terms.filter_map(|term| term.split_once('=')).all(|(field, value)| {
                let found = field.trim_end_matches('!').split('.').fold(&self.object, |object, key| &object[key]);
                (found.as_str().unwrap_or_default() == value) != field.ends_with('!')
            })
    }
}

pub fn is_collection(path: &str) -> bool {
    parts(path).1.len() == 1
}

/// The namespace, and the segments from the resource on.
fn parts(path: &str) -> (Option<&str>, Vec<&str>) {
    let segments: Vec<&str> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    match segments.as_slice() {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(namespace), rest.to_vec()),
        _ => (None, segments),
    }
}
