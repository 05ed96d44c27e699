//! An object's compression.

use std::io::{self, Cursor, Write};

use tristream_model::pipeline::Compression;
use zip::write::SimpleFileOptions;

/// Compressed, it must fit the 256 KiB buffer that Hadoop's reader has by default.
const HADOOP_BLOCK_BYTES: usize = 128 << 10;

pub(super) fn extension(compression: Compression) -> &'static str {
    match compression {
        Compression::None => "",
        Compression::Gzip => ".gz",
        Compression::Zip => ".zip",
        Compression::Snappy => ".snappy",
        Compression::HadoopSnappy => ".hsnappy",
        Compression::Zstd => ".zst",
    }
}

/// `name` is for the one file in a ZIP archive.
pub(super) fn compress(compression: Compression, plain: Vec<u8>, name: &str) -> io::Result<Vec<u8>> {
    match compression {
        Compression::None => Ok(plain),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&plain).and_then(|()| encoder.finish())
        }
        Compression::Zip => {
            let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
            archive
                .start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated))?;
            archive.write_all(&plain)?;
            Ok(archive.finish()?.into_inner())
        }
        Compression::Snappy => {
            let mut encoder = snap::write::FrameEncoder::new(Vec::new());
            encoder.write_all(&plain).and_then(|()| encoder.into_inner().map_err(|error| error.into_error()))
        }
        Compression::HadoopSnappy => plain.chunks(HADOOP_BLOCK_BYTES).try_fold(Vec::new(), |mut blocks, block| {
            let packed = snap::raw::Encoder::new().compress_vec(block)?;
            blocks.extend([block.len(), packed.len()].iter().flat_map(|length| (*length as u32).to_be_bytes()));
            blocks.extend(packed);
            Ok(blocks)
        }),
        Compression::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
    }
}
