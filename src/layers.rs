//! Checks that imports point down the list in lib.rs.

use std::{fs, path::Path};

const LAYERS: [&str; 7] = ["cli", "serve", "feed", "index", "stored", "api", "policy"];

/// The words that follow `crate::` or `super::`, up to the end of the statement.
fn imported_words(source: &str) -> Vec<&str> {
    let outside_tests = source.split("\nmod tests {").next().unwrap();
    let paths = ["crate::", "super::"].into_iter().flat_map(|root| outside_tests.split(root).skip(1));
    let statements = paths.map(|rest| rest.split([';', '(']).next().unwrap());
    statements.flat_map(|statement| statement.split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
}

/// Each file under `path` that imports one of these modules.
fn offenders(path: &Path, forbidden: &[&str]) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| offenders(&entry.unwrap().path(), forbidden)).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let found = imported_words(&source).into_iter().filter(|word| forbidden.contains(word));
    found.map(|word| format!("{} imports {word}", path.display())).collect()
}

#[test]
fn imports_point_down_and_the_webhook_and_the_controller_do_not_know_each_other() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let downwards = (1..LAYERS.len()).map(|layer| (LAYERS[layer], &LAYERS[..layer]));
    let sideways = [("serve/webhook", &["controller"][..]), ("serve/controller", &["webhook"])];
    let helpers = [("text.rs", &LAYERS[..]), ("failure.rs", &LAYERS)];
    for (module, forbidden) in downwards.chain(sideways).chain(helpers) {
        assert_eq!(offenders(&source.join(module), forbidden), [""; 0]);
    }
}

#[test]
fn no_part_of_a_replica_imports_the_module_that_wires_them_together() {
    let parts = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/serve")).unwrap();
    for part in parts.map(Result::unwrap).filter(|part| part.file_name() != "mod.rs" && part.file_name() != "tests") {
        assert_eq!(offenders(&part.path(), &["guard"]), [""; 0]);
    }
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for source in ["use crate::{a::B, cli::C};", "use super::super::cli::C;", "fn f() { super::cli::g() }"] {
        assert!(imported_words(source).contains(&"cli"), "{source}");
    }
}
