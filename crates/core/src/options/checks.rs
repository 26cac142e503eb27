//! The checks of an option's text. An error says what was expected.

use super::assignment::Typing;
use super::{Assignment, ImageOverride, Reuse};
use crate::condition::Condition;
use crate::duration::GoDuration;
use crate::effect::EffectKinds;

fn ensure(holds: bool, expected: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("expected {expected}")) }
}

pub(super) fn anything(_: &str) -> Result<(), String> {
    Ok(())
}

fn is_name(text: &str, punctuation: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.chars().all(|c| alphanumeric(c) || punctuation.contains(c))
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
}

pub(super) fn namespace(text: &str) -> Result<(), String> {
    ensure(is_name(text, "-"), "up to 63 lower-case letters, digits and inner hyphens")
}

pub(super) fn release(text: &str) -> Result<(), String> {
    ensure(
        is_name(&text.to_ascii_lowercase(), "-._"),
        "up to 63 letters, digits and inner hyphens, dots or underscores",
    )
}

pub(super) fn field_manager(text: &str) -> Result<(), String> {
    ensure(
        (1..=128).contains(&text.len()) && !text.contains(','),
        "helm, argocd, flux, kubectl or a field manager's name; repeat the option to give several",
    )
}

pub(super) fn duration(text: &str) -> Result<(), String> {
    text.parse::<GoDuration>().map(drop).map_err(str::to_owned)
}

pub(super) fn length_of_time(text: &str) -> Result<(), String> {
    ensure(
        text.parse::<GoDuration>().is_ok_and(|span| !span.is_negative()),
        "a duration such as 30s, or 0",
    )
}

pub(super) fn time_to_live(text: &str) -> Result<(), String> {
    ensure(
        text.parse::<GoDuration>().is_ok_and(|span| span.duration().as_secs() > 0),
        "a duration of 1s or more, such as 72h",
    )
}

pub(super) fn duration_or_off(text: &str) -> Result<(), String> {
    ensure(text == "off" || length_of_time(text).is_ok(), "a duration such as 20s, or off")
}

pub(super) fn kind_or_object(text: &str) -> Result<(), String> {
    let (kind, name) = text.split_once('/').unwrap_or((text, "any"));
    let plain = kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let valid = plain && !kind.is_empty() && crate::object::is_addressable(name);
    ensure(valid, "a kind or kind/name; repeat the option to give several")
}

pub(super) fn condition(text: &str) -> Result<(), String> {
    text.parse::<Condition>().map(drop)
}

pub(super) fn effect(text: &str) -> Result<(), String> {
    EffectKinds::parse(&[text]).map(drop)
}

pub(super) fn label(text: &str) -> Result<(), String> {
    match text.split_once('=') {
        Some((key, "")) if !key.is_empty() => {
            Err("the value is empty; is a shell variable unset?".into())
        }
        Some((key, _)) if !key.is_empty() => Ok(()),
        _ => Err("expected key=value".into()),
    }
}

pub(super) fn source(text: &str) -> Result<(), String> {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure(
        text.split('/').all(is_part),
        "NAME or NAME/CHART of a source that the server has configured, and never a URL",
    )
}

pub(super) fn reference(text: &str) -> Result<(), String> {
    ensure(text.len() <= 255, "at most 255 bytes")
}

pub(super) fn reuse(text: &str) -> Result<(), String> {
    text.parse::<Reuse>().map(drop).map_err(str::to_owned)
}

pub(super) fn image(text: &str) -> Result<(), String> {
    text.parse::<ImageOverride>().map(drop).map_err(str::to_owned)
}

pub(super) fn assignments(text: &str) -> Result<(), String> {
    Assignment::parse(text, Typing::Text).map(drop).map_err(str::to_owned)
}

pub fn job(text: &str) -> Result<(), String> {
    let id = text.parse::<ulid::Ulid>().ok().filter(|id| id.to_string() == text);
    id.map(drop).ok_or_else(|| "expected a job's id, of 26 digits and capitals".to_owned())
}
