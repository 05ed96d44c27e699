//! The frames of an event stream: two lengths and their CRC, headers, a payload, and a CRC of it all.

use bytes::Bytes;

use super::{Encoding, Writer};
use crate::error::{ApiError, Code};

const PRELUDE_BYTES: usize = 12;
const CRC_BYTES: usize = 4;
/// More than the prelude, the headers and the CRC ever take.
const FRAMING_BYTES: usize = 160;
const STRING_HEADER: u8 = 7;

/// `members` writes about `bytes` into the payload's object.
pub(crate) fn event(encoding: Encoding, kind: &str, bytes: usize, members: impl FnOnce(&mut Writer)) -> Bytes {
    frame(encoding, [(":message-type", "event"), (":event-type", kind)], bytes, members)
}

pub(crate) fn exception(encoding: Encoding, error: &ApiError) -> Bytes {
    // The model allows few errors within a stream. After any other a client should subscribe again,
    // which then gives it the true one.
    let is_modelled = matches!(error.code, Code::ResourceNotFound | Code::ResourceInUse);
    let code = if is_modelled { error.code } else { Code::InternalFailure };
    let headers = [(":message-type", "exception"), (":exception-type", code.name())];
    frame(encoding, headers, error.message.len(), |payload| payload.member("message").text(error.message.as_bytes()))
}

fn frame(encoding: Encoding, headers: [(&str, &str); 2], bytes: usize, members: impl FnOnce(&mut Writer)) -> Bytes {
    let mut out = Vec::with_capacity(FRAMING_BYTES + bytes);
    out.resize(PRELUDE_BYTES, 0);
    for (name, value) in headers.into_iter().chain([(":content-type", encoding.content_type())]) {
        out.push(name.len() as u8);
        out.extend_from_slice(name.as_bytes());
        out.push(STRING_HEADER);
        out.extend_from_slice(&(value.len() as u16).to_be_bytes());
        out.extend_from_slice(value.as_bytes());
    }
    let header_bytes = out.len() - PRELUDE_BYTES;
    let mut payload = Writer::new(encoding, out);
    payload.object(members);
    let mut out = payload.finish();

    let lengths = [out.len() + CRC_BYTES, header_bytes].map(|length| (length as u32).to_be_bytes());
    let (stated, crc) = out[..PRELUDE_BYTES].split_at_mut(PRELUDE_BYTES - CRC_BYTES);
    stated.copy_from_slice(lengths.as_flattened());
    crc.copy_from_slice(&crc32fast::hash(stated).to_be_bytes());
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out.into()
}
