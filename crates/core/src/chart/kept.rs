//! Decides which of a render's draws take the value that a live object has.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::certificate::{self, Given};
use super::dice::{Wish, Wishes};
use super::draws::{Draw, Draws, Function, Part};
use super::generated::{Field, Generated};
use super::pattern::Token;
use crate::manifest::{Manifest, Recipes};

#[derive(Default)]
pub(super) struct Kept {
    /// The live text of each part that keeps it.
    pub texts: HashMap<Part, String>,
    /// The parts whose live texts do not count: the chart now asks for something else, or they are
    /// certificates that are due.
    renewed: HashSet<Part>,
}

pub(super) struct Evidence<'a> {
    pub generated: &'a Generated,
    pub draws: &'a Draws,
    pub manifests: &'a [Manifest],
    /// How the values of earlier revisions were made.
    pub recipes: &'a Recipes,
    pub now: Timestamp,
}

impl Kept {
    pub fn decide(evidence: &Evidence<'_>) -> Self {
        let mut found = Vec::from_iter(evidence.drawn());
        // Where live objects disagree, the last one wins: a Secret, and there a whole value.
        found.sort_by_key(|(field, ..)| {
            (field.is_secret(evidence.manifests), field.pattern.is_whole())
        });
        let mut kept = Self::default();
        let in_names = evidence.generated.in_names();
        for (_, token, part, draw) in found {
            match &token.live {
                _ if in_names.contains(token.first.as_str()) => {}
                Some(live) if evidence.is_outdated(live, draw) => {
                    _ = kept.renewed.insert(part.clone())
                }
                Some(live) => _ = kept.texts.insert(part.clone(), certificate::unindented(live)),
                None => {}
            }
        }
        kept.renew_certificates_together(evidence);
        kept.texts.retain(|part, _| !kept.renewed.contains(part));
        kept
    }

    /// Certificates sign each other and belong to their keys. So if one is missing, near its expiry
    /// or for other names, all are renewed.
    fn renew_certificates_together(&mut self, evidence: &Evidence<'_>) {
        let is_member = |draw: &Draw| {
            draw.value.is_object() || draw.function == Function::GenPrivateKey && draw.is_linked
        };
        let members = Vec::from_iter(evidence.drawn().filter(|(.., draw)| is_member(draw)));
        let is_unfit = |(field, token, part, draw): &(&Field, &Token, &Part, &Draw)| {
            match token.live.as_ref().or(self.texts.get(part)) {
                _ if self.renewed.contains(part) => true,
                Some(live) => {
                    let given =
                        Given { issuer: draw.has_given_issuer(), key: draw.has_given_key() };
                    part.field == "Cert"
                        && !certificate::can_stand_in(live, &token.first, given, evidence.now)
                }
                // A hook is often deleted after it runs. That matters only if the others go with it.
                None if evidence.manifests[field.position].hook().is_some() => {
                    draw.is_linked || self.texts.keys().any(|other| other.draw == part.draw)
                }
                None => true,
            }
        };
        if members.iter().any(is_unfit) {
            self.renewed.extend(members.into_iter().map(|(_, _, part, _)| part.clone()));
        }
    }

    pub fn as_wishes(&self, draws: &Draws) -> Wishes {
        let wish = |(part, text): (&Part, &String)| {
            // A PEM block is found without its last line break.
            let has_break = certificate::is_pem(&draws.0[&part.draw].text(part.field));
            let text = if has_break { format!("{}\n", text.trim_end()) } else { text.clone() };
            (part.clone(), Wish::Text(text))
        };
        self.texts.iter().map(wish).collect()
    }
}

impl<'a> Evidence<'a> {
    /// The tokens that are a draw's own text.
    fn drawn(&self) -> impl Iterator<Item = (&'a Field, &'a Token, &'a Part, &'a Draw)> {
        let draws = self.draws;
        self.generated.tokens().filter_map(move |(field, token)| {
            let part = token.part.as_ref()?;
            Some((field, token, part, draws.0.get(&part.draw)?))
        })
    }

    /// A value that landfall has not made, such as one that was set by hand, has no recipe, and stays.
    fn is_outdated(&self, live: &str, draw: &Draw) -> bool {
        match draw.function {
            Function::RandInt => !live.parse().is_ok_and(|number| draw.range().contains(&number)),
            function if function.is_salted() => false,
            _ => self.recipes.has_other(live, &draw.recipe),
        }
    }
}
