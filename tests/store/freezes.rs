//! Freezes.

use crate::world::*;

/// Its id is its reason too. It is made now, and its times are in hours from now.
fn freeze(id: &str, from: i64, until: Option<i64>) -> Freeze {
    let now = Timestamp::now();
    let at = |hours| now + jiff::SignedDuration::from_hours(hours);
    Freeze {
        id: id.into(),
        clusters: Some(texts(&["prod"])),
        namespaces: None,
        releases: None,
        from: at(from),
        until: until.map(at),
        reason: id.into(),
        created_by: "ann".into(),
        actor: None,
        created_at: now,
    }
}

async fn store(w: &World, freeze: &Freeze) -> Option<Freeze> {
    match w.freezes().add(freeze).await.unwrap() {
        Frozen::Stored(freeze) => Some(*freeze),
        Frozen::TooMany => None,
    }
}

fn names(freezes: Vec<Freeze>) -> Vec<String> {
    freezes.into_iter().map(|freeze| freeze.id).collect()
}

async fn a_freeze_is_in_force_from_its_start_until_it_ends_or_is_lifted(w: World) {
    for (id, from, until) in
        [("c", 1, None), ("b", 0, Some(1)), ("a", 0, None), ("d", -2, Some(-1))]
    {
        store(&w, &freeze(id, from, until)).await.unwrap();
    }
    assert_eq!(names(w.freezes().all().await.unwrap()), ["a", "b", "c"]);
    assert_eq!(names(w.freezes().in_force().await.unwrap()), ["a", "b"]);

    assert!(w.freezes().lift("a").await.unwrap());
    assert!(!w.freezes().lift("a").await.unwrap());
    assert_eq!(names(w.freezes().in_force().await.unwrap()), ["b"]);
    store(&w, &freeze("e", 0, None)).await.unwrap();
    assert_eq!(w.site.count("freezes WHERE id = 'd'").await, 0);
}

async fn a_repeated_freeze_prolongs_the_first_even_when_no_more_fit(w: World) {
    store(&w, &freeze("sale", 0, Some(1))).await.unwrap();
    let others = Vec::from_iter((1..MOST_FREEZES).map(|id| format!("('{id}', 0, NULL, '')")));
    w.site.execute(format!("INSERT INTO freezes VALUES {}", others.join(","))).await;
    assert!(store(&w, &freeze("other", 0, None)).await.is_none());

    let longer = Freeze { id: "again".into(), ..freeze("sale", 0, Some(2)) };
    assert_eq!(store(&w, &longer).await.unwrap().id, "sale");
    let last = w.freezes().all().await.unwrap().pop().unwrap();
    assert_eq!((&*last.id, last.until), ("sale", longer.until));
}

async fn a_damaged_freeze_covers_everything(w: World) {
    store(&w, &freeze("sale", 0, Some(1))).await.unwrap();
    w.site.execute("UPDATE freezes SET document = '{'").await;
    let damaged = only(w.freezes().in_force().await.unwrap());
    assert_eq!((&*damaged.id, damaged.clusters, damaged.until.is_some()), ("sale", None, true));
}

on_both_databases![
    a_freeze_is_in_force_from_its_start_until_it_ends_or_is_lifted,
    a_repeated_freeze_prolongs_the_first_even_when_no_more_fit,
    a_damaged_freeze_covers_everything,
];
