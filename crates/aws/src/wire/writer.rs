//! Writes a reply in either encoding, straight into one buffer.

use super::{Encoding, Value};

const CBOR_NUMBER: u8 = 0x00;
const CBOR_BYTES: u8 = 0x40;
const CBOR_TEXT: u8 = 0x60;
const CBOR_OPEN_ARRAY: u8 = 0x9f;
const CBOR_OPEN_MAP: u8 = 0xbf;
const CBOR_EPOCH_TAG: u8 = 0xc1;
const CBOR_DOUBLE: u8 = 0xfb;
const CBOR_FALSE: u8 = 0xf4;
const CBOR_NULL: u8 = 0xf6;
const CBOR_BREAK: u8 = 0xff;

/// In JSON every value is followed by a comma, and the end of its container takes the last one back.
/// CBOR containers have no stated length, as at AWS.
pub(crate) struct Writer {
    is_json: bool,
    out: Vec<u8>,
}

impl Writer {
    /// Appends to `out`.
    pub fn new(encoding: Encoding, out: Vec<u8>) -> Self {
        Self { is_json: encoding == Encoding::Json, out }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.drop_comma();
        self.out
    }

    #[inline]
    pub fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.out.push(if self.is_json { b'{' } else { CBOR_OPEN_MAP });
        members(self);
        self.close(b'}');
    }

    #[inline]
    pub fn list(&mut self, items: impl FnOnce(&mut Self)) {
        self.out.push(if self.is_json { b'[' } else { CBOR_OPEN_ARRAY });
        items(self);
        self.close(b']');
    }

    /// Begins a member, whose value must follow.
    #[inline(always)]
    pub fn member(&mut self, name: &'static str) -> &mut Self {
        self.string(name.as_bytes(), b"\":");
        self
    }

    /// Text that is known to need no escapes.
    #[inline(always)]
    pub fn plain(&mut self, text: &[u8]) {
        self.string(text, b"\",");
    }

    /// `text` is UTF-8.
    #[inline]
    pub fn text(&mut self, text: &[u8]) {
        let is_special = |byte: &u8| *byte < 0x20 || *byte == b'"' || *byte == b'\\';
        // Without an early exit, the scan is vectorised.
        if self.is_json && text.iter().fold(false, |found, byte| found | is_special(byte)) {
            serde_json::to_writer(&mut self.out, &String::from_utf8_lossy(text)).expect("a Vec does not fill up");
            self.out.push(b',');
        } else {
            self.plain(text);
        }
    }

    #[inline]
    pub fn blob(&mut self, bytes: &[u8]) {
        if self.is_json {
            self.out.push(b'"');
            base64_simd::STANDARD.encode_append(bytes, &mut self.out);
            self.out.extend_from_slice(b"\",");
        } else {
            self.cbor_head(CBOR_BYTES, bytes.len() as u64);
            self.out.extend_from_slice(bytes);
        }
    }

    pub fn number(&mut self, number: u64) {
        if self.is_json {
            self.out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            self.out.push(b',');
        } else {
            self.cbor_head(CBOR_NUMBER, number);
        }
    }

    /// Seconds with a fraction in JSON. In CBOR whole milliseconds, with no tag: Java's SDKs need
    /// none, and under one a standard decoder would read seconds.
    #[inline]
    pub fn time(&mut self, ms: u64) {
        if self.is_json {
            let digit = |unit: u64| b'0' + (ms / unit % 10) as u8;
            self.out.extend_from_slice(itoa::Buffer::new().format(ms / 1000).as_bytes());
            self.out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1), b',']);
        } else {
            self.cbor_head(CBOR_NUMBER, ms);
        }
    }

    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Absent => self.constant(b"null,", CBOR_NULL),
            Value::Bool(value) => {
                self.constant(if *value { b"true," } else { b"false," }, CBOR_FALSE + u8::from(*value))
            }
            Value::Number(number) => self.number(*number),
            Value::Time(ms) => self.time(*ms),
            Value::Second(ms) => {
                self.out.extend((!self.is_json).then_some(CBOR_EPOCH_TAG));
                self.number(ms / 1000);
            }
            Value::Float(number) => self.float(*number),
            Value::Numbers(entries) => self.object(|map| {
                for (name, number) in entries {
                    map.text(name.as_bytes());
                    if map.is_json {
                        map.drop_comma();
                        map.out.push(b':');
                    }
                    map.float(*number);
                }
            }),
            Value::Text(text) => self.text(text.as_bytes()),
            Value::List(items) => self.list(|list| items.iter().for_each(|item| list.value(item))),
            Value::Object(_) => self.object(|object| object.members_of(value)),
        }
    }

    /// Adds an object's members to the object that is being written.
    pub fn members_of(&mut self, object: &Value) {
        if let Value::Object(members) = object {
            for (name, value) in members.iter().filter(|(_, value)| !matches!(value, Value::Absent)) {
                self.member(name).value(value);
            }
        }
    }

    /// `number` is finite.
    fn float(&mut self, number: f64) {
        if self.is_json {
            self.out.extend_from_slice(format!("{number:?},").as_bytes());
        } else {
            self.out.push(CBOR_DOUBLE);
            self.out.extend_from_slice(&number.to_be_bytes());
        }
    }

    fn constant(&mut self, json: &[u8], cbor: u8) {
        if self.is_json { self.out.extend_from_slice(json) } else { self.out.push(cbor) }
    }

    #[inline(always)]
    fn string(&mut self, text: &[u8], json_end: &[u8; 2]) {
        if self.is_json {
            self.out.push(b'"');
            self.out.extend_from_slice(text);
            self.out.extend_from_slice(json_end);
        } else {
            self.cbor_head(CBOR_TEXT, text.len() as u64);
            self.out.extend_from_slice(text);
        }
    }

    #[inline(always)]
    fn cbor_head(&mut self, major: u8, argument: u64) {
        let [.., high, low] = argument.to_be_bytes();
        match argument {
            0..24 => self.out.push(major | low),
            24..0x100 => self.out.extend_from_slice(&[major | 24, low]),
            0x100..0x1_0000 => self.out.extend_from_slice(&[major | 25, high, low]),
            0x1_0000..0x1_0000_0000 => {
                self.out.push(major | 26);
                self.out.extend_from_slice(&(argument as u32).to_be_bytes());
            }
            _ => {
                self.out.push(major | 27);
                self.out.extend_from_slice(&argument.to_be_bytes());
            }
        }
    }

    #[inline]
    fn close(&mut self, bracket: u8) {
        self.drop_comma();
        self.constant(&[bracket, b','], CBOR_BREAK);
    }

    #[inline]
    fn drop_comma(&mut self) {
        if self.is_json && self.out.last() == Some(&b',') {
            self.out.pop();
        }
    }
}
