//! `sasl.jaas.config`, in the words that Kafka has Java's `StreamTokenizer` cut it into. No error repeats a value.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const SHAPE: &str =
    r#"write it as MODULE required KEY="VALUE" …; with each value in quotes, and a semicolon at the end"#;

#[derive(PartialEq)]
enum Token {
    /// A word, or what stood in quotes.
    Text(String),
    Mark(char),
}

pub fn options(config: &str) -> Result<BTreeMap<String, String>, &'static str> {
    let tokens = tokens(config)?;
    // Without it, a slash outside quotes would cut a password short unnoticed.
    let [Token::Text(_module), Token::Text(flag), rest @ .., Token::Mark(';')] = &tokens[..] else {
        return Err(SHAPE);
    };
    if !CONTROL_FLAGS.iter().any(|known| flag.eq_ignore_ascii_case(known)) {
        return Err(SHAPE);
    }
    let option = |tokens: &[Token]| match tokens {
        [Token::Text(key), Token::Mark('='), Token::Text(value)] => Ok((key.clone(), value.clone())),
        [Token::Mark(';'), ..] => Err("it goes on after its semicolon; a client has one login module"),
        _ => Err(SHAPE),
    };
    rest.chunks(3).map(option).collect()
}

fn tokens(config: &str) -> Result<Vec<Token>, &'static str> {
    let begins_word = |letter: char| letter.is_ascii_alphabetic() || matches!(letter, '_' | '$' | '\u{a0}'..);
    let is_in_word = |letter: &char| begins_word(*letter) || matches!(letter, '0'..='9' | '.' | '-');
    let (mut letters, mut tokens) = (config.chars().peekable(), Vec::new());
    while let Some(letter) = letters.next() {
        match letter {
            ..=' ' => {}
            '/' if letters.next_if_eq(&'*').is_some() => {
                while letters.next().is_some_and(|letter| letter != '*' || letters.next_if_eq(&'/').is_none()) {}
            }
            // One slash is enough.
            '/' => while letters.next_if(|letter| !ends_line(*letter)).is_some() {},
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut letters, letter)?)),
            _ if begins_word(letter) => {
                let rest = std::iter::from_fn(|| letters.next_if(is_in_word));
                tokens.push(Token::Text([letter].into_iter().chain(rest).collect()));
            }
            _ => tokens.push(Token::Mark(letter)),
        }
    }
    Ok(tokens)
}

fn ends_line(letter: char) -> bool {
    matches!(letter, '\n' | '\r')
}

fn quoted(letters: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let mut text = String::new();
    loop {
        match letters.next().ok_or(UNCLOSED)? {
            letter if letter == quote || ends_line(letter) => return Ok(text),
            '\\' => text.push(escaped(letters).ok_or(UNCLOSED)?),
            letter => text.push(letter),
        }
    }
}

fn escaped(letters: &mut Peekable<Chars<'_>>) -> Option<char> {
    Some(match letters.next()? {
        first @ '0'..='7' => {
            let more = std::iter::from_fn(|| letters.next_if(|digit| digit.is_digit(8))).take(if first <= '3' {
                2
            } else {
                1
            });
            u8::from_str_radix(&String::from_iter([first].into_iter().chain(more)), 8).ok()?.into()
        }
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}
