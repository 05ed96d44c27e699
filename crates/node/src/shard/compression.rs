//! Compresses an entry's records at the leader, when that pays. Both followers' links and all three
//! disks then carry the smaller form.

use bytes::Bytes;
use tristream_model::encoding::DecodeError;

/// Smaller entries are padded to a disk block anyway.
const SMALLEST_BYTES: usize = 1024;
const LONGEST_REST: u32 = 256;

/// After each attempt that does not pay, it leaves twice as many entries alone.
#[derive(Debug, Default)]
pub(super) struct Compressor {
    rest: u32,
    rest_left: u32,
}

impl Compressor {
    /// The pieces as one LZ4 block, if that saves at least an eighth.
    pub fn compress(&mut self, pieces: &[Bytes]) -> Option<Bytes> {
        let len: usize = pieces.iter().map(Bytes::len).sum();
        if len < SMALLEST_BYTES {
            return None;
        }
        if self.rest_left > 0 {
            self.rest_left -= 1;
            return None;
        }
        let compressed = match pieces {
            [whole] => lz4_flex::block::compress(whole),
            _ => lz4_flex::block::compress(&pieces.concat()),
        };
        let pays = compressed.len() <= len - len / 8;
        self.rest = if pays { 0 } else { (2 * self.rest + 1).min(LONGEST_REST) };
        self.rest_left = self.rest;
        // A copy, because the buffer is sized for the worst case, and the log's cache would keep all of it.
        pays.then(|| Bytes::copy_from_slice(&compressed))
    }
}

pub(super) fn decompress(compressed: &[u8], len: usize) -> Result<Bytes, DecodeError> {
    let plain = lz4_flex::block::decompress(compressed, len).ok().filter(|plain| plain.len() == len);
    plain.map(Bytes::from).ok_or(DecodeError::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_compressed_again_after_a_run_of_noise() {
        let (mut compressor, mut noise) = (Compressor::default(), vec![0; 4096]);
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let (noise, text) = ([Bytes::from(noise)], [Bytes::from("GET /a 200\n".repeat(200)), Bytes::from("end")]);
        assert!((0..1_000).all(|_| compressor.compress(&noise).is_none()));
        let compressed = (0..=LONGEST_REST).find_map(|_| compressor.compress(&text)).unwrap();
        assert!(compressed.len() < 200 && compressor.compress(&text).is_some());
        assert_eq!(decompress(&compressed, 2203).unwrap(), text.concat());
        assert!(decompress(&compressed, 2204).is_err() && decompress(&compressed[1..], 2203).is_err());
    }
}
