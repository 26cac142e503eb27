use std::time::Duration;

use super::Manifests::{Absent, Given};
use super::*;

fn options(query: &str, manifests: Manifests) -> Result<Options, BadOption> {
    let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    RawOptions::from_query(&pairs, &["wait"])?.finish(manifests)
}

#[test]
fn mistakes_are_refused_with_their_remedy() {
    for (query, manifests, remedy) in [
        ("action=dif", Given, "did you mean `diff`?"),
        ("acton=diff", Given, "did you mean `action`?"),
        ("wiat=1m", Given, "did you mean `wait`?"),
        ("dry_run=true", Given, "the options are action, cluster"),
        ("namespace=", Given, "shell variable"),
        ("label=commit=", Given, "shell variable"),
        ("namespace=Shop", Given, "lower-case"),
        ("namespace=a&namespace=b", Given, "give it once"),
        ("prune=yes&release=a", Given, "true or false"),
        ("prune=true", Given, "needs `release`"),
        ("prune=true&release=a&action=apply", Given, "it is for deploy, diff"),
        ("timeout=soon", Given, "90s"),
        ("settle=-1s", Given, "such as 30s, or 0"),
        ("settle=1m&action=diff", Given, "does not fit action=diff"),
        ("restart=true", Given, "never, needed, changed, all"),
        ("for=ready", Given, "does not fit action=deploy"),
        ("rerun=true&replace=never", Given, "forbids"),
        ("action=wait&resource=pods", Absent, "needs `selector`"),
        ("action=wait&resource=pods/a", Given, "not both"),
        ("action=wait&resource=pods/..", Absent, "kind/name"),
        ("action=wait&resource=po/a&for=delete&for=ready", Absent, "cannot hold together"),
        ("action=delete&all=true", Absent, "with `release`"),
        ("action=rollback&release=a&revision=0", Absent, "from 1"),
        ("ring=a&cluster=b", Given, "not both"),
        ("parallel=2", Given, "need `ring`"),
        ("ring=a&parallel=0", Given, "from 1"),
        ("ring=a&ring=b&action=apply", Given, "verifies nothing"),
        ("ttl=1h", Given, "needs `release`"),
        ("ttl=0&release=a", Given, "1s or more"),
        ("ttl=1h&release=a&adopt=true", Given, "starts from nothing"),
        ("label=a=1&label=a=2", Given, "twice"),
    ] {
        let error = options(query, manifests).unwrap_err().0;
        assert!(error.contains(remedy), "{query}: {error}");
    }
}

#[test]
fn the_timeout_depends_on_the_action() {
    for (query, seconds) in [
        ("", 300),
        ("timeout=0", 300),
        ("timeout=-1s", 300),
        ("timeout=90", 90),
        ("settle=5m", 600),
        ("settle=5m&timeout=90", 90),
        ("action=wait", 30),
        ("action=wait&settle=1m", 90),
        ("action=wait&timeout=0", 0),
        ("action=wait&timeout=-1s", 7 * 24 * 3600),
    ] {
        assert_eq!(
            Spec::of(&options(query, Given).unwrap()).unwrap().timeout,
            Duration::from_secs(seconds),
            "{query}"
        );
    }
}

#[test]
fn an_automatic_rollback_inherits_how_to_roll_out_but_no_leave_to_delete() {
    let deploy = "release=a&cluster=b&timeout=1m&settle=5s&replace=any&restart=all&prune=true&allow_data_loss=true&approval=true&label=a=1&rollback_on_failure=true";
    let rollback =
        "action=rollback&release=a&cluster=b&timeout=1m&settle=5s&replace=any&restart=changed";
    assert_eq!(
        options(deploy, Given).unwrap().for_automatic_rollback(),
        options(rollback, Absent).unwrap()
    );
}

#[test]
fn every_inherited_option_fits_a_rollback() {
    let all = json!(options("cluster=a&release=a&timeout=1&fail_fast=1&settle=1&no_wait=Job&force_conflicts=false&replace=any&rerun=true&create_namespace=true&adopt=true", Given).unwrap().for_automatic_rollback());
    let members: Vec<_> = all.as_object().unwrap().clone().into_iter().collect();
    let mut raw = RawOptions::default();
    raw.add_members(&members).unwrap();
    assert_eq!(raw.finish(Absent).unwrap().action(), Action::Rollback);
}

#[test]
fn a_stored_option_that_cannot_be_read_is_an_error_and_not_a_default() {
    let damaged = Options { fail_fast: Some("soon".into()), ..Options::default() };
    assert!(Spec::of(&damaged).is_err_and(|error| error.0.contains("fail_fast")));
}
