//! Paragraphs and tables, written as text for a terminal, as Markdown or as plain HTML.

use textwrap::core::Word;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::table::table_of;
use crate::text::printable;

const WIDTH: usize = 80;
const COLUMN_GAP: usize = 2;
const NARROWEST_NAME: usize = 12;

pub enum Block {
    /// Only Markdown shows it.
    Heading(String),
    /// With the label that leads it, if it has one.
    Paragraph(Option<String>, String),
    Table(Table),
    /// Ends a group of blocks.
    Gap,
}

pub struct Table {
    pub header: Vec<&'static str>,
    /// The first columns are text, and the rest figures.
    pub text_columns: usize,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(PartialEq)]
pub enum Cell {
    /// A name or a figure, on one line.
    Name(String),
    /// They wrap.
    Words(String),
    /// A terminal gives each entry a line.
    List(Vec<String>),
}

impl From<String> for Cell {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl Cell {
    fn entries(&self) -> &[String] {
        match self {
            Self::Name(text) | Self::Words(text) => std::slice::from_ref(text),
            Self::List(entries) => entries,
        }
    }

    fn lines(&self, width: usize) -> Vec<String> {
        match self {
            Self::Words(text) => textwrap::wrap(&printable(text), width).into_iter().map(String::from).collect(),
            _ => self.entries().iter().map(|entry| fit(entry, width)).collect(),
        }
    }
}

/// Wraps a paragraph, indenting all but its first line.
pub fn wrapped(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent(indent)
        .word_separator(textwrap::WordSeparator::Custom(words))
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

/// A figure and its unit are one word, so that no line ends between them.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut rest = line;
    Box::new(std::iter::from_fn(move || {
        let mut splits = rest.match_indices(' ').map(|(at, _)| rest.split_at(at + 1));
        let is_unit =
            |after: &str| matches!(after.split([' ', '.', ',', ':', ';']).next(), Some("ms" | "s" | "min" | "h"));
        let (word, after) = splits.find(|(_, after)| !is_unit(after)).unwrap_or((rest, ""));
        rest = after;
        (!word.is_empty()).then(|| Word::from(word))
    }))
}

pub fn as_text(blocks: Vec<Block>) -> String {
    let mut text = String::new();
    for block in blocks {
        match block {
            Block::Heading(_) => {}
            Block::Paragraph(Some(label), words) => text += &wrapped(&format!("{label}: {words}"), "  "),
            Block::Paragraph(None, words) => text += &wrapped(&words, ""),
            Block::Table(table) => text += &table.as_text(),
            Block::Gap if text.is_empty() || text.ends_with("\n\n") => {}
            Block::Gap => text.push('\n'),
        }
    }
    text.trim_end().to_owned() + "\n"
}

pub fn as_markdown(blocks: Vec<Block>) -> String {
    let row = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let written = blocks.into_iter().filter_map(|block| match block {
        Block::Heading(title) => Some(format!("## {}", escaped(&title))),
        Block::Paragraph(Some(label), words) => Some(format!("**{}:** {}", escaped(&label), escaped(&words))),
        Block::Paragraph(None, words) => Some(escaped(&words)),
        Block::Table(Table { header, text_columns, rows }) => {
            let rule = (0..header.len()).map(|column| if column < text_columns { "---" } else { "--:" }.to_owned());
            let head = [row(header.iter().map(|title| title.to_string()).collect()), row(rule.collect())];
            let body = rows
                .into_iter()
                .map(|cells| row(cells.iter().map(|cell| escaped(&cell.entries().join(", "))).collect()));
            Some(head.into_iter().chain(body).collect::<Vec<_>>().join("\n"))
        }
        Block::Gap => None,
    });
    written.collect::<Vec<_>>().join("\n\n") + "\n"
}

pub fn as_html(blocks: Vec<Block>) -> String {
    let tagged = |tag: &str, text: &str| format!("<{tag}>{}</{tag}>", html_escape::encode_text(&printable(text)));
    let row = |cells: String| format!("<tr>{cells}</tr>\n");
    let written = blocks.into_iter().map(|block| match block {
        Block::Heading(title) => tagged("h1", &title),
        Block::Paragraph(label, words) => tagged("p", &(label.map(|label| label + ": ").unwrap_or_default() + &words)),
        Block::Table(Table { header, rows, .. }) => {
            let body = rows
                .iter()
                .map(|cells| row(cells.iter().map(|cell| tagged("td", &cell.entries().join(", "))).collect()));
            let head = row(header.iter().map(|title| tagged("th", title)).collect());
            format!("<table>\n{head}{}</table>", body.collect::<String>())
        }
        Block::Gap => String::new(),
    });
    let style = "body{font-family:system-ui;max-width:50em;margin:auto}th,td{text-align:left;padding:.2em 1em .2em 0}";
    let head = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>leaderlens</title><style>{style}</style>"
    );
    format!("{head}\n{}\n</html>\n", written.collect::<Vec<_>>().join("\n"))
}

/// A name must not become markup, a link or a mention.
fn escaped(text: &str) -> String {
    let escape = |letter: char| "\\`*_[]<>|&#~!$@".contains(letter).then_some('\\').into_iter().chain([letter]);
    printable(text).chars().flat_map(escape).collect::<String>().replace("://", "\\://").replace("www.", "www\\.")
}

impl Table {
    /// The widest text gives way until it fits.
    fn as_text(&self) -> String {
        let header: Vec<String> = self.header.iter().map(|title| title.to_uppercase()).collect();
        let width = |column: usize| {
            let entries = self.rows.iter().flat_map(|row| row[column].entries()).chain([&header[column]]);
            entries.map(|entry| printable(entry).width()).max().unwrap_or(0)
        };
        let mut widths: Vec<usize> = (0..header.len()).map(width).collect();
        while widths.iter().map(|width| width + COLUMN_GAP).sum::<usize>() > WIDTH + COLUMN_GAP
            && let Some(widest) =
                widths.iter_mut().take(self.text_columns).max().filter(|widest| **widest > NARROWEST_NAME)
        {
            *widest -= 1;
        }
        let rows = self.rows.iter().flat_map(|row| {
            let cells = Vec::from_iter(row.iter().zip(&widths).map(|(cell, width)| cell.lines(*width)));
            let height = cells.iter().map(Vec::len).max().unwrap_or(0);
            (0..height).map(move |line| cells.iter().map(|cell| cell.get(line).cloned().unwrap_or_default()).collect())
        });
        table_of(header.clone(), self.text_columns, rows)
    }
}

/// Keeps both ends of a long name: generated ones differ only at the end.
fn fit(name: &str, width: usize) -> String {
    let name = printable(name);
    if name.width() <= width {
        return name.into_owned();
    }
    let within = |mut room: usize| {
        move |letter: &char| room.checked_sub(letter.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
    };
    let tail: Vec<char> = name.chars().rev().take_while(within(width - width / 2)).collect();
    name.chars().take_while(within(width / 2 - 1)).chain(['…']).chain(tail.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_stays_with_its_unit() {
        let lead = "x".repeat(72);
        assert_eq!(wrapped(&format!("{lead} for 3.9 s, so far"), "  "), format!("{lead} for\n  3.9 s, so far\n"));
    }

    #[test]
    fn a_name_stays_text_in_markdown_and_html() {
        assert!(as_html(vec![Block::Paragraph(None, "<i>&".to_owned())]).contains("<p>&lt;i&gt;&amp;</p>"));
        let name = "a|b <i>[x](http://e) @me\n# *c*".to_owned();
        let table = Table {
            header: vec!["App", "Pauses"],
            text_columns: 1,
            rows: vec![vec![name.into(), "1".to_owned().into()]],
        };
        let expected =
            "| App | Pauses |\n| --- | --: |\n| a\\|b \\<i\\>\\[x\\](http\\://e) \\@me\\\\n\\# \\*c\\* | 1 |\n";
        assert_eq!(as_markdown(vec![Block::Table(table)]), expected);
    }
}
