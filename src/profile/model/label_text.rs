//! Formatting a label with no allocation, and within its limit.

use std::cell::Cell;
use std::fmt::{self, Write};

/// A scope's label, as text that is within the limit on its length.
pub(crate) enum LabelText {
    Constant(&'static str),
    Formatted(Bounded),
}

thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });

impl LabelText {
    #[inline]
    pub(crate) fn new(label: fmt::Arguments<'_>, limit: usize) -> Self {
        match label.as_str() {
            Some(text) if text.len() <= limit => Self::Constant(text),
            _ => Self::Formatted(Bounded::new(label, limit)),
        }
    }

    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Constant(text) => text,
            Self::Formatted(bounded) => &bounded.text,
        }
    }

    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        matches!(self, Self::Formatted(Bounded { cut: true, .. }))
    }
}

/// Text that ends in an ellipsis where it would pass `limit` bytes.
pub(crate) struct Bounded {
    text: String,
    limit: usize,
    cut: bool,
}

impl Bounded {
    fn new(label: fmt::Arguments<'_>, limit: usize) -> Self {
        // The buffer is taken out, because a label's `Display` may open a scope of its own.
        let mut new =
            Self { text: BUFFER.try_with(Cell::take).unwrap_or_default(), limit, cut: false };
        new.text.clear();
        // What a failing `Display` wrote will do.
        let _ = new.write_fmt(label);
        new
    }
}

impl Drop for Bounded {
    fn drop(&mut self) {
        let _ = BUFFER.try_with(|buffer| buffer.set(std::mem::take(&mut self.text)));
    }
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.cut {
            return Ok(());
        }
        let room = self.limit - self.text.len();
        if more.len() <= room {
            self.text += more;
        } else {
            let fits = (0..=room).rfind(|end| more.is_char_boundary(*end));
            self.text += &more[..fits.unwrap_or(0)];
            self.text.push('…');
            self.cut = true;
        }
        Ok(())
    }
}
