//! Bytes to text, whichever way an editor saved them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::LineMessage;

/// Decodes UTF-8, or UTF-16 with a byte order mark, into text whose lines end in `\n`.
///
/// kubectl turns invalid bytes into U+FFFD. That changes a value silently, so they are refused.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, LineMessage> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[mark_length..];
    let invalid = |text: &[u8], offset: usize| {
        let message = format!("the text is not valid {}; save the file as UTF-8", encoding.name());
        LineMessage::new(line_at(text, offset), message)
    };
    let text = if encoding == UTF_8 {
        // Not decoded lossily, since replacement characters could triple the size.
        str::from_utf8(bytes).map_err(|error| invalid(bytes, error.valid_up_to()))?.into()
    } else {
        let (text, has_invalid_bytes) = encoding.decode_without_bom_handling(bytes);
        if has_invalid_bytes {
            let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            return Err(invalid(text.as_bytes(), offset));
        }
        text
    };
    Ok(if text.contains('\r') { with_plain_line_breaks(text.into_owned()).into() } else { text })
}

/// In place, since the text may be as large as a bundle.
fn with_plain_line_breaks(text: String) -> String {
    let mut bytes = text.into_bytes();
    let mut last = 0;
    bytes.retain_mut(|byte| {
        let pair = [std::mem::replace(&mut last, *byte), *byte];
        if *byte == b'\r' {
            *byte = b'\n';
        }
        pair != *b"\r\n"
    });
    String::from_utf8(bytes).expect("only ASCII has changed")
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_break_becomes_one_newline() {
        assert_eq!(decode("é\r\n\nb\r\r\nc\r".as_bytes()).unwrap(), "é\n\nb\n\nc\n");
    }

    #[test]
    fn an_invalid_byte_is_found_after_a_replacement_character() {
        assert_eq!(decode(b"\xef\xbf\xbd\n\n\xff\n").unwrap_err().line, 3);
    }
}
