//! The `image` option.

use std::str::FromStr;

/// An image as a container names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image<'a> {
    pub name: &'a str,
    /// `:tag`, `@digest`, both, or empty.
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

    /// What it is pulled by: its digest, or else its tag.
    pub fn reference(self) -> Option<&'a str> {
        self.version.split_once('@').map(|(_, digest)| digest).or(self.version.strip_prefix(':'))
    }

    /// Whether no runtime can parse it. A host may have capitals, or be an IPv6 address.
    pub fn is_refused_by_kubelet(self) -> bool {
        let path = self.name.split_once('/').map_or(self.name, |(_, path)| path);
        path.contains(|c: char| c.is_ascii_uppercase())
            || !self.is_valid() && !self.name.starts_with('[')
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
    /// Whether it is `OLD=NEW` with a version in `NEW`, and so is meant for one image.
    is_for_one_image: bool,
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
            let is_for_one_image = text.contains('=') && !Image::of(new).version.is_empty();
            Ok(Self { old: old.to_owned(), new: new.to_owned(), is_for_one_image })
        }
    }
}

impl ImageOverride {
    /// Whether `earlier` makes no difference once this follows it.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.old == earlier.old
            && (earlier.is_for_one_image || !self.is_for_one_image)
            && (self.new == earlier.new || !Image::of(&self.new).version.is_empty())
    }

    /// Changes the images that match, and returns whether any did. If the new name has no version,
    /// the image keeps its own.
    pub fn apply(&self, images: &mut [&mut String]) -> bool {
        let is_exact =
            |image: &str| self.old == image || self.old.strip_suffix(":latest") == Some(image);
        // `nginx=nginx:1.30` is for the `nginx` with no tag, and not for `nginx:1.29` beside it.
        let takes_any_version =
            !(self.is_for_one_image && images.iter().any(|image| is_exact(image)));
        let mut has_matched = false;
        for image in images {
            let current = Image::of(image);
            if is_exact(image) || takes_any_version && self.old == current.name {
                let keeps_version = Image::of(&self.new).version.is_empty();
                **image =
                    format!("{}{}", self.new, if keeps_version { current.version } else { "" });
                has_matched = true;
            }
        }
        has_matched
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
            ("web=web:2", "web:1", Some("web:2")),
            ("web:latest=web:2", "web", Some("web:2")),
            ("web:latest=web:2", "web:1", None),
        ] {
            let mut image = image.to_owned();
            let has_matched = option.parse::<ImageOverride>().unwrap().apply(&mut [&mut image]);
            assert_eq!(has_matched.then_some(image.as_str()), expected, "{option}");
        }
        for mistake in ["web", "web:", "host:5000/web", "web:1,db:2", "web@1", "=web:1", "web:a b"]
        {
            assert!(mistake.parse::<ImageOverride>().is_err(), "{mistake}");
        }
    }
}
