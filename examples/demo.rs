//! `cargo demo`: a throwaway cluster, landfall in front of it, and a first deploy.

#[path = "../tests/harness/mod.rs"]
mod harness;

use std::io::Write;
use std::process::ExitCode;

use harness::cluster::Cluster;
use harness::server::Setup;

fn main() -> ExitCode {
    // The demo starts itself again as the server, so that it needs no second build.
    if std::env::args().len() > 1 {
        return landfall::run();
    }
    tokio::runtime::Runtime::new().expect("a runtime starts").block_on(async {
        tokio::select! {
            outcome = demo() => match outcome {
                Ok(never) => match never {},
                Err(error) => {
                    eprintln!("error: {error:#}");
                    ExitCode::FAILURE
                }
            },
            _ = tokio::signal::ctrl_c() => {
                println!("\nThe cluster and its data are gone.");
                ExitCode::SUCCESS
            }
        }
    })
}

async fn demo() -> anyhow::Result<std::convert::Infallible> {
    println!("Starting a Kubernetes control plane with one simulated node...");
    let cluster = Cluster::start().await;
    let server = Setup::new(&std::env::current_exe()?, &cluster.kubeconfig, "").start().await;
    let (url, http) = (&server.url, harness::https::client());

    println!("\nDeploying examples/shop.yaml:\n");
    let submit =
        http.post(format!("{url}/v1/jobs?namespace=shop&create_namespace=true&release=shop"));
    let job: serde_json::Value =
        submit.body(include_str!("shop.yaml")).send().await?.error_for_status()?.json().await?;
    let id = job["id"].as_str().unwrap_or_default();
    let mut log = http.get(format!("{url}/v1/jobs/{id}/log")).send().await?;
    while let Some(lines) = log.chunk().await? {
        std::io::stdout().write_all(&lines)?;
    }
    http.get(format!("{url}/v1/jobs/{id}/result")).send().await?.error_for_status()?;

    println!(
        r#"
landfall is at {url} (the API is described at {url}/docs). In another terminal, try:

  # What did that deploy change?
  curl {url}/v1/jobs/{id}/diff

  # Roll out a new image, and wait for the result.
  sed s/nginx:1.29/nginx:1.30/ examples/shop.yaml | curl --fail-with-body --data-binary @- \
    "{url}/v1/jobs?namespace=shop&release=shop&wait=1m"

  # Break it (here, an image named `missing` or `crash` does so), and watch it roll back.
  job=$(sed s/nginx:1.29/crash:2.0/ examples/shop.yaml | curl -s --data-binary @- \
    "{url}/v1/jobs?namespace=shop&release=shop&fail_fast=3s&rollback_on_failure=true" | jq -r .id)
  curl -N {url}/v1/jobs/$job/log

  # Look at the cluster itself.
  {kubectl} --kubeconfig {kubeconfig} -n shop get pods

Ctrl-C stops everything and deletes it."#,
        kubectl = harness::tools::folder().join("kubectl").display(),
        kubeconfig = cluster.kubeconfig.display(),
    );
    std::future::pending().await
}
