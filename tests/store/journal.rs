//! A running job's rows, diffs and events.

use std::collections::BTreeMap;

use crate::world::*;

fn names(resources: Vec<Resource>) -> Vec<String> {
    resources.into_iter().map(|resource| resource.object.name).collect()
}

async fn more_rows_and_events_than_one_statement_holds_are_stored_in_order(w: World) {
    let job = w.submit(deploy("web")).await;
    let many = many_names();
    let rows = many.iter().enumerate().map(|(at, name)| (at, row(name), diff(name))).collect();
    let event = |name| Event::about_job(EventKind::State, &job, name, Timestamp::now());
    let all = Progress { rows, events: many.iter().map(event).collect(), ..progress(&job) };
    assert_eq!(w.journal().record(all, BTreeMap::new(), 1, None).await.unwrap(), 601);

    assert_eq!(names(w.jobs().resources(&job.id, 0, 999).await.unwrap()), many);
    assert_eq!(names(w.jobs().resources(&job.id, 9, 2).await.unwrap()), many[9..11]);
    assert_eq!(w.jobs().resources_with_diffs(&job.id, 999).await.unwrap().len(), 600);
    let events = w.events().of_job(&job.id, 598, 2).await.unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.seq)), [599, 600]);
    let feed = w.events().feed(2..=999, &Filter::default(), EVERYWHERE).await.unwrap();
    assert_eq!(Vec::from_iter(feed.iter().map(|event| event.parse().unwrap().message)), many);
}

async fn a_row_is_updated_in_place_and_a_new_plan_drops_the_old_one(w: World) {
    let job = w.submit(deploy("web")).await;
    let rows = vec![(0, row("a"), None), (1, row("b"), diff("new"))];
    w.record(Progress { rows, ..progress(&job) }, None).await;
    let mut written = row("b");
    written.checkpoint.written = true;
    written.resource.status = Status::Ready;
    w.record(Progress { rows: vec![(1, written, None)], ..progress(&job) }, None).await;

    let rows = w.jobs().rows(&job.id).await.unwrap();
    let states = rows.iter().map(|row| (row.resource.status, row.checkpoint.written));
    assert_eq!(Vec::from_iter(states), [(Status::Pending, false), (Status::Ready, true)]);
    assert_eq!(names(w.jobs().resources_with_diffs(&job.id, 9).await.unwrap()), ["b"]);

    let rows = vec![(0, row("c"), None)];
    w.record(Progress { rows, replanned: true, ..progress(&job) }, None).await;
    assert_eq!(names(w.jobs().resources(&job.id, 0, 9).await.unwrap()), ["c"]);
    assert!(w.jobs().diff_pages(&job.id, 999).await.unwrap().is_empty());
}

async fn diffs_come_in_pages_of_a_size_or_of_one_object(w: World) {
    let job = w.submit(deploy("web")).await;
    let sizes = [("a", 100), ("b", 100), ("c", 2000), ("d", 100)].into_iter().enumerate();
    let rows = sizes.map(|(at, (name, size))| (at, row(name), diff(&"x".repeat(size)))).collect();
    w.record(Progress { rows, ..progress(&job) }, None).await;

    let mut pages = Vec::new();
    for page in w.jobs().diff_pages(&job.id, 1000).await.unwrap() {
        let diffs = w.jobs().diffs(&job.id, &page).await.unwrap();
        assert_eq!(diffs.bytes(), page.bytes);
        assert!(diffs.largest_size() >= 100);
        pages.push(names(diffs.parse().map(|pair| pair.unwrap().0).collect()).concat());
    }
    assert_eq!(pages, ["ab", "c", "d"]);
}

on_both_databases![
    more_rows_and_events_than_one_statement_holds_are_stored_in_order,
    a_row_is_updated_in_place_and_a_new_plan_drops_the_old_one,
    diffs_come_in_pages_of_a_size_or_of_one_object,
];
