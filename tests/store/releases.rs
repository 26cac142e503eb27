//! Listing releases, and giving them revisions.

use crate::world::*;

async fn names(w: &World, filter: &ReleaseFilter, scope: &Scope) -> Vec<String> {
    let found = w.releases().list(filter, scope, None, 99).await.unwrap();
    found.into_iter().map(|release| release.name).collect()
}

async fn a_job_gets_its_releases_next_revision_once(w: World) {
    let web = release("web");
    let first = w.revision(deploy("web"), "a", Succeeded).await;
    w.begin(deploy("db")).await;
    let second = w.submit(deploy("web")).await;
    for _ in 0..2 {
        let begun =
            w.releases().begin_revision(&second, &web, "https://moved.test/", snapshot("b"));
        assert_eq!(begun.await.unwrap(), 2);
    }

    let found = w.release("web").await.unwrap();
    assert_eq!(
        (found.id(), found.revision, &*found.server),
        (web.clone(), 2, "https://moved.test/")
    );
    assert_eq!(found.latest_job().unwrap().id, second.id);
    // Its document does not have the number yet.
    assert_eq!(w.lease().await.pop().unwrap().job.revision, Some(2));
    let jobs =
        async |scope: &Scope, limit| ids(&w.jobs().of_revisions(&web, scope, limit).await.unwrap());
    assert_eq!(jobs(EVERYWHERE, 9).await, ids([&second, &first]));
    assert_eq!(jobs(&in_namespaces(&["shop"]), 1).await, ids([&second]));
    assert_eq!(jobs(&in_clusters(&["test"]), 9).await, []);
}

async fn every_filter_narrows_the_list_of_releases(w: World) {
    w.begin(job(json!({"release": "a", "label": ["team=old"]}))).await;
    w.begin(job(json!({"release": "a", "label": ["team=x", "tier=1"]}))).await;
    w.begin(job(json!({"release": "b", "cluster": "test", "label": ["team=x"]}))).await;
    w.begin(job(json!({"release": "c", "namespace": "blog"}))).await;
    w.succeed(delete("d"), vec![add("spared"), InventoryChange::DisownAll]).await;
    w.succeed(delete("e"), vec![add("still-owned")]).await;

    let any = ReleaseFilter::default;
    for (filter, expected) in [
        (any(), "cadeb"),
        (ReleaseFilter { cluster: Some("test".into()), ..any() }, "b"),
        (ReleaseFilter { namespace: Some("blog".into()), ..any() }, "c"),
        (ReleaseFilter { name: Some("a".into()), ..any() }, "a"),
        (ReleaseFilter { labels: texts(&["team=x"]), ..any() }, "ab"),
        (ReleaseFilter { labels: texts(&["team=x", "tier=1"]), ..any() }, "a"),
        (ReleaseFilter { labels: texts(&["team=old"]), ..any() }, ""),
        (ReleaseFilter { is_deleted: Some(true), ..any() }, "d"),
        (ReleaseFilter { is_deleted: Some(false), ..any() }, "caeb"),
    ] {
        assert_eq!(names(&w, &filter, EVERYWHERE).await.concat(), expected);
    }
    assert!(w.release("d").await.unwrap().is_deleted);
}

async fn releases_are_paged_by_the_bytes_of_their_names(w: World) {
    let sorted = ["B", "a-c", "a.b", "a1", "ab", "z", "é"];
    for name in sorted.iter().rev() {
        w.begin(deploy(name)).await;
    }
    let (any, mut after) = (ReleaseFilter::default(), None);
    for expected in sorted.chunks(2) {
        let page = w.releases().list(&any, EVERYWHERE, after.as_ref(), 2).await.unwrap();
        assert_eq!(Vec::from_iter(page.iter().map(|release| &*release.name)), expected);
        after = page.last().map(ReleaseRecord::id);
    }
}

async fn a_release_is_within_a_scope_only_with_all_its_objects(w: World) {
    let in_blog = ObjectRef { namespace: Some("blog".into()), ..object("b") };
    w.succeed(deploy("a"), vec![add("a")]).await;
    w.succeed(deploy("b"), vec![add_object(in_blog)]).await;
    w.succeed(deploy("c"), vec![add_object(namespace("shop"))]).await;
    for (scope, expected) in [
        (in_clusters(&["test", "prod"]), "abc"),
        (in_clusters(&[]), ""),
        (in_namespaces(&["sh*"]), "a"),
        (in_namespaces(&["blog"]), ""),
        (Scope { clusters: Some(texts(&["prod"])), ..in_namespaces(&["*"]) }, "ab"),
    ] {
        assert_eq!(names(&w, &ReleaseFilter::default(), &scope).await.concat(), expected);
        let mut in_shop = w.releases().names("prod", "shop", &scope).await.unwrap();
        in_shop.sort();
        assert_eq!(in_shop.concat(), expected);
        let found = w.releases().get(&release("b"), &scope).await.unwrap();
        assert_eq!(found.is_some(), expected.contains('b'));
    }
}

async fn a_revision_is_imported_only_into_a_release_that_has_none(w: World) {
    let import = async |revision| {
        let new = w.with_bundle(deploy("web"), vec![manifest("a", "helm")]);
        let mut finished = new.job.clone();
        finished.finish_as_imported(revision, Timestamp::now()).unwrap();
        let (id, done) = (finished.id.clone(), Event::done(&finished, Timestamp::now()));
        let imported =
            ImportedRevision { new, finished, resources: Vec::new(), done, content: "helm".into() };
        w.releases().import_revision(imported).await.unwrap();
        id
    };
    let (first, second) = (import(7).await, import(9).await);
    assert!(w.jobs().unscoped(&second).await.unwrap().is_none());

    let serving = w.history(&release("web")).serving().await.unwrap().unwrap();
    assert_eq!((&serving.job, serving.number, serving.content), (&first, 7, Some("helm".into())));
    assert_eq!(w.bundles().readable_manifests(&first).await.unwrap(), [manifest("a", "helm")]);
    assert_eq!(w.events().of_job(&first, 0, 9).await.unwrap().len(), 2);
    assert_eq!(w.lease_ids().await, []);
    assert_eq!(w.begin(deploy("web")).await.revision, Some(8));
}

async fn activity_tells_of_the_last_revision_and_the_running_writer(w: World) {
    let activity = async || w.releases().activity(&release("web")).await.unwrap();
    assert!(activity().await.is_none());
    let first = w.begin_with(NewJob { bundle_size: 40, ..new(deploy("web")) }, snapshot("a")).await;
    assert_eq!(activity().await.unwrap().running_job, None);

    w.start(&first).await;
    let found = activity().await.unwrap();
    assert_eq!(
        (found.revision, &found.job, found.size, &*found.server),
        (1, &first.id, 40, SERVER)
    );
    assert_eq!((found.running_job, found.has_stopped), (Some(first.id.to_string()), false));

    w.finish(&first, Succeeded).await;
    w.revision(delete("web"), "", Failed).await;
    let found = activity().await.unwrap();
    assert_eq!((found.is_delete, found.has_stopped, found.running_job), (true, true, None));
}

on_both_databases![
    a_job_gets_its_releases_next_revision_once,
    every_filter_narrows_the_list_of_releases,
    releases_are_paged_by_the_bytes_of_their_names,
    a_release_is_within_a_scope_only_with_all_its_objects,
    a_revision_is_imported_only_into_a_release_that_has_none,
    activity_tells_of_the_last_revision_and_the_running_writer,
];
