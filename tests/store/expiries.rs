//! Releases with a `ttl`.

use landfall_core::job::InventoryChange::{Forget, LookAgain};

use crate::world::*;

fn preview(name: &str) -> Job {
    job(json!({"release": name, "ttl": "1h", "allow_data_loss": true}))
}

async fn due(w: &World) -> Vec<String> {
    w.expiries().due().await.unwrap().iter().map(|expired| expired.id().name).collect()
}

async fn has_expired(w: &World, name: &str) -> bool {
    w.expiries().has_expired(&release(name)).await.unwrap()
}

async fn a_release_is_due_once_its_ttl_has_run_out_and_again_after_a_postponement(w: World) {
    w.succeed(preview("web"), vec![add("a")]).await;
    w.succeed(deploy("db"), vec![add("b")]).await;
    assert!(due(&w).await.is_empty() && !has_expired(&w, "web").await);

    w.age_by_hours(5).await;
    assert!(has_expired(&w, "web").await && !has_expired(&w, "db").await);
    let expired = only(w.expiries().due().await.unwrap());
    assert_eq!((expired.id(), &*expired.caller), (release("web"), "ci"));
    assert!(expired.allows_data_loss && expired.due_at == expired.expires_at);

    w.expiries().postpone(&expired).await.unwrap();
    assert!(due(&w).await.is_empty());
    w.age_by_hours(1).await;
    // The first attempt cannot postpone the second.
    w.expiries().postpone(&expired).await.unwrap();
    assert_eq!(due(&w).await, ["web"]);
}

async fn an_expiry_waits_for_a_writer_unless_that_is_parked(w: World) {
    w.succeed(preview("web"), vec![add("a")]).await;
    w.age_by_hours(2).await;
    let writer = w.submit(deploy("web")).await;
    assert!(due(&w).await.is_empty());
    w.await_approval(&writer, Timestamp::now() + HOUR).await;
    assert_eq!(due(&w).await, ["web"]);
}

async fn a_deploy_starts_the_ttl_again_and_only_a_whole_delete_ends_it(w: World) {
    let creating = Snapshot { creates_namespace: true, ..snapshot("a") };
    w.finish(&w.begin_with(new(preview("web")), creating).await, Succeeded).await;
    w.age_by_hours(2).await;
    w.succeed(deploy("web"), Vec::new()).await;
    w.revision(delete("web"), "", Failed).await;
    w.succeed(job(json!({"release": "web", "action": "delete"})), Vec::new()).await;
    let web = w.release("web").await.unwrap();
    assert!(web.has_ttl && web.owns_namespace && web.expires_at().unwrap() > Timestamp::now());

    w.succeed(delete("web"), Vec::new()).await;
    w.age_by_hours(2).await;
    let web = w.release("web").await.unwrap();
    assert!(web.has_ttl && web.expires_at().is_none() && due(&w).await.is_empty());

    w.succeed(deploy("web"), Vec::new()).await;
    let web = w.release("web").await.unwrap();
    assert!(!web.has_ttl && !web.owns_namespace);
}

async fn a_spared_namespace_is_due_again_once_no_release_has_objects_there(w: World) {
    w.succeed(preview("web"), Vec::new()).await;
    w.succeed(deploy("db"), vec![add("a")]).await;
    w.succeed(delete("web"), vec![LookAgain(true)]).await;
    w.age_by_hours(2).await;
    assert!(has_expired(&w, "web").await && due(&w).await.is_empty());

    w.succeed(delete("db"), vec![Forget(key("a"))]).await;
    assert_eq!(due(&w).await, ["web"]);
    w.retention().sweep(HOUR).await.unwrap();
    assert!(w.release("web").await.is_some());

    // Two hours after it was spared, the next check is twenty hours away.
    w.succeed(delete("web"), vec![LookAgain(true)]).await;
    w.age_by_hours(19).await;
    assert!(due(&w).await.is_empty());
    w.age_by_hours(2).await;
    assert_eq!(due(&w).await, ["web"]);

    w.succeed(delete("web"), vec![LookAgain(false)]).await;
    w.age_by_hours(48).await;
    assert!(!has_expired(&w, "web").await && due(&w).await.is_empty());
}

on_both_databases![
    a_release_is_due_once_its_ttl_has_run_out_and_again_after_a_postponement,
    an_expiry_waits_for_a_writer_unless_that_is_parked,
    a_deploy_starts_the_ttl_again_and_only_a_whole_delete_ends_it,
    a_spared_namespace_is_due_again_once_no_release_has_objects_there,
];
