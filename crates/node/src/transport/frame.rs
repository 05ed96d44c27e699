//! The frame: the head's length, the payloads' length and a CRC-32 of both parts (32 bits each,
//! little-endian); the head, which is a versioned call id and message; then the payloads.

use std::io;

use bytes::{BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tristream_model::encoding;
use tristream_raft_log::Body;

use super::Socket;

const PREFIX_BYTES: usize = 12;
const MAX_FRAME_BYTES: usize = 64 << 20;
/// Nothing is known of a peer before its greeting, so that gets no more memory than it needs.
const MAX_GREETING_BYTES: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Bytes that travel beside a message's encoding, so that they are never copied into it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Payload {
    len: u32,
    #[serde(skip)]
    body: Body,
}

impl Payload {
    pub fn new(body: impl Into<Body>) -> Self {
        let body = body.into();
        Self { len: body.len() as u32, body }
    }

    pub(crate) fn len(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn into_body(self) -> Body {
        self.body
    }

    /// The bytes in one piece, which batches and runs always are.
    pub fn bytes(&self) -> Bytes {
        self.body.to_bytes()
    }
}

pub(crate) trait Message: Serialize + DeserializeOwned {
    fn each_payload(&mut self, _visit: impl FnMut(&mut Payload)) {}
}

pub(super) struct Frame {
    pub prefix: [u8; PREFIX_BYTES],
    pub head: Vec<u8>,
    pub payloads: Vec<Bytes>,
}

impl Frame {
    pub fn new(call: u64, mut message: impl Message) -> Self {
        let head = encoding::encode(&(call, &message));
        let mut payloads = Vec::new();
        message.each_payload(|payload| payloads.extend_from_slice(payload.body.chunks()));
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&head);
        payloads.iter().for_each(|payload| checksum.update(payload));
        let mut prefix = [0; PREFIX_BYTES];
        let mut fields = &mut prefix[..];
        fields.put_u32_le(head.len() as u32);
        fields.put_u32_le(payloads.iter().map(Bytes::len).sum::<usize>() as u32);
        fields.put_u32_le(checksum.finalize());
        Self { prefix, head, payloads }
    }
}

/// A socket, split for reading and writing frames.
pub(crate) struct Wire {
    pub(super) reader: FrameReader,
    pub(super) writer: WriteHalf<Box<dyn Socket>>,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        Self { reader: FrameReader(BufReader::with_capacity(READ_BUFFER_BYTES, reader)), writer }
    }

    /// Sends our greeting and returns the peer's.
    pub async fn greet<G: Message>(&mut self, ours: G) -> io::Result<G> {
        let Frame { prefix, head, .. } = Frame::new(0, ours);
        self.writer.write_all(&[&prefix, &head[..]].concat()).await?;
        self.writer.flush().await?;
        Ok(self.reader.next_within(MAX_GREETING_BYTES).await?.1)
    }
}

pub(super) struct FrameReader(BufReader<ReadHalf<Box<dyn Socket>>>);

impl FrameReader {
    /// The next call id and message. It is not cancel-safe.
    pub async fn next<M: Message>(&mut self) -> io::Result<(u64, M)> {
        self.next_within(MAX_FRAME_BYTES).await
    }

    async fn next_within<M: Message>(&mut self, max_bytes: usize) -> io::Result<(u64, M)> {
        let mut prefix = [0; PREFIX_BYTES];
        self.0.read_exact(&mut prefix).await?;
        let [head_len, payload_len, checksum] = std::array::from_fn(|i| u32::from_le_bytes(prefix.as_chunks().0[i]));
        let len = head_len as usize + payload_len as usize;
        if len > max_bytes {
            return Err(malformed("it is too long; is this a peer port?"));
        }
        // Each frame has a buffer of its own, so a cached entry keeps nothing else alive.
        let mut buffer = Vec::with_capacity(len).limit(len);
        while buffer.has_remaining_mut() {
            if self.0.read_buf(&mut buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut rest = Bytes::from(buffer.into_inner());
        if crc32fast::hash(&rest) != checksum {
            return Err(malformed("its checksum is wrong"));
        }
        let (call, mut message): (u64, M) = encoding::decode(&rest[..head_len as usize])?;
        bytes::Buf::advance(&mut rest, head_len as usize);
        let mut complete = true;
        message.each_payload(|payload| {
            complete &= payload.len as usize <= rest.len();
            payload.body = rest.split_to(rest.len().min(payload.len as usize)).into();
        });
        if complete { Ok((call, message)) } else { Err(malformed("its payloads are cut short")) }
    }
}

fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a frame from the peer is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Pair(Payload, Payload);

    impl Message for Pair {
        fn each_payload(&mut self, visit: impl FnMut(&mut Payload)) {
            [&mut self.0, &mut self.1].into_iter().for_each(visit);
        }
    }

    async fn receive(bytes: Vec<u8>) -> io::Result<(u64, Pair)> {
        Wire::new(Box::new(io::Cursor::new(bytes))).reader.next().await
    }

    #[tokio::test]
    async fn a_frame_arrives_whole_or_is_refused() {
        let rope = vec![Bytes::from("ab"), Bytes::from("c")];
        let frame = Frame::new(7, Pair(Payload::new(rope), Payload::new(Bytes::from("de"))));
        let bytes = [&frame.prefix[..], &frame.head, &frame.payloads.concat()].concat();
        let (call, Pair(first, second)) = receive(bytes.clone()).await.unwrap();
        assert_eq!((call, first.bytes(), second.bytes()), (7, "abc".into(), "de".into()));
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 4;
            assert!(receive(damaged).await.is_err(), "flip at {at}");
            assert!(receive(bytes[..at].to_vec()).await.is_err(), "cut at {at}");
        }
    }
}
