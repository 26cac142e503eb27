//! Bytes to text, whichever way an editor saved them.

use std::borrow::Cow;

use super::LineMessage;

/// Decodes UTF-8, or UTF-16 with a byte order mark, into text whose lines end in `\n`.
///
/// kubectl turns invalid bytes into U+FFFD. That changes a value silently, so they are refused.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, LineMessage> {
    let (text, encoding, has_invalid_bytes) = encoding_rs::UTF_8.decode(bytes);
    if has_invalid_bytes {
        let line =
            line_at(text.as_bytes(), text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        return Err(LineMessage::new(
            line,
            format!("the text is not valid {}; save the file as UTF-8", encoding.name()),
        ));
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}
