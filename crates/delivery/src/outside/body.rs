//! An object's content. Records stay where they are until it is written, so that a batch is not in memory twice.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use bytes::Bytes;

/// Small enough to stay in the processor's cache.
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Body {
    parts: Arc<[Bytes]>,
    after_each: Bytes,
    size: usize,
}

impl Body {
    pub fn new(parts: impl Iterator<Item = Bytes>, after_each: Bytes) -> Self {
        let parts: Arc<[Bytes]> = parts.collect();
        Self { size: parts.iter().map(|part| part.len() + after_each.len()).sum(), parts, after_each }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// `None` unless it is in one piece already.
    pub fn whole(&self) -> Option<Bytes> {
        self.parts.first().filter(|first| first.len() == self.size).cloned()
    }

    pub fn joined(&self) -> Vec<u8> {
        let mut joined = Vec::with_capacity(self.size);
        self.slices().for_each(|slice| joined.extend_from_slice(slice));
        joined
    }

    pub fn write_to(&self, file: impl Write) -> io::Result<()> {
        let mut buffered = BufWriter::with_capacity(self.size.min(BUFFER_BYTES), file);
        self.slices().try_for_each(|slice| buffered.write_all(slice))?;
        buffered.flush()
    }

    fn slices(&self) -> impl Iterator<Item = &Bytes> {
        self.parts.iter().flat_map(|part| [part, &self.after_each])
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(whole: T) -> Self {
        Self::new([whole.into()].into_iter(), Bytes::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_the_same_however_it_is_taken_and_a_short_write_is_an_error() {
        let large = "x".repeat(BUFFER_BYTES + 1);
        for (parts, delimiter) in
            [(vec!["a"], ""), (vec!["a"], "\n"), (vec!["", "b"], ""), (vec!["a", &large, ""], ",")]
        {
            let expected = (parts.join(delimiter) + delimiter).into_bytes();
            let body = Body::new(parts.iter().map(|part| part.to_string().into()), delimiter.into());
            let mut written = Vec::new();
            body.write_to(&mut written).unwrap();
            assert!(written == expected && body.joined() == expected && body.size() == expected.len());
            assert!(body.whole().is_none_or(|whole| whole == expected));
            assert!(body.write_to(&mut written[1..]).is_err());
        }
    }
}
