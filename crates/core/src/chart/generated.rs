//! The fields that a chart generates, and the live values that are kept in their place.

use std::collections::{HashMap, HashSet};

use aws_lc_rs::digest;
use jiff::Timestamp;
use serde_json::Value;

use super::counterpart::counterpart;
use super::pattern::{Pattern, Token, is_word_character, segments};
use super::{LiveObjects, certificate, held, pairs, probe};
use crate::manifest::{Manifest, Objects};
use crate::object::{self, FieldPath, Object, ObjectRef, Segment};
use crate::plan::diff::{Difference, differences};

/// A shorter value could be part of another by chance.
const SHORTEST_PART: usize = 8;
/// How many kept values are tried as parts of each new one.
const MOST_PARTS: usize = 1000;
/// The cost that Helm's `bcrypt` and `htpasswd` functions use.
const BCRYPT_COST: u32 = 10;

/// Functions that charts often apply to a generated value: `lower`, `upper` and `sha256sum`.
const CONVERSIONS: [fn(&str) -> String; 3] = [str::to_lowercase, str::to_uppercase, |text| {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}];

pub(super) struct Generated {
    fields: Vec<GeneratedField>,
    /// Tokens that never take a live value: those in object names, and words that differ between
    /// the renders only in their order.
    pinned: HashSet<String>,
}

struct GeneratedField {
    /// The index of the manifest that has this field.
    position: usize,
    path: FieldPath,
    pattern: Pattern,
}

/// The value for each token, by its [`Token::first`].
type Values = HashMap<String, String>;

impl Generated {
    pub fn find(first: &[Manifest], second: &[Manifest]) -> Self {
        let mut generated = Self { fields: Vec::new(), pinned: HashSet::new() };
        for (position, other) in pairs(first, second) {
            let object = &first[position].object;
            let field = |Difference { path, old, new }| {
                let (old, new) = (scalar(old?)?, scalar(new?)?);
                let pattern = if is_secret_value(object, &path) {
                    Pattern::of_encoded(&old, &new)
                } else {
                    Pattern::of(&old, &new)
                };
                Some(GeneratedField { position, path, pattern })
            };
            let mut fields: Vec<GeneratedField> =
                differences(object, other).into_iter().filter_map(field).collect();
            let shuffled = shuffled(&fields);
            fields.retain(|field| {
                field.pattern.tokens().iter().any(|token| !shuffled.contains(&token.first))
            });
            let in_name = fields
                .iter()
                .filter(|field| field.is_name())
                .flat_map(|field| field.pattern.tokens());
            generated.pinned.extend(in_name.map(|token| token.first.clone()).chain(shuffled));
            generated.fields.extend(fields);
        }
        generated
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|field| field.position)
    }

    /// Removes and returns the fields that exist only to restart pods. A field that copies a
    /// Secret's value does not count as such.
    pub fn take_roll_triggers(&mut self, manifests: &[Manifest]) -> Vec<(usize, FieldPath)> {
        let secret = self.secret_tokens(manifests);
        let triggers = self.fields.extract_if(.., |field| {
            let manifest = &manifests[field.position];
            held::can_roll_pods(manifest, &field.path)
                && field.pattern.tokens().iter().all(|token| !secret.contains(&token.first))
        });
        triggers.map(|field| (field.position, field.path)).collect()
    }

    fn secret_tokens(&self, manifests: &[Manifest]) -> HashSet<String> {
        let in_secrets = self
            .fields
            .iter()
            .filter(|field| is_secret_value(&manifests[field.position].object, &field.path));
        in_secrets
            .flat_map(|field| field.pattern.tokens())
            .map(|token| token.first.clone())
            .collect()
    }

    /// For a caller who may not read Secrets: marks the fields as volatile, so that the plan keeps
    /// their whole live values. It then misses changes to the fixed text in them.
    pub fn leave_to_the_plan(self, manifests: &mut [Manifest]) {
        for field in self.fields {
            let manifest = &mut manifests[field.position];
            if !field.pattern.is_whole() || field.is_in_list() {
                manifest.rendered.uncompared.push(field.path.clone());
            }
            manifest.volatile.push(field.path);
        }
    }

    /// Like [`Self::leave_to_the_plan`], but marks every field as uncompared, since any of them may
    /// be computed from a made-up Secret value.
    pub fn leave_uncompared(self, manifests: &mut [Manifest]) {
        for GeneratedField { position, path, .. } in self.fields {
            manifests[position].rendered.uncompared.push(path.clone());
            manifests[position].volatile.push(path);
        }
    }

    pub fn keep_live_values(mut self, objects: &mut Objects, live: &LiveObjects, now: Timestamp) {
        let live_text = |field: &GeneratedField, manifests: &[Manifest]| {
            let is_lasting = !runs_anew(&manifests[field.position]) && !field.is_name();
            let live = live.get(&field.position).filter(|_| is_lasting)?;
            scalar(counterpart(&field.path, &manifests[field.position].object, live)?)
        };
        for field in &mut self.fields {
            if let Some(text) = live_text(field, &objects.manifests) {
                field.pattern.locate(&text);
            }
        }
        let known = self.known_values(&objects.manifests);
        let renewed = self.certificates_to_renew(&objects.manifests, &known, now);
        let plain = |token: &Token| {
            let is_new = self.pinned.contains(&token.first) || renewed.contains(&token.first);
            let kept = if is_new {
                None
            } else {
                token.live.clone().or_else(|| derive(&token.first, &known))
            };
            kept.unwrap_or_else(|| token.first.clone())
        };
        let hashes = self.password_hashes(&plain);
        let value =
            |token: &Token| hashes.get(&token.first).cloned().unwrap_or_else(|| plain(token));

        let secret = self.secret_tokens(&objects.manifests);
        let composite = self.fields.iter().filter(|field| !field.pattern.is_whole());
        let embedded: HashSet<&String> =
            composite.flat_map(|field| field.pattern.tokens()).map(|token| &token.first).collect();
        for field in &self.fields {
            let tokens = field.pattern.tokens();
            let is_lost = |token: &&Token| {
                token.is_plain()
                    && !self.pinned.contains(&token.first)
                    && value(token) == token.first
            };
            if !field.pattern.is_whole()
                && live_text(field, &objects.manifests).is_some()
                && tokens.iter().any(is_lost)
            {
                objects.warnings.push(format!(
                    "{}: {} gets a newly generated value, since the live one has none in that place",
                    ObjectRef::of(&objects.manifests[field.position].object),
                    field.path
                ));
            }
            // A binary live value is kept in this field too, though it cannot be copied to others.
            let unread = live_text(field, &objects.manifests).filter(|text| {
                !text.is_empty() && field.pattern.is_whole() && tokens.iter().any(is_lost)
            });
            let manifest = &mut objects.manifests[field.position];
            manifest.rendered.is_exact = true;
            if !is_secret_value(&manifest.object, &field.path) {
                let copies = tokens.iter().filter(|token| {
                    secret.contains(&token.first) && !certificate::is_certificate(&token.first)
                });
                manifest.rendered.secrets.extend(copies.map(|token| value(token)));
            }
            // Marking the field as volatile makes a later retry keep the live value too. That is
            // unsafe if another field embeds the same value, or if list items may have moved.
            let is_alone = |token: &&Token| {
                !embedded.contains(&token.first) && !self.pinned.contains(&token.first)
            };
            if tokens.iter().all(is_alone) && !field.is_in_list() || runs_anew(manifest) {
                manifest.volatile.push(field.path.clone());
            }
            if let Some(old) = field.path.get_mut(&mut manifest.object) {
                let text = unread.unwrap_or_else(|| field.pattern.fill(&value));
                *old =
                    if old.is_number() { text.parse().unwrap_or(old.take()) } else { text.into() };
            }
        }
    }

    /// The live value of each token, for fields that have no live value of their own. Where live
    /// objects disagree, a Secret wins.
    fn known_values(&self, manifests: &[Manifest]) -> Values {
        let mut fields = Vec::from_iter(&self.fields);
        fields.sort_by_key(|field| {
            (
                is_secret_value(&manifests[field.position].object, &field.path),
                field.pattern.is_whole(),
            )
        });
        let tokens = fields.into_iter().flat_map(|field| field.pattern.tokens());
        let mut known = Values::new();
        for (token, live) in tokens.filter_map(|token| Some((token, token.live.as_ref()?))) {
            if token.is_plain() {
                known.extend(
                    CONVERSIONS.iter().map(|convert| (convert(&token.first), convert(live))),
                );
            }
            known.insert(token.first.clone(), live.clone());
        }
        known
    }

    /// Certificates sign each other and belong to their keys. So if one is missing, near its expiry
    /// or for other names, all are renewed.
    fn certificates_to_renew(
        &self,
        manifests: &[Manifest],
        known: &Values,
        now: Timestamp,
    ) -> HashSet<String> {
        let tokens = || {
            self.fields.iter().flat_map(|field| {
                field.pattern.tokens().into_iter().map(|token| (field.position, token))
            })
        };
        let holders: HashSet<usize> = tokens()
            .filter(|(_, token)| certificate::is_certificate(&token.first))
            .map(|(position, _)| position)
            .collect();
        let group = || {
            tokens().filter(|(position, token)| {
                holders.contains(position) && certificate::is_pem(&token.first)
            })
        };
        let is_unfit = |(position, token): (usize, &Token)| match token
            .live
            .as_ref()
            .or(known.get(&token.first))
        {
            Some(live) => {
                certificate::is_certificate(&token.first)
                    && !certificate::can_stand_in(live, &token.first, now)
            }
            // A hook is often deleted after it runs, so its absence is no reason to renew.
            None => manifests[position].hook().is_none(),
        };
        if group().any(is_unfit) {
            group().map(|(_, token)| token.first.clone()).collect()
        } else {
            HashSet::new()
        }
    }

    /// Keeps a live bcrypt hash only if it matches the password that is being deployed.
    fn password_hashes(&self, value: &impl Fn(&Token) -> String) -> Values {
        let tokens: Vec<&Token> =
            self.fields.iter().flat_map(|field| field.pattern.tokens()).collect();
        let mut hashes = Values::new();
        for token in &tokens {
            let Some(probed) = probe::hashed_password(&token.second) else { continue };
            if hashes.contains_key(&token.first) {
                continue;
            }
            // The password may itself be generated.
            let password = tokens
                .iter()
                .find(|other| other.second == probed)
                .map_or(probed, |other| value(other));
            let is_right = |hash: &String| {
                hash.get(3..7) == Some("$10$")
                    && bcrypt::verify(&password, hash).unwrap_or_default()
            };
            let made = || {
                Some(
                    bcrypt::hash_with_result(&password, BCRYPT_COST)
                        .ok()?
                        .format_for_version(bcrypt::Version::TwoA),
                )
            };
            let hash = [value(token), token.first.clone()].into_iter().find(is_right).or_else(made);
            hashes.insert(token.first.clone(), hash.unwrap_or_else(|| token.first.clone()));
        }
        hashes
    }
}

impl GeneratedField {
    fn is_in_list(&self) -> bool {
        self.path.0.iter().any(|segment| matches!(segment, Segment::Index(_)))
    }

    fn is_name(&self) -> bool {
        self.path.starts_with(&["metadata", "name"])
    }
}

/// Finds a live value for a token that has none in its own field: from the same token in another
/// field, or from tokens that contain it or that it contains.
fn derive(fresh: &str, known: &Values) -> Option<String> {
    if let Some(live) = known.get(fresh) {
        return Some(live.clone());
    }
    let mut derived = fresh.to_owned();
    for (other, live) in known
        .iter()
        .take(MOST_PARTS)
        .filter(|(other, _)| other.len().min(fresh.len()) >= SHORTEST_PART)
    {
        match other.find(fresh) {
            Some(start) if live.len() == other.len() => {
                return live.get(start..start + fresh.len()).map(str::to_owned);
            }
            _ => derived = derived.replace(other, live),
        }
    }
    (derived != fresh).then_some(derived)
}

/// The tokens that the second render has too, only in another place, because Go iterates over maps
/// in random order. They are not generated: taking live values for them would undo real changes.
fn shuffled(fields: &[GeneratedField]) -> HashSet<String> {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        segments(text).filter(|segment| segment.starts_with(is_word_character))
    }
    let tokens: Vec<&Token> = fields.iter().flat_map(|field| field.pattern.tokens()).collect();
    let second: HashSet<&str> = tokens.iter().flat_map(|token| words(&token.second)).collect();
    let moved = tokens.iter().filter(|token| {
        words(&token.first).next().is_some()
            && words(&token.first).all(|word| second.contains(word))
    });
    let moved: HashSet<String> = moved.map(|token| token.first.clone()).collect();
    // Numbers alone do not count, since two timestamps can share them by chance.
    if moved.iter().any(|token| token.contains(char::is_alphabetic)) {
        moved
    } else {
        HashSet::new()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub(super) fn is_secret_value(object: &Value, path: &FieldPath) -> bool {
    object.group_kind() == object::SECRET && path.starts_with(&["data"])
}

/// Whether the manifest is a hook that is created afresh for each run, and so has no live values
/// worth keeping.
fn runs_anew(manifest: &Manifest) -> bool {
    object::runs_once(manifest.object.group_kind()) && manifest.hook().is_some()
}
