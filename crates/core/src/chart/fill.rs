//! Gives each generated field its value, or refuses where the right one cannot be known.

use std::collections::{HashMap, HashSet};

use super::draws::{Draws, Part};
use super::generated::{Field, Generated, runs_anew};
use super::kept::Kept;
use super::pattern::{Token, segments};
use super::{Context, certificate};
use crate::manifest::{Manifest, Objects, Recipes};
use crate::object::json;

const ADOPT: &str = "delete the live object to have its values generated anew, or pass adopt=true to keep them as they are";

pub(super) struct Filler<'a> {
    pub generated: &'a Generated,
    pub draws: &'a Draws,
    pub kept: &'a Kept,
    pub context: &'a Context<'a>,
    /// See [`Generated::in_names`].
    pub in_names: HashSet<&'a str>,
    /// Whether the chart has been rendered again, to compute values from the kept ones.
    pub is_repeated: bool,
}

/// What a token becomes.
struct Choice {
    text: String,
    origin: Origin,
    /// How it was made, unless that needs no record.
    recipe: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Live,
    /// The chart has computed it from values that are all in the objects.
    Computed,
    /// No live object has it.
    New,
    /// A live object has it, but the chart now asks for something else.
    Renewed,
    /// It is part of a name, which is new each time.
    OfName,
}

type Choices<'a> = Vec<(&'a Token, Choice)>;

impl<'a> Filler<'a> {
    /// Says whether every generated value has come from a live object.
    pub fn fill(&self, objects: &mut Objects) -> Result<bool, String> {
        let manifests = &objects.manifests;
        // A copy in a new field gets the value that is kept in an old one.
        let mut copies: HashMap<&str, &str> = HashMap::new();
        for (_, token) in self.generated.tokens().filter(|(_, token)| token.part.is_none()) {
            let is_kept = self.choose(token, &HashMap::new()).origin == Origin::Live;
            copies.extend(token.live.as_deref().filter(|_| is_kept).map(|it| (&*token.first, it)));
        }
        let choose_all = |field: &'a Field| -> (&Field, Choices<'a>) {
            (
                field,
                field
                    .pattern
                    .tokens()
                    .into_iter()
                    .map(|it| (it, self.choose(it, &copies)))
                    .collect(),
            )
        };
        let all = Vec::from_iter(self.generated.fields.iter().map(choose_all));
        if !self.context.adopts {
            all.iter().try_for_each(|(field, choices)| self.check(field, choices, manifests))?;
            self.check_none_is_split(&all, manifests)?;
        }

        let secret = self.generated.secret_tokens(manifests);
        let embedded = self.generated.tokens().filter(|(field, _)| !field.pattern.is_whole());
        let embedded = HashSet::from_iter(embedded.map(|(_, token)| token.first.as_str()));
        for (field, choices) in &all {
            objects.warnings.extend(warning(field, choices, &objects.manifests));
            let is_secret = field.is_secret(&objects.manifests);
            let manifest = &mut objects.manifests[field.position];
            for (token, Choice { text, .. }) in choices {
                if !is_secret && secret.contains(&token.first) && !certificate::is_certificate(text)
                {
                    manifest.rendered.secrets.push(text.clone());
                }
            }
            self.write(field, choices, &embedded, manifest);
        }
        let mut origins = all.iter().flat_map(|(_, choices)| choices).map(|(_, it)| it.origin);
        Ok(origins.all(|origin| matches!(origin, Origin::Live | Origin::Computed)))
    }

    fn choose(&self, token: &Token, copies: &HashMap<&str, &str>) -> Choice {
        // What the chart gives there, with the kept values in it.
        let rendered = token.repeated.clone().unwrap_or_else(|| token.first.clone());
        if self.in_names.contains(token.first.as_str()) {
            return Choice { text: rendered, origin: Origin::OfName, recipe: None };
        }
        let unkept = if token.live.is_some() { Origin::Renewed } else { Origin::New };
        let Some(part) = &token.part else {
            let recipes = self.context.recipes;
            let recipe = token
                .constant
                .as_ref()
                .map(|it| Recipes::COMPUTED.to_owned() + &json::fingerprint(it));
            let live = token.live.as_deref().or(copies.get(token.first.as_str()).copied());
            let is_exact = token.constant.as_ref() == Some(&rendered);
            let (text, origin) = match live.zip(recipe.as_ref()) {
                // A small number can equal its constant by chance, so a record of the live value counts more.
                Some((live, recipe))
                    if live != rendered && recipes.of(live).any(|it| it == recipe) =>
                {
                    (live.to_owned(), Origin::Live)
                }
                _ if is_exact => (rendered, Origin::Computed),
                Some((live, recipe)) if !recipes.has_other(live, recipe) => {
                    (live.to_owned(), Origin::Live)
                }
                _ => (rendered, unkept),
            };
            return Choice { text, origin, recipe };
        };
        let draw = &self.draws.0[&part.draw];
        let (text, origin) = match self.kept.texts.get(part) {
            None => (rendered, unkept),
            // The repeated render has it only if it still fits its password.
            Some(kept) if draw.function.is_salted() && *kept != rendered => (rendered, unkept),
            Some(_) if draw.function.is_salted() => (rendered, Origin::Live),
            Some(kept) => {
                let copy = || certificate::indented_like(kept, &token.first);
                (token.live.clone().unwrap_or_else(copy), Origin::Live)
            }
        };
        // What the chart cannot have made was set by hand, and is never renewed for another recipe.
        let is_own =
            token.is_pem() || text.len() == token.first.len() || self.context.recipes.knows(&text);
        let recipe = (is_own && !draw.function.is_salted()).then(|| draw.recipe.clone());
        Choice { text, origin, recipe }
    }

    /// Refuses to keep a live value that may be wrong.
    fn check(
        &self,
        field: &Field,
        choices: &Choices<'_>,
        manifests: &[Manifest],
    ) -> Result<(), String> {
        let kept = || {
            choices.iter().filter(|(it, choice)| it.live.is_some() && choice.origin == Origin::Live)
        };
        let place = || field.describe(manifests);
        let is_unknown =
            |token: &Token, text: &str| self.is_opaque(token) && !self.context.recipes.knows(text);
        if kept().any(|(token, choice)| is_unknown(token, &choice.text)) {
            return Err(format!(
                "{} is computed from a generated value that no object has. No revision of this release \
                 has made the live one, so there is no telling whether it fits the chart's present values; {ADOPT}",
                place()
            ));
        }
        // A template that is included in a loop is reached once for each entry.
        let is_repeated = |part: &Part| {
            let mut others = self.generated.tokens().filter(|(other, _)| other.is_beside(field));
            others.any(|(_, it)| {
                it.part.as_ref().is_some_and(|it| it.site() == part.site() && it.draw != part.draw)
            })
        };
        let is_for_one_entry = |part: &Part| {
            let draw = &self.draws.0[&part.draw];
            !draw.function.is_salted() && (draw.is_in_loop || is_repeated(part))
        };
        let has_changed_entries = || {
            let live = field.live.as_deref().map(|live| field.pattern.decoded(live));
            let new = field.pattern.decoded(&filled(field, choices));
            field.is_of_changed_item
                || live.is_some_and(|it| !has_all_words(&it, &new) && !has_all_words(&new, &it))
        };
        if has_changed_entries()
            && kept().filter_map(|(token, _)| token.part.as_ref()).any(is_for_one_entry)
        {
            return Err(format!(
                "{} has a generated value for each entry of a list, and an entry has changed or has taken \
                 the place of another, whose value it would get; remove and add entries in separate deploys, {ADOPT}",
                place()
            ));
        }
        Ok(())
    }

    /// Of two values that are computed from one that is lost, none can be new while the other is kept.
    fn check_none_is_split(
        &self,
        all: &[(&Field, Choices<'_>)],
        manifests: &[Manifest],
    ) -> Result<(), String> {
        let with = |origins: &[Origin]| {
            let fits = |(token, choice): &(&Token, Choice)| {
                self.is_opaque(token) && origins.contains(&choice.origin)
            };
            // A hook's checksum is never read back.
            let is_used = |field: &Field| field.is_lasting(manifests) || !field.is_annotation();
            let found =
                all.iter().find(|(field, choices)| is_used(field) && choices.iter().any(fits));
            found.map(|(field, _)| field.describe(manifests))
        };
        match with(&[Origin::Live]).zip(with(&[Origin::New, Origin::Renewed])) {
            None => Ok(()),
            Some((kept, new)) => Err(format!(
                "{new} needs a new value, and may be computed from the same generated one as {kept}, \
                 which no object has; give that in the chart's values, or for the latter, {ADOPT}"
            )),
        }
    }

    /// Whether it is computed from a draw, and is no mere time.
    fn is_opaque(&self, token: &Token) -> bool {
        let words = |text| str::split(text, |c: char| !c.is_alphabetic());
        // Its only words that change are the names of months and days.
        let is_part_of_time = |word: &str| {
            word.len() <= 9 && word.starts_with(char::is_uppercase)
                || words(&token.second).any(|it| it == word)
        };
        let is_time = || self.draws.has_read_clock() && words(&token.first).all(is_part_of_time);
        token.part.is_none() && !is_time()
    }

    fn write(
        &self,
        field: &Field,
        choices: &Choices<'_>,
        embedded: &HashSet<&str>,
        manifest: &mut Manifest,
    ) {
        for (token, Choice { text, recipe, .. }) in choices {
            let recipes = &mut manifest.rendered.recipes;
            recipe.iter().for_each(|recipe| recipes.note(text, recipe));
            // If this deploy fails before it writes, the next one meets the same live value.
            if let Some(live) = token.live.as_ref() {
                let is_replaced = |known: &&String| {
                    live == text
                        && recipe.as_ref().is_some_and(|it| Recipes::are_of_one_sort(it, known))
                };
                self.context
                    .recipes
                    .of(live)
                    .filter(|it| !is_replaced(it))
                    .for_each(|recipe| recipes.note(live, recipe));
            }
        }
        manifest.rendered.is_exact = true;
        // A volatile field keeps its live value in a later retry too. That is unsafe if another field
        // has the same value or is computed from it, or if list items may have moved.
        let is_alone = |(token, choice): &(&Token, Choice)| {
            !embedded.contains(token.first.as_str())
                && matches!(choice.origin, Origin::Live | Origin::New)
                && token.is_plain(self.draws)
        };
        let stands_alone = !self.is_repeated && !field.is_in_list();
        if stands_alone && choices.iter().all(is_alone) || runs_anew(manifest) {
            manifest.volatile.push(field.path.clone());
        }
        // A binary live value is kept in this field too, though it cannot be copied to others.
        let is_unread = |(token, choice): &(&Token, Choice)| {
            token.live.is_none() && choice.origin == Origin::New && token.is_plain(self.draws)
        };
        let unread = field.live.clone().filter(|text| {
            !text.is_empty() && field.pattern.is_whole() && choices.iter().all(is_unread)
        });
        if let Some(old) = field.path.get_mut(&mut manifest.object) {
            let text = unread.unwrap_or_else(|| filled(field, choices));
            *old = if old.is_number() { text.parse().unwrap_or(old.take()) } else { text.into() };
        }
    }
}

fn filled(field: &Field, choices: &Choices<'_>) -> String {
    let mut texts = choices.iter().map(|(_, choice)| choice.text.clone());
    field.pattern.fill(&mut |_| texts.next().unwrap_or_default())
}

/// Whether `text` is `part` with words added.
fn has_all_words(text: &str, part: &str) -> bool {
    let mut words = segments(text);
    segments(part).all(|wanted| words.any(|word| word == wanted))
}

fn warning(field: &Field, choices: &Choices<'_>, manifests: &[Manifest]) -> Option<String> {
    let has = |origin| {
        let is_plain =
            |(token, choice): &(&Token, Choice)| choice.recipe.is_some() && !token.is_pem();
        choices.iter().filter(|it| is_plain(it)).any(|(_, choice)| choice.origin == origin)
    };
    let why = if has(Origin::Renewed) {
        "the chart now makes it in another way, or from other values"
    } else if has(Origin::New) && field.live.is_some() && !field.pattern.is_whole() {
        "the live one has none in that place"
    } else {
        return None;
    };
    Some(format!("{} gets a newly generated value, since {why}", field.describe(manifests)))
}
