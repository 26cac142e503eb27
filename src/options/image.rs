//! The `image` option.

use std::str::FromStr;

/// An image as a container names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image<'a> {
    pub name: &'a str,
    /// Its tag and digest, each with the mark in front. It may be empty.
    pub version: &'a str,
}

impl<'a> Image<'a> {
    pub fn of(text: &'a str) -> Self {
        let untagged = text.split('@').next().unwrap_or_default();
        // A colon before the last slash is that of a registry's port.
        let last_part = untagged.rfind('/').map_or(0, |slash| slash + 1);
        let end = untagged[last_part..].find(':').map_or(untagged.len(), |colon| last_part + colon);
        let (name, version) = text.split_at(end);
        Self { name, version }
    }

    fn is_valid(self) -> bool {
        let is_plain = |text: &str, marks: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let (tag, digest) = self
            .version
            .split_once('@')
            .map_or((self.version, None), |(tag, digest)| (tag, Some(digest)));
        let is_digest = |digest: &str| {
            digest.split_once(':').is_some_and(|(kind, hex)| {
                is_plain(kind, "") && hex.len() >= 32 && is_plain(hex, "")
            })
        };
        is_plain(self.name, "._-/:")
            && tag.strip_prefix(':').is_none_or(|tag| is_plain(tag, "._-") && tag.len() <= 128)
            && digest.is_none_or(is_digest)
    }
}

#[derive(Clone, Debug)]
pub struct ImageOverride {
    /// A name, or a whole image with its version.
    pub old: String,
    new: String,
}

impl FromStr for ImageOverride {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (old, new) = text.split_once('=').unwrap_or((Image::of(text).name, text));
        if text.ends_with([':', '@', '=']) {
            Err("it ends too soon; is a shell variable unset?")
        } else if old == new || !Image::of(old).is_valid() || !Image::of(new).is_valid() {
            Err("expected NAME:TAG, NAME@DIGEST or OLD=NEW; repeat the option to give several")
        } else {
            Ok(Self { old: old.to_owned(), new: new.to_owned() })
        }
    }
}

impl ImageOverride {
    /// Whether `earlier` makes no difference once this follows it.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.old == earlier.old
            && (self.new == earlier.new || !Image::of(&self.new).version.is_empty())
    }

    /// `None` if it is for another image. A new name with no version keeps the image's.
    pub fn apply(&self, image: &str) -> Option<String> {
        let current = Image::of(image);
        let version = if Image::of(&self.new).version.is_empty() { current.version } else { "" };
        (self.old == current.name || self.old == image).then(|| format!("{}{version}", self.new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_changes_the_version_the_name_or_both() {
        let digest = format!("@sha256:{}", "a".repeat(64));
        let pinned = format!("web:1{digest}");
        for (option, image, expected) in [
            ("web:2", "web:1", Some("web:2")),
            ("web:2", "web", Some("web:2")),
            ("web:2", &pinned, Some("web:2")),
            (&format!("web{digest}"), "web:1", Some(&format!("web{digest}"))),
            ("host:5000/web:2", "host:5000/web", Some("host:5000/web:2")),
            ("web=mirror/web", "web:1", Some("mirror/web:1")),
            ("web:1=other:3", "web:1", Some("other:3")),
            ("web:1=other:3", "web:2", None),
            ("web:2", "shop/web:1", None),
        ] {
            assert_eq!(
                option.parse::<ImageOverride>().unwrap().apply(image).as_deref(),
                expected,
                "{option}"
            );
        }
        for mistake in ["web", "web:", "host:5000/web", "web:1,db:2", "web@1", "=web:1", "web:a b"]
        {
            assert!(mistake.parse::<ImageOverride>().is_err(), "{mistake}");
        }
    }
}
