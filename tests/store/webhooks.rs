//! The commits that Git webhooks have seen and fetched.

use landfall_core::manifest::Commit;

use crate::world::*;

fn seen(job: Option<&Job>) -> SeenCommit {
    SeenCommit {
        commit_id: if job.is_some() { "read" } else { "unread" }.into(),
        committed_at: if job.is_some() { 1 << 40 } else { 0 },
        content: job.map(|_| "digest".into()),
        job: job.map(|job| job.id.to_string()),
        is_caught_up: job.is_some(),
    }
}

async fn a_head_moves_only_from_the_commit_that_its_mover_has_read(w: World) {
    let [a, b, c] = [("a", 1), ("b", 2), ("c", 3)].map(|(id, time)| Commit { id: id.into(), time });
    assert!(w.webhooks().head("site").await.unwrap().is_none());
    for (from, to, moves) in
        [(None, &a, true), (None, &c, false), (Some(&a), &b, true), (Some(&a), &c, false)]
    {
        assert_eq!(w.webhooks().move_head("site", from, to).await.unwrap(), moves);
    }
    let head = w.webhooks().head("site").await.unwrap().unwrap();
    assert_eq!((head.id, head.time), (b.id, b.time));
}

async fn a_target_remembers_the_last_commit_that_it_has_seen(w: World) {
    assert!(w.webhooks().seen_commit("site").await.unwrap().is_none());
    for commit in [seen(None), seen(Some(&deploy("web"))), seen(None)] {
        w.webhooks().note_seen_commit("site", &commit).await.unwrap();
        assert!(w.webhooks().seen_commit("site").await.unwrap() == Some(commit));
    }
}

async fn the_targets_whose_last_job_has_failed_are_found(w: World) {
    for (target, state) in [("good", Succeeded), ("bad", Failed)] {
        let job = w.finish(&w.submit(deploy(target)).await, state).await;
        w.webhooks().note_seen_commit(target, &seen(Some(&job))).await.unwrap();
    }
    w.webhooks().note_seen_commit("idle", &seen(None)).await.unwrap();
    let (target, job) = only(w.webhooks().targets_with_failed_jobs().await.unwrap());
    assert_eq!((&*target, job.release.as_deref()), ("bad", Some("bad")));
}

on_both_databases![
    a_head_moves_only_from_the_commit_that_its_mover_has_read,
    a_target_remembers_the_last_commit_that_it_has_seen,
    the_targets_whose_last_job_has_failed_are_found,
];
