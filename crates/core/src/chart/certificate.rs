//! Whether a live certificate can stand in for the one that a chart has just generated.

use jiff::Timestamp;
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

/// Whether `live` is for the same names as `fresh`, and has a third of its life left.
pub(super) fn can_stand_in(live: &str, fresh: &str, now: Timestamp) -> bool {
    let compare = || {
        let (live, fresh) = (der(live)?, der(fresh)?);
        let (_, live) = parse_x509_certificate(&live).ok()?;
        let (_, fresh) = parse_x509_certificate(&fresh).ok()?;
        let begins = live.validity().not_before.timestamp();
        let ends = live.validity().not_after.timestamp();
        let is_young = ends - now.as_second() > (ends - begins) / 3;
        Some(is_young && live.subject() == fresh.subject() && names(&live) == names(&fresh))
    };
    compare().unwrap_or_default()
}

/// The block may be indented, or have its line breaks escaped.
fn der(pem: &str) -> Option<Vec<u8>> {
    decode_base64(&pem.split(DASHES).nth(2)?.replace(r"\n", "").replace(' ', ""))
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
            can_stand_in(&live, &certificate(name), format!("{day}T00:00Z").parse().unwrap())
        };
        assert!(stands_in("shop.test", "2030-08-01"));
        assert!(!stands_in("shop.test", "2030-10-01"));
        assert!(!stands_in("other.test", "2030-08-01"));
    }
}
