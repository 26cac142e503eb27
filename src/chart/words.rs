//! Which of a chart's values may be secret, and which are its defaults or ordinary words.

use std::collections::HashSet;

use serde_json::Value;

use crate::manifest::{Manifest, decode_base64, plain_value};
use crate::object::{self, Object};

#[derive(Default)]
pub struct Words {
    pub(super) public: HashSet<String>,
    /// What an error from Helm must not quote.
    pub private: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sensitivity {
    Plain,
    /// Under a key such as `password`.
    Sensitive,
}

impl Words {
    /// `files` are those of the chart and its subcharts, and `given` the caller's values.
    pub fn of<'a>(files: impl Iterator<Item = (&'a str, &'a Vec<u8>)>, given: &[Value]) -> Self {
        let mut words = Self::default();
        for (path, bytes) in files {
            if path.rsplit('/').next() == Some("values.yaml") {
                each_leaf(
                    &plain_value(bytes).unwrap_or_default(),
                    Sensitivity::Plain,
                    &mut |text, sensitivity| match sensitivity {
                        Sensitivity::Plain => _ = words.public.insert(text),
                        // A team's own chart can have a real password as a default.
                        Sensitivity::Sensitive if text.contains(|c: char| c.is_ascii_digit()) => {
                            words.private.push(text)
                        }
                        Sensitivity::Sensitive => {}
                    },
                );
            } else if let Some(template) =
                str::from_utf8(bytes).ok().filter(|text| text.contains("kind: Secret"))
            {
                let literals =
                    template.split(|c: char| !c.is_alphanumeric()).filter(|word| is_ordinary(word));
                words.public.extend(literals.map(str::to_owned));
            }
        }
        for values in given {
            each_leaf(values, Sensitivity::Plain, &mut |text, sensitivity| {
                if sensitivity == Sensitivity::Plain
                    && (is_ordinary(&text) || words.public.contains(&text))
                {
                    words.public.insert(text);
                } else {
                    words.private.push(text);
                }
            });
        }
        words.private.iter().for_each(|text| _ = words.public.remove(text));
        words
    }

    /// The same, with texts that are secret however ordinary they look.
    pub fn with_private(mut self, texts: Vec<String>) -> Self {
        texts.iter().for_each(|text| _ = self.public.remove(text));
        self.private.extend(texts);
        self
    }

    /// Notes the values of a Secret that need no masking elsewhere, such as the user name `admin`.
    pub(super) fn mark_public(&self, Manifest { object, rendered, .. }: &mut Manifest) {
        if object.group_kind() != object::SECRET {
            return;
        }
        let entries =
            object["data"].as_object().into_iter().flatten().filter(|(key, _)| !is_sensitive(key));
        let values = entries
            .filter_map(|(_, value)| String::from_utf8(decode_base64(value.as_str()?)?).ok());
        rendered.public = values.filter(|value| self.public.contains(value)).collect();
    }
}

fn is_sensitive(key: &str) -> bool {
    const ENDINGS: [&str; 10] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "key",
        "credential",
        "salt",
        "pin",
        "stringdata",
    ];
    let key = key.to_lowercase();
    let singular = key.strip_suffix('s').unwrap_or(&key);
    // `existingSecret` is the name of one.
    !key.starts_with("existing")
        && (key.ends_with("pass") || ENDINGS.iter().any(|ending| singular.ends_with(ending)))
}

/// A plain word, or a number such as a port.
fn is_ordinary(text: &str) -> bool {
    let is_word = text.len() <= 12
        && text
            .chars()
            .enumerate()
            .all(|(at, c)| c.is_ascii_lowercase() || at == 0 && c.is_ascii_uppercase());
    is_word || text.len() <= 5 && text.chars().all(|c| c.is_ascii_digit())
}

fn each_leaf(value: &Value, sensitivity: Sensitivity, visit: &mut impl FnMut(String, Sensitivity)) {
    match value {
        Value::String(text) => visit(text.clone(), sensitivity),
        Value::Number(number) => visit(number.to_string(), sensitivity),
        Value::Array(items) => items.iter().for_each(|item| each_leaf(item, sensitivity, visit)),
        Value::Object(map) => {
            // As in a list of variables: `{name: DB_PASSWORD, value: …}`.
            let is_named_so = is_sensitive(value.text("name"));
            for (key, item) in map {
                let is_so = is_sensitive(key) || is_named_so && key == "value";
                each_leaf(item, if is_so { Sensitivity::Sensitive } else { sensitivity }, visit);
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_what_may_be_a_credential_is_private() {
        let defaults =
            Vec::from("{image: repo/web, passwordKey: password, token: t0ken, level: error}");
        let given = yaml(
            "{image: repo/web, mode: standalone, port: 8080, url: 'db://u:p@h', auth: {password: error},
              existingSecret: mine, env: [{name: DB_PASS, value: swordfish}]}",
        );
        let mut words = Words::of([("values.yaml", &defaults)].into_iter(), &[given]);
        words.private.sort();
        assert_eq!(words.private, ["DB_PASS", "db://u:p@h", "error", "swordfish", "t0ken"]);
        assert!(words.public.contains("standalone") && !words.public.contains("error"));
    }
}
