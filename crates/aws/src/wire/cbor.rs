//! A serde reader for AWS's CBOR. Stock ones either copy every blob, or refuse the tag around a
//! timestamp and the chunked strings that Java's SDKs send.

use minicbor::Decoder;
use minicbor::data::Type;
use serde::de::value::Error;
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

const MAX_DEPTH: usize = 32;

pub(super) fn from_slice<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let mut reader = Reader { decoder: Decoder::new(bytes), depth: 0 };
    let value = T::deserialize(&mut reader)?;
    if reader.decoder.position() < bytes.len() {
        return Err(Error::custom("bytes follow the end of the CBOR value"));
    }
    Ok(value)
}

struct Reader<'de> {
    decoder: Decoder<'de>,
    depth: usize,
}

impl<'de> Reader<'de> {
    fn read<T>(
        &mut self,
        read: impl FnOnce(&mut Decoder<'de>) -> Result<T, minicbor::decode::Error>,
    ) -> Result<T, Error> {
        read(&mut self.decoder).map_err(Error::custom)
    }

    /// The type of the next item. Tags are passed over: the model says what each member means.
    fn peek(&mut self) -> Result<Type, Error> {
        loop {
            match self.read(|decoder| decoder.datatype())? {
                Type::Tag => drop(self.read(Decoder::tag)?),
                other => return Ok(other),
            }
        }
    }

    /// Passes over an item that is one byte long.
    fn step(&mut self) {
        self.decoder.set_position(self.decoder.position() + 1);
    }

    fn nested<T>(
        &mut self,
        left: Option<u64>,
        visit: impl FnOnce(Items<'_, 'de>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.depth == MAX_DEPTH {
            return Err(Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let visited = visit(Items { reader: self, left });
        self.depth -= 1;
        visited
    }
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.peek()? {
            Type::Bool => visitor.visit_bool(self.read(Decoder::bool)?),
            Type::Null | Type::Undefined => {
                self.step();
                visitor.visit_unit()
            }
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => visitor.visit_u64(self.read(Decoder::u64)?),
            Type::I8 | Type::I16 | Type::I32 | Type::I64 => visitor.visit_i64(self.read(Decoder::i64)?),
            Type::F32 | Type::F64 => visitor.visit_f64(self.read(Decoder::f64)?),
            Type::Bytes => visitor.visit_borrowed_bytes(self.read(Decoder::bytes)?),
            Type::BytesIndef => visitor.visit_byte_buf(self.read(|decoder| {
                decoder.bytes_iter()?.try_fold(Vec::new(), |mut all, chunk| {
                    all.extend_from_slice(chunk?);
                    Ok(all)
                })
            })?),
            Type::String => visitor.visit_borrowed_str(self.read(Decoder::str)?),
            Type::StringIndef => visitor.visit_string(self.read(|decoder| decoder.str_iter()?.collect())?),
            Type::Array | Type::ArrayIndef => {
                let length = self.read(Decoder::array)?;
                self.nested(length, |items| visitor.visit_seq(items))
            }
            Type::Map | Type::MapIndef => {
                let length = self.read(Decoder::map)?;
                self.nested(length, |items| visitor.visit_map(items))
            }
            other => Err(Error::custom(format_args!("unexpected CBOR item: {other}"))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.peek()?, Type::Null | Type::Undefined) {
            self.step();
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    /// serde's own visitors would also take bytes for text, and a number for a member's name.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.peek()? {
            Type::String | Type::StringIndef => self.deserialize_any(visitor),
            other => Err(Error::custom(format_args!("invalid type: {other}, expected a string"))),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct map struct enum ignored_any
    }
}

/// The items of an array, or the entries of a map.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    /// `None` if a break ends them.
    left: Option<u64>,
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        match &mut self.left {
            Some(0) => return Ok(None),
            Some(left) => *left -= 1,
            None if self.reader.read(|decoder| decoder.datatype())? == Type::Break => {
                self.reader.step();
                self.left = Some(0);
                return Ok(None);
            }
            None => {}
        }
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.reader)
    }
}
