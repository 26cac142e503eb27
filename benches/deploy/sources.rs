//! Large repositories, and many clusters.

use crate::bundles::{config_map, yaml};
use crate::report::{at_most, median};
use crate::repository::Repository;
use crate::rig::{Rig, seconds};

/// With an overlay of one ConfigMap in `app`, and `megabytes` that do not compress in other folders.
fn repository_of(megabytes: usize) -> Repository {
    let repository = Repository::new();
    repository.git("config core.compression 0");
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..megabytes * 20 {
        let mut bytes = vec![0; 50_000];
        random.fill(&mut bytes);
        repository.0.write(&format!("team{}/file{number}", number % 100), bytes);
    }
    repository.0.write("app/kustomization.yaml", "resources: [settings.yaml]");
    change(&repository, 0);
    repository.git("repack -adq");
    repository
}

fn change(repository: &Repository, version: u32) {
    repository.0.write("app/settings.yaml", yaml(&[config_map("settings", version)]));
    repository.commit();
}

pub async fn run(rig: &Rig) {
    let repository = repository_of(500);
    let landfall = rig.landfall(&repository.source()).await;
    let query = format!("namespace={}&release=app&source=git&path=app", rig.namespace().await);
    let first = seconds(landfall.run(&query, "")).await;
    let (mut changed, mut unchanged) = (Vec::new(), Vec::new());
    for version in 1..=5 {
        change(&repository, version);
        changed.push(seconds(landfall.run(&query, "")).await);
        unchanged.push(seconds(landfall.run(&query, "")).await);
    }
    println!("- An overlay in a 500 MB repository, the first time: {first:.2} s");
    at_most("From a new commit", median(changed), " s", 1.0);
    at_most("From the same commit", median(unchanged), " s", 0.1);
    at_most("The server's memory", landfall.peak_memory(), " MB", 100.0);

    let repository = repository_of(20);
    let kubeconfig = rig.cluster.kubeconfig.display();
    let clusters = String::from_iter(
        (0..200).map(|n| format!("[clusters.c{n}]\nkubeconfig = '{kubeconfig}'\n")),
    );
    let landfall = rig.landfall(&(repository.source() + &clusters)).await;
    let query =
        format!("namespace={}&action=diff&source=git&path=app&ring=*", rig.namespace().await);
    let took = seconds(landfall.run(&query, "")).await;
    let what = format!(
        "A diff from a 20 MB repository for 200 clusters takes {took:.1} s. The server's memory"
    );
    at_most(&what, landfall.peak_memory(), " MB", 512.0);
}
