//! Splits an expression into tokens, one at a time, so that the text after a placeholder is never looked at.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Problem;
use crate::diagnostic::Span;
use crate::json::{Json, Number};
use crate::text::quote;
use crate::types::Type;

/// The longest expression.
const MAX_BYTES: usize = 16 << 10;

/// Where one begins another, the longer comes first.
const SYMBOLS: &[&str] = &[
    "??", "||", "&&", "==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "!", "?", ":", ",", "(", ")", "[",
    "]", "{", "}",
];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    Literal(Json, Type),
    Name(String),
    /// A dot, and the name or index after it.
    Field(String),
    Symbol(&'static str),
    End,
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    position: usize,
    /// Where the current token begins.
    start: usize,
    /// After a value, `.5` is an index and not a number.
    follows_value: bool,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, position: 0, start: 0, follows_value: false }
    }

    pub(super) fn next_token(&mut self) -> Result<(Token, Span), Problem> {
        self.skip_space_and_comments();
        self.start = self.position;
        let token = self.token()?;
        if self.position > MAX_BYTES {
            let message = format!("an expression has at most {MAX_BYTES} bytes");
            return Err(self.problem(message, "split it over several `set` steps"));
        }
        self.follows_value = !matches!(token, Token::Symbol(symbol) if !matches!(symbol, ")" | "]" | "}"));
        Ok((token, self.span()))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.rest().as_bytes().get(ahead).copied().unwrap_or(0)
    }

    fn span(&self) -> Span {
        Span { start: self.start, end: self.position }
    }

    fn problem(&self, message: impl Into<String>, help: &str) -> Problem {
        Problem::syntax(self.span(), message, help)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        let is_there = self.rest().starts_with(prefix);
        if is_there {
            self.position += prefix.len();
        }
        is_there
    }

    /// `wanted` treats all bytes beyond ASCII alike, so this stops between characters.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(|byte| wanted(*byte)).count();
        self.position += length;
        &rest[..length]
    }

    fn take_character(&mut self) -> Option<char> {
        let character = self.rest().chars().next()?;
        self.position += character.len_utf8();
        Some(character)
    }

    fn skip_space_and_comments(&mut self) {
        self.take_while(|byte| byte.is_ascii_whitespace());
        while self.skip("//") {
            self.take_while(|byte| byte != b'\n');
            self.take_while(|byte| byte.is_ascii_whitespace());
        }
    }

    fn token(&mut self) -> Result<Token, Problem> {
        match self.byte(0) {
            b'0'..=b'9' => self.number(),
            b'.' if !self.follows_value && self.byte(1).is_ascii_digit() => self.number(),
            b'.' => self.field(),
            b'"' | b'\'' => self.quoted(""),
            byte if is_name_byte(byte) => self.word(),
            _ => self.symbol(),
        }
    }

    /// A `-` between two parts of a name belongs to the name.
    fn name(&mut self) -> &'a str {
        let start = self.position;
        self.take_while(is_name_byte);
        while self.position > start && self.byte(0) == b'-' && is_name_byte(self.byte(1)) {
            self.skip("-");
            self.take_while(is_name_byte);
        }
        &self.text[start..self.position]
    }

    fn word(&mut self) -> Result<Token, Problem> {
        let word = self.name();
        let is_prefix = ["r", "b", "rb", "br"].iter().any(|prefix| word.eq_ignore_ascii_case(prefix));
        Ok(match word {
            _ if is_prefix && matches!(self.byte(0), b'"' | b'\'') => self.quoted(word)?,
            "true" => Token::Literal(true.into(), Type::Bool),
            "false" => Token::Literal(false.into(), Type::Bool),
            "null" => Token::Literal(Json::Null, Type::Unit),
            "in" => Token::Symbol("in"),
            name => Token::Name(name.into()),
        })
    }

    fn field(&mut self) -> Result<Token, Problem> {
        self.skip(".");
        self.skip_space_and_comments();
        match self.name() {
            "" => Err(self.problem("a name must follow the dot", "for other characters, write `x[\"@name\"]`")),
            name => Ok(Token::Field(name.into())),
        }
    }

    fn symbol(&mut self) -> Result<Token, Problem> {
        if let Some(symbol) = SYMBOLS.iter().find(|symbol| self.skip(symbol)) {
            return Ok(Token::Symbol(symbol));
        }
        let Some(character) = self.take_character() else { return Ok(Token::End) };
        let help = match character {
            '=' => "compare with `==`",
            '&' | '|' => "write `&&` and `||`; a function follows its value, as in `name.trim()`",
            '“' | '”' | '‘' | '’' => "type plain quotes",
            _ if character.is_whitespace() => "type a plain space",
            _ => "put text in quotes; outside a placeholder, `{{` is a literal brace",
        };
        let message = format!("{} (U+{:04X}) has no meaning here", quote(&character.to_string()), u32::from(character));
        Err(self.problem(message, help))
    }

    fn number(&mut self) -> Result<Token, Problem> {
        if self.skip("0x") || self.skip("0X") {
            let digits = self.take_while(|byte| byte.is_ascii_hexdigit());
            return self.integer(digits, 16);
        }
        let whole = self.take_while(|byte| byte.is_ascii_digit());
        if self.byte(0) == b'.' && self.byte(1).is_ascii_digit() {
            self.skip(".");
            self.take_while(|byte| byte.is_ascii_digit());
        }
        let sign_length = usize::from(matches!(self.byte(1), b'+' | b'-'));
        if matches!(self.byte(0), b'e' | b'E') && self.byte(1 + sign_length).is_ascii_digit() {
            self.position += 1 + sign_length;
            self.take_while(|byte| byte.is_ascii_digit());
        }
        let spelling = &self.text[self.start..self.position];
        if spelling == whole {
            return self.integer(whole, 10);
        }
        match spelling.parse().ok().and_then(Number::from_f64) {
            Some(number) => Ok(Token::Literal(Json::Number(number), Type::F64)),
            None => Err(self.problem("this number is beyond the range of floats", "use a smaller one")),
        }
    }

    fn integer(&mut self, digits: &str, radix: u32) -> Result<Token, Problem> {
        if !matches!(self.take_while(is_name_byte), "" | "u" | "U") {
            return Err(self.problem("this is not a number", "for a duration, write `duration(\"30s\")`"));
        }
        match u64::from_str_radix(digits, radix) {
            Ok(integer) => Ok(Token::Literal(integer.into(), Type::Integer)),
            Err(_) => Err(self.problem("this is no integer of 64 bits", "for a float, add `.0`")),
        }
    }

    /// Text or bytes, in single, double or triple quotes. `prefix` has `r` if it is raw, and `b` for bytes.
    fn quoted(&mut self, prefix: &str) -> Result<Token, Problem> {
        let is_raw = prefix.contains(['r', 'R']);
        let is_bytes = prefix.contains(['b', 'B']);
        let delimiters = ["\"\"\"", "'''", "\"", "'"];
        let delimiter = delimiters.into_iter().find(|delimiter| self.skip(delimiter)).expect("a quote comes next");
        let mut content = Vec::new();
        while !self.skip(delimiter) {
            match self.take_character() {
                Some('\\') if !is_raw => self.escape(is_bytes, &mut content)?,
                Some(character) if delimiter.len() > 1 || !matches!(character, '\n' | '\r') => {
                    push_character(character, &mut content);
                }
                _ => {
                    let help = "close it on the same line; for a line break, write `\\\\n` inside YAML's double quotes";
                    return Err(self.problem("this text has no closing quote", help));
                }
            }
        }
        Ok(if is_bytes {
            Token::Literal(BASE64_STANDARD.encode(content).into(), Type::Bytes)
        } else {
            Token::Literal(String::from_utf8(content).expect("it was made of characters").into(), Type::String)
        })
    }

    /// Reads what follows a backslash.
    fn escape(&mut self, is_bytes: bool, content: &mut Vec<u8>) -> Result<(), Problem> {
        let start = self.position - "\\".len();
        let can_be_byte = matches!(self.byte(0), b'x' | b'X' | b'0'..=b'3');
        let code = if matches!(self.byte(0), b'0'..=b'3') { self.digits(3, 8) } else { self.lettered_escape() };
        match code.and_then(char::from_u32) {
            Some(character) if is_bytes && can_be_byte => content.push(character as u8),
            Some(character) => push_character(character, content),
            None => {
                let help = "double the backslash, or write raw text such as `r'\\d+'`";
                return Err(Problem::syntax(Span { start, end: self.position }, "this escape is not known", help));
            }
        }
        Ok(())
    }

    fn lettered_escape(&mut self) -> Option<u32> {
        let character = match self.take_character()? {
            'x' | 'X' => return self.digits(2, 16),
            'u' => return self.digits(4, 16),
            'U' => return self.digits(8, 16),
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            itself @ ('\\' | '\'' | '"' | '`' | '?') => itself,
            _ => return None,
        };
        Some(character.into())
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let digits = self.rest().get(..count).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        self.position += count;
        u32::from_str_radix(digits, radix).ok()
    }
}

fn push_character(character: char, content: &mut Vec<u8>) {
    content.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}
