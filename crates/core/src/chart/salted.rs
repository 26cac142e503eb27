//! Whether a live hash or ciphertext is one that a call could have made.

use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};

use super::draws::{Draw, Function};
use crate::manifest::decode_base64;

pub(super) fn fits(draw: &Draw, live: &str) -> bool {
    let secret = draw.argument(draw.arguments.len().saturating_sub(1));
    match draw.function {
        Function::EncryptAes => decrypt(&draw.argument(0), live) == Some(secret.into_bytes()),
        // Helm's cost is 10. Checking a far higher one would take hours.
        _ => live.get(3..7) == Some("$10$") && bcrypt::verify(secret, live).unwrap_or_default(),
    }
}

/// As Helm's `decryptAES`: the key is padded with zeros, and the IV comes first.
fn decrypt(key: &str, encoded: &str) -> Option<Vec<u8>> {
    let mut key = key.as_bytes().to_vec();
    key.resize(32, 0);
    let key =
        PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, &key).ok()?).ok()?;
    let mut bytes = decode_base64(encoded)?;
    let (iv, ciphertext) = bytes.split_first_chunk_mut::<16>()?;
    Some(key.decrypt(ciphertext, DecryptionContext::Iv128((*iv).into())).ok()?.to_vec())
}
