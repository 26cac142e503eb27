//! What is deployed of a chart whose two renders differ.

use jiff::Timestamp;
use landfall_core::chart::{Context, LiveObjects, Lookups, Rendering, SecretAccess, Words};
use landfall_core::manifest::decode_base64;
use serde_json::{Value, json};

use crate::objects::{assert_has, object, read, with};

/// The object that an upgrade deploys, given its two renders and the one that was deployed before.
fn upgraded(live: &Value, renders: [Value; 2]) -> Value {
    let previous = read(live.to_string()).manifests;
    let [first, second] = renders.map(|object| read(object.to_string()));
    let context = Context {
        namespace: "shop",
        previous: &previous,
        is_first: false,
        has_release: true,
        words: &Words::default(),
        access: SecretAccess::Values,
        restarts_all: false,
    };
    let rendering = Rendering::new(first, &second, &Lookups::default(), context);
    let live: LiveObjects =
        rendering.needs().into_iter().map(|at| (at, previous[at].object.clone())).collect();
    rendering.finish(&live, Timestamp::UNIX_EPOCH).manifests.remove(0).object
}

#[test]
fn words_that_only_change_places_are_not_taken_for_generated_ones() {
    let mut random = fastrand::Rng::with_seed(1);
    // `keys .Values.names | join ","`, in one of the orders that Go gives a map.
    let mut render = |last: &str| {
        let mut names = Vec::from_iter(('a'..='p').map(|letter| format!("n{letter}")));
        names.push(last.to_owned());
        random.shuffle(&mut names);
        with(object("v1", "ConfigMap", "list"), "data.names", names.join(","))
    };
    for _ in 0..100 {
        let deployed = upgraded(&render("old"), [render("new"), render("new")]);
        assert_has(deployed["data"]["names"].as_str().unwrap(), "new");
    }
}

#[test]
fn a_new_conversion_of_a_generated_value_is_made_from_the_live_one() {
    let secret = |entries: Value| with(object("v1", "Secret", "db"), "stringData", entries);
    // `randAlpha 16`, and `lower` of that.
    let render = |word: &str| secret(json!({"word": word, "low": word.to_lowercase()}));
    let deployed = upgraded(
        &secret(json!({"word": "kTqWzRbNvXcLmHpD"})),
        ["GfYuJsAeOiZxCwVn", "rMdKlPoBtQhEyUaS"].map(render),
    );
    let value = |key: &str| decode_base64(deployed["data"][key].as_str().unwrap()).unwrap();
    assert_eq!([value("word"), value("low")], [b"kTqWzRbNvXcLmHpD", b"ktqwzrbnvxclmhpd"]);
}
