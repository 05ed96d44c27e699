//! Text for people: tables, notes and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use unicode_width::UnicodeWidthStr;

/// A wider cell pushes the rest of its row aside, and does not widen every other row.
const MAX_COLUMN_WIDTH: usize = 120;

/// Prints a result. A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    unless_closed(write(format!("{text}\n").as_bytes()))
}

/// To standard output: every byte as it is for a file or a pipe, and [`for_terminal`] otherwise.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout();
    if out.is_terminal() { out.write_all(for_terminal(bytes).as_bytes()) } else { out.write_all(bytes) }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, where a failure cannot be reported.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(for_terminal(format!("{text}\n").as_bytes()).as_bytes());
}

/// Control characters, and changes of writing direction.
fn acts_on_terminal(char: char) -> bool {
    char.is_control() || matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes what a terminal would obey, and so makes one line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        if acts_on_terminal(char) { shown.extend(char.escape_default()) } else { shown.push(char) }
    }
    shown
}

/// The same for whole lines, which keep their ends and tabs. The escapes are JSON's, so JSON keeps its meaning.
pub fn for_terminal(lines: &[u8]) -> String {
    let mut shown = String::with_capacity(lines.len());
    for char in String::from_utf8_lossy(lines).chars() {
        match acts_on_terminal(char) && !matches!(char, '\n' | '\t') {
            true => shown += &format!("\\u{:04x}", u32::from(char)),
            false => shown.push(char),
        }
    }
    shown
}

/// Lines up rows in columns, under a header unless that is empty.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(ToString::to_string).collect());
    let rows: Vec<Vec<String>> =
        header.into_iter().chain(rows).map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).map(|width| width.min(MAX_COLUMN_WIDTH)).collect();
    let line = |row: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2);
        let padded: String = row.iter().zip(&widths).map(pad).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// "1 record", "2,048 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Counts bytes on standard error, if it is `wanted` and that is a terminal.
pub fn progress(wanted: bool, total_bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = match total_bytes {
        Some(_) => "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {msg}",
        None => "{spinner} {bytes}, {bytes_per_sec}, {msg}",
    };
    let bar = if wanted { ProgressBar::new(total_bytes.unwrap_or(u64::MAX)) } else { ProgressBar::hidden() };
    let bar = bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.set_message(counted(0, "record"));
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    Ok(bar)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_keeps_text_from_acting_on_the_terminal() {
        let rows = [vec!["é\x1b[2J\n".to_owned(), "1".to_owned()]];
        assert_eq!(table(&["KEY", "N"], rows), "KEY           N\né\\u{1b}[2J\\n  1");
    }

    #[test]
    fn wide_characters_line_up_and_a_huge_cell_widens_no_other_row() {
        let rows = |first: &str| [vec![first.to_owned(), "1".to_owned()], vec!["a".to_owned(), "2".to_owned()]];
        assert_eq!(table(&[], rows("東京")), "東京  1\na     2");
        assert_eq!(table(&[], rows(&"x".repeat(1 << 20))).lines().last().unwrap().len(), MAX_COLUMN_WIDTH + 3);
    }

    #[test]
    fn lines_for_a_terminal_hold_no_command_and_json_keeps_its_meaning() {
        assert_eq!(for_terminal(b"a\tb\x1b[2J\r\xff\n"), "a\tb\\u001b[2J\\u000d\u{fffd}\n");
        let text = "\u{9b}2J\u{202e}\x7f";
        let shown = for_terminal(&serde_json::to_vec(text).unwrap());
        assert!(!shown.chars().any(acts_on_terminal));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }
}
