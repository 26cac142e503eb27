//! Commands as a person would type them.

use std::process::Command;

use crate::harness::tools;
use crate::world::*;

/// A shell in the test's folder, in which `landfall` is the client of the test's server.
/// `helm` and `kubectl` reach its cluster, and `$CASES` is the folder of the cases.
pub fn shell(w: &World, script: &str) -> Command {
    let folders =
        [std::path::Path::new(PROGRAM).parent().unwrap().to_owned(), tools::folder().to_owned()];
    let path = std::env::join_paths(
        folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script.in_namespace(&w.ns)])
        .current_dir(w.files.join(""))
        .env("PATH", path)
        .env("LANDFALL_URL", &w.url)
        .env("KUBECONFIG", &w.cluster.kubeconfig)
        .env("KUBECACHEDIR", w.cluster.cache())
        .env("CASES", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases"))
        .env_remove("LANDFALL_TOKEN");
    shell
}

/// Asserts the exit code, and returns standard output and standard error.
pub async fn exits(w: &World, code: i32, script: &str) -> (String, String) {
    let output = tokio::process::Command::from(shell(w, script)).output().await.unwrap();
    let (stdout, stderr) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(code), "{script}\n{stdout}\n{stderr}");
    (stdout, stderr)
}
