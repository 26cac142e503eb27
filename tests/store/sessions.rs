//! Sessions.

use std::time::Duration;

use landfall_store::MOST_SESSIONS_OF_A_PERSON;

use crate::world::*;

const HOUR: Duration = Duration::from_hours(1);
const NOW: Duration = Duration::ZERO;

/// Its document, and whether it is due.
async fn state(w: &World, id: &str) -> Option<(String, bool)> {
    let stored = w.sessions().get(id).await.unwrap()?;
    Some((String::from_utf8(stored.document).unwrap(), stored.is_due_for_renewal))
}

async fn a_session_lasts_until_it_is_ended_or_its_time_is_up(w: World) {
    w.sessions().begin("a", "ann", "one".into(), Duration::MAX, Duration::MAX).await.unwrap();
    w.sessions().begin("b", "ann", "two".into(), NOW, HOUR).await.unwrap();
    assert_eq!((state(&w, "a").await, state(&w, "b").await), (Some(("one".into(), false)), None));
    w.sessions().end("a").await.unwrap();
    w.sessions().renew("a", "late".into(), HOUR).await.unwrap();
    assert_eq!(state(&w, "a").await, None);
}

async fn one_asker_at_a_time_renews_a_session_that_is_due(w: World) {
    let lock = async |at_most| w.sessions().lock_for_renewal("a", at_most).await.unwrap();
    w.sessions().begin("a", "ann", "one".into(), HOUR, NOW).await.unwrap();
    assert_eq!(state(&w, "a").await, Some(("one".into(), true)));
    // The first asker dies, and the second gets the turn.
    assert_eq!((lock(NOW).await, lock(HOUR).await), (Some("one".into()), Some("one".into())));
    assert_eq!(lock(HOUR).await, None);
    w.sessions().renew("a", "two".into(), NOW).await.unwrap();
    assert_eq!(lock(HOUR).await, Some("two".into()));
    w.sessions().renew("a", "three".into(), HOUR).await.unwrap();
    assert_eq!((lock(HOUR).await, state(&w, "a").await), (None, Some(("three".into(), false))));
}

async fn a_persons_oldest_session_makes_way_and_nobody_elses(w: World) {
    w.sessions().begin("bob", "bob", vec![], HOUR / 2, HOUR).await.unwrap();
    for number in 0..=MOST_SESSIONS_OF_A_PERSON {
        let (id, lifetime) = (number.to_string(), HOUR * (number + 1));
        w.sessions().begin(&id, "ann", vec![], lifetime, HOUR).await.unwrap();
    }
    for (id, is_left) in [("bob", true), ("0", false), ("1", true)] {
        assert_eq!(state(&w, id).await.is_some(), is_left, "{id}");
    }
}

on_both_databases!(
    a_session_lasts_until_it_is_ended_or_its_time_is_up,
    one_asker_at_a_time_renews_a_session_that_is_due,
    a_persons_oldest_session_makes_way_and_nobody_elses,
);
