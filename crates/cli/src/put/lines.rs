//! Cuts input into batches of records, without copying lines.

use std::io::{self, Read};

use anyhow::{Context, anyhow};
use bytes::{Buf, BytesMut};
use tristream_client::record;
use tristream_client::v1::Record;
use tristream_model::limits::{MAX_RECORDS_PER_PUT, MIB, check_key, check_record_size};

use super::keys::Keys;

const READ_BYTES: usize = MIB;
const SMALLEST_READ_BYTES: usize = 64 << 10;
const BATCH_BYTES: usize = MIB;

/// Yields batches. It reads only when it has no whole line left, so slow input goes out at once
/// and fast input in full batches. An error comes last, after every line before it.
pub struct Lines<R> {
    input: R,
    keys: Keys,
    max_record_bytes: u32,
    /// Input up to `filled`, with no newline before `searched`, and then room to read into.
    buffer: BytesMut,
    filled: usize,
    searched: usize,
    input_ended: bool,
    lines_done: u64,
    /// What ended the last batch: a record that did not fit, or an error.
    held_over: Option<anyhow::Result<Record>>,
    failed: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, keys: Keys, max_record_bytes: u32) -> Self {
        Self {
            input,
            keys,
            max_record_bytes,
            buffer: BytesMut::new(),
            filled: 0,
            searched: 0,
            input_ended: false,
            lines_done: 0,
            held_over: None,
            failed: false,
        }
    }

    /// The next record, unless the input has ended, or more must be read and `may_read` is off.
    fn next_record(&mut self, may_read: bool) -> anyhow::Result<Option<Record>> {
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[self.searched..self.filled]) {
                return self.cut(self.searched + at, 1).map(Some);
            }
            self.searched = self.filled;
            if self.filled > self.max_record_bytes as usize {
                return Err(self.too_long());
            }
            if self.input_ended && self.filled > 0 {
                return self.cut(self.filled, 0).map(Some);
            }
            if self.input_ended || !may_read {
                return Ok(None);
            }
            self.read().context("cannot read the input")?;
        }
    }

    fn cut(&mut self, length: usize, newline: usize) -> anyhow::Result<Record> {
        let data = self.buffer.split_to(length).freeze();
        self.buffer.advance(newline);
        (self.filled, self.searched) = (self.filled - length - newline, 0);
        let key = self.keys.of(&data)?;
        check_key(&key)?;
        check_record_size(key.len() + data.len(), self.max_record_bytes)?;
        self.lines_done += 1;
        Ok(record(key, data))
    }

    fn too_long(&self) -> anyhow::Error {
        let (limit, mib) = (self.max_record_bytes, f64::from(self.max_record_bytes) / MIB as f64);
        anyhow!("it is too long; the stream's limit is {limit} bytes ({mib} MiB) for a record with its key")
    }

    fn read(&mut self) -> io::Result<()> {
        if self.buffer.len() - self.filled < SMALLEST_READ_BYTES {
            self.buffer.resize(self.filled + READ_BYTES, 0);
        }
        match self.input.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.input_ended = true,
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = anyhow::Result<Vec<Record>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while !self.failed && batch.len() < MAX_RECORDS_PER_PUT {
            let Some(next) = self.held_over.take().or_else(|| self.next_record(batch.is_empty()).transpose()) else {
                break;
            };
            bytes += next.as_ref().map_or(0, |record| record.partition_key.len() + record.data.len());
            match next {
                Ok(record) if batch.is_empty() || bytes <= BATCH_BYTES => batch.push(record),
                Err(error) if batch.is_empty() => {
                    self.failed = true;
                    return Some(Err(error.context(format!("line {}", self.lines_done + 1))));
                }
                next => {
                    self.held_over = Some(next);
                    break;
                }
            }
        }
        (!batch.is_empty()).then_some(Ok(batch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines<R: Read>(input: R) -> Lines<R> {
        Lines::new(input, Keys::Fixed("k".into()), MIB as u32)
    }

    /// Hands out its bytes in pieces of random size.
    struct Trickle<'a>(&'a [u8], fastrand::Rng);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let bits = self.1.u32(0..22);
            let most = self.1.usize(1..=1 << bits).min(buffer.len());
            self.0.read(&mut buffer[..most])
        }
    }

    #[test]
    fn any_bytes_in_any_pieces_come_out_as_their_lines() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut expected: Vec<Vec<u8>> = Vec::new();
            for _ in 0..random.usize(..1500) {
                let longest = if random.u8(..) == 0 { MIB } else { 4 };
                expected.push(vec![random.choice([0, b'\r', 0xff, b'x']).unwrap(); random.usize(..longest)]);
            }
            let mut input = expected.join(&b'\n');
            if expected.last().is_some_and(|last| last.is_empty() || random.bool()) {
                input.push(b'\n');
            }
            let batches: Vec<_> = lines(Trickle(&input, random)).map(Result::unwrap).collect();
            assert!(batches.iter().all(|batch| batch.len() <= MAX_RECORDS_PER_PUT));
            assert!(batches.iter().flatten().map(|record| &record.data).eq(&expected), "seed {seed}");
        }
    }

    #[test]
    fn a_whole_line_goes_out_before_the_next_read() {
        let sizes: Vec<_> =
            lines(Read::chain(&b"1\n2\n3"[..], &b"\n4\n"[..])).map(|batch| batch.unwrap().len()).collect();
        assert_eq!(sizes, [2, 2]);
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let mut lines = lines(Read::chain(&b"a\nb\n"[..], io::repeat(b'x')));
        assert_eq!(lines.next().unwrap().unwrap().len(), 2);
        let message = format!("{:#}", lines.next().unwrap().unwrap_err());
        assert!(message.starts_with("line 3: ") && message.contains("1048576 bytes"), "{message}");
        assert!(lines.next().is_none() && lines.buffer.len() <= 3 * MIB);
    }
}
