//! Lists a program's interface as one fact a line, so that two versions can be compared as sets.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Every table of the configuration, as the lines that open it.
const TABLES: [&str; 13] = [
    "",
    "[clusters.a]",
    "[callers.a]",
    "[callers.a.oidc]",
    "[callers.a.impersonate]",
    "[hooks.a]",
    "[callbacks.a]",
    "[[health]]",
    "[jobs]",
    "[limits]",
    "[render]",
    "[cors]",
    "[tls]",
];

pub fn facts(program: &Path) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    let specification = serde_json::from_str(&output(program, &["openapi"])).unwrap();
    add_openapi(&mut facts, "openapi", &specification);
    add_command(&mut facts, program, &[]);
    TABLES.iter().for_each(|table| add_keys(&mut facts, program, table));
    facts
}

fn output(program: &Path, arguments: &[&str]) -> String {
    let output = Command::new(program).env_clear().args(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Every value of the specification with its path, but for prose and examples.
fn add_openapi(facts: &mut BTreeSet<String>, path: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            facts.insert(path.to_owned());
            for (name, member) in members {
                let is_prose = ["description", "summary", "example", "examples", "info"]
                    .contains(&name.as_str());
                if !is_prose || path.ends_with(" properties") {
                    add_openapi(facts, &format!("{path} {name}"), member);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                let name = item["name"].as_str().map(|name| format!(" {name}"));
                add_openapi(facts, &format!("{path}{}", name.unwrap_or_default()), item);
            }
        }
        scalar => _ = facts.insert(format!("{path} = {scalar}")),
    }
}

/// A command's flags and variables, and those of its subcommands.
fn add_command(facts: &mut BTreeSet<String>, program: &Path, command: &[&str]) {
    let help = output(program, &[command, &["--help"]].concat());
    let name = [&["landfall"], command].concat().join(" ");
    for line in help.lines().map(str::trim) {
        let flags = line.split([' ', ',', '[']).filter(|word| !word.is_empty());
        let flags = flags.take_while(|word| word.starts_with('-') && word.len() > 1);
        facts.extend(flags.map(|flag| format!("{name} {flag}")));
        if let Some((_, variable)) = line.split_once("[env: ") {
            facts.insert(format!("{name} ${}", variable.split(['=', ']']).next().unwrap()));
        }
    }
    let subcommands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for line in subcommands.take_while(|line| !line.is_empty()) {
        let subcommand = line.split_whitespace().next().unwrap();
        if subcommand != "help" {
            add_command(facts, program, &[command, &[subcommand]].concat());
        }
    }
}

/// The error about an unknown key lists the known ones.
fn add_keys(facts: &mut BTreeSet<String>, program: &Path, table: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{table}\nno_such_key = 1")).unwrap();
    let error = output(program, &["serve", "--config", file.path().to_str().unwrap()]);
    let (_, known) = error.split_once("`no_such_key`, expected").expect(&error);
    let keys = known.split('`').skip(1).step_by(2);
    facts.extend(keys.map(|key| format!("configuration {table}{key}")));
}
