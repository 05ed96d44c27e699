//! The jq query that gives a record's partition keys. It comes from an API caller and runs inside a
//! node, so it is held to a part of the language that cannot loop, grow without bound or read the environment.

use std::collections::BTreeMap;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::Val;
use tristream_model::{Error, Result, quoted};

/// The parser and the interpreter recurse, so these two bound their stacks.
const MAX_QUERY_BYTES: usize = 2048;
const MAX_MARKS: usize = 128;
/// How many times the size of its record a query may make.
const MAX_GROWTH: u64 = 1024;
const MAX_GROWN_BYTES: u64 = 32 << 20;
/// Each with how much longer its output can be than its input.
const FUNCTIONS: [(&str, u64); 28] = [
    ("ascii_downcase", 1),
    ("ascii_upcase", 1),
    ("ceil", 1),
    ("endswith", 1),
    ("false", 1),
    ("first", 1),
    ("floor", 1),
    ("fromdate", 1),
    ("fromdateiso8601", 1),
    ("gmtime", 1),
    ("has", 1),
    ("last", 1),
    ("length", 1),
    ("ltrimstr", 1),
    ("mktime", 1),
    ("not", 1),
    ("null", 1),
    ("round", 1),
    ("rtrimstr", 1),
    ("split", 8),
    ("startswith", 1),
    ("strftime", 1),
    ("strptime", 1),
    ("todate", 1),
    ("todateiso8601", 1),
    ("tostring", 2),
    ("true", 1),
    ("type", 1),
];

pub(super) struct Query {
    filter: jaq_core::Filter<data::JustLut<Val>>,
    most_record_bytes: usize,
}

impl Query {
    pub fn compile(text: &str) -> Result<Self> {
        let invalid = |why: &str| Error::invalid(format!("the MetadataExtractionQuery {why}"));
        let marks = text.bytes().filter(|byte| b".|([{+-/%?<>=".contains(byte)).count();
        let keywords = text.split(|it: char| !it.is_ascii_alphabetic());
        let keywords = keywords.filter(|word| {
            matches!(*word, "try" | "if" | "elif" | "and" | "or" | "def" | "label" | "reduce" | "foreach")
        });
        if text.len() > MAX_QUERY_BYTES || marks + keywords.count() + text.matches([',', '*']).count() > MAX_MARKS {
            return Err(invalid(&format!("may have {MAX_QUERY_BYTES} bytes, and {MAX_MARKS} steps and operators")));
        }
        let term = load::parse(text, |parser| parser.term()).ok_or_else(|| invalid("is not valid jq"))?;
        let growth = growth(&term).map_err(|what| invalid(&format!("cannot use {what}")))?;
        if growth > MAX_GROWTH {
            return Err(invalid("copies its record too many times"));
        }
        let (arena, definitions) = (Arena::default(), jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
        let modules = Loader::new(definitions).load(&arena, File { code: text, path: () }).ok();
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let filter = modules.and_then(|modules| Compiler::default().with_funs(functions).compile(modules).ok());
        let filter = filter.ok_or_else(|| invalid("calls a function with the wrong number of arguments"))?;
        Ok(Self { filter, most_record_bytes: (MAX_GROWN_BYTES / growth) as usize })
    }

    /// A member that is null, an array or an object gives no key.
    pub fn keys(&self, record: &[u8]) -> Result<BTreeMap<String, String>, String> {
        if record.len() > self.most_record_bytes {
            return Err(format!("this query takes records of up to {} bytes", self.most_record_bytes));
        }
        // Unlike jaq's own parser, this one bounds the depth.
        let input = serde_json::from_slice(record).map_err(|error| format!("the record is not JSON: {error}"))?;
        let context = Ctx::<data::JustLut<Val>>::new(&self.filter.lut, Vars::new([]));
        match self.filter.id.run((context, input)).map(jaq_core::unwrap_valr).next() {
            Some(Ok(Val::Obj(members))) => {
                Ok(members.iter().filter_map(|(name, value)| text_of(name).zip(text_of(value))).collect())
            }
            Some(Err(error)) => Err(format!("the query failed: {error}")),
            _ => Err("the query did not give an object".into()),
        }
    }
}

fn text_of(value: &Val) -> Option<String> {
    match value {
        Val::TStr(text) => Some(String::from_utf8_lossy(text).into_owned()),
        Val::Num(_) | Val::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A bound on a term's output, as a multiple of its input; or what it uses that has no such bound.
/// Every term that passes gives at most one output.
fn growth(term: &Term<&str>) -> Result<u64, String> {
    let sum = |terms: Vec<&Term<&str>>| {
        terms.into_iter().try_fold(0, |sum: u64, it| Ok::<_, String>(sum.saturating_add(growth(it)?)))
    };
    let growth = match term {
        Term::Id | Term::Num(_) | Term::Arr(None) => 1,
        Term::Neg(inner) | Term::Arr(Some(inner)) | Term::TryCatch(inner, None) => growth(inner)?,
        Term::Str(None, parts) => {
            let inner = parts.iter().filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None });
            sum(inner.collect())?.saturating_mul(2)
        }
        Term::Obj(members) => members.iter().try_fold(0, |all: u64, (name, value)| {
            let name = if is_literal(name) && value.is_some() { 0 } else { growth(name)? };
            Ok::<_, String>(all.saturating_add(name).saturating_add(value.as_ref().map_or(Ok(1), growth)?))
        })?,
        Term::IfThenElse(branches, otherwise) => {
            sum(branches.iter().flat_map(|(test, then)| [test, then]).chain(otherwise.as_deref()).collect())?
        }
        Term::Path(start, path) if path.0.iter().all(|(part, _)| is_fixed(part)) => growth(start)?,
        Term::Path(..) => return Err("[] with anything but fixed texts or numbers in it".into()),
        Term::BinOp(left, operator, right) => match operator {
            BinaryOp::Pipe(None) => growth(left)?.saturating_mul(growth(right)?),
            BinaryOp::Math(Math::Add) | BinaryOp::Alt | BinaryOp::Or | BinaryOp::And | BinaryOp::Cmp(_) => {
                sum(vec![left, right])?
            }
            // With other operands they repeat or split texts, or compare every pair of two arrays.
            BinaryOp::Math(Math::Sub | Math::Div | Math::Rem) if matches!(**right, Term::Num(_)) => growth(left)?,
            BinaryOp::Math(_) => return Err("*, or -, / or % with anything but a number on the right".into()),
            _ => return Err("',', variables or assignments".into()),
        },
        Term::Call(name, arguments) => match FUNCTIONS.iter().find(|(known, _)| known == name) {
            Some((_, growth)) if arguments.iter().all(is_literal) => *growth,
            Some(_) => return Err(format!("{name} with anything but a fixed text or number")),
            None => return Err(format!("the function {}", quoted(name))),
        },
        _ => return Err("definitions, variables, loops, catch or @formats".into()),
    };
    Ok(growth.max(1))
}

fn is_fixed(part: &Part<Term<&str>>) -> bool {
    match part {
        Part::Index(index) => is_literal(index),
        Part::Range(None, None) => false,
        Part::Range(from, to) => from.iter().chain(to).all(is_literal),
    }
}

fn is_literal(term: &Term<&str>) -> bool {
    match term {
        Term::Str(None, parts) => parts.iter().all(|part| !matches!(part, StrPart::Term(_))),
        Term::Neg(number) => matches!(**number, Term::Num(_)),
        term => matches!(term, Term::Num(_)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_in_the_style_of_firehoses_guide_gives_its_keys() {
        let text = r#"{customer_id: .customer_id, device: (.type.device | ascii_downcase), absent: .nothing,
            year: .ms / 1000 | strftime("%Y"), day: .at[:10], both: "\(.type.event // "none")-\(.tags[0])"}"#;
        let record = br#"{"customer_id":17,"type":{"device":"Mobile"},"ms":1565382027000,"at":"2019-08-09T20:20:27Z","tags":["a"]}"#;
        let keys = Query::compile(text).unwrap().keys(record).unwrap();
        let keys: Vec<_> = keys.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(keys, ["both=none-a", "customer_id=17", "day=2019-08-09", "device=mobile", "year=2019"]);
    }

    #[test]
    fn what_could_loop_grow_or_read_the_environment_is_refused() {
        let (doubling, nested) = ([".+."; 20].join("|"), format!("{}.{}", "(".repeat(900), ")".repeat(900)));
        let endless =
            ["{a: env.HOME}", "{a: $ENV.HOME}", "def f: f; f", "{a: range(1e9)}", "repeat(.)", "{a: now}", "halt"];
        let growing = [
            "{a: (\"x\" * 1e9)}",
            "{a: .[]}",
            "[.,.]",
            "..",
            "{a: .[env.X]}",
            "{a: .[.]}",
            "\"\\(input)\"",
            "first(env)",
            "{$ENV}",
        ];
        assert!(
            Query::compile("{a: (.+. | .+. | .+. | .+. | .+. | .+.)}")
                .unwrap()
                .keys(format!("1{}", " ".repeat(600_000)).as_bytes())
                .is_err()
        );
        for text in endless.into_iter().chain(growing).chain([doubling.as_str(), &nested, "{a:", "split"]) {
            assert!(Query::compile(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_deepest_queries_fit_a_threads_stack() {
        let most = MAX_MARKS - 2;
        for text in
            [format!("{{a:{}.{}}}", "[".repeat(most), "]".repeat(most)), format!("{{a:{}1}}", "- ".repeat(most))]
        {
            assert!(Query::compile(&text).unwrap().keys(b"1").is_ok());
        }
    }

    #[test]
    fn no_record_makes_an_allowed_function_panic() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        let values = [
            "null",
            "true",
            "0",
            "-1",
            "1e308",
            "-1e308",
            "0.5",
            "9223372036854775807",
            "-9223372036854775808",
            "18446744073709551615",
            r#""""#,
            r#""é😀""#,
            r#""9999-12-31T23:59:60Z""#,
            "[]",
            "{}",
            &deep,
            "[9223372036854775807,127,127,127,127,127,0,0]",
            "[2020,127,1,0,0,1e308,0,0]",
            "[2020,-128,1,0,0,-0.5,0,0]",
        ];
        let calls = FUNCTIONS
            .iter()
            .flat_map(|(name, _)| ["", "(\"%Y\")", "(\"\")", "(-0)", "(0)"].map(|it| format!("{name}{it}")));
        let others =
            [". % 0", ". / 0", ". - 1", ". + .", "-.", ".[1:]", ".[-1]", ".[-9223372036854775808:1e308]", ".[1.5]"]
                .map(str::to_owned);
        let directives = ('A'..='z').filter(char::is_ascii_alphabetic).flat_map(|it| {
            ["strftime", "strptime"]
                .into_iter()
                .flat_map(move |name| ["", "255", "_0", ".99", ":::"].map(|flags| format!("{name}(\"%{flags}{it}\")")))
        });
        let queries: Vec<_> = calls
            .chain(others)
            .chain(directives)
            .filter_map(|call| Query::compile(&format!("{{a: ({call})}}")).ok())
            .collect();
        let answered = queries.iter().flat_map(|query| values.map(|value| query.keys(value.as_bytes()).is_ok()));
        assert!(queries.len() > FUNCTIONS.len() && answered.filter(|is_ok| *is_ok).count() > queries.len());
    }
}
