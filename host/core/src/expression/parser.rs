//! Tokens to a syntax tree, by precedence climbing.

use super::Problem;
use super::lexer::{Lexer, Token};
use super::syntax::{Form, Key, Selector, Syntax};
use crate::diagnostic::Span;
use crate::json::Json;
use crate::text::quote;
use crate::types::Type;

/// How many levels an expression's tree may have. Each operator in a chain such as `a + b + c` is one.
const MAX_HEIGHT: usize = 100;

/// From the loosest to the tightest.
const BINARY_OPERATORS: &[&[&str]] =
    &[&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["??"], &["+", "-"], &["*", "/", "%"]];

/// A name of these before a function is part of the function's name, as in `base64.encode(x)`.
const NAMESPACES: &[&str] = &["base64", "json"];

/// Reads all of `text` as one expression.
pub fn parse(text: &str) -> Result<Syntax, Problem> {
    let mut parser = Parser::new(text)?;
    let syntax = parser.expression()?;
    match parser.token {
        Token::End => Ok(syntax),
        _ => Err(parser.unexpected("an operator or the end")),
    }
}

/// Reads the expression that `text`, which follows a `{`, begins with. Also returns where its closing brace is.
pub fn parse_placeholder(text: &str) -> Result<(Syntax, usize), Problem> {
    let mut parser = Parser::new(text)?;
    let syntax = parser.expression()?;
    match parser.token {
        Token::Symbol("}") => Ok((syntax, parser.span.start)),
        _ => Err(parser.unexpected("an operator or `}`")),
    }
}

struct Parser<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    /// The next token, and its place.
    token: Token,
    span: Span,
    /// Where the last token that was taken ends.
    end: usize,
    /// How many operands are being read, one within another.
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Self, Problem> {
        let mut lexer = Lexer::new(text);
        let (token, span) = lexer.next_token()?;
        Ok(Self { text, lexer, token, span, end: 0, nesting: 0 })
    }

    fn take(&mut self) -> Result<(), Problem> {
        self.end = self.span.end;
        let (token, span) = self.lexer.next_token()?;
        self.token = token;
        self.span = span;
        Ok(())
    }

    fn take_if(&mut self, symbol: &str) -> Result<bool, Problem> {
        let is_next = matches!(self.token, Token::Symbol(next) if next == symbol);
        if is_next {
            self.take()?;
        }
        Ok(is_next)
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Problem> {
        if self.take_if(symbol)? { Ok(()) } else { Err(self.unexpected(&quote(symbol))) }
    }

    fn unexpected(&self, wanted: &str) -> Problem {
        let spelling = &self.text[self.span.start..self.span.end];
        let found = if self.token == Token::End { "the end".into() } else { quote(spelling) };
        let help = match spelling {
            "and" | "or" | "not" => "write `&&`, `||` and `!`",
            _ => "braces hold an expression; outside one, `{{` is a literal brace",
        };
        Problem::syntax(self.span, format!("expected {wanted}, found {found}"), help)
    }

    fn too_deep(&self) -> Problem {
        let message = format!("an expression nests at most {MAX_HEIGHT} deep, counting each operator");
        Problem::syntax(self.span, message, "split it over several `set` steps")
    }

    /// A node from `start` to the last token that was taken.
    fn node(&self, start: usize, form: Form) -> Result<Syntax, Problem> {
        let syntax = Syntax::new(Span { start, end: self.end }, form);
        if syntax.height > MAX_HEIGHT { Err(self.too_deep()) } else { Ok(syntax) }
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Syntax, Problem>) -> Result<Syntax, Problem> {
        self.nesting += 1;
        if self.nesting > MAX_HEIGHT {
            return Err(self.too_deep());
        }
        let syntax = read(self);
        self.nesting -= 1;
        syntax
    }

    fn expression(&mut self) -> Result<Syntax, Problem> {
        let start = self.span.start;
        let condition = self.binary(0)?;
        if !self.take_if("?")? {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::expression)?;
        self.node(start, Form::Call("?:".into(), vec![condition, then, otherwise]))
    }

    /// Reads operands that are joined by operators of level `loosest` or tighter.
    fn binary(&mut self, loosest: usize) -> Result<Syntax, Problem> {
        let start = self.span.start;
        let mut left = self.unary()?;
        while let Token::Symbol(operator) = self.token
            && let Some(level) = BINARY_OPERATORS.iter().position(|operators| operators.contains(&operator))
            && level >= loosest
        {
            self.take()?;
            // `a ?? b ?? c` groups to the right, so that `b` may be missing too.
            let right_level = if operator == "??" { level } else { level + 1 };
            let right = self.nested(|parser| parser.binary(right_level))?;
            left = self.node(start, Form::Call(operator.into(), vec![left, right]))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Syntax, Problem> {
        let start = self.span.start;
        let Token::Symbol(operator @ ("!" | "-")) = self.token else { return self.postfix() };
        self.take()?;
        let operand = self.nested(Self::unary)?;
        self.node(start, Form::Call(operator.into(), vec![operand]))
    }

    fn postfix(&mut self) -> Result<Syntax, Problem> {
        let start = self.span.start;
        let mut value = self.primary()?;
        loop {
            value = match &self.token {
                Token::Field(name) => self.field_or_method(start, value, name.clone())?,
                Token::Symbol("[") => self.index(start, value)?,
                _ => return Ok(value),
            };
        }
    }

    fn field_or_method(&mut self, start: usize, receiver: Syntax, name: String) -> Result<Syntax, Problem> {
        let span = Span { start: self.span.end - name.len(), end: self.span.end };
        self.take()?;
        if !self.take_if("(")? {
            return self.select(start, receiver, Selector { span, key: Key::Name(name) });
        }
        let mut args = self.items(")")?;
        if let Some(namespace) = receiver.as_name().filter(|name| NAMESPACES.contains(name)) {
            return self.node(start, Form::Call(format!("{namespace}.{name}"), args));
        }
        args.insert(0, receiver);
        self.node(start, Form::Call(name, args))
    }

    fn index(&mut self, start: usize, value: Syntax) -> Result<Syntax, Problem> {
        let opening = self.span.start;
        self.take()?;
        let index = self.nested(Self::expression)?;
        self.expect("]")?;
        let key = match &index.form {
            Form::Literal(literal, Type::String | Type::Integer) => Key::Name(crate::value::print(literal)),
            _ => Key::Computed(index),
        };
        self.select(start, value, Selector { span: Span { start: opening, end: self.end }, key })
    }

    /// Adds a selector to the path `value`, which need not have one yet.
    fn select(&self, start: usize, mut value: Syntax, selector: Selector) -> Result<Syntax, Problem> {
        let Form::Path(_, selectors) = &mut value.form else {
            return self.node(start, Form::Path(value.into(), vec![selector]));
        };
        value.height = value.height.max(1 + selector.height());
        value.span = Span { start, end: self.end };
        selectors.push(selector);
        if value.height > MAX_HEIGHT { Err(self.too_deep()) } else { Ok(value) }
    }

    fn primary(&mut self) -> Result<Syntax, Problem> {
        let start = self.span.start;
        let form = match self.token.clone() {
            Token::Literal(value, ty) => self.literal(value, ty)?,
            Token::Name(name) => self.name_or_call(name)?,
            Token::Symbol("(") => return self.parenthesized(),
            Token::Symbol("[") => {
                self.take()?;
                Form::List(self.items("]")?)
            }
            Token::Symbol("{") => self.map()?,
            _ => return Err(self.unexpected("a value")),
        };
        self.node(start, form)
    }

    fn literal(&mut self, value: Json, ty: Type) -> Result<Form, Problem> {
        self.take()?;
        Ok(Form::Literal(value, ty))
    }

    fn name_or_call(&mut self, name: String) -> Result<Form, Problem> {
        self.take()?;
        Ok(if self.take_if("(")? { Form::Call(name, self.items(")")?) } else { Form::Name(name) })
    }

    fn parenthesized(&mut self) -> Result<Syntax, Problem> {
        self.take()?;
        let inner = self.nested(Self::expression)?;
        self.expect(")")?;
        Ok(inner)
    }

    /// Expressions with commas between them, and the `closing` bracket.
    fn items(&mut self, closing: &str) -> Result<Vec<Syntax>, Problem> {
        let mut items = Vec::new();
        while !self.take_if(closing)? {
            items.push(self.nested(Self::expression)?);
            self.comma_unless_at(closing)?;
        }
        Ok(items)
    }

    fn map(&mut self) -> Result<Form, Problem> {
        self.take()?;
        let mut entries = Vec::new();
        while !self.take_if("}")? {
            let key = self.nested(Self::expression)?;
            self.expect(":")?;
            entries.push((key, self.nested(Self::expression)?));
            self.comma_unless_at("}")?;
        }
        Ok(Form::Map(entries))
    }

    fn comma_unless_at(&mut self, closing: &str) -> Result<(), Problem> {
        if matches!(self.token, Token::Symbol(next) if next == closing) || self.take_if(",")? {
            return Ok(());
        }
        Err(self.unexpected(&format!("`,` or `{closing}`")))
    }
}
