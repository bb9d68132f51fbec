//! Checks that imports point down the list in lib.rs.

use std::{fs, path::Path};

const LAYERS: [&str; 8] = ["cli", "serve", "feed", "index", "stored", "api", "policy", "text"];

/// The words that follow `crate::` in each file, up to the end of the statement.
fn imports(path: &Path, found: &mut Vec<(String, String)>) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| imports(&entry.unwrap().path(), found));
    }
    let source = fs::read_to_string(path).unwrap();
    for rest in source.split("\nmod tests {").next().unwrap().split("crate::").skip(1) {
        let statement = rest.split([';', '(']).next().unwrap();
        let words = statement.split(|c: char| !c.is_alphanumeric() && c != '_');
        found.extend(words.map(|word| (path.display().to_string(), word.to_owned())));
    }
}

#[test]
fn imports_point_down_and_the_webhook_and_the_controller_do_not_know_each_other() {
    let downwards = (1..LAYERS.len() - 1).map(|layer| (LAYERS[layer], &LAYERS[..layer]));
    let sideways = [("serve/webhook", &["controller"][..]), ("serve/controller", &["webhook"])];
    for (module, forbidden) in downwards.chain(sideways) {
        let mut found = Vec::new();
        imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module), &mut found);
        assert!(!found.is_empty(), "{module} was not read");
        found.retain(|(_, word)| forbidden.contains(&word.as_str()));
        assert_eq!(found, []);
    }
}
