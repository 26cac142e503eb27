//! Bytes to text, whichever way an editor saved them.

use std::borrow::Cow;

use super::LineMessage;

/// Decodes UTF-8, or UTF-16 with a byte order mark, into text whose lines end in `\n`.
///
/// kubectl turns invalid bytes into U+FFFD. That changes a value silently, so they are refused.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, LineMessage> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => Cow::Owned(utf16(rest, u16::from_le_bytes)?),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(utf16(rest, u16::from_be_bytes)?),
        [0, _, 0, _, ..] | [_, 0, _, 0, ..] => {
            return Err(LineMessage::new(
                1,
                "this looks like UTF-16 with no byte order mark; save the file as UTF-8",
            ));
        }
        _ => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            Cow::Borrowed(str::from_utf8(bytes).map_err(|error| {
                let line = line_at(bytes, error.valid_up_to());
                LineMessage::new(line, "the text is not valid UTF-8; save the file as UTF-8")
            })?)
        }
    };
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, LineMessage> {
    let (units, odd) = bytes.as_chunks::<2>();
    let text: Result<String, _> = char::decode_utf16(units.iter().copied().map(unit)).collect();
    let text = text.ok().filter(|_| odd.is_empty());
    text.ok_or_else(|| LineMessage::new(1, "the text is not valid UTF-16; save the file as UTF-8"))
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}
