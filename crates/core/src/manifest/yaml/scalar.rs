//! What a scalar means, by the rules of the Go library behind kubectl.

use serde_json::Value;

use crate::manifest::decode_base64;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    pub fn resolve(text: String, tag: Option<&str>, plain: bool) -> Result<Self, &'static str> {
        let Some(tag) = tag else {
            return Ok(if plain { Self::guess(text) } else { Self::Text(text) });
        };
        match tag.strip_prefix("tag:yaml.org,2002:") {
            Some("binary") => {
                let bytes = decode_base64(&text).ok_or("a !!binary value is not valid base64")?;
                let text = String::from_utf8(bytes);
                text.map(Self::Text).map_err(|_| "a !!binary value is not UTF-8 text; leave out the tag to keep it as base64")
            }
            Some(kind @ ("null" | "bool" | "int" | "float")) => match (kind, Self::guess(text)) {
                ("null", scalar @ Self::Null)
                | ("bool", scalar @ Self::Bool(_))
                | ("int" | "float", scalar @ Self::Int(_))
                | ("float", scalar @ Self::Float(_)) => Ok(scalar),
                _ => Err("the value is not of the type that its tag names"),
            },
            _ => Ok(Self::Text(text)),
        }
    }

    fn guess(text: String) -> Self {
        match text.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False"
            | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            other => numeric(other).unwrap_or(Self::Text(text)),
        }
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::from(flag),
            Self::Int(int) => Value::from(int),
            Self::Float(float) => number(float),
            Self::Text(text) => Value::from(compact(text)),
        }
    }

    pub fn key(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Int(int) => Some(int.to_string()),
            Self::Float(float) => Some(float_key(*float as f32)),
            Self::Text(text) => Some(text.clone()),
        }
    }
}

/// Drops the spare capacity that the parser has left. A long text is not worth copying, since pages
/// that are never written take no memory.
pub(super) fn compact(text: String) -> String {
    if text.len() < 1 << 20 { text.as_str().to_owned() } else { text }
}

fn numeric(text: &str) -> Option<Scalar> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    // After a leading dot Go's own syntax applies, which allows an underscore only between digits.
    let between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    if text.starts_with('.') && !text.match_indices('_').all(between_digits) {
        return None;
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| {
        let decimal = digits.chars().all(|c| c.is_ascii_digit() || "+-.eE".contains(c));
        let float = digits.parse::<f64>().ok().filter(|float| decimal && float.is_finite());
        float.map(Scalar::Float)
    })
}

fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    match i64::try_from(sign * i128::from(magnitude)) {
        Ok(int) => Some(Scalar::Int(int)),
        Err(_) => (text == unsigned).then_some(Scalar::Float(magnitude as f64)),
    }
}

/// A float as it comes out of Go's JSON, which writes a whole one without a point.
pub(in crate::manifest) fn number(float: f64) -> Value {
    match float.to_string().parse::<i64>() {
        Ok(int) => Value::from(int),
        Err(_) => Value::from(float),
    }
}

/// Go's `%g` for a 32-bit float.
fn float_key(float: f32) -> String {
    if float.is_nan() {
        return ".nan".to_owned();
    }
    if float.is_infinite() {
        return if float > 0.0 { ".inf" } else { "-.inf" }.to_owned();
    }
    let scientific = format!("{float:e}");
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => float.to_string(),
    }
}
