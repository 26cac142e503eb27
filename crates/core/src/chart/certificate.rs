//! Whether a live certificate can stand in for the one that a chart has just generated.

use jiff::Timestamp;
use x509_parser::oid_registry::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER;
use x509_parser::prelude::{GeneralName, X509Certificate, parse_x509_certificate};

use crate::manifest::decode_base64;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
const LONGEST_PEM: usize = 16 << 10;

pub(super) fn is_pem(text: &str) -> bool {
    text.starts_with(BEGIN)
}

pub(super) fn is_certificate(text: &str) -> bool {
    text.starts_with("-----BEGIN CERTIFICATE-----")
}

/// The length of the PEM block that `text` starts with.
pub(super) fn pem_length(text: &str) -> Option<usize> {
    let block = text[..text.floor_char_boundary(LONGEST_PEM)].strip_prefix(BEGIN)?;
    let (body, rest) = block.split_once(END)?;
    Some(BEGIN.len() + body.len() + END.len() + rest.find(DASHES)? + DASHES.len())
}

/// What two certificates must share besides their names, since the chart was given it.
#[derive(Clone, Copy, Default)]
pub(super) struct Given {
    pub issuer: bool,
    pub key: bool,
}

/// Whether `live` is for the same names as `fresh`, and has a third of its life left.
pub(super) fn can_stand_in(live: &str, fresh: &str, given: Given, now: Timestamp) -> bool {
    let compare = || {
        let (live, fresh) = (der(live)?, der(fresh)?);
        let (_, live) = parse_x509_certificate(&live).ok()?;
        let (_, fresh) = parse_x509_certificate(&fresh).ok()?;
        let begins = live.validity().not_before.timestamp();
        let ends = live.validity().not_after.timestamp();
        let is_young = ends - now.as_second() > (ends - begins) / 3;
        let has_other_issuer = given.issuer && issuer(&live) != issuer(&fresh);
        let has_other_key = given.key && live.public_key() != fresh.public_key();
        Some(
            is_young
                && !has_other_issuer
                && !has_other_key
                && live.subject() == fresh.subject()
                && names(&live) == names(&fresh),
        )
    };
    compare().unwrap_or_default()
}

/// A PEM block with plain line breaks, where a file has it indented or escaped. Any other text stays.
pub(super) fn unindented(text: &str) -> String {
    if !is_pem(text) {
        return text.to_owned();
    }
    Vec::from_iter(text.replace(r"\n", "\n").lines().map(str::trim)).join("\n")
}

/// The reverse: `text` with the line breaks of the PEM block `like`.
pub(super) fn indented_like(text: &str, like: &str) -> String {
    let Some(body) = like.split(DASHES).nth(2).filter(|_| is_pem(like)) else {
        return text.to_owned();
    };
    let after_break = body.strip_prefix(r"\n").unwrap_or(body).trim_start();
    text.replace('\n', &body[..body.len() - after_break.len()])
}

fn der(pem: &str) -> Option<Vec<u8>> {
    decode_base64(unindented(pem).split(DASHES).nth(2)?)
}

/// Its name, and the id of its key.
fn issuer<'a>(certificate: &'a X509Certificate<'a>) -> (&'a [u8], Option<&'a [u8]>) {
    let key_id = certificate.get_extension_unique(&OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER);
    (certificate.issuer().as_raw(), key_id.ok().flatten().map(|extension| extension.value))
}

fn names<'a>(certificate: &'a X509Certificate<'a>) -> Option<&'a [GeneralName<'a>]> {
    Some(&certificate.subject_alternative_name().ok()??.value.general_names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(name: &str) -> String {
        let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        parameters.not_before = rcgen::date_time_ymd(2030, 1, 1);
        parameters.not_after = rcgen::date_time_ymd(2031, 1, 1);
        parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
    }

    #[test]
    fn a_certificate_is_kept_until_it_is_old_or_for_other_names() {
        let live = certificate("shop.test");
        let stands_in = |name, day: &str| {
            can_stand_in(
                &live,
                &certificate(name),
                Given::default(),
                format!("{day}T00:00Z").parse().unwrap(),
            )
        };
        assert!(stands_in("shop.test", "2030-08-01"));
        assert!(!stands_in("shop.test", "2030-10-01"));
        assert!(!stands_in("other.test", "2030-08-01"));
    }
}
