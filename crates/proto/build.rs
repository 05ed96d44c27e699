//! Compiles `proto/` with `protox`, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

/// Text fields that occur once per record. `bytes` has the same wire format as `string`, and
/// lets them share the message's buffer where a `String` would cost an allocation each.
const PER_RECORD_TEXT: [(&str, &[&str]); 3] = [
    ("Record", &["partition_key"]),
    ("PutResult", &["shard_id", "sequence_number"]),
    ("StoredRecord", &["sequence_number", "partition_key"]),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=../../proto");
    let files = ["tristream", "pipelines", "applications"].map(|name| format!("tristream/v1/{name}.proto"));
    let mut descriptors = protox::compile(files, ["../../proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;

    for message in descriptors.file.iter_mut().flat_map(|file| &mut file.message_type) {
        let Some((_, names)) = PER_RECORD_TEXT.iter().find(|(name, _)| *name == message.name()) else { continue };
        for field in message.field.iter_mut().filter(|field| names.contains(&field.name())) {
            field.set_type(Type::Bytes);
        }
    }
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .boxed(".tristream.v1.PutResult.error")
        .codec_path("crate::codec::SizedCodec")
        .compile_fds(descriptors)?;
    Ok(())
}
