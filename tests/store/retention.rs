//! Which old jobs stay, and which go.

use futures::{StreamExt, stream};

use crate::world::*;

async fn sweep_later(w: &World) -> usize {
    w.age_by_hours(2).await;
    w.retention().sweep(HOUR).await.unwrap()
}

async fn remaining(w: &World) -> Vec<JobId> {
    let jobs = w.jobs().list(&Filter::default(), EVERYWHERE, None, 999).await.unwrap();
    jobs.iter().rev().map(|job| job.parse().unwrap().id).collect()
}

async fn old_finished_jobs_go_with_their_rows_and_their_part_of_the_feed(w: World) {
    let unfinished = w.submit(deploy("web")).await;
    // More than one transaction deletes.
    for _ in 0..35 {
        let old = w.with_bundle(job(json!({"action": "diff", "label": ["a=b"]})), Vec::new());
        w.finish(&w.submit_new(old).await, Succeeded).await;
    }
    w.age_by_hours(2).await;
    let recent = w.finish(&w.submit(deploy("web")).await, Failed).await;

    assert_eq!(w.retention().sweep(HOUR).await.unwrap(), 35);
    assert_eq!(remaining(&w).await, ids([&unfinished, &recent]));
    assert_eq!((w.site.count("bundles").await, w.site.count("job_labels").await), (0, 0));
    assert_eq!(w.events().feed_positions().await.unwrap(), 71..=73);

    // The newest change stays, so that no position is used twice.
    assert_eq!(sweep_later(&w).await, 1);
    assert_eq!(w.events().feed_positions().await.unwrap(), 72..=73);
}

async fn a_release_keeps_its_last_revision_the_serving_one_and_a_rollback_target(w: World) {
    let mut jobs = Vec::new();
    for (content, state) in [
        ("a", Succeeded),
        ("b", Succeeded),
        ("c", Succeeded),
        ("c", Succeeded),
        ("d", Failed),
        ("e", Failed),
    ] {
        jobs.push(w.revision(deploy("web"), content, state).await);
    }
    assert_eq!(w.retention().sweep(HOUR).await.unwrap(), 0);
    assert_eq!(sweep_later(&w).await, 3);
    assert_eq!(remaining(&w).await, ids([&jobs[1], &jobs[3], &jobs[5]]));
}

async fn a_deleted_release_goes_unless_something_is_left_of_it(w: World) {
    let mut jobs = Vec::new();
    for (name, change) in [
        ("gone", InventoryChange::Forget(key("gone"))),
        ("spared", InventoryChange::DisownAll),
        ("partly", InventoryChange::Forget(key("other"))),
    ] {
        jobs.push(w.succeed(deploy(name), vec![add(name)]).await);
        jobs.push(w.succeed(delete(name), vec![change]).await);
    }
    assert_eq!(sweep_later(&w).await, 3);
    assert_eq!(remaining(&w).await, ids(&jobs[3..]));
    assert!(w.release("gone").await.is_none());
    assert_eq!(w.begin(deploy("gone")).await.revision, Some(1));
}

async fn a_sweep_goes_through_more_than_one_page_of_releases(w: World) {
    // A collation would put these in another order than their bytes do.
    let names =
        (0..70).flat_map(|number| ["a-z", "aa", "B"].map(|start| format!("{start}{number}")));
    let make = async |name: String| {
        let job = if name.ends_with('0') { deploy(&name) } else { delete(&name) };
        w.revision(job, "", Succeeded).await;
    };
    stream::iter(names).for_each_concurrent(32, make).await;

    assert_eq!(sweep_later(&w).await, 189);
    assert_eq!(w.site.count("releases").await, 21);
    assert_eq!(w.site.count("releases WHERE name LIKE '%0'").await, 21);
}

async fn children_stay_for_as_long_as_their_parent(w: World) {
    let (parent, [child]) = w.submit_family(["eu"]).await;
    w.finish(&child, Succeeded).await;
    assert_eq!(sweep_later(&w).await, 0);
    w.finish(&parent, Succeeded).await;
    assert_eq!(sweep_later(&w).await, 2);
}

async fn a_job_stays_while_its_callback_is_being_retried(w: World) {
    w.finish(&w.submit(job(json!({"callback": ["chat"]}))).await, Succeeded).await;
    let pending = only(w.lease_deliveries("chat").await);
    w.answer(pending.clone(), 500).await;
    assert_eq!(sweep_later(&w).await, 0);
    w.answer(pending, 200).await;
    assert_eq!(sweep_later(&w).await, 1);
    assert_eq!(w.site.count("deliveries").await, 0);
}

async fn a_job_stays_while_another_is_queued_behind_it(w: World) {
    let ahead = w.finish(&w.submit(deploy("web")).await, Succeeded).await;
    let behind = w.submit(deploy("web")).await;
    w.site.execute(format!("UPDATE queue SET behind = '{}'", ahead.id)).await;
    assert_eq!(sweep_later(&w).await, 0);
    w.hand_back(&behind, Next::Again).await;
    assert_eq!(sweep_later(&w).await, 1);
}

on_both_databases![
    old_finished_jobs_go_with_their_rows_and_their_part_of_the_feed,
    a_release_keeps_its_last_revision_the_serving_one_and_a_rollback_target,
    a_deleted_release_goes_unless_something_is_left_of_it,
    a_sweep_goes_through_more_than_one_page_of_releases,
    children_stay_for_as_long_as_their_parent,
    a_job_stays_while_its_callback_is_being_retried,
    a_job_stays_while_another_is_queued_behind_it,
];
