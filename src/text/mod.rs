//! Text that comes from outside: files as people save them, and names that reach a terminal.

pub mod generated_ids;

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads UTF-8, or whatever a byte order mark announces, and drops the mark.
pub fn decode(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub fn decode_all(bytes: &[u8]) -> io::Result<String> {
    let mut decoded = Vec::new();
    decode(bytes).read_to_end(&mut decoded)?;
    let text = String::from_utf8_lossy(&decoded);
    if text.contains('\0') {
        return Err(io::Error::other(
            "it holds NUL bytes, so it is binary or UTF-16 without a byte order mark; save it as UTF-8",
        ));
    }
    Ok(text.into_owned())
}

/// Whether a terminal or a log reader would act on it rather than show it.
fn acts(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes what would act, for a metric's label. The format has its own escape for a line feed.
/// Two names never get one label, so text that already reads like an escape is escaped too.
pub fn label_value(text: &str) -> Cow<'_, str> {
    let hidden = |letter: char| letter != '\n' && acts(letter);
    if !text.contains(hidden) && !text.contains("\\u{") {
        return text.into();
    }
    let escape = |letter: char| {
        if hidden(letter) || letter == '\\' { letter.escape_unicode().to_string() } else { letter.to_string() }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// Escapes what would act, for a screen or a log.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return text.into();
    }
    text.chars()
        .map(|letter| if acts(letter) { letter.escape_default().to_string() } else { letter.to_string() })
        .collect::<String>()
        .into()
}

/// A span of milliseconds as people say it.
pub fn span(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        ..120_000.0 => format!("{:.1} s", millis / 1000.0),
        ..7_200_000.0 => format!("{:.1} min", millis / 60_000.0),
        _ => format!("{:.1} h", millis / 3_600_000.0),
    }
}

/// A count with its noun: "1 stall", "2 stalls".
pub fn counted<N: std::fmt::Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(printable("pay\u{1b}[2J\nments\u{202e}é\""), "pay\\u{1b}[2J\\nments\\u{202e}é\"");
    }

    #[test]
    fn labels_of_different_names_differ() {
        assert_eq!(["a\u{1b}", "a\\u{1b}", "a\\b\n"].map(label_value), ["a\\u{1b}", "a\\u{5c}u{1b}", "a\\b\n"]);
    }

    #[test]
    fn byte_order_marks_are_read_and_dropped() {
        assert_eq!(decode_all(b"\xef\xbb\xbfa=1").unwrap(), "a=1");
        assert_eq!(decode_all(b"\xff\xfea\0=\x001\0").unwrap(), "a=1");
        assert!(decode_all(b"a\0=\x001\0").unwrap_err().to_string().contains("UTF-16"));
    }

    #[test]
    fn spans_change_unit_where_people_do() {
        assert_eq!(
            [0.25, 550.0, 999.6, 7100.0, 180_000.0].map(span),
            ["0.2 ms", "550 ms", "1.0 s", "7.1 s", "3.0 min"]
        );
    }
}
