//! What the periodic checks of releases read and store.

use landfall_core::job::ReleaseHealth::{Degraded, Healthy};

use crate::world::*;

async fn save(w: &World, name: &str, health: ReleaseHealth) {
    w.statuses().save(vec![checked(release(name), health, &[])]).await.unwrap();
}

/// Each as `name:announced`.
async fn due(w: &World, most: u32) -> Vec<String> {
    let due = w.statuses().due_releases("prod", HOUR, most).await.unwrap();
    due.iter().map(|(release, announced)| format!("{}:{announced}", release.name)).collect()
}

async fn stored(w: &World, names: &[&str]) -> Vec<String> {
    let releases = Vec::from_iter(names.iter().map(|name| release(name)));
    let found = w.statuses().of_releases(&releases).await.unwrap();
    let text = |id: &ReleaseId| Some(format!("{}:{}", id.name, found.get(id)?.health));
    releases.iter().filter_map(text).collect()
}

async fn the_checks_pass_to_the_next_replica_when_a_lease_ends(w: World) {
    for _ in 0..2 {
        assert!(w.statuses().claim_checks().await.unwrap());
    }
    let w = w.crash().await.open().await;
    assert!(w.statuses().claim_checks().await.unwrap());
}

async fn a_release_is_due_when_its_status_is_missing_old_or_of_an_earlier_revision(w: World) {
    w.succeed(deploy("empty"), Vec::new()).await;
    w.succeed(job(json!({"release": "web", "cluster": "test"})), vec![add("a")]).await;
    w.succeed(deploy("web"), vec![add("a")]).await;
    assert_eq!(due(&w, 9).await, ["web:"]);
    save(&w, "web", Healthy).await;
    assert!(due(&w, 9).await.is_empty());

    w.age_by_hours(2).await;
    w.succeed(deploy("db"), vec![add("b")]).await;
    assert_eq!(due(&w, 9).await, ["db:", "web:healthy"]);
    assert_eq!(due(&w, 1).await, ["db:"]);
    save(&w, "db", Healthy).await;
    save(&w, "web", Degraded).await;

    let next = w.start(&w.begin(deploy("web")).await).await;
    assert!(due(&w, 9).await.is_empty());
    w.finish(&next, Succeeded).await;
    assert_eq!(due(&w, 9).await, ["web:degraded"]);
}

async fn a_status_that_was_asked_for_is_kept_and_puts_off_no_periodic_check(w: World) {
    w.succeed(deploy("web"), vec![add("a")]).await;
    let keep = async |name: &str, health| {
        let asked = checked(release(name), health, &[]);
        w.statuses().keep(&asked.release, &asked.summary).await.unwrap();
    };
    keep("web", Degraded).await;
    keep("unknown", Degraded).await;
    assert_eq!(stored(&w, &["web", "unknown"]).await, ["web:degraded"]);
    assert_eq!(due(&w, 9).await, ["web:"]);

    save(&w, "web", Healthy).await;
    w.age_by_hours(2).await;
    keep("web", Degraded).await;
    assert_eq!(stored(&w, &["web"]).await, ["web:degraded"]);
    assert_eq!(due(&w, 9).await, ["web:healthy"]);
}

async fn a_status_is_kept_only_for_a_release_with_objects_in_a_checked_cluster(w: World) {
    let names = ["a", "b", "c", "unknown"];
    for name in &names[..3] {
        w.succeed(deploy(name), vec![add(name)]).await;
    }
    let checks = names.map(|name| checked(release(name), Healthy, &["chat"]));
    w.statuses().save(checks.into()).await.unwrap();
    w.statuses().save(Vec::new()).await.unwrap();
    assert_eq!(stored(&w, &names).await, ["a:healthy", "b:healthy", "c:healthy"]);
    assert_eq!(w.lease_deliveries("chat").await.len(), 3);
    assert!(stored(&w, &[]).await.is_empty());

    w.succeed(delete("a"), vec![InventoryChange::DisownAll]).await;
    w.succeed(deploy("b"), vec![InventoryChange::Forget(key("b"))]).await;
    save(&w, "b", Degraded).await;
    save(&w, "c", Degraded).await;
    w.statuses().keep_only(&["test", "prod"]).await.unwrap();
    assert_eq!(stored(&w, &names).await, ["c:degraded"]);

    w.site.execute("UPDATE statuses SET document = '{'").await;
    assert!(stored(&w, &names).await.is_empty());
    w.statuses().keep_only(&[]).await.unwrap();
    assert_eq!(w.site.count("statuses").await, 0);
}

async fn statuses_are_counted_by_health_and_drift_with_the_age_of_the_oldest(w: World) {
    for (name, drifted) in [("a", false), ("b", false), ("c", true)] {
        w.succeed(deploy(name), vec![add(name)]).await;
        let mut check = checked(release(name), Healthy, &[]);
        check.summary.drifted = drifted;
        w.statuses().save(vec![check]).await.unwrap();
        w.age_by_hours(1).await;
    }
    let mut counts = w.statuses().count().await.unwrap();
    counts.sort_by_key(|count| count.drifted);
    let counts = counts.iter().map(|count| {
        (
            &*count.cluster,
            &*count.health,
            count.drifted,
            count.releases,
            count.oldest_seconds / 3600,
        )
    });
    assert_eq!(
        Vec::from_iter(counts),
        [("prod", "healthy", false, 2, 3), ("prod", "healthy", true, 1, 1)]
    );
}

on_both_databases![
    the_checks_pass_to_the_next_replica_when_a_lease_ends,
    a_release_is_due_when_its_status_is_missing_old_or_of_an_earlier_revision,
    a_status_that_was_asked_for_is_kept_and_puts_off_no_periodic_check,
    a_status_is_kept_only_for_a_release_with_objects_in_a_checked_cluster,
    statuses_are_counted_by_health_and_drift_with_the_age_of_the_oldest,
];
