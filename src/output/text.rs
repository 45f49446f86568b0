//! Formatting, padding and escaping.

use std::fmt::{self, Alignment, Write};

/// `Formatter::pad`, except that a precision does not cut the text.
pub(crate) fn pad(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let room = f.width().unwrap_or(0).saturating_sub(text.chars().count());
    let before = match f.align() {
        Some(Alignment::Right) => room,
        Some(Alignment::Center) => room / 2,
        Some(Alignment::Left) | None => 0,
    };
    let fill = f.fill();
    (0..before).try_for_each(|_| f.write_char(fill))?;
    f.write_str(text)?;
    (before..room).try_for_each(|_| f.write_char(fill))
}

/// As `to_string`, which would panic on a `Display` that fails. What that wrote will do.
pub(crate) fn formatted(label: fmt::Arguments<'_>) -> String {
    let mut text = String::new();
    let _ = text.write_fmt(label);
    text
}

/// Text with whatever Markdown would take for markup escaped.
#[cfg(feature = "suite")]
pub(crate) struct Markdown<'a>(pub &'a str);

#[cfg(feature = "suite")]
impl fmt::Display for Markdown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$' | '#' => {
                write!(f, "\\{c}")
            }
            _ => f.write_char(c),
        })
    }
}

/// A user's label, with whatever could break a line or steer a terminal spelled out.
pub(crate) struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            // Unicode's line separators and direction overrides are not control characters.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}
