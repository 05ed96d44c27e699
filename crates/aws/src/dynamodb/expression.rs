//! Conditions and updates, from DynamoDB's expressions. Paths are top-level attributes.

use std::collections::BTreeMap;

use tristream_model::board::MAX_ITEM_BYTES;
use tristream_model::quoted;

use super::attribute::{Attributes, Value};
use super::{Failure, Result, encode, invalid};

/// DynamoDB's own limit.
const MAX_EXPRESSION_BYTES: usize = 4096;
/// Each use of a placeholder copies its value.
const MAX_COPIED_BYTES: usize = 2 * MAX_ITEM_BYTES;
const MAX_DEPTH: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Condition {
    Exists(String),
    Equals(String, Value),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

impl Condition {
    pub fn holds(&self, item: &Attributes) -> bool {
        match self {
            Self::Exists(name) => item.contains_key(name),
            Self::Equals(name, value) => item.get(name) == Some(value),
            Self::Not(condition) => !condition.holds(item),
            Self::All(conditions) => conditions.iter().all(|condition| condition.holds(item)),
            Self::Any(conditions) => conditions.iter().any(|condition| condition.holds(item)),
        }
    }

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Set(Value),
    Add(Value),
    Remove,
}

/// What `#name` and `:value` stand for.
#[derive(Clone, Copy)]
pub(super) struct Placeholders<'a> {
    pub names: &'a BTreeMap<String, String>,
    pub values: &'a Attributes,
}

impl Placeholders<'_> {
    /// No expression is a condition that always holds.
    pub fn condition(self, text: Option<&str>) -> Result<Condition> {
        let Some(text) = text else { return Ok(Condition::All(Vec::new())) };
        let mut parser = Parser::new(text, self)?;
        let condition = parser.any(0)?;
        parser.finish(condition)
    }

    pub fn update(self, text: &str) -> Result<Vec<(String, Action)>> {
        let (mut parser, mut actions) = (Parser::new(text, self)?, Vec::new());
        while let Some(sets) = ["SET", "REMOVE"].into_iter().find(|word| parser.accept(word)).map(|word| word == "SET")
        {
            loop {
                let name = parser.name()?;
                let action = if sets {
                    parser.expect("=").and_then(|()| parser.value()).map(Action::Set)?
                } else {
                    Action::Remove
                };
                actions.push((name, action));
                if !parser.accept(",") {
                    break;
                }
            }
        }
        parser.finish(actions)
    }
}

struct Parser<'a> {
    rest: &'a str,
    placeholders: Placeholders<'a>,
    copied: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, placeholders: Placeholders<'a>) -> Result<Self> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(invalid(format!("An expression may have at most {MAX_EXPRESSION_BYTES} bytes.")));
        }
        Ok(Self { rest: text.trim(), placeholders, copied: 0 })
    }

    /// A word or a sign; empty at the end.
    fn peek(&self) -> &'a str {
        let is_word = |char: char| char.is_ascii_alphanumeric() || matches!(char, '_' | '#' | ':');
        let len = match self.rest.find(|char| !is_word(char)) {
            Some(0) if self.rest.starts_with("<>") => 2,
            Some(0) => self.rest.ceil_char_boundary(1),
            len => len.unwrap_or(self.rest.len()),
        };
        &self.rest[..len]
    }

    fn advance(&mut self) {
        self.rest = self.rest[self.peek().len()..].trim_start();
    }

    fn accept(&mut self, token: &str) -> bool {
        let is_next = self.peek().eq_ignore_ascii_case(token);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { Err(self.refusal()) }
    }

    fn finish<T>(self, parsed: T) -> Result<T> {
        if self.rest.is_empty() { Ok(parsed) } else { Err(self.refusal()) }
    }

    fn refusal(&self) -> Failure {
        invalid(format!(
            "The expression cannot be read at {}. Tristream's lease tables support attribute_exists, \
             attribute_not_exists, =, <>, AND, OR, NOT, SET and REMOVE, with every placeholder defined.",
            quoted(self.rest)
        ))
    }

    fn name(&mut self) -> Result<String> {
        let name = match self.peek() {
            word if word.starts_with(|char: char| char.is_ascii_alphabetic()) => Some(word.to_owned()),
            word => self.placeholders.names.get(word).cloned(),
        };
        name.ok_or_else(|| self.refusal()).and_then(|name| self.take(name))
    }

    fn value(&mut self) -> Result<Value> {
        let value = self.placeholders.values.get(self.peek()).cloned();
        value.ok_or_else(|| self.refusal()).and_then(|value| self.take(value))
    }

    /// Moves past the word that stands for `copy`.
    fn take<T: serde::Serialize>(&mut self, copy: T) -> Result<T> {
        self.copied += encode(&copy).len();
        if self.copied > MAX_COPIED_BYTES {
            return Err(invalid(format!(
                "An expression's names and values may have at most {MAX_COPIED_BYTES} bytes."
            )));
        }
        self.advance();
        Ok(copy)
    }

    fn any(&mut self, depth: usize) -> Result<Condition> {
        self.list("OR", Condition::Any, |parser| parser.list("AND", Condition::All, |parser| parser.term(depth)))
    }

    fn list(
        &mut self,
        separator: &str,
        join: fn(Vec<Condition>) -> Condition,
        member: impl Fn(&mut Self) -> Result<Condition>,
    ) -> Result<Condition> {
        let mut members = vec![member(self)?];
        while self.accept(separator) {
            members.push(member(self)?);
        }
        Ok(<[_; 1]>::try_from(members).map_or_else(join, |[only]| only))
    }

    fn term(&mut self, depth: usize) -> Result<Condition> {
        if depth > MAX_DEPTH {
            return Err(invalid(format!("An expression may be nested at most {MAX_DEPTH} deep.")));
        }
        if self.accept("NOT") {
            return self.term(depth + 1).map(Condition::negated);
        }
        if self.accept("(") {
            let inner = self.any(depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        for (function, wanted) in [("attribute_exists", true), ("attribute_not_exists", false)] {
            if self.accept(function) {
                self.expect("(")?;
                let exists = Condition::Exists(self.name()?);
                return self.expect(")").map(|()| if wanted { exists } else { exists.negated() });
            }
        }
        let name = self.name()?;
        if self.accept("<>") {
            return Ok(Condition::Equals(name, self.value()?).negated());
        }
        self.expect("=")?;
        Ok(Condition::Equals(name, self.value()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_placeholders<T>(look: impl FnOnce(Placeholders) -> T) -> T {
        let names = [("#k".to_owned(), "key".to_owned())].into();
        let values = serde_json::from_str(r#"{":one": {"N": "1.0"}, ":x": {"S": "x"}}"#).unwrap();
        look(Placeholders { names: &names, values: &values })
    }

    #[test]
    fn and_binds_tighter_than_or_and_numbers_compare_by_value() {
        let item = serde_json::from_str(r#"{"key": {"S": "x"}, "count": {"N": "1"}}"#).unwrap();
        let holds = |text| with_placeholders(|them| them.condition(Some(text)).unwrap().holds(&item));
        assert!(holds("attribute_exists (#k) AND count = :one and attribute_not_exists(other)"));
        assert!(holds("#k = :x OR #k = :one AND count = :x"));
        assert!(!holds("(#k = :x OR #k = :one) AND count = :x"));
        assert!(holds("NOT #k <> :x") && holds("other <> :x") && !holds("other = :x"));
    }

    #[test]
    fn an_update_sets_and_removes() {
        let actions = with_placeholders(|them| them.update("SET #k=:x, b = :x REMOVE c")).unwrap();
        let set = || Action::Set(Value::S("x".into()));
        assert_eq!(actions, [("key".into(), set()), ("b".into(), set()), ("c".into(), Action::Remove)]);
    }

    #[test]
    fn a_large_value_cannot_be_used_over_and_over() {
        let values = [(":v".to_owned(), Value::S("x".repeat(MAX_ITEM_BYTES / 2)))].into();
        let them = Placeholders { names: &BTreeMap::new(), values: &values };
        assert!(them.update("SET a=:v").is_ok());
        assert!(them.update("SET a=:v,b=:v,c=:v,d=:v").is_err());
    }

    #[test]
    fn whatever_else_is_refused_and_nothing_panics() {
        let deep = "(".repeat(4000);
        for text in ["", "a < :one", "begins_with(a, :x)", "a.b = :x", "#q = :x", "a = :q", "a = :x b", "é", &deep] {
            assert!(with_placeholders(|them| them.condition(Some(text))).is_err(), "{text}");
        }
        assert!(with_placeholders(|them| them.update("SET a = a + :one")).is_err());
        let mut random = fastrand::Rng::with_seed(3);
        let tokens = ["(", ")", "NOT ", " AND ", "#k", ":x", "=", "<>", "<", "é", ",", "SET ", "attribute_exists", " "];
        let readable = (0..20_000).filter(|_| {
            let text: String = (0..random.usize(..8)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            with_placeholders(|them| them.condition(Some(&text)).is_ok() | them.update(&text).is_ok())
        });
        assert!((1..10_000).contains(&readable.count()));
    }
}
