//! Reads SQL: one query, or the statements of an application in either dialect.

mod depth;
mod names;
mod old;
mod place;
mod windows;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::Result;
use datafusion::sql::sqlparser::ast::{ColumnDef, Ident, Query, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub use depth::STACK_BYTES;
pub use place::{Mistake, locate};
pub use windows::{END_MARKER, START_MARKER};

use crate::engine::Window;

const MAX_SQL_BYTES: usize = 100 << 10;

/// SQL whose names are not yet matched with any table's.
pub struct Text {
    tokens: Vec<TokenWithSpan>,
}

#[derive(Default)]
pub struct Script {
    /// The old dialect's in-application streams, with their columns.
    pub declared: Vec<(String, Vec<ColumnDef>)>,
    pub statements: Vec<Statement>,
    /// Each has a pair of marker functions, named after its place here.
    pub windows: Vec<Window>,
    depth: depth::Depth,
}

pub struct Statement {
    /// `None` for a bare query.
    pub into: Option<String>,
    /// Which of the target's columns it fills; all if empty.
    pub columns: Vec<String>,
    pub query: Box<Query>,
}

impl Text {
    pub fn new(sql: &str) -> Result<Self> {
        anyhow::ensure!(sql.len() <= MAX_SQL_BYTES, "the SQL has {} bytes; the limit is {MAX_SQL_BYTES}", sql.len());
        let mut tokens = Tokenizer::new(&GenericDialect, sql.trim_start_matches('\u{feff}'))
            .tokenize_with_location()
            .map_err(|error| Mistake::at(error.location, error.message))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        Ok(Self { tokens: old::modernise(tokens)? })
    }

    /// Every name and keyword, as it is written.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .filter_map(|token| if let Token::Word(word) = &token.token { Some(&*word.value) } else { None })
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.words().any(|word| word.eq_ignore_ascii_case(name))
    }

    /// Whether it selects `*`, so that its result depends on every column that there is.
    pub fn has_wildcard(&self) -> bool {
        let selects = |token: &Token| {
            matches!(token, Token::Comma | Token::Period) || is_word(token, "SELECT") || is_word(token, "DISTINCT")
        };
        self.tokens.windows(2).any(|pair| selects(&pair[0].token) && pair[1].token == Token::Mul)
    }

    /// The statements as they are written, for finding their tables.
    pub fn outline(&self) -> Result<Script> {
        parse(self.tokens.clone(), Script::read)
    }

    /// With each name spelled as in `known`, and windows turned into marker functions.
    pub fn script(&self, known: &[&str], continuous: bool) -> Result<Script> {
        let mut script = parse(names::respell(self.tokens.clone(), known), Script::read)?;
        if continuous {
            old::refuse_clock(&self.tokens)?;
        }
        let read: BTreeSet<String> = script.statements.iter().flat_map(Statement::tables).collect();
        for Statement { into, query, .. } in &mut script.statements {
            let passes_on_time = into.as_ref().is_some_and(|into| read.contains(into));
            windows::rewrite(query, &mut script.windows, continuous, passes_on_time)?;
        }
        Ok(script)
    }

    /// For `NAME TYPE, ...`.
    pub fn column_definitions(self) -> Result<Vec<ColumnDef>> {
        parse(self.tokens, |parser| {
            let columns = parser.parse_comma_separated(Parser::parse_column_def)?;
            parser.expect_token(&Token::EOF).map(|_| columns)
        })
    }
}

fn parse<T>(tokens: Vec<TokenWithSpan>, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let end = tokens.last().map(|token| token.span.end);
    read(&mut Parser::new(&GenericDialect).with_tokens_with_locations(tokens))
        .map_err(|error| Mistake::of_parser(error, end).into())
}

fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

fn accept(parser: &mut Parser, words: &[&str]) -> bool {
    let are_next = words.iter().enumerate().all(|(at, word)| is_word(&parser.peek_nth_token_ref(at).token, word));
    words.iter().filter(|_| are_next).for_each(|_| parser.advance_token());
    are_next
}

impl Script {
    fn read(parser: &mut Parser) -> Result<Self, ParserError> {
        let mut script = Self::default();
        loop {
            while parser.consume_token(&Token::SemiColon) {}
            if parser.peek_token_ref().token == Token::EOF && !script.statements.is_empty() {
                return Ok(script);
            }
            script.read_statement(parser)?;
            if parser.peek_token_ref().token != Token::EOF {
                parser.expect_token(&Token::SemiColon)?;
            }
        }
    }

    fn read_statement(&mut self, parser: &mut Parser) -> Result<(), ParserError> {
        if accept(parser, &["CREATE"]) {
            accept(parser, &["OR", "REPLACE"]);
            if accept(parser, &["STREAM"]) {
                self.declared.push((parser.parse_identifier()?.value, parser.parse_columns()?.0));
                return Ok(());
            }
            if !accept(parser, &["PUMP"]) {
                return parser.expected("STREAM or PUMP, which is all that can be created", parser.peek_token());
            }
            parser.parse_identifier()?;
            accept(parser, &["STARTED"]);
            accept(parser, &["AS"]);
        }
        let (mut into, mut columns) = (None, Vec::new());
        if accept(parser, &["INSERT", "INTO"]) {
            into = Some(parser.parse_identifier()?.value);
            if !is_word(&parser.peek_nth_token_ref(1).token, "SELECT") {
                columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
            }
        }
        let next = &parser.peek_token_ref().token;
        if !(["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(next, word)) || *next == Token::LParen) {
            return parser.expected("a query, INSERT INTO, CREATE STREAM or CREATE PUMP", parser.peek_token());
        }
        let columns = columns.into_iter().map(|name: Ident| name.value).collect();
        let query = parser.parse_query()?;
        self.depth.check(&query)?;
        self.statements.push(Statement { into, columns, query });
        Ok(())
    }

    /// The tables that it reads and does not fill itself, the first-named first.
    pub fn tables(&self) -> Vec<String> {
        let is_own = |name: &String| self.declared.iter().any(|(it, _)| it.eq_ignore_ascii_case(name));
        let mut seen = BTreeSet::new();
        self.statements.iter().flat_map(Statement::tables).filter(|it| !is_own(it) && seen.insert(it.clone())).collect()
    }
}

impl Statement {
    pub fn tables(&self) -> Vec<String> {
        #[derive(Default)]
        struct Finder {
            tables: Vec<String>,
            common: Vec<String>,
        }
        impl Visitor for Finder {
            type Break = ();

            fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
                let common = query.with.iter().flat_map(|with| &with.cte_tables);
                self.common.extend(common.map(|table| table.alias.name.value.to_lowercase()));
                ControlFlow::Continue(())
            }

            fn pre_visit_relation(&mut self, name: &datafusion::sql::sqlparser::ast::ObjectName) -> ControlFlow<()> {
                let parts: Vec<&str> = name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)).collect();
                self.tables.extend(Some(parts.join(".")).filter(|name| !self.common.contains(&name.to_lowercase())));
                ControlFlow::Continue(())
            }
        }
        let mut finder = Finder::default();
        let _ = self.query.visit(&mut finder);
        finder.tables
    }
}
