//! Takes SQL, and gives its words, strings and signs, without the comments. It needs no valid input.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword, a number, or a name without its quotes.
    Word(&'a [u8]),
    /// A string without its quotes. Its escapes are left as they are.
    Text(&'a [u8]),
    /// `$1`, in PostgreSQL.
    Parameter(u16),
    Sign(u8),
}

impl Token<'_> {
    pub fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_among(self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres { has_backslash_escapes: bool },
    MySql { has_backslash_escapes: bool },
}

#[derive(Clone)]
pub struct Lexer<'a> {
    pub rest: &'a [u8],
    dialect: Dialect,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], dialect: Dialect) -> Self {
        Self { rest: sql, dialect }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, holds: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.rest.iter().take_while(|byte| holds(**byte)).count())
    }

    fn quoted(&mut self, has_backslash_escapes: bool) -> &'a [u8] {
        let (quote, mut length) = (self.take(1)[0], 0);
        loop {
            match self.rest.get(length..).unwrap_or_default() {
                [b'\\', ..] if has_backslash_escapes => length += 2,
                [first, second, ..] if *first == quote && *second == quote => length += 2,
                [byte, ..] if *byte != quote => length += 1,
                _ => break,
            }
        }
        let inside = self.take(length);
        self.take(1);
        inside
    }

    fn skip_block_comment(&mut self, nests: bool) {
        self.take(2);
        let mut depth = 1_usize;
        while depth > 0 && !self.rest.is_empty() {
            let (length, new_depth) = match self.rest {
                [b'*', b'/', ..] => (2, depth - 1),
                [b'/', b'*', ..] if nests => (2, depth + 1),
                _ => (1, depth),
            };
            depth = new_depth;
            self.take(length);
        }
    }

    fn after_dollar(&mut self) -> Token<'a> {
        let name = self.rest[1..].iter().take_while(|byte| is_in_word(**byte) && **byte != b'$').count();
        if self.rest.get(1).is_some_and(u8::is_ascii_digit) {
            let number = str::from_utf8(&self.take(name + 1)[1..]).ok().and_then(|digits| digits.parse().ok());
            return Token::Parameter(number.unwrap_or_default());
        }
        if self.rest.get(name + 1) != Some(&b'$') {
            return Token::Sign(self.take(1)[0]);
        }
        let quote = self.take(name + 2);
        let is_end = |at: &usize| self.rest[*at] == b'$' && self.rest[*at..].starts_with(quote);
        let inside = self.take((0..self.rest.len()).find(is_end).unwrap_or(usize::MAX));
        self.take(quote.len());
        Token::Text(inside)
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let (Dialect::Postgres { has_backslash_escapes } | Dialect::MySql { has_backslash_escapes }) = self.dialect;
        let is_mysql = matches!(self.dialect, Dialect::MySql { .. });
        loop {
            match self.rest {
                [] => return None,
                [0..=b' ', ..] => drop(self.take(1)),
                [b'-', b'-', ..] if !is_mysql => drop(self.take_while(|byte| !matches!(byte, b'\n' | b'\r'))),
                [b'-', b'-', 0..=b' ', ..] | [b'#', ..] if is_mysql => drop(self.take_while(|byte| byte != b'\n')),
                // MySQL runs what is in such a comment.
                [b'/', b'*', b'!', ..] if is_mysql => {
                    self.take(3);
                    self.take_while(|byte| byte.is_ascii_digit());
                }
                [b'/', b'*', ..] => self.skip_block_comment(!is_mysql),
                [b'\'', ..] => return Some(Token::Text(self.quoted(has_backslash_escapes))),
                [b'"', ..] if is_mysql => return Some(Token::Text(self.quoted(has_backslash_escapes))),
                [b'`', ..] if is_mysql => return Some(Token::Word(self.quoted(false))),
                [b'"', ..] => return Some(Token::Word(self.quoted(false))),
                [b'e' | b'E', b'\'', ..] if !is_mysql => {
                    self.take(1);
                    return Some(Token::Text(self.quoted(true)));
                }
                [b'$', ..] if !is_mysql => return Some(self.after_dollar()),
                [byte, ..] if is_in_word(*byte) => return Some(Token::Word(self.take_while(is_in_word))),
                [_, ..] => return Some(Token::Sign(self.take(1)[0])),
            }
        }
    }
}
