//! Takes a binary log, and gives what its statements did to scheduled events.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

const HEADER: usize = 19;
const QUERY: u8 = 2;
/// The name and the status come before the body, so the beginning of a statement is enough.
const LONGEST_READ: u64 = 16 << 10;

/// An event's database and name. The server ignores the case of the name, so that is in lower case.
pub type Name = (String, String);

#[derive(Debug, PartialEq)]
pub enum Statement {
    Create {
        name: Name,
        is_enabled: bool,
        only_if_absent: bool,
    },
    /// `is_enabled` is `None` if it leaves the status as it is.
    Alter {
        name: Name,
        new_name: Option<Name>,
        is_enabled: Option<bool>,
    },
    Drop(Name),
    DropDatabase(String),
}

/// In the order of the log.
pub fn read(log: &Path) -> io::Result<Vec<Statement>> {
    let (mut reader, mut statements) = (BufReader::with_capacity(1 << 16, File::open(log)?), Vec::new());
    reader.seek_relative(super::binlog::MAGIC.len() as i64)?;
    loop {
        let mut header = [0; HEADER];
        match reader.read_exact(&mut header) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(statements),
            result => result?,
        }
        let length = u32::from_le_bytes([header[9], header[10], header[11], header[12]]);
        let (rest, mut body) = (u64::from(length).saturating_sub(HEADER as u64), Vec::new());
        if header[4] == QUERY {
            // The last four bytes are a checksum.
            (&mut reader).take(rest.saturating_sub(4).min(LONGEST_READ)).read_to_end(&mut body)?;
            statements.extend(query(&body).and_then(|(database, text)| parse(&database, &text)));
        }
        reader.seek_relative((rest - body.len() as u64).cast_signed())?;
    }
}

/// The current database and the text. They follow 13 bytes with two lengths, and the session's settings.
fn query(body: &[u8]) -> Option<(String, String)> {
    let settings = u16::from_le_bytes([*body.get(11)?, *body.get(12)?]);
    let (database, text) = body.get(13 + usize::from(settings)..)?.split_at_checked(body[8].into())?;
    Some((String::from_utf8_lossy(database).into(), String::from_utf8_lossy(text.get(1..)?).into()))
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    /// A string or a quoted name, which is never a keyword.
    Quoted(String),
    Symbol(char),
}

/// Takes the next token off `text`.
fn token(text: &mut &str) -> Option<Token> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    loop {
        *text = text.trim_start();
        // The server runs what is in a comment of the first kind, which dumps use.
        *text = if let Some(rest) = text.strip_prefix("/*!") {
            rest.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(rest) = text.strip_prefix("*/") {
            rest
        } else if let Some(rest) = text.strip_prefix("/*") {
            rest.split_once("*/")?.1
        } else if text.starts_with('#')
            || text.strip_prefix("--").is_some_and(|rest| rest.starts_with(char::is_whitespace))
        {
            text.split_once('\n')?.1
        } else {
            break;
        };
    }
    let mut chars = text.chars();
    let first = chars.next()?;
    if is_in_word(first) {
        let word;
        (word, *text) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
        return Some(Token::Word(word.into()));
    }
    if !matches!(first, '`' | '\'' | '"') {
        *text = chars.as_str();
        return Some(Token::Symbol(first));
    }
    let mut quoted = String::new();
    loop {
        match chars.next()? {
            '\\' if first == '\'' => quoted.extend(chars.next()),
            c if c == first && chars.as_str().starts_with(first) => quoted.extend(chars.next()),
            c if c == first => {
                *text = chars.as_str();
                return Some(Token::Quoted(quoted));
            }
            c => quoted.push(c),
        }
    }
}

/// What is left of a statement.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    /// Passes these keywords or symbols, if all of them come next.
    fn takes(&mut self, wanted: &[&str]) -> bool {
        let mut rest = self.0;
        let is_there = wanted.iter().all(|wanted| match token(&mut rest) {
            Some(Token::Word(word)) => word.eq_ignore_ascii_case(wanted),
            Some(Token::Symbol(symbol)) => wanted.chars().eq([symbol]),
            _ => false,
        });
        if is_there {
            self.0 = rest;
        }
        is_there
    }

    fn identifier(&mut self) -> Option<String> {
        match token(&mut self.0)? {
            Token::Word(name) | Token::Quoted(name) => Some(name),
            Token::Symbol(_) => None,
        }
    }

    fn name(&mut self, database: &str) -> Option<Name> {
        let first = self.identifier()?;
        let (database, name) = if self.takes(&["."]) { (first, self.identifier()?) } else { (database.into(), first) };
        Some((database, name.to_lowercase()))
    }

    /// Passes `DEFINER = user@host` or `DEFINER = CURRENT_USER()`, if it comes next.
    fn skip_definer(&mut self) {
        if self.takes(&["DEFINER", "="]) {
            token(&mut self.0);
            self.takes(&["(", ")"]);
            while self.takes(&["@"]) || self.takes(&["."]) {
                token(&mut self.0);
            }
        }
    }
}

fn parse(database: &str, text: &str) -> Option<Statement> {
    let mut parser = Parser(text);
    if parser.takes(&["DROP"]) {
        let is_event = parser.takes(&["EVENT"]);
        (is_event || parser.takes(&["DATABASE"]) || parser.takes(&["SCHEMA"])).then_some(())?;
        parser.takes(&["IF", "EXISTS"]);
        return if is_event {
            parser.name(database).map(Statement::Drop)
        } else {
            parser.identifier().map(Statement::DropDatabase)
        };
    }
    let creates = parser.takes(&["CREATE"]);
    (creates || parser.takes(&["ALTER"])).then_some(())?;
    parser.skip_definer();
    parser.takes(&["EVENT"]).then_some(())?;
    let only_if_absent = parser.takes(&["IF", "NOT", "EXISTS"]);
    let (name, mut new_name, mut is_enabled) = (parser.name(database)?, None, None);
    while is_enabled.is_none() && !parser.takes(&["COMMENT"]) && !parser.takes(&["DO"]) {
        if parser.takes(&["RENAME", "TO"]) {
            new_name = parser.name(database);
        } else if parser.takes(&["ENABLE"]) {
            is_enabled = Some(true);
        } else if parser.takes(&["DISABLE"]) {
            is_enabled = Some(false);
        } else if token(&mut parser.0).is_none() {
            break;
        }
    }
    Some(match creates {
        true => Statement::Create { name, is_enabled: is_enabled.unwrap_or(true), only_if_absent },
        false => Statement::Alter { name, new_name, is_enabled },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clauses_before_the_body_count() {
        let name = |database: &str, name: &str| (database.to_owned(), name.to_owned());
        let create = |name, is_enabled| Some(Statement::Create { name, is_enabled, only_if_absent: false });
        let alter = |name, new_name, is_enabled| Some(Statement::Alter { name, new_name, is_enabled });
        for (text, expected) in [
            (
                "CREATE DEFINER=`u`@`%` EVENT Tick ON SCHEDULE EVERY 1 SECOND DO ALTER EVENT x DISABLE",
                create(name("app", "tick"), true),
            ),
            (
                "CREATE DEFINER=\"u\"@\"%\" event b.`disable` on schedule at 'x\\' disable' comment 'disable' do do 1",
                create(name("b", "disable"), true),
            ),
            (
                "CREATE DEFINER=`u`@`%` EVENT `a``b` ON SCHEDULE EVERY 1 DAY DISABLE ON SLAVE DO DO 1",
                create(name("app", "a`b"), false),
            ),
            ("/* enable */ -- x\n alter event e /* enable */ disable", alter(name("app", "e"), None, Some(false))),
            (
                "/*!50106 ALTER*/ DEFINER = CURRENT_USER() EVENT e RENAME TO b.f ENABLE",
                alter(name("app", "e"), Some(name("b", "f")), Some(true)),
            ),
            ("ALTER DEFINER = u@10.0.0.1 EVENT e COMMENT 'disable'", alter(name("app", "e"), None, None)),
            ("DROP EVENT IF EXISTS e", Some(Statement::Drop(name("app", "e")))),
            ("drop schema `b`", Some(Statement::DropDatabase("b".into()))),
            ("CREATE TABLE event (enable int)", None),
            ("ALTER EVENT `torn", None),
        ] {
            assert_eq!(parse("app", text), expected, "{text}");
        }
    }
}
