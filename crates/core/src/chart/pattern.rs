//! Splits a field's text into what is fixed and what is generated, by comparing two renders of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{certificate, probe};

/// A random string almost never decodes from base64 to this much readable text.
const SHORTEST_ENCODED: usize = 8;
/// Two random values may begin or end alike by chance, but hardly with this many characters.
const SHORTEST_FIXED: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Pattern(pub Vec<Piece>);

#[derive(Debug)]
pub(super) enum Piece {
    Fixed(String),
    Generated(Token),
    Base64(Pattern),
}

/// One generated value. The same `first` in two places is the same value.
#[derive(Debug)]
pub(super) struct Token {
    pub first: String,
    pub second: String,
    /// What the live object has in its place.
    pub live: Option<String>,
}

impl Pattern {
    pub fn of(first: &str, second: &str) -> Self {
        let mut pattern = Self::default();
        if has_same_shape(first, second) {
            pattern.push_words(first, second);
        } else if first.lines().count() == second.lines().count() {
            for (first, second) in first.split_inclusive('\n').zip(second.split_inclusive('\n')) {
                if has_same_shape(first, second) {
                    pattern.push_words(first, second)
                } else {
                    pattern.push_span(first, second)
                }
            }
        } else {
            pattern.push_span(first, second);
        }
        if pattern.0.len() > 1 && !pattern.has_structure() {
            Self::whole(first, second)
        } else {
            pattern
        }
    }

    /// For the base64 of a Secret's value.
    pub fn of_encoded(first: &str, second: &str) -> Self {
        match (decode(first), decode(second)) {
            (Some(first), Some(second)) => Self(vec![Piece::Base64(Self::of(&first, &second))]),
            _ => Self::whole(first, second),
        }
    }

    fn whole(first: &str, second: &str) -> Self {
        let mut pattern = Self::default();
        pattern.push_token(first, second);
        pattern
    }

    /// Whether the text really has several parts, and is not one random value that happens to
    /// contain punctuation.
    fn has_structure(&self) -> bool {
        self.0.iter().any(|piece| match piece {
            Piece::Fixed(text) => {
                text.split(|c: char| !c.is_alphanumeric()).any(|word| word.len() >= SHORTEST_FIXED)
            }
            Piece::Generated(token) => !token.is_plain(),
            Piece::Base64(_) => true,
        })
    }

    /// Whether it is one generated value and nothing else.
    pub fn is_whole(&self) -> bool {
        match &self.0[..] {
            [Piece::Generated(token)] => token.is_plain(),
            [Piece::Base64(inner)] => inner.is_whole(),
            _ => false,
        }
    }

    pub fn tokens(&self) -> Vec<&Token> {
        let mut tokens = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Fixed(_) => {}
                Piece::Generated(token) => tokens.push(token),
                Piece::Base64(inner) => tokens.extend(inner.tokens()),
            }
        }
        tokens
    }

    /// The text with `value` in the place of each token.
    pub fn fill(&self, value: &impl Fn(&Token) -> String) -> String {
        self.0.iter().map(|piece| piece.fill(value)).collect()
    }

    fn push_words(&mut self, first: &str, second: &str) {
        for (first, second) in segments(first).zip(segments(second)) {
            let decoded = |text| decode(text).filter(|plain| plain.len() >= SHORTEST_ENCODED);
            if first == second {
                self.push_fixed(first);
            } else if let (Some(first), Some(second)) = (decoded(first), decoded(second)) {
                self.0.push(Piece::Base64(Self::of(&first, &second)));
            } else if certificate::is_pem(first) {
                self.push_token(first, second);
            } else {
                self.push_between(first, second, |c| !c.is_ascii_alphanumeric());
            }
        }
    }

    /// For generated values that contain punctuation, and so cannot be split into words.
    fn push_span(&mut self, first: &str, second: &str) {
        self.push_between(first, second, |c| c.is_ascii_whitespace() || "\"':=".contains(c));
    }

    /// Adds the common prefix and suffix of the two texts as fixed text, and the rest as one token.
    /// Prefix and suffix are cut back to a boundary character.
    fn push_between(&mut self, first: &str, second: &str, is_boundary: impl Fn(char) -> bool) {
        let shared =
            &first[..first.floor_char_boundary(common_length(first.bytes(), second.bytes()))];
        let start = shared.trim_end_matches(|c| !is_boundary(c));
        let start = if start.len() < SHORTEST_FIXED { "" } else { start };
        let (first, second) = (&first[start.len()..], &second[start.len()..]);
        let shared = &first[first.ceil_char_boundary(
            first.len() - common_length(first.bytes().rev(), second.bytes().rev()),
        )..];
        let end = shared.trim_start_matches(|c| !is_boundary(c));
        let is_closing = end.ends_with('\n') || end.starts_with(['"', '\'']) && !start.is_empty();
        let end = if end.len() < SHORTEST_FIXED && !is_closing { "" } else { end };
        self.push_fixed(start);
        self.push_token(&first[..first.len() - end.len()], &second[..second.len() - end.len()]);
        self.push_fixed(end);
    }

    fn push_fixed(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Piece::Fixed(fixed)) => fixed.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Piece::Fixed(text.to_owned())),
        }
    }

    /// Merges with the previous token if only one punctuation mark is between them, since two
    /// random values may share that by chance.
    fn push_token(&mut self, first: &str, second: &str) {
        let token = Token { first: first.to_owned(), second: second.to_owned(), live: None };
        if let [.., Piece::Generated(last), Piece::Fixed(mark)] = &mut self.0[..]
            && mark.len() == 1
            && mark.starts_with(|c: char| c.is_ascii_punctuation())
            && last.is_plain()
            && token.is_plain()
        {
            last.first.extend([mark, first]);
            last.second.extend([mark, second]);
            self.0.pop();
        } else {
            self.0.push(Piece::Generated(token));
        }
    }
}

impl Piece {
    pub fn fill(&self, value: &impl Fn(&Token) -> String) -> String {
        match self {
            Self::Fixed(text) => text.clone(),
            Self::Generated(token) => value(token),
            Self::Base64(inner) => STANDARD.encode(inner.fill(value)),
        }
    }
}

impl Token {
    /// Whether any live value can replace this token. A certificate or a password hash must be
    /// checked first.
    pub fn is_plain(&self) -> bool {
        !certificate::is_pem(&self.first) && probe::hashed_password(&self.second).is_none()
    }
}

/// The readable text that `encoded` is the base64 of.
pub(super) fn decode(encoded: &str) -> Option<String> {
    let text = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()).then_some(text)
}

pub(super) fn common_length(a: impl Iterator<Item = u8>, b: impl Iterator<Item = u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

/// The characters of names, base64 and password hashes.
pub(super) fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./+$".contains(c)
}

/// The length of the word that `text` starts with. A PEM block is one word.
pub(super) fn word_length(text: &str) -> usize {
    if let Some(length) = certificate::pem_length(text) {
        return length;
    }
    let length = text.find(|c| !is_word_character(c)).unwrap_or(text.len());
    let padded = length + text[length..].bytes().take(3).take_while(|byte| *byte == b'=').count();
    let is_base64 = length > 0 && padded % 4 == 0 && !text[padded..].starts_with(is_word_character);
    if is_base64 { padded } else { length }
}

/// The words of a text, and each character between them.
pub(super) fn segments(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = word_length(text).max(text.chars().next()?.len_utf8());
        let (segment, rest) = text.split_at(length);
        text = rest;
        Some(segment)
    })
}

/// Whether two texts differ only in their words.
fn has_same_shape(first: &str, second: &str) -> bool {
    fn shape(text: &str) -> impl Iterator<Item = Option<&str>> {
        segments(text).map(|segment| (!segment.starts_with(is_word_character)).then_some(segment))
    }
    shape(first).eq(shape(second))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pattern: &Pattern) -> String {
        let show = |piece: &Piece| match piece {
            Piece::Fixed(text) => text.clone(),
            Piece::Generated(token) => format!("<{}>", token.first),
            Piece::Base64(inner) => format!("base64({})", shown(inner)),
        };
        pattern.0.iter().map(show).collect()
    }

    #[test]
    fn generated_words_are_told_from_the_text_around_them() {
        for (first, second, expected) in [
            ("ab12cd", "ab98zz", "<ab12cd>"),
            ("db://app:Xq3z@db:5432", "db://app:Lm9k@db:5432", "db://app:<Xq3z>@db:5432"),
            ("token-Xq3z.example.com", "token-Lm9k.example.com", "token-<Xq3z>.example.com"),
            ("a!b?c", "x!y?z", "<a!b?c>"),
            (
                "host: db\nword: \"a(b c\"\n",
                "host: db\nword: \"x!yz;\"\n",
                "host: db\nword: \"<a(b c>\"\n",
            ),
            ("auth: YWRtaW46WHEzeg==", "auth: YWRtaW46TG05aw==", "auth: base64(admin:<Xq3z>)"),
            ("u:$2a$10$a.b/c", "u:bcrypt-7077", "u:<$2a$10$a.b/c>"),
        ] {
            let pattern = Pattern::of(first, second);
            assert_eq!(shown(&pattern), expected);
            assert_eq!(pattern.fill(&|token| token.second.clone()), second);
        }
    }
}
