//! The types of request members that serde has no strict, bounded or borrowing reading of.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tristream_model::limits::MAX_RECORDS_PER_PUT;

/// A structure. serde alone would also fill one from an array.
#[derive(Debug)]
pub(crate) struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a structure")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(Members(PhantomData)).map(Self)
    }
}

/// A list that counts, but does not keep, what lies beyond the longest that any operation takes.
#[derive(Debug)]
pub(crate) struct List<T> {
    pub items: Vec<T>,
    pub length: usize,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<List<T>, A::Error> {
                let mut items = Vec::new();
                while items.len() < MAX_RECORDS_PER_PUT {
                    let Some(item) = sequence.next_element()? else { return Ok(List { length: items.len(), items }) };
                    items.push(item);
                }
                let mut length = items.len();
                while let Some(IgnoredAny) = sequence.next_element()? {
                    length += 1;
                }
                Ok(List { items, length })
            }
        }
        deserializer.deserialize_seq(Items(PhantomData))
    }
}

/// A string, borrowed from the body unless it has escapes or chunks.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A blob as it is on the wire: in JSON that is still base64.
#[derive(Debug)]
pub(crate) struct Blob<'a>(pub Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for Blob<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Content;
        impl<'de> Visitor<'de> for Content {
            type Value = Cow<'de, [u8]>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a blob")
            }

            fn visit_borrowed_bytes<E: Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }

            fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(bytes.to_vec().into())
            }

            fn visit_byte_buf<E: Error>(self, bytes: Vec<u8>) -> Result<Self::Value, E> {
                Ok(bytes.into())
            }
        }
        // Asked for bytes, serde_json finds a string's end with memchr and does not check its UTF-8.
        deserializer.deserialize_bytes(Content).map(Self)
    }
}

/// Milliseconds since 1970. JSON has seconds with a fraction. AWS's CBOR has whole milliseconds,
/// although its tag stands for seconds; a float there comes from a standard encoder, and is seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Timestamp(pub u64);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Number {
            ms_per_integer: u64,
        }
        impl Visitor<'_> for Number {
            type Value = u64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a timestamp, as a number")
            }

            fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
                Ok(number.saturating_mul(self.ms_per_integer))
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<u64, E> {
                self.visit_u64(number.try_into().unwrap_or(0))
            }

            fn visit_f64<E: Error>(self, seconds: f64) -> Result<u64, E> {
                if seconds.is_nan() {
                    return Err(E::custom("a timestamp is not a number"));
                }
                // Rounding to microseconds first keeps 0.123 from becoming 122 ms.
                Ok((seconds * 1e6).round() as u64 / 1000)
            }
        }
        let ms_per_integer = if deserializer.is_human_readable() { 1000 } else { 1 };
        deserializer.deserialize_any(Number { ms_per_integer }).map(Self)
    }
}
