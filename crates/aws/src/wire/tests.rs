use std::borrow::Cow;

use fastrand::Rng;
use minicbor::Encoder;
use minicbor::data::Tag;

use super::*;
use crate::error::Code;

const BOTH: [Encoding; 2] = [Encoding::Json, Encoding::Cbor];

#[derive(Debug, Deserialize)]
struct Sample<'a> {
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow)]
    blob: Option<Blob<'a>>,
    time: Option<Timestamp>,
    flag: Option<bool>,
    numbers: Option<List<u64>>,
}

fn random_bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.u8(..)).collect()
}

/// A random sample, once it has been checked to read back as it was written.
fn round_trip(rng: &mut Rng, encoding: Encoding) -> Vec<u8> {
    let any_char = |rng: &mut Rng| if rng.bool() { rng.char('\0'..'\u{80}') } else { rng.char(..) };
    let text: String = (0..rng.usize(..40)).map(|_| any_char(rng)).collect();
    let length = rng.usize(..300);
    let (blob, time, flag) = (random_bytes(rng, length), rng.u64(..4_000_000_000_000), rng.bool());
    let numbers: Vec<u64> = (0..rng.usize(..5)).map(|_| rng.u64(..) >> rng.u32(..64)).collect();
    let mut writer = Writer::new(encoding, Vec::new());
    writer.object(|sample| {
        sample.member("text").text(text.as_bytes());
        sample.members_of(&object! {
            "unknown": object! { "inner": Value::list([object! {}, Value::Absent]) },
            "flag": flag,
            "numbers": Value::list(numbers.iter().copied()),
            "time": Value::Time(time),
        });
        sample.member("blob").blob(&blob);
    });
    let body = writer.finish();

    let read: Sample = encoding.decode(&body).unwrap();
    let sent = if encoding == Encoding::Json { base64_simd::STANDARD.encode_type(&blob) } else { blob };
    assert_eq!((&*read.text.unwrap().0, &*read.blob.unwrap().0), (&*text, &*sent));
    assert_eq!((read.time, read.flag, read.numbers.unwrap().items), (Some(Timestamp(time)), Some(flag), numbers));
    body
}

#[test]
fn what_is_written_is_read_back_and_no_prefix_of_it_is() {
    let mut rng = Rng::with_seed(1);
    for encoding in BOTH {
        for _ in 0..1_000 {
            let body = round_trip(&mut rng, encoding);
            let cut = &body[..rng.usize(..body.len())];
            assert_eq!(encoding.decode::<Sample>(cut).unwrap_err().code, Code::Serialization);
        }
    }
}

#[test]
fn a_damaged_body_is_read_or_refused_briefly() {
    let mut rng = Rng::with_seed(2);
    for encoding in BOTH {
        let mut refused = 0;
        for _ in 0..3_000 {
            let mut body = round_trip(&mut rng, encoding);
            for _ in 0..rng.usize(1..4) {
                let (at, length) = (rng.usize(..body.len()), rng.usize(1..9));
                body.splice(at..at + rng.usize(..2), random_bytes(&mut rng, length));
            }
            if let Err(error) = encoding.decode::<Sample>(&body) {
                assert!(error.code == Code::Serialization && error.message.len() < 1100, "{error:?}");
                refused += 1;
            }
        }
        assert!(refused > 2_000, "{encoding:?} refused only {refused}");
    }
}

#[test]
fn cbor_is_read_as_java_writes_it() {
    let mut body = Encoder::new(Vec::new());
    body.begin_map().unwrap().str("time").unwrap().tag(Tag::new(1)).unwrap().u64(1_767_225_600_123).unwrap();
    body.str("text").unwrap().begin_str().unwrap().str("ab").unwrap().str("é").unwrap().end().unwrap();
    body.str("blob").unwrap().begin_bytes().unwrap().bytes(&[1]).unwrap().bytes(&[2]).unwrap().end().unwrap();
    body.str("numbers").unwrap().array(1).unwrap().u8(7).unwrap().str("flag").unwrap().null().unwrap().end().unwrap();
    let read: Sample = Encoding::Cbor.decode(body.writer()).unwrap();
    assert_eq!((read.time, read.flag), (Some(Timestamp(1_767_225_600_123)), None));
    assert_eq!((&*read.text.unwrap().0, &*read.blob.unwrap().0), ("abé", &[1, 2][..]));
    assert_eq!(read.numbers.unwrap().items, [7]);
}

#[test]
fn plain_text_and_blobs_are_borrowed_from_the_body() {
    for (encoding, body) in
        BOTH.into_iter().zip([&br#"{"text":"a","blob":"YQ=="}"#[..], b"\xa2\x64text\x61a\x64blob\x41a"])
    {
        let read: Sample = encoding.decode(body).unwrap();
        assert!(matches!((read.text.unwrap().0, read.blob.unwrap().0), (Cow::Borrowed(_), Cow::Borrowed(_))));
    }
}

#[test]
fn a_member_of_the_wrong_type_is_refused() {
    for body in [r#"["a"]"#, r#"{"text":1}"#, r#"{"blob":[1]}"#, r#"{"time":"1"}"#, r#"{"numbers":{}}"#, "{}{}", "null"]
    {
        assert!(Encoding::Json.decode::<Sample>(body.as_bytes()).is_err(), "{body}");
    }
    for body in
        [&b"\x81\x61a"[..], b"\xa1\x64text\x41a", b"\xa1\x64blob\x61a", b"\xa1\x00\x61a", b"\xa0\xa0", b"\xbf\x61a\xff"]
    {
        assert!(Encoding::Cbor.decode::<Sample>(body).is_err(), "{body:x?}");
    }
}

#[test]
fn depth_and_stated_lengths_cost_no_stack_and_no_memory() {
    let nested = |start: &[u8], open: u8| [start, &vec![open; 1 << 20]].concat();
    assert!(Encoding::Json.decode::<Sample>(&nested(b"{\"x\":", b'[')).is_err());
    for open in [0x81, 0x9f, 0xbf, 0xc1] {
        assert!(Encoding::Cbor.decode::<Sample>(&nested(b"\xa1\x61x", open)).is_err());
    }
    for head in [0x5b, 0x7b, 0x9b, 0xbb] {
        assert!(Encoding::Cbor.decode::<Sample>(&[b"\xa1\x67numbers", &[head][..], &[0xff; 8]].concat()).is_err());
    }
    let long = format!("{{\"numbers\":[{}0]}}", "0,".repeat(99_999));
    let numbers = Encoding::Json.decode::<Sample>(long.as_bytes()).unwrap().numbers.unwrap();
    assert_eq!((numbers.items.len(), numbers.length), (500, 100_000));
}
