//! The values that a render has drawn from chance or the clock.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::json;

/// Helm's functions that give another result each time.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Function {
    RandAlphaNum,
    RandAlpha,
    RandAscii,
    RandNumeric,
    RandBytes,
    RandInt,
    Uuidv4,
    /// Not Helm's: a random text once it has been converted, as by `lower` or `sha256sum`.
    Converted,
    Shuffle,
    Now,
    Ago,
    Bcrypt,
    Htpasswd,
    #[serde(rename = "encryptAES")]
    #[strum(serialize = "encryptAES")]
    EncryptAes,
    GenPrivateKey,
    #[serde(rename = "genCA")]
    #[strum(serialize = "genCA")]
    GenCa,
    #[serde(rename = "genCAWithKey")]
    #[strum(serialize = "genCAWithKey")]
    GenCaWithKey,
    GenSelfSignedCert,
    GenSelfSignedCertWithKey,
    GenSignedCert,
    GenSignedCertWithKey,
}

/// One call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draw {
    pub function: Function,
    pub arguments: Vec<Value>,
    /// A text, a number, or a certificate with its `Cert` and `Key`.
    pub value: Value,
    /// A digest of how the chart has asked for it.
    pub recipe: String,
    pub is_in_loop: bool,
    /// Whether it is an argument of another draw, or has one as its argument.
    pub is_linked: bool,
    /// The indices of those arguments.
    pub drawn_arguments: Vec<usize>,
}

/// A call's place in a template, and how often that was reached before. It is the same in every
/// render of one job, and means nothing to another job.
pub type DrawId = String;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Draws(pub BTreeMap<DrawId, Draw>);

/// One text of a draw's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub draw: DrawId,
    /// `Cert` or `Key`, and empty for a value that is one text.
    pub field: &'static str,
}

impl Part {
    /// The place of its call in a template.
    pub(super) fn site(&self) -> &str {
        self.draw.split('#').next().unwrap_or_default()
    }
}

impl Function {
    pub(super) fn takes_no_arguments(self) -> bool {
        matches!(self, Self::Now | Self::Uuidv4)
    }

    pub(super) fn gives_random_text(self) -> bool {
        use Function::*;
        matches!(self, RandAlphaNum | RandAlpha | RandAscii | RandNumeric | RandBytes | Uuidv4)
    }

    /// Whether its result is a salted form of its arguments, against which it can be checked.
    pub(super) fn is_salted(self) -> bool {
        matches!(self, Self::Bcrypt | Self::Htpasswd | Self::EncryptAes)
    }

    pub(super) fn reads_clock(self) -> bool {
        matches!(self, Self::Now | Self::Ago)
    }

    /// Whether a live text can be put in the place of its result.
    pub(super) fn can_be_kept(self) -> bool {
        !self.reads_clock() && self != Self::Shuffle
    }
}

impl Draw {
    pub(super) fn fields(&self) -> &'static [&'static str] {
        if self.value.is_object() { &["Cert", "Key"] } else { &[""] }
    }

    /// Of an `htpasswd` line, it is only the hash.
    pub(super) fn text(&self, field: &str) -> String {
        let text = json::unquoted(self.value.get(field).unwrap_or(&self.value));
        match text.rsplit_once(':') {
            Some((_, hash)) if self.function == Function::Htpasswd => hash.to_owned(),
            _ => text,
        }
    }

    pub(super) fn set_text(&mut self, field: &str, text: &str) {
        match self.function {
            _ if !field.is_empty() => self.value[field] = text.into(),
            Function::Htpasswd => self.value = format!("{}:{text}", self.argument(0)).into(),
            Function::RandInt => self.value = text.parse::<i64>().unwrap_or_default().into(),
            _ => self.value = text.into(),
        }
    }

    pub(super) fn argument(&self, index: usize) -> String {
        self.arguments.get(index).map(json::unquoted).unwrap_or_default()
    }

    /// Whether a certificate is signed by an authority that the chart has not generated.
    pub(super) fn has_given_issuer(&self) -> bool {
        matches!(self.function, Function::GenSignedCert | Function::GenSignedCertWithKey)
            && !self.drawn_arguments.contains(&4)
    }

    /// Whether a certificate is for a key that the chart has not generated.
    pub(super) fn has_given_key(&self) -> bool {
        use Function::*;
        matches!(self.function, GenCaWithKey | GenSelfSignedCertWithKey | GenSignedCertWithKey)
            && !self.drawn_arguments.contains(&self.arguments.len().saturating_sub(1))
    }

    /// The numbers that `randInt` can give.
    pub(super) fn range(&self) -> std::ops::Range<i64> {
        let bound = |index| self.argument(index).parse().unwrap_or_default();
        bound(0)..bound(1)
    }
}

impl Draws {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_read_clock(&self) -> bool {
        self.0.values().any(|draw| draw.function.reads_clock())
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (Part, &Draw)> {
        self.0.iter().flat_map(|(id, draw)| {
            draw.fields().iter().map(move |field| (Part { draw: id.clone(), field }, draw))
        })
    }
}
