//! Bundles and inputs, whole or compacted into chunks.

use crate::world::*;

/// Text that is still large enough for compaction once it is deflated.
fn noise(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(60_000).collect()
}

fn input(value: &str) -> Input {
    Input { manifests: vec![manifest("input", value)], ..Input::default() }
}

/// An unfinished revision that has `text` in its bundle, its input, its leftovers and a diff.
async fn begin_large(w: &World, name: &str, text: &str) -> Job {
    let mut new = w.with_bundle(deploy(name), vec![manifest("bundle", text)]);
    new.input = Some(w.bundles().seal(&input(text)));
    let leftovers = Some(w.bundles().seal(&Bundle::from(vec![manifest("leftover", text)])));
    let job = w.begin_with(new, Snapshot { leftovers, ..snapshot(name) }).await;
    let rows = vec![(0, row("small"), diff("small")), (1, row("large"), diff(text))];
    w.record(Progress { rows, ..progress(&job) }, None).await;
    job
}

async fn assert_reads_back(w: &World, job: &Job, text: &str) {
    let bundles = w.bundles();
    assert!(bundles.manifests(&job.id).await.unwrap().unwrap() == [manifest("bundle", text)]);
    assert!(bundles.input(&job.id).await.unwrap().unwrap().manifests == input(text).manifests);
    assert!(bundles.leftovers(&job.id).await.unwrap() == [manifest("leftover", text)]);
    let page = only(w.jobs().diff_pages(&job.id, usize::MAX).await.unwrap());
    let diffs = w.jobs().diffs(&job.id, &page).await.unwrap();
    assert_eq!(diffs.bytes(), page.bytes);
    let texts = Vec::from_iter(diffs.parse().map(|pair| pair.unwrap().1.after.unwrap()));
    assert!(texts == ["small", text]);
}

/// Returns how many steps it took.
async fn compact_all(w: &World) -> usize {
    let mut steps = 0;
    while let Some(next) = w.compaction().next().await.unwrap() {
        w.compaction().compact(next).await.unwrap();
        steps += 1;
        assert!(steps < 99, "compaction finds the same rows again");
    }
    steps
}

async fn a_bundle_is_replaced_by_what_it_renders(w: World) {
    let unrendered = Some(w.bundles().seal(&Bundle::Input));
    let chart = w.submit_new(NewJob { bundle: unrendered, ..new(deploy("web")) }).await;
    let rollback = w.submit(job(json!({"action": "rollback"}))).await;
    assert!(matches!(w.bundles().bundle(&chart.id).await.unwrap(), Some(Bundle::Input)));
    assert_eq!(w.bundles().manifests(&chart.id).await.unwrap(), None);
    assert!(w.bundles().sealed_bundle(&rollback.id).await.unwrap().is_none());

    let manifests = vec![manifest("a", "low")];
    for job in [chart, rollback] {
        let rendered = w.bundles().seal(&Bundle::from(manifests.clone()));
        w.bundles().replace_bundle(&job, rendered.clone(), 123).await.unwrap();
        assert_eq!(w.bundles().sealed_bundle(&job.id).await.unwrap().unwrap().0, rendered.0);
        assert_eq!(w.bundles().readable_manifests(&job.id).await.unwrap(), manifests);
        assert_eq!(w.bundles().size(&job.id).await.unwrap(), 123);
    }
}

async fn an_input_is_copied_and_replaced_even_once_it_is_in_chunks(w: World) {
    let (first, copy) = (w.submit(deploy("web")).await, w.submit(deploy("web")).await);
    let manifests = async |job: &Job| w.bundles().input(&job.id).await.unwrap().unwrap().manifests;
    w.bundles().copy_input(&first.id, &copy.id).await.unwrap();
    assert!(w.bundles().sealed_input(&copy.id).await.unwrap().is_none());

    w.bundles().replace_input(&first.id, &input(&noise(1))).await.unwrap();
    w.finish(&first, Succeeded).await;
    assert_eq!(compact_all(&w).await, 1);
    for _ in 0..2 {
        w.bundles().copy_input(&first.id, &copy.id).await.unwrap();
    }
    assert!(manifests(&copy).await == input(&noise(1)).manifests);

    w.bundles().replace_input(&copy.id, &input("small")).await.unwrap();
    assert_eq!(manifests(&copy).await, input("small").manifests);
}

async fn finished_jobs_are_compacted_and_an_equal_job_adds_no_chunk(w: World) {
    let text = noise(1);
    let first = begin_large(&w, "web", &text).await;
    assert_eq!(compact_all(&w).await, 0);
    w.finish(&first, Succeeded).await;
    assert_eq!(compact_all(&w).await, 4);
    assert_eq!(w.site.count("bundles WHERE length(sealed) > 0").await, 0);
    let chunks = w.site.count("chunks").await;

    let second = w.finish(&begin_large(&w, "web", &text).await, Succeeded).await;
    assert_eq!(compact_all(&w).await, 4);
    assert_eq!(w.site.count("chunks").await, chunks);
    assert_reads_back(&w, &first, &text).await;
    assert_reads_back(&w, &second, &text).await;
}

async fn chunks_go_with_the_last_job_that_uses_them(w: World) {
    let sweep_after_delete_of = async |name| {
        w.succeed(delete(name), Vec::new()).await;
        w.age_by_hours(2).await;
        assert_eq!(w.retention().sweep(HOUR).await.unwrap(), 2);
        w.compaction().delete_unused_chunks().await.unwrap();
        w.site.count("chunks").await
    };
    w.finish(&begin_large(&w, "web", &(noise(1) + &noise(2))).await, Succeeded).await;
    let kept = w.finish(&begin_large(&w, "db", &noise(1)).await, Succeeded).await;
    compact_all(&w).await;
    let chunks = w.site.count("chunks").await;

    assert!(sweep_after_delete_of("web").await < chunks);
    assert_reads_back(&w, &kept, &noise(1)).await;
    assert_eq!(sweep_after_delete_of("db").await, 0);
}

async fn a_damaged_bundle_is_passed_over_by_compaction_and_fails_only_its_reader(w: World) {
    let job = w.finish(&begin_large(&w, "web", &noise(1)).await, Succeeded).await;
    w.site.execute("UPDATE bundles SET sealed = substr(sealed, 2)").await;
    assert_eq!(compact_all(&w).await, 4);
    assert!(matches!(w.bundles().bundle(&job.id).await, Err(Error::Damaged("bundle"))));
    assert_eq!(w.bundles().readable_manifests(&job.id).await.unwrap(), []);

    w.site.execute("UPDATE chunks SET sealed = substr(sealed, 2)").await;
    assert!(matches!(w.bundles().input(&job.id).await, Err(Error::Damaged(_))));
    let page = only(w.jobs().diff_pages(&job.id, usize::MAX).await.unwrap());
    assert!(matches!(w.jobs().diffs(&job.id, &page).await, Err(Error::Damaged(_))));
}

on_both_databases![
    a_bundle_is_replaced_by_what_it_renders,
    an_input_is_copied_and_replaced_even_once_it_is_in_chunks,
    finished_jobs_are_compacted_and_an_equal_job_adds_no_chunk,
    chunks_go_with_the_last_job_that_uses_them,
    a_damaged_bundle_is_passed_over_by_compaction_and_fails_only_its_reader,
];
