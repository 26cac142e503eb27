//! What the `image` option changes in a bundle.

use landfall_core::manifest::ImageOverrides;
use landfall_core::redact::images_of;
use serde_json::json;

use crate::objects::{deployment, options, read};

#[test]
fn an_override_for_an_image_with_no_tag_leaves_the_tagged_one() {
    let bundle = json!([deployment("a", "web"), deployment("b", "web:1.29")]).to_string();
    for (image, expected) in [
        (
            "example.test/web=example.test/web:1.30",
            ["example.test/web:1.29", "example.test/web:1.30"],
        ),
        ("example.test/web:latest=mirror/web", ["example.test/web:1.29", "mirror/web"]),
        ("example.test/web=mirror/web", ["mirror/web", "mirror/web:1.29"]),
    ] {
        let options = options(&format!("action=diff&image={image}"), &bundle).unwrap();
        let mut overrides = ImageOverrides::new(&options.image.unwrap());
        let mut objects = read(bundle.as_str());
        overrides.apply(&mut objects);
        assert_eq!(overrides.check_matched(1), Ok(()), "{image}");
        assert_eq!(images_of(&objects.manifests), expected, "{image}");
    }
}
