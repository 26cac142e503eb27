//! Answers the questions of one render: for each draw, which value it is to have.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::calls::{Rewriter, Scope};
use super::draws::{Draw, DrawId, Draws, Function, Part};
use super::salted;
use crate::object::json;

const MOST_DRAWS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
/// It changes every part of a date and a time.
const SHIFT: SignedDuration = SignedDuration::new((9605 * 60 + 7) * 60 + 20, 123_456_789);
const CONSTANT_TIME: &str = "2001-02-03T04:05:06.789123456Z";

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// As under Helm.
    Fresh { now: Timestamp },
    /// Each value differs from that of an earlier render, which shows all that depends on it.
    Unlike(&'a Draws),
    /// Each value is that of an earlier render, unless something else is wished for.
    Repeat(&'a Draws, &'a Wishes),
}

pub type Wishes = HashMap<Part, Wish>;

pub enum Wish {
    /// A salted value is used only if it fits the arguments that the call now has.
    Text(String),
    /// A value that depends on nothing but the arguments.
    Constant,
}

#[derive(Clone)]
pub struct Dice<'a> {
    mode: Mode<'a>,
    draws: Draws,
    times_reached: HashMap<String, usize>,
    /// By a digest of the value.
    by_value: HashMap<[u8; 16], DrawId>,
    bytes: usize,
    last_recipe: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Question {
    Call(Call),
    /// What `tpl` is about to render.
    Template {
        text: String,
    },
}

#[derive(Deserialize)]
struct Call {
    function: Function,
    site: String,
    #[serde(rename = "loop")]
    is_in_loop: bool,
    conversions: String,
    arguments: Option<Vec<Value>>,
    /// Helm's own result, once the function has been called.
    value: Option<Value>,
}

impl<'a> Dice<'a> {
    pub fn new(mode: Mode<'a>) -> Self {
        let (draws, times_reached, by_value, bytes, last_recipe) = Default::default();
        Self { mode, draws, times_reached, by_value, bytes, last_recipe }
    }

    /// Whether it has most values before their functions are called.
    pub fn repeats(&self) -> bool {
        matches!(self.mode, Mode::Repeat(..))
    }

    pub fn into_draws(self) -> Draws {
        self.draws
    }

    /// `None` leaves it to Helm. `question` is JSON from [`super::calls::HELPER`].
    pub fn answer(&mut self, question: &[u8]) -> Result<Option<Value>, String> {
        let call = match json::parse(question).map_err(|_| "this is no question of landfall's")? {
            Question::Call(call) => call,
            Question::Template { text } => {
                return Ok(Rewriter::new(Scope::FunctionsAndTpl).rewrite(&text)?.map(Value::from));
            }
        };
        self.bytes += question.len();
        if self.draws.0.len() >= MOST_DRAWS || self.bytes > MOST_BYTES {
            let mebibytes = MOST_BYTES >> 20;
            return Err(format!(
                "a chart may generate {MOST_DRAWS} values, of {mebibytes} MiB with their arguments"
            ));
        }
        let Call { function, site, is_in_loop, conversions, arguments, value } = call;
        let times_reached = self.times_reached.get(&site).copied().unwrap_or_default();
        let id = format!("{site}#{times_reached}");
        let mut draw = Draw {
            function,
            arguments: arguments.unwrap_or_default(),
            value: Value::Null,
            recipe: String::new(),
            is_in_loop,
            is_linked: false,
            drawn_arguments: Vec::new(),
        };
        let answer = match &value {
            Some(own) => self.in_place_of(&id, &draw, own),
            None => self.repeated(&id, &draw),
        };
        let Some(value) = answer.clone().or(value) else { return Ok(None) };
        draw.value = value;
        self.times_reached.insert(site, times_reached + 1);
        self.record(id, draw, &conversions);
        Ok(answer)
    }

    fn record(&mut self, id: DrawId, mut draw: Draw, conversions: &str) {
        let mut settled = Vec::new();
        for (index, argument) in draw.arguments.iter().enumerate() {
            let source = self.by_value.get(&json::digest(argument));
            if let Some(source) = source.and_then(|source| self.draws.0.get_mut(source)) {
                (source.is_linked, draw.is_linked) = (true, true);
                draw.drawn_arguments.push(index);
            // Of a certificate's arguments, only its term cannot be read from the live one.
            } else if !draw.value.is_object() || argument.is_number() {
                settled.push(argument);
            }
        }
        draw.recipe = match draw.function {
            Function::Converted => json::fingerprint(&(&self.last_recipe, conversions)),
            Function::Shuffle => self.last_recipe.clone(),
            function => json::fingerprint(&(function, settled)),
        };
        self.last_recipe.clone_from(&draw.recipe);
        // A number could be another call's argument by chance.
        if !draw.value.is_number() {
            self.by_value.insert(json::digest(&draw.value), id.clone());
        }
        self.draws.0.insert(id, draw);
    }

    fn in_place_of(&self, id: &str, draw: &Draw, own: &Value) -> Option<Value> {
        match (self.mode, draw.function) {
            (Mode::Fresh { now }, Function::Now) => Some(now.to_string().into()),
            (Mode::Fresh { .. }, Function::RandAscii) => Some(unchanged_by_quoting(own)),
            (Mode::Unlike(earlier), Function::RandAscii) => {
                let own = unchanged_by_quoting(own);
                earlier.0.get(id).and_then(|earlier| unlike(earlier, &own)).or(Some(own))
            }
            (Mode::Unlike(earlier), _) => unlike(earlier.0.get(id)?, own),
            (Mode::Fresh { .. } | Mode::Repeat(..), _) => None,
        }
    }

    fn repeated(&self, id: &str, asked: &Draw) -> Option<Value> {
        let Mode::Repeat(earlier, wishes) = self.mode else { return None };
        let earlier = earlier.0.get(id).filter(|earlier| earlier.function == asked.function)?;
        let mut draw = Draw { arguments: asked.arguments.clone(), ..earlier.clone() };
        let follows_arguments = draw.function.is_salted()
            || matches!(draw.function, Function::Shuffle | Function::Converted);
        let is_outdated = follows_arguments && draw.arguments != earlier.arguments;
        for field in draw.fields() {
            match wishes.get(&Part { draw: id.to_owned(), field }) {
                Some(Wish::Text(text))
                    if !draw.function.is_salted() || salted::fits(&draw, text) =>
                {
                    draw.set_text(field, text);
                }
                Some(Wish::Constant) => draw.set_text(field, &constant(&draw, field)),
                _ if is_outdated => return None,
                _ => {}
            }
        }
        Some(draw.value)
    }
}

/// With a letter for each character that `quote` or `toJson` would escape, so that the text can be
/// recognised inside a file. Helm could have drawn the result too.
fn unchanged_by_quoting(drawn: &Value) -> Value {
    let letters = json::digest(drawn).map(|byte| char::from(b'a' + byte % 26));
    let replace = |(c, letter)| if r#""'\<>&"#.contains(c) { letter } else { c };
    let text = json::unquoted(drawn);
    String::from_iter(text.chars().zip(letters.into_iter().cycle()).map(replace)).into()
}

/// `None` if Helm's own value will do.
fn unlike(earlier: &Draw, own: &Value) -> Option<Value> {
    let text = earlier.text("");
    match earlier.function {
        Function::Now => {
            Some(text.parse::<Timestamp>().ok()?.checked_add(SHIFT).ok()?.to_string().into())
        }
        Function::Ago => Some(format!("1{text}").into()),
        Function::RandInt => {
            // As far away as can be, and by an odd step, so that a threshold or a remainder shows it too.
            let (range, number) = (earlier.range(), earlier.value.as_i64()?);
            let (first, last) = (range.start, range.end.checked_sub(1)?);
            let (end, inwards) = if number < first.midpoint(last) + 1 && number < last {
                (last, -1)
            } else {
                (first, 1)
            };
            let step = if end.abs_diff(number) % 2 == 1 || end == number { 0 } else { inwards };
            Some((end + step).into())
        }
        function
            if (function.gives_random_text() || function == Function::Converted)
                && *own == earlier.value =>
        {
            let other = |c: char| match c {
                '1' => '2',
                '0'..='9' => '1',
                'a' => 'b',
                _ => 'a',
            };
            Some(String::from_iter(text.chars().map(other)).into())
        }
        _ => None,
    }
}

fn constant(draw: &Draw, field: &str) -> String {
    let all_of = |filler: char, kept: &str| {
        String::from_iter(draw.text("").chars().map(|c| if kept.contains(c) { c } else { filler }))
    };
    // With letters where it can, or YAML would read a number.
    match draw.function {
        Function::Now => CONSTANT_TIME.to_owned(),
        Function::Ago => "1s".to_owned(),
        Function::RandInt => draw.range().start.to_string(),
        Function::RandNumeric => all_of('1', ""),
        Function::RandBytes => all_of('A', "="),
        Function::Uuidv4 => all_of('a', "-"),
        Function::Converted | Function::Shuffle => draw.argument(0),
        function if function.gives_random_text() => all_of('a', ""),
        function => format!("a{}", json::fingerprint(&(function, field, &draw.arguments))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ask(dice: &mut Dice, function: &str, arguments: Value, value: Value) -> Option<Value> {
        let question = json!({
            "function": function, "site": function, "loop": false, "conversions": "",
            "arguments": arguments, "value": value,
        });
        dice.answer(question.to_string().as_bytes()).unwrap()
    }

    fn fresh() -> Dice<'static> {
        Dice::new(Mode::Fresh { now: Timestamp::UNIX_EPOCH })
    }

    #[test]
    fn a_random_text_has_no_character_that_quoting_changes() {
        let text = ask(&mut fresh(), "randAscii", json!([9]), json!(r#"!"'\<>& ~"#)).unwrap();
        let letters = text.as_str().unwrap().strip_prefix('!').unwrap().strip_suffix(" ~").unwrap();
        assert!(letters.len() == 6 && letters.chars().all(|c| c.is_ascii_lowercase()), "{text}");
    }

    #[test]
    fn the_second_render_never_draws_what_the_first_has() {
        for (function, arguments, first, second) in [
            ("randInt", json!([0, 2]), json!(0), json!(1)),
            ("randInt", json!([0, 2]), json!(1), json!(0)),
            ("randInt", json!([0, 100]), json!(11), json!(98)),
            ("randInt", json!([-5, 100]), json!(80), json!(-5)),
            ("randInt", json!([3, 4]), json!(3), json!(3)),
            ("randNumeric", json!([1]), json!("1"), json!("2")),
        ] {
            let mut dice = fresh();
            assert_eq!(ask(&mut dice, function, arguments.clone(), first.clone()), None);
            let draws = dice.into_draws();
            assert_eq!(
                ask(&mut Dice::new(Mode::Unlike(&draws)), function, arguments, first),
                Some(second)
            );
        }
    }
}
