//! Makes names match in any letter case, and `a.b` name a nested JSON member.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_PARTS: usize = 9;

/// A name that `known` has in just that spelling keeps it, and so does one that `known` has in several others,
/// which then matches none. Others take the spelling of `known`, or else the one in which the SQL first uses them.
pub fn respell(tokens: Vec<TokenWithSpan>, known: &[&str]) -> Vec<TokenWithSpan> {
    let mut spellings = HashMap::<String, Option<String>>::new();
    for name in known {
        let only = spellings.entry(name.to_lowercase()).or_insert_with(|| Some(name.to_string()));
        only.take_if(|other| other != name);
    }
    let (mut respelled, mut rest) = (Vec::with_capacity(tokens.len()), &tokens[..]);
    while let Some(mut token) = rest.first().cloned() {
        let is_known = |(path, _): &(String, usize)| spellings.contains_key(&path.to_lowercase());
        let nested = (2..=MAX_PARTS).rev().filter_map(|parts| path(rest, parts)).find(is_known);
        let mut used = 1;
        if let Some((path, tokens)) = nested {
            (token.token, used) = (Token::make_word(&path, Some('"')), tokens);
        }
        let is_called = rest.get(used).is_some_and(|next| next.token == Token::LParen);
        if let Token::Word(word) = &mut token.token
            && !known.contains(&&*word.value)
        {
            let is_function = is_called && word.quote_style.is_none() && !is_created(&respelled);
            if is_function {
                word.value = word.value.to_lowercase();
            } else if let Some(only) = spellings.entry(word.value.to_lowercase()).or_insert(Some(word.value.clone())) {
                word.value.clone_from(only);
            }
        }
        respelled.push(token);
        rest = &rest[used..];
    }
    respelled
}

/// Whether the next word names a stream, though a bracket follows it.
fn is_created(before: &[TokenWithSpan]) -> bool {
    before.last().is_some_and(|last| ["STREAM", "INTO"].iter().any(|word| super::is_word(&last.token, word)))
}

/// The first `parts` words, joined by their dots, and how many tokens they are.
fn path(tokens: &[TokenWithSpan], parts: usize) -> Option<(String, usize)> {
    let text = |(at, token): (usize, &TokenWithSpan)| match &token.token {
        Token::Word(word) if at % 2 == 0 => Some(word.value.clone()),
        Token::Period if at % 2 == 1 => Some(".".to_owned()),
        _ => None,
    };
    Some((tokens.get(..2 * parts - 1)?.iter().enumerate().map(text).collect::<Option<_>>()?, 2 * parts - 1))
}
