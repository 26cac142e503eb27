//! Finds a pattern's generated values in the live text, whose fixed parts may since have changed.

use std::cmp::Reverse;
use std::ops::Range;

use super::pattern::{
    Pattern, Piece, Token, common_length, decode, is_word_character, word_length,
};

/// Bounds the work, since each generated value costs a search of the live text.
const MOST_SEARCHED: usize = 100;
/// How much of the text on each side of a value is compared, to choose between places with the same key.
const CONTEXT_BYTES: usize = 400;

/// A generated piece, and the fixed text on each side of it.
struct Slot<'a> {
    position: usize,
    fresh: String,
    before: &'a str,
    after: &'a str,
}

impl Pattern {
    /// Gives `note` each token that has a text in its place in `text`, which is another of this field.
    pub fn locate(&mut self, text: &str, note: fn(&mut Token, String)) {
        let found = match self.0.len() {
            1 if !text.is_empty() => vec![(0, 0..text.len())],
            _ => self.match_whole(text).unwrap_or_else(|| self.search(text)),
        };
        for (position, range) in found {
            match &mut self.0[position] {
                Piece::Generated(token) => note(token, text[range].to_owned()),
                Piece::Base64(inner) => {
                    inner.locate(&decode(&text[range]).unwrap_or_default(), note)
                }
                Piece::Fixed(_) => {}
            }
        }
    }

    fn fixed(&self, position: usize) -> &str {
        match self.0.get(position) {
            Some(Piece::Fixed(text)) => text,
            _ => "",
        }
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        let generated =
            self.0.iter().enumerate().filter(|(_, piece)| !matches!(piece, Piece::Fixed(_)));
        generated.map(|(position, piece)| Slot {
            position,
            fresh: piece.fill(&mut |token| token.first.clone()),
            before: position.checked_sub(1).map_or("", |before| self.fixed(before)),
            after: self.fixed(position + 1),
        })
    }

    /// Locates every value, or returns `None` if any of the fixed text has changed.
    fn match_whole(&self, live: &str) -> Option<Vec<(usize, Range<usize>)>> {
        let mut start = live.starts_with(self.fixed(0)).then_some(self.fixed(0).len())?;
        let mut found = Vec::new();
        for slot in self.slots() {
            let end = start + slot.length_in(&live[start..], slot.after)?;
            found.push((slot.position, start..end));
            start = end + slot.after.len();
        }
        (start == live.len()).then_some(found)
    }

    /// Matches each value with the place in `live` that fits it best. No place is used twice.
    fn search(&self, live: &str) -> Vec<(usize, Range<usize>)> {
        let mut candidates = Vec::new();
        for slot in self.slots().take(MOST_SEARCHED) {
            let mut places = slot.after_its_key(live);
            if places.is_empty() {
                places = slot.before_the_next_word(live);
            }
            if places.is_empty() && self.0.len() == 2 {
                places.extend(slot.at_its_end(live));
            }
            for place in places.into_iter().take(MOST_SEARCHED) {
                // Skip a key and value that are part of the fixed text: that is another setting
                // with the same key.
                let setting = [slot.key(), &live[place.clone()]].concat();
                if (0..self.0.len()).any(|position| self.fixed(position).contains(&setting)) {
                    continue;
                }
                let context = slot.before.bytes().rev().take(CONTEXT_BYTES);
                let fit = common_length(context, live[..place.start].bytes().rev())
                    + common_length(
                        slot.after.bytes().take(CONTEXT_BYTES),
                        live[place.end..].bytes(),
                    );
                candidates.push((fit, slot.position, place));
            }
        }
        candidates.sort_by_key(|(fit, ..)| Reverse(*fit));
        let mut found: Vec<(usize, Range<usize>)> = Vec::new();
        for (_, position, place) in candidates {
            if found.iter().all(|(other, taken)| *other != position && taken.start != place.start) {
                found.push((position, place));
            }
        }
        found
    }
}

impl Slot<'_> {
    /// The length of the value that `text` starts with, if `following` comes after it.
    fn length_in(&self, text: &str, following: &str) -> Option<usize> {
        let word = word_length(text);
        let is_quoted = self.before.ends_with('"') && following.starts_with('"');
        let is_word = word_length(&self.fresh) == self.fresh.len() && !is_quoted;
        let fits = |length: &usize| {
            let Some((value, rest)) = text.split_at_checked(*length) else { return false };
            let is_alike = *length == word
                || (*length == self.fresh.len() || !is_word)
                    && value.lines().count() == self.fresh.lines().count();
            *length > 0 && is_alike && rest.starts_with(following)
        };
        let is_unescaped = |at: &usize| {
            !following.starts_with('"')
                || text[..*at].bytes().rev().take_while(|it| *it == b'\\').count() % 2 == 0
        };
        let unescaped = text.match_indices(following).map(|(at, _)| at).find(is_unescaped);
        let lengths = match following {
            "" => [text.len(), word, word],
            _ => [self.fresh.len(), word, unescaped.unwrap_or_default()],
        };
        lengths.into_iter().filter(fits).find(is_unescaped)
    }

    /// The last word before the value on its line, up to the value: `password: "`.
    fn key(&self) -> &str {
        let line = self.before.rsplit('\n').next().unwrap_or_default();
        let to_word = line.trim_end_matches(|c: char| !c.is_alphanumeric());
        if to_word.is_empty() {
            ""
        } else {
            &line[to_word.trim_end_matches(is_word_character).len()..]
        }
    }

    fn after_its_key(&self, live: &str) -> Vec<Range<usize>> {
        let key = self.key();
        let delimiter = &self.after[..self.after.ceil_char_boundary(1)];
        let keys = live
            .match_indices(key)
            .filter(|(at, _)| !key.is_empty() && !live[..*at].ends_with(is_word_character));
        let place = |(at, _): (usize, &str)| {
            let start = at + key.len();
            Some(start..start + self.length_in(&live[start..], delimiter)?)
        };
        keys.take(MOST_SEARCHED).filter_map(place).collect()
    }

    /// For a value with only a prefix or a suffix, which has changed. Both texts must be one word.
    fn at_its_end(&self, live: &str) -> Option<Range<usize>> {
        let is_word = |text: &str| word_length(text) == text.len();
        let rest = live.len().checked_sub(self.fresh.len())?;
        let start = if self.after.is_empty() { rest } else { 0 };
        let are_words = [live, self.before, self.after].into_iter().all(is_word);
        are_words.then_some(start..start + self.fresh.len())
    }

    /// Finds a value by the word after it, as in `user:VALUE@host`, for when the text before it has
    /// changed. The live value must have the same length.
    fn before_the_next_word(&self, live: &str) -> Vec<Range<usize>> {
        let line = self.after.split('\n').next().unwrap_or_default();
        let from_word = line.trim_start_matches(|c: char| !c.is_alphanumeric());
        let next = &line[..line.len() - from_word.trim_start_matches(is_word_character).len()];
        let place = |(end, _): (usize, &str)| {
            let (before, value) =
                live[..end].split_at_checked(end.checked_sub(self.fresh.len())?)?;
            let is_alike = word_length(value) == value.len()
                && before.chars().last() == self.before.chars().last();
            is_alike.then_some(before.len()..end)
        };
        if from_word.is_empty() {
            Vec::new()
        } else {
            live.match_indices(next).filter_map(place).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `template`, `A` and `B` stand for two generated values. A value that is not found keeps
    /// its letter.
    fn kept(template: &str, live: &str) -> String {
        let render = |a, b| template.replace('A', a).replace('B', b);
        let mut pattern = Pattern::of(&render("aaaa", "bbbb"), &render("cccc", "dddd"), &[]);
        pattern.locate(live, |token, live| token.live = Some(live));
        pattern.fill(&mut |token| {
            token.live.clone().unwrap_or_else(|| token.first[..1].to_uppercase())
        })
    }

    #[test]
    fn a_value_is_found_whatever_has_changed_around_it() {
        for (template, live, expected) in [
            ("A", "set by hand", "set by hand"),
            ("host: new\nword: A\n", "host: old\nword: old1\nport: 5\n", "host: new\nword: old1\n"),
            ("db://app:A@new", "db://app:longer-one@old", "db://app:longer-one@new"),
            ("db://new:A@host", "db://old:old1@host", "db://new:old1@host"),
            (
                r#"{"new":"B","word":"A"}"#,
                r#"{"port":"5","word":"old1"}"#,
                r#"{"new":"B","word":"old1"}"#,
            ),
            (
                "[new]\nword=B\n[old]\nword=A\n",
                "[old]\nword=old1\n",
                "[new]\nword=B\n[old]\nword=old1\n",
            ),
            ("word=fixed\nword=A\n", "word=fixed\n", "word=fixed\nword=A\n"),
            (
                "- word: B\n  name: ann\n- word: A\n  name: bob\n",
                "- word: old1\n  name: bob\n",
                "- word: B\n  name: ann\n- word: old1\n  name: bob\n",
            ),
            (r#"word = "A""#, r#"word = "a\"b\\""#, r#"word = "a\"b\\""#),
            ("new-A", "older-old1", "new-old1"),
            ("word: A", "word: old1\nport: 5", "word: old1"),
        ] {
            assert_eq!(kept(template, live), expected);
        }
    }

    #[test]
    fn an_unchanged_text_is_kept_whole_whatever_characters_its_value_has() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..3000 {
            let (template, alphabet) = [
                ("A", (' '..='~').collect::<String>()),
                ("url: db://app:A@db\nport: 5\n", ('a'..='z').chain('0'..='9').collect()),
                ("key = \"A\"\n", ('a'..='z').chain("+/!#%&(),;".chars()).collect()),
            ][round % 3]
                .clone();
            let mut render = || {
                let value: String =
                    (0..16).map(|_| char::from(random.choice(alphabet.bytes()).unwrap())).collect();
                template.replace('A', &value)
            };
            let (first, second, live) = (render(), render(), render());
            let mut pattern = Pattern::of(&first, &second, &[]);
            pattern.locate(&live, |token, live| token.live = Some(live));
            assert_eq!(
                pattern.fill(&mut |token| token.live.clone().unwrap_or_default()),
                live,
                "{first} {second}"
            );
        }
    }

    #[test]
    fn no_text_makes_it_panic_or_lose_the_first_render() {
        let mut random = fastrand::Rng::with_seed(2);
        let parts = [
            "a",
            "word",
            "é",
            "漢",
            ": ",
            "=",
            "\n",
            "\"",
            "-",
            "-----BEGIN A-----",
            "-----END A-----",
            "YWRtaW46WHEzeg==",
        ];
        for _ in 0..20_000 {
            let mut text = || {
                (0..random.usize(..8)).map(|_| random.choice(parts).unwrap()).collect::<String>()
            };
            let (first, second, live) = (text(), text(), text());
            let mut pattern = Pattern::of(&first, &second, &[]);
            pattern.locate(&live, |token, live| token.live = Some(live));
            assert_eq!(pattern.fill(&mut |token| token.first.clone()), first, "{second}");
        }
    }
}
