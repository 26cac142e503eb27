//! What a release's revisions say of its past.

use landfall_core::history::{Revision, RollbackCause};

use crate::world::*;

fn number(found: Result<Option<Revision>, Error>) -> Option<u32> {
    found.unwrap().map(|revision| revision.number)
}

/// Adds revisions to `web`. A word is a content, or `-` for a delete, and `!` marks a failure.
async fn add_revisions(w: &World, words: &str) {
    for word in words.split(' ') {
        let content = word.trim_end_matches('!');
        let job = if content == "-" { delete("web") } else { deploy("web") };
        w.revision(job, content, if content == word { Succeeded } else { Failed }).await;
    }
}

fn written(name: &str) -> Row {
    let mut row = row(name);
    row.resource.change = Some(Change::Update);
    row.checkpoint.written = true;
    row
}

async fn the_last_success_serves_until_a_delete(w: World) {
    let web = release("web");
    let history = w.history(&web);
    let answers = async || {
        [
            number(history.latest().await),
            number(history.serving().await),
            number(history.current().await),
            number(history.last_deploy().await),
        ]
    };
    assert_eq!(answers().await, [None; 4]);
    add_revisions(&w, "a!").await;
    assert_eq!(answers().await, [Some(1), None, Some(1), None]);
    add_revisions(&w, "b c!").await;
    assert_eq!(answers().await, [Some(3), Some(2), Some(2), Some(2)]);
    add_revisions(&w, "-").await;
    assert_eq!(answers().await, [None, None, None, Some(2)]);

    assert_eq!(number(history.serving_at(3).await), Some(2));
    assert_eq!(history.revision(3).await.unwrap().unwrap().content.unwrap(), "c");
    assert_eq!(number(history.revision(5).await), None);
}

async fn a_walk_goes_down_through_more_than_one_page(w: World) {
    add_revisions(&w, &["a"; 35].join(" ")).await;
    let web = release("web");
    let mut walk = w.history(&web).walk(34);
    for expected in (1..=34).rev() {
        assert_eq!(number(walk.next().await), Some(expected));
    }
    assert_eq!(number(walk.next_since_delete().await), None);
}

async fn a_rollback_goes_to_the_last_other_success_and_never_across_a_delete(w: World) {
    let web = release("web");
    let target = async |cause| number(w.history(&web).rollback_target(cause).await);
    add_revisions(&w, "a b b b!").await;
    assert_eq!(target(RollbackCause::Request).await, Some(1));
    assert_eq!(target(RollbackCause::FailedDeploy).await, Some(3));

    add_revisions(&w, "-").await;
    w.revision(job(json!({"release": "web", "action": "apply"})), "c", Succeeded).await;
    assert_eq!(target(RollbackCause::FailedDeploy).await, None);
}

async fn revisions_of_format_1_are_compared_by_their_bundles(w: World) {
    for value in ["low", "high", "high"] {
        let new = w.with_bundle(deploy("web"), vec![manifest("a", value)]);
        w.finish(&w.begin_with(new, snapshot("")).await, Succeeded).await;
    }
    w.site.execute("UPDATE jobs SET content = NULL").await;
    let target = w.history(&release("web")).rollback_target(RollbackCause::Request).await;
    assert_eq!(number(target), Some(1));
}

async fn overtaking_goes_by_the_order_of_submission_whatever_the_clocks_say(w: World) {
    let web = release("web");
    let overtaking = async |job: &Job| number(w.history(&web).overtaking(&job.id).await);
    let [mut earlier, last, mut later] = ["web"; 3].map(deploy);
    for (job, time) in
        [(&mut earlier, last.created_at + HOUR), (&mut later, last.created_at - HOUR)]
    {
        (job.id, job.created_at) = (JobId::new(time), time);
    }
    let earlier = w.submit(earlier).await;
    assert_eq!(overtaking(&earlier).await, None);
    let last = w.revision(last, "a", Succeeded).await;
    let later = w.submit(later).await;
    w.site.execute("UPDATE jobs SET created_at = created_at - number * 3600000").await;

    assert_eq!(overtaking(&earlier).await, Some(1));
    assert_eq!(overtaking(&last).await, None);
    assert_eq!(overtaking(&later).await, None);
}

async fn an_automatic_rollback_is_as_old_as_the_job_that_it_undoes(w: World) {
    let web = release("web");
    let overtaking = async |job: &Job| number(w.history(&web).overtaking(&job.id).await);
    let earlier = w.submit(deploy("web")).await;
    let failed = w.revision(deploy("web"), "b", Failed).await;
    let between = w.submit(deploy("web")).await;
    w.revision(automatic_rollback(&failed), "a", Succeeded).await;
    assert_eq!((overtaking(&earlier).await, overtaking(&between).await), (Some(2), None));

    w.revision(job(json!({"release": "web", "action": "rollback"})), "a", Succeeded).await;
    assert_eq!(overtaking(&between).await, Some(3));
}

async fn only_a_success_with_other_content_or_a_delete_is_another_version(w: World) {
    let web = release("web");
    let history = w.history(&web);
    add_revisions(&w, "a b").await;
    let target = history.revision(1).await.unwrap().unwrap();
    let undone = history.revision(2).await.unwrap().unwrap();
    for (word, expected) in [("c!", None), ("b", None), ("a", None), ("c", Some(6)), ("-", Some(7))]
    {
        add_revisions(&w, word).await;
        assert_eq!(number(history.other_version_since(&undone, &target).await), expected);
    }
}

async fn a_revision_has_written_only_if_it_changed_more_than_a_hook(w: World) {
    let mut hook = written("a");
    hook.resource.hook = Some(HookPhase::Before);
    for row in [written("a"), written("a"), hook, row("a")] {
        let job = w.begin(deploy("web")).await;
        w.record(Progress { rows: vec![(0, row, None)], ..progress(&job) }, None).await;
    }
    let web = release("web");
    assert_eq!(number(w.history(&web).last_to_write_after(0).await), Some(2));
    assert_eq!(number(w.history(&web).last_to_write_after(2).await), None);
}

async fn what_was_last_applied_comes_from_writes_bundles_and_leftovers(w: World) {
    let bundle = |names: &[&str], value| {
        w.with_bundle(deploy("web"), names.iter().map(|name| manifest(name, value)).collect())
    };
    w.finish(&w.begin_with(bundle(&["gone"], "1"), snapshot("1")).await, Succeeded).await;
    let leftovers = Some(w.bundles().seal(&Bundle::from(vec![manifest("c", "left")])));
    let second = Snapshot { leftovers, ..snapshot("2") };
    w.finish(&w.begin_with(bundle(&["a", "b"], "2"), second).await, Succeeded).await;
    let failed = w.begin_with(bundle(&["a", "b"], "3"), snapshot("3")).await;
    let rows = vec![(0, written("a"), None), (1, row("b"), None)];
    w.record(Progress { rows, ..progress(&failed) }, None).await;
    w.finish(&failed, Failed).await;
    add_revisions(&w, "-!").await;

    for (newest, expected) in [(4, ["a=3", "b=2", "c=left"]), (2, ["a=2", "b=2", "c=left"])] {
        let wanted = ["a", "b", "c", "gone"].map(key).into();
        let found = w.history(&release("web")).last_applied(newest, wanted).await.unwrap();
        let values =
            found.iter().map(|(key, it)| format!("{}={}", key.name, it.object.text("data.value")));
        assert_eq!(Vec::from_iter(values), expected);
    }
}

on_both_databases![
    the_last_success_serves_until_a_delete,
    a_walk_goes_down_through_more_than_one_page,
    a_rollback_goes_to_the_last_other_success_and_never_across_a_delete,
    revisions_of_format_1_are_compared_by_their_bundles,
    overtaking_goes_by_the_order_of_submission_whatever_the_clocks_say,
    an_automatic_rollback_is_as_old_as_the_job_that_it_undoes,
    only_a_success_with_other_content_or_a_delete_is_another_version,
    a_revision_has_written_only_if_it_changed_more_than_a_hook,
    what_was_last_applied_comes_from_writes_bundles_and_leftovers,
];
