//! Randomness for keys and tokens.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub fn secure_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// 256 bits that nobody can guess, as text that is safe in a URL.
pub fn secure_text() -> String {
    URL_SAFE_NO_PAD.encode(secure_bytes::<32>())
}
