//! Headings, lists and tables, as plain text or as Markdown.

use std::fmt;

use super::table::Table;
use super::text::{Markdown, OneLine};

/// Whatever text it is given stays text. It prints with a blank line between its parts.
pub(crate) struct Document {
    is_markdown: bool,
    parts: Vec<String>,
}

impl Document {
    pub(crate) fn new(is_markdown: bool) -> Self {
        Self { is_markdown, parts: Vec::new() }
    }

    pub(crate) fn heading(&mut self, text: &str) {
        self.parts.push(self.line("### ", text));
    }

    pub(crate) fn paragraph(&mut self, text: &str) {
        self.parts.push(self.line("", text));
    }

    /// An empty list adds nothing.
    pub(crate) fn list(&mut self, items: impl Iterator<Item = String>) {
        let lines: Vec<_> = items.map(|item| self.line("- ", &item)).collect();
        self.parts.extend((!lines.is_empty()).then(|| lines.join("\n")));
    }

    pub(crate) fn table(&mut self, table: &Table) {
        self.parts.push(if self.is_markdown { table.markdown() } else { table.to_string() });
    }

    fn line(&self, markup: &str, text: &str) -> String {
        let text = OneLine(text).to_string();
        if self.is_markdown { format!("{markup}{}", Markdown(&text)) } else { text }
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts.join("\n\n"))
    }
}
