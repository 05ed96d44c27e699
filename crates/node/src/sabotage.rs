//! Breaks the node on purpose, to prove that the tests notice. No build of the product has this.

use std::cell::Cell;

thread_local! {
    /// Leaders on this thread take every put for a new one.
    pub static NO_DEDUPLICATION: Cell<bool> = const { Cell::new(false) };
}
