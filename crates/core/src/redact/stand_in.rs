//! Secrets with made-up values, for a chart that may not see the real ones.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::Value;

use super::fields::embeds_data;
use super::values_of;
use crate::object::{self, Object, json};
use crate::random;

/// One set of made-up values. They say nothing of the real ones, not even their length.
#[derive(Clone, Copy)]
pub struct StandIns {
    seed: [u8; 16],
}

impl StandIns {
    pub fn random() -> Self {
        Self { seed: random::secure_bytes() }
    }

    /// Uses only consonants, so that YAML reads no part of the word as a number, a boolean or null.
    fn word_for(&self, what: &impl Serialize) -> String {
        const LETTERS: &[u8; 16] = b"bcdghjkmpqrsvwxz";
        let halves = json::digest(&(self.seed, what)).map(|byte| [byte >> 4, byte & 15]);
        halves.as_flattened().iter().map(|&half| char::from(LETTERS[usize::from(half)])).collect()
    }

    /// Replaces a value that SOPS has decrypted. A boolean is kept, since it decides what a chart
    /// renders.
    pub fn of_value(&self, value: &Value) -> Value {
        let made_up = self.word_for(value);
        match value {
            Value::String(_) => made_up.into(),
            Value::Number(_) => {
                (1 + made_up.bytes().map(u64::from).fold(0, |sum, byte| (sum * 31 + byte) % 60_000))
                    .into()
            }
            other => other.clone(),
        }
    }

    /// A copy of the Secret with made-up values, and without the annotations that repeat its real
    /// ones.
    pub fn of(&self, secret: &Value) -> Value {
        let values = values_of(&[secret], &HashSet::new());
        let mut stand_in = secret.clone();
        for (key, value) in object::at_mut(&mut stand_in, "data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            *value = STANDARD.encode(self.word_for(&(secret.uid(), key))).into();
        }
        if let Some(annotations) =
            object::at_mut(&mut stand_in, "metadata.annotations").and_then(Value::as_object_mut)
        {
            annotations.retain(|_, text| {
                text.as_str()
                    .is_some_and(|text| !embeds_data(text) && values.as_in_diff(text) == text)
            });
        }
        stand_in
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_stand_in_has_the_keys_and_no_copy_of_a_value() {
        let secret = yaml(
            r#"{apiVersion: v1, kind: Secret, data: {word: aHVudGVyMmh1bnRlcjI=}, metadata: {annotations:
                {plain: text, copy: it is hunter2hunter2, applied: '{"data":{"old":"bG9zdA=="}}'}}}"#,
        );
        let stand_ins = StandIns::random();
        let stand_in = stand_ins.of(&secret);
        assert_eq!(stand_in["metadata"]["annotations"], yaml("{plain: text}"));
        assert_eq!(stand_in, stand_ins.of(&secret));
        assert_ne!(stand_in["data"]["word"], StandIns::random().of(&secret)["data"]["word"]);
    }

    #[test]
    fn every_piece_of_a_stand_in_is_text_to_yaml() {
        let stand_ins = StandIns { seed: [7; 16] };
        for value in 0..20 {
            let word = stand_ins.word_for(&value);
            for length in 1..=5 {
                for start in 0..=word.len() - length {
                    assert!(yaml(&word[start..start + length]).is_string(), "{word}");
                }
            }
        }
    }
}
