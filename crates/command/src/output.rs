//! Text for people: tables, notes and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// Prints a result. A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    unless_closed(writeln!(io::stdout(), "{text}"))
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
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Escapes what a terminal would obey: control characters and changes of writing direction.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        if char.is_control() || matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(char.escape_default());
        } else {
            shown.push(char);
        }
    }
    shown
}

/// Lines up rows in columns, under a header unless that is empty.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(ToString::to_string).collect());
    let rows: Vec<Vec<String>> =
        header.into_iter().chain(rows).map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let padded: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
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
}
