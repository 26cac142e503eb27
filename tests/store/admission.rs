//! Which jobs may run side by side, and who is woken when one moves on.

use std::sync::Arc;

use landfall_core::object::Collection;
use landfall_store::Admission::{Admitted, Behind, Undecided};

use crate::world::*;

fn wait(namespace: &str) -> Job {
    job(json!({"action": "wait", "namespace": namespace}))
}

async fn the_jobs_of_one_release_are_admitted_in_order(w: World) {
    let (first, second) = (w.submit(deploy("web")).await, w.submit(deploy("web")).await);
    w.lease().await;
    let is_free = async |job: &Job| w.locks().check_release_is_free(&job.id).await.unwrap();
    assert_eq!(is_free(&first).await, Admitted);
    assert_eq!(is_free(&second).await, Behind(first.id.clone()));
    for _ in 0..2 {
        assert_eq!(w.lock(&first, &[key("a")]).await, Admitted);
    }
    assert_eq!(w.lock(&second, &[key("b")]).await, Behind(first.id.clone()));
    w.hand_back(&second, Next::Behind(first.id.clone())).await;
    assert_eq!(w.lease_ids().await, []);

    w.finish(&first, Succeeded).await;
    assert_eq!(w.lease_ids().await, ids([&second]));
    assert_eq!(w.lock(&second, &[key("b")]).await, Admitted);
}

async fn a_wake_up_that_comes_before_the_hand_back_is_not_lost(w: World) {
    let (first, second) = (w.submit(deploy("web")).await, w.submit(deploy("web")).await);
    w.lease().await;
    assert_eq!(w.lock(&second, &[]).await, Behind(first.id.clone()));
    w.finish(&first, Succeeded).await;
    w.hand_back(&second, Next::Behind(first.id)).await;
    assert_eq!(w.lease_ids().await, [second.id]);
}

async fn two_releases_wait_for_each_other_only_over_a_shared_object(w: World) {
    let holder = w.submit(deploy("web")).await;
    let mut keys = Vec::from_iter(many_names().iter().map(|name| key(name)));
    keys.push(namespace("shop").key());
    assert_eq!(w.lock(&holder, &keys).await, Admitted);

    let elsewhere = job(json!({"release": "web", "cluster": "test"}));
    for (job, key, expected) in [
        (deploy("a"), key("other"), Admitted),
        (deploy("b"), namespace("shop").key(), Admitted),
        (elsewhere, key("item-599"), Admitted),
        (deploy("c"), key("item-599"), Behind(holder.id.clone())),
    ] {
        assert_eq!(w.lock(&w.submit(job).await, &[key]).await, expected);
    }
}

async fn the_empty_name_stands_for_every_object_of_a_collection(w: World) {
    let one = w.submit(deploy("a")).await;
    let every = w.submit(deploy("b")).await;
    let other = w.submit(deploy("c")).await;
    assert_eq!(w.lock(&one, &[key("one")]).await, Admitted);
    assert_eq!(w.lock(&every, &[key(Key::ANY)]).await, Behind(one.id));
    assert_eq!(w.lock(&other, &[key("other")]).await, Behind(every.id));
}

async fn nobody_passes_an_earlier_job_until_it_has_listed_its_objects(w: World) {
    let (first, second) = (w.submit(deploy("web")).await, w.submit(deploy("db")).await);
    w.lease().await;
    assert_eq!(w.lock(&second, &[key("b")]).await, Undecided(first.id.clone()));
    w.hand_back(&second, Next::Behind(first.id.clone())).await;

    w.locks().list_objects(&first.id, Arc::new(vec![key("a")])).await.unwrap();
    assert_eq!(w.lease_ids().await, ids([&second]));
    assert_eq!(w.lock(&second, &[key("b")]).await, Admitted);

    // An admitted job keeps the objects that it has locked.
    w.locks().list_objects(&second.id, Arc::default()).await.unwrap();
    assert_eq!(w.lock(&first, &[key("b")]).await, Behind(second.id));
}

async fn a_wait_follows_earlier_writers_and_holds_up_nobody(w: World) {
    let first = w.submit(wait("shop")).await;
    let writer = w.submit(deploy("web")).await;
    let last = w.submit(wait("shop")).await;
    assert_eq!(w.lock(&writer, &[key("a")]).await, Admitted);
    assert_eq!(w.lock(&first, &[key("a")]).await, Admitted);
    assert_eq!(w.lock(&last, &[key("a")]).await, Behind(writer.id.clone()));

    w.finish(&writer, Succeeded).await;
    assert_eq!(w.lock(&w.submit(deploy("db")).await, &[key("a")]).await, Admitted);
}

async fn an_unrendered_chart_holds_up_a_wait_but_not_another_releases_deploy(w: World) {
    let chart = w.submit_new(NewJob { is_unrendered: true, ..new(deploy("web")) }).await;
    assert_eq!(w.lock(&w.submit(wait("blog")).await, &[]).await, Behind(chart.id.clone()));
    let other = w.submit(deploy("db")).await;
    assert_eq!(w.lock(&other, &[key("a")]).await, Admitted);
    assert_eq!(w.lock(&chart, &[key("a")]).await, Behind(other.id));
}

async fn a_parked_job_gives_up_its_locks_and_wakes_those_behind_it(w: World) {
    let (plan, later) = (w.submit(deploy("web")).await, w.submit(deploy("web")).await);
    w.lease().await;
    assert_eq!(w.lock(&plan, &[key("a")]).await, Admitted);
    assert_eq!(w.lock(&later, &[key("a")]).await, Behind(plan.id.clone()));
    w.hand_back(&later, Next::Behind(plan.id.clone())).await;

    w.await_approval(&plan, Timestamp::now() + HOUR).await;
    assert_eq!(w.lease_ids().await, ids([&later]));
    assert_eq!(w.lock(&later, &[key("a")]).await, Admitted);
}

async fn a_fence_reports_the_writers_in_a_namespace_and_admits_no_more(w: World) {
    let shop = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    let contents = Collection::held_by(&shop).unwrap();
    let (deleter, inside) = (w.submit(delete("web")).await, w.submit(deploy("db")).await);
    assert_eq!(w.lock(&deleter, &[namespace("shop").key()]).await, Admitted);
    assert_eq!(w.lock(&inside, &[key("a")]).await, Admitted);
    assert!(w.locks().fence(&deleter.id, &contents).await.unwrap());

    w.finish(&inside, Succeeded).await;
    let late = w.submit(deploy("late")).await;
    assert_eq!(w.lock(&late, &[key("b")]).await, Behind(deleter.id.clone()));
    assert!(!w.locks().fence(&deleter.id, &contents).await.unwrap());
}

on_both_databases![
    the_jobs_of_one_release_are_admitted_in_order,
    a_wake_up_that_comes_before_the_hand_back_is_not_lost,
    two_releases_wait_for_each_other_only_over_a_shared_object,
    the_empty_name_stands_for_every_object_of_a_collection,
    nobody_passes_an_earlier_job_until_it_has_listed_its_objects,
    a_wait_follows_earlier_writers_and_holds_up_nobody,
    an_unrendered_chart_holds_up_a_wait_but_not_another_releases_deploy,
    a_parked_job_gives_up_its_locks_and_wakes_those_behind_it,
    a_fence_reports_the_writers_in_a_namespace_and_admits_no_more,
];
