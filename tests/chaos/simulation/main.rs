//! Whole clusters in one process, on a simulated network, clock and disk.

mod gateways;
mod machine;
mod network;
mod probes;
mod process;
mod random;
mod scenarios;
mod world;

use std::ops::Range;

/// The seeds in the variable `SEEDS`, as `417` or `0..2000`, or else the `usual` ones.
fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return usual };
    let number = |digits: &str| digits.parse::<u64>().expect("SEEDS is a number, or a range like 0..2000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}
