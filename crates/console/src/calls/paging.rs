//! Cuts a long list down to what one table shows.

use serde_json::{Value, json};

pub const ROWS: usize = 50;

pub struct Page<'a, T> {
    pub items: &'a [T],
    number: usize,
    total: usize,
}

impl<'a, T> Page<'a, T> {
    /// Pages count from 0. A list may have shrunk, so a number past its end means the last page.
    pub fn of(all: &'a [T], number: usize) -> Self {
        let number = number.min(all.len().saturating_sub(1) / ROWS);
        Self { items: all.chunks(ROWS).nth(number).unwrap_or_default(), number, total: all.len() }
    }

    pub fn show(&self, row: impl FnMut(&T) -> Value) -> Value {
        self.with_rows(self.items.iter().map(row).collect())
    }

    pub fn with_rows(&self, rows: Vec<Value>) -> Value {
        json!({ "rows": rows, "number": self.number, "size": ROWS, "total": self.total })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_past_the_end_gives_the_last_page() {
        let all: Vec<_> = (0..2 * ROWS).collect();
        assert_eq!(Page::of(&all, usize::MAX).items, &all[ROWS..]);
        assert!(Page::of(&all[..0], 3).items.is_empty());
    }
}
