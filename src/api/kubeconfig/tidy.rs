//! Brings a kubeconfig into the form that kube reads. To Go, a null or an empty string is a value that is not set.

use std::{fs, path::Path};

use kube::config::Kubeconfig;
use serde_json::Value;

use crate::text::first_line;

const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const NAMED_LISTS: [&str; 4] = ["clusters", "contexts", "extensions", "users"];

/// What `merged` has already takes precedence.
pub fn merge_file(mut merged: Kubeconfig, path: &Path) -> Result<Kubeconfig, String> {
    let contents = fs::read(path).map_err(|error| error.to_string())?;
    for document in serde_saphyr::read::<_, Value>(&mut contents.as_slice()) {
        let mut document = document.map_err(|error| format!("it is not valid YAML: {}", first_line(&error)))?;
        tidy(&mut document, path.parent().unwrap_or(path));
        // A position in the tidied text would mislead.
        let next = Kubeconfig::from_yaml(&document.to_string()).and_then(|next| merged.merge(next));
        merged = next.map_err(|error| without_position(&first_line(&error)))?;
    }
    Ok(merged)
}

fn tidy(value: &mut Value, directory: &Path) {
    if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| tidy(item, directory));
    }
    let Value::Object(fields) = value else { return };
    // A plugin's variable may be set to nothing, and an extension is not ours to read.
    fields.retain(|key, value| key == "extension" || !(value.is_null() || (value == "" && key != "value")));
    for (key, value) in fields.iter_mut().filter(|(key, _)| *key != "extension") {
        tidy(value, directory);
        match value {
            Value::String(text) if key.ends_with("-data") => text.retain(|c| !c.is_ascii_whitespace()),
            Value::String(text) if PATHS.contains(&key.as_str()) || (key == "command" && text.contains('/')) => {
                *text = directory.join(&*text).to_string_lossy().into_owned();
            }
            Value::Array(list) if NAMED_LISTS.contains(&key.as_str()) => {
                list.iter_mut().for_each(|e| require(e, "name"))
            }
            context if key == "context" => require(context, "cluster"),
            _ => {}
        }
    }
}

/// kube needs some fields even when they are empty.
fn require(object: &mut Value, field: &str) {
    if let Value::Object(fields) = object {
        fields.entry(field).or_insert("".into());
    }
}

fn without_position(message: &str) -> String {
    let after = message.split_once(" column ").and_then(|(_, rest)| rest.split_once(": "));
    format!("it is not a kubeconfig: {}", after.map_or(message, |(_, cause)| cause))
}
