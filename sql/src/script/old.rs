//! The parts of AWS's old dialect that no parser knows, rewritten token by token so that errors keep their places.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Mistake, is_word};

const CLOCKS: [&str; 6] = ["now", "current_timestamp", "current_date", "current_time", "localtimestamp", "localtime"];

pub fn modernise(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>, Mistake> {
    let (mut modern, mut rest) = (Vec::<TokenWithSpan>::new(), &tokens[..]);
    // For each open bracket, the word before it.
    let mut open: Vec<&Token> = Vec::new();
    while let Some(first) = rest.first() {
        let begins = |words: &[&str]| {
            words.len() <= rest.len() && words.iter().zip(rest).all(|(word, it)| is_word(&it.token, word))
        };
        let is_inside = |word| open.last().is_some_and(|before| is_word(before, word));
        let previous = (tokens.len() - rest.len()).checked_sub(1).map_or(&Token::EOF, |at| &tokens[at].token);
        let word = |text| Token::make_word(text, None);
        let (replacement, used) = match &first.token {
            Token::LParen if is_word(previous, "TABLE") => {
                let name = rest.get(1).map(ToString::to_string).unwrap_or_default();
                return Err(Mistake::at(
                    first.span.start,
                    format!("table functions, such as {name}, are not supported"),
                ));
            }
            Token::LParen => {
                open.push(previous);
                (vec![Token::LParen], 1)
            }
            Token::RParen => {
                open.pop();
                (vec![Token::RParen], 1)
            }
            _ if begins(&["SELECT", "STREAM"])
                && !rest.get(2).is_some_and(|it| it.token == Token::Comma || is_word(&it.token, "FROM")) =>
            {
                (vec![first.token.clone()], 2)
            }
            _ if begins(&["BY"]) && is_inside("STEP") => (vec![Token::Comma], 1),
            _ if begins(&["WINDOWED", "BY", "STAGGER"]) && rest.get(3).is_some_and(|it| it.token == Token::LParen) => {
                open.push(&rest[2].token);
                (vec![word("GROUP"), word("BY")], 4)
            }
            _ if begins(&["PARTITION", "BY"]) && is_inside("STAGGER") => (Vec::new(), 2),
            _ if begins(&["RANGE"]) && is_inside("STAGGER") => {
                let comma = (*previous != Token::LParen).then_some(Token::Comma);
                // The bracket that closed the clause closes this call.
                (comma.into_iter().chain([word("stagger"), Token::LParen, word("ROWTIME"), Token::Comma]).collect(), 1)
            }
            other => (vec![other.clone()], 1),
        };
        modern.extend(replacement.into_iter().map(|token| TokenWithSpan::new(token, first.span)));
        rest = &rest[used..];
    }
    Ok(modern)
}

/// A plan is made once, so these would keep the time at which it was.
pub fn refuse_clock(tokens: &[TokenWithSpan]) -> Result<(), Mistake> {
    let is_call = |at: usize| tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
    let is_clock =
        |at: &usize| CLOCKS.iter().any(|it| is_word(&tokens[*at].token, it) && (*it != "now" || is_call(*at)));
    (0..tokens.len()).find(is_clock).map_or(Ok(()), |at| {
        Err(Mistake::at(
            tokens[at].span.start,
            format!("a continuous query cannot use {}; use arrival_time", tokens[at]),
        ))
    })
}
