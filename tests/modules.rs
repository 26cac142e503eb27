//! Keeps the imports running one way, in the order that the architecture page gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// The modules in a folder by name, each with the code of all its files, less comments and tests.
fn modules(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            found.insert(name, modules(&path).into_values().collect());
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !["tests", "testing"].contains(&&*name)
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.insert(
                name,
                code.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"),
            );
        }
    }
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that follow `prefix`, alone or in braces.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => words(list.split('}').next().unwrap()).collect(),
        None => Vec::from_iter(words(rest).next()),
    };
    code.split(prefix).skip(1).flat_map(names).collect()
}

#[test]
fn a_module_imports_only_those_that_come_after_it_in_the_architecture_page() {
    let page = std::fs::read_to_string(path("docs/architecture.md")).unwrap();
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with("| Module |"))
        .skip(2)
        .take_while(|line| !line.is_empty());
    let order: Vec<&str> = rows.flat_map(|row| words(row.split('|').nth(1).unwrap())).collect();
    let mut modules = modules(&path("src"));
    modules.retain(|name, _| !["lib", "main"].contains(&&**name));
    assert_eq!(
        BTreeSet::from_iter(order.iter().copied()),
        modules.keys().map(String::as_str).collect()
    );

    for (position, name) in order.iter().enumerate() {
        for imported in names_after("crate::", &modules[*name]) {
            assert!(!order[..position].contains(&imported), "{name} imports {imported}");
        }
    }
}

#[test]
fn the_files_of_the_store_and_of_the_manifest_reader_import_each_other_in_no_circle() {
    for parent in ["store", "manifest"] {
        let mut files = modules(&path("src").join(parent));
        let root = files.remove("mod").unwrap();
        let exports = |file: &str| names_after(&format!("pub use {file}::"), &root);
        let imports = |code: &str, file: &str| {
            let names =
                [names_after("super::", code), names_after(&format!("crate::{parent}::"), code)];
            names.concat().iter().any(|name| *name == file || exports(file).contains(name))
        };
        // Taking away files that no other imports leaves only those in a circle, and what they import.
        while let Some(unused) = files
            .keys()
            .find(|file| !files.iter().any(|(other, code)| other != *file && imports(code, file)))
            .cloned()
        {
            files.remove(&unused);
        }
        assert!(files.is_empty(), "there is a circle among {:?} in {parent}", files.keys());
    }
}
