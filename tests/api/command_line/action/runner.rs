//! Runs the steps of `action.yml`, as GitHub's runner would.

use std::collections::HashMap;

use landfall_core::manifest::plain_value;

use super::github::{GitHub, REQUEST_TOKEN, WORKFLOW_TOKEN};
use crate::harness::process::Folder;
use crate::shell::shell;
use crate::world::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(file: &str) -> Value {
    plain_value(&std::fs::read(format!("{ROOT}/{file}")).unwrap()).unwrap()
}

/// Fills in each `${{ name }}`.
fn expand(template: &str, context: &Value) -> String {
    let mut pieces = template.split("${{ ");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |done, piece| {
        let (name, rest) = piece.split_once(" }}").unwrap();
        done + context[name].as_str().unwrap_or_else(|| panic!("{name} is not known")) + rest
    })
}

/// The inputs of the example's step for an event, moved to the test's namespace.
pub fn example(event: &str, commit: &str) -> Value {
    let workflow = read("examples/github-actions.yml");
    let mut steps = items(&workflow["jobs"]["landfall"]["steps"]).iter();
    let step = steps.find(|step| step["if"] == format!("github.event_name == '{event}'")).unwrap();
    let name = if event == "push" { "github.sha" } else { "github.event.pull_request.head.sha" };
    let arguments = expand(text(&step["with"]["arguments"]), &json!({name: commit}));
    step["with"].clone().with("arguments", arguments.replace("namespace=shop", "namespace=NS"))
}

pub struct Runner<'a> {
    world: &'a World,
    context: Value,
    variables: HashMap<&'a str, String>,
}

pub struct Outcome {
    has_passed: bool,
    pub log: String,
    pub outputs: String,
    pub summary: String,
}

impl<'a> Runner<'a> {
    pub fn new(world: &'a World, github: &GitHub, event: &str) -> Self {
        let context = json!({
            "github.workflow": "deploy",
            "github.job": "landfall",
            "github.action": "__example_landfall",
            "github.action_repository": "example/landfall",
            "github.token": WORKFLOW_TOKEN,
            "github.event.pull_request.number": if event == "push" { "" } else { "7" },
            "strategy.job-index": "0",
        });
        let variables = [
            ("ACTIONS_ID_TOKEN_REQUEST_URL", &*format!("{}/token?event={event}", github.url)),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", REQUEST_TOKEN),
            ("GITHUB_ACTION_PATH", ROOT),
            ("GITHUB_API_URL", &github.url),
            ("GITHUB_SERVER_URL", &github.url),
            ("GITHUB_REPOSITORY", "example/shop"),
            ("GITHUB_RUN_ID", "1"),
            ("RUNNER_OS", "Linux"),
            ("RUNNER_ARCH", "X64"),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        Self { world, context, variables: variables.into() }
    }

    pub fn with(mut self, variable: &'a str, value: &str) -> Self {
        self.variables.insert(variable, value.to_owned());
        self
    }

    pub async fn run(&self, inputs: Value) -> Outcome {
        let (action, temporary) = (read("action.yml"), Folder::new());
        let context = self.context_with(&action["inputs"], &inputs);
        let files = ["GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
        let files = files.map(|name| (name, temporary.write(name, "")));
        let written = |name: &str| std::fs::read_to_string(temporary.join(name)).unwrap();
        let (mut log, mut has_passed) = (String::new(), true);
        for step in items(&action["runs"]["steps"]) {
            let script = text(&step["run"]);
            assert!(!script.contains("${{"), "an input may reach the shell only as a variable");
            let added = written("GITHUB_PATH").replace('\n', ":");
            let mut shell = shell(self.world, &format!("PATH=$ADDED$PATH; exec 2>&1; {script}"));
            shell.env("ADDED", added).env("RUNNER_TEMP", temporary.join(""));
            shell.env_remove("LANDFALL_URL").envs(&self.variables).envs(files.clone());
            for (name, value) in step["env"].as_object().unwrap() {
                shell.env(name, expand(text(value), &context));
            }
            let output = tokio::process::Command::from(shell).output().await.unwrap();
            log += &String::from_utf8_lossy(&output.stdout);
            has_passed = output.status.success();
            if !has_passed {
                break;
            }
        }
        let (outputs, summary) = (written("GITHUB_OUTPUT"), written("GITHUB_STEP_SUMMARY"));
        Outcome { has_passed, log, outputs, summary }
    }

    fn context_with(&self, declared: &Value, given: &Value) -> Value {
        let (declared, mut context) = (declared.as_object().unwrap(), self.context.clone());
        assert!(given.as_object().unwrap().keys().all(|name| declared.contains_key(name)));
        for (name, input) in declared {
            context[format!("inputs.{name}")] = match given[name].as_str() {
                Some(value) => value.in_namespace(&self.world.ns).into(),
                None => expand(text(&input["default"]), &self.context).into(),
            };
        }
        context
    }
}

impl Outcome {
    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(self.has_passed, "{}", self.log);
        self
    }

    #[track_caller]
    pub fn failed(self, words: &str) {
        assert!(!self.has_passed, "{}", self.log);
        assert_has(&self.log, words);
    }
}
