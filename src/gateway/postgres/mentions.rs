//! Takes SQL, and gives what in it may outlast its transaction. In doubt it says that something may.

use std::hash::{DefaultHasher, Hasher};

use crate::gateway::ending::Obstacle;
use crate::gateway::lexer::{Dialect, Lexer, Token};

/// Statements that change a session only through the functions that they call.
const PLAIN: &[&str] = &[
    "select",
    "insert",
    "update",
    "delete",
    "begin",
    "commit",
    "end",
    "rollback",
    "with",
    "merge",
    "values",
    "table",
    "start",
    "abort",
    "savepoint",
    "release",
    "show",
    "copy",
    "lock",
    "notify",
    "set",
    "deallocate",
];
/// Words that tell of a change wherever they stand.
const TELLING: &[&str] =
    &["temp", "temporary", "pg_temp", "listen", "prepare", "hold", "reset", "discard", "execute", "pg_settings"];
/// Strings within strings are read so deep.
const DEEPEST: u8 = 4;
/// How far a call of `set_config` is read for its last argument.
const LONGEST_CALL: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub struct Mentions {
    pub changes_state: bool,
    /// It may change what functions, triggers and views do.
    pub changes_code: bool,
    pub obstacle: Option<Obstacle>,
    /// The custom settings that it names.
    pub settings: Vec<String>,
    /// The parameters whose values name settings.
    pub naming_parameters: Vec<u16>,
    /// See `hash_of`.
    pub calls: Vec<u64>,
    pub statements: Vec<Use>,
    /// It asks for a sequence's last value, which only its own connection has.
    pub reads_sequences: bool,
}

/// What SQL does with a prepared statement.
#[derive(Debug, PartialEq)]
pub enum Use {
    Named(Box<[u8]>),
    Dropped(Box<[u8]>),
    AllDropped,
}

pub fn hash_of(function: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    function.iter().for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish()
}

/// `Ok(None)` for one of the server's own, which an inspection finds without its name.
pub fn custom_setting(name: &[u8]) -> Result<Option<String>, Obstacle> {
    let is_plain = name.len() <= 256 && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_$.-".contains(byte));
    let name = str::from_utf8(name).ok().filter(|_| is_plain).ok_or(Obstacle::UnknownSetting)?;
    Ok(name.contains('.').then(|| name.to_ascii_lowercase()))
}

#[derive(Clone, Copy)]
struct Place {
    dialect: Dialect,
    depth: u8,
    /// It is a client's statement, and no function's body or string.
    is_outermost: bool,
}

impl Mentions {
    pub fn of_statement(sql: &[u8], dialect: Dialect) -> Self {
        Self::of(sql, Place { dialect, depth: 0, is_outermost: true })
    }

    pub fn of_function(body: &[u8]) -> Self {
        Self::of(
            body,
            Place { dialect: Dialect::Postgres { has_backslash_escapes: false }, depth: 0, is_outermost: false },
        )
    }

    fn of(sql: &[u8], place: Place) -> Self {
        let mut mentions = Self::default();
        mentions.read(sql, place);
        mentions.calls.sort_unstable();
        mentions.calls.dedup();
        mentions
    }

    fn read(&mut self, sql: &[u8], place: Place) {
        let mut tokens = Lexer::new(sql, place.dialect);
        let runs_strings = !place.is_outermost && tokens.clone().any(|token| token.is("execute"));
        // It runs SQL that it was given, or has read from a table.
        let runs_nothing =
            |pair: (Token, Token)| pair.0.is("execute") && pair.1.is_among(&["function", "procedure", "on"]);
        let is_other_use = || tokens.clone().zip(tokens.clone().skip(1)).any(runs_nothing);
        if runs_strings
            && !is_other_use()
            && !tokens.clone().any(|token| matches!(token, Token::Text(text) if may_be_sql(text)))
        {
            self.bind(Obstacle::UnknownSetting);
        }
        let (mut previous, mut first, mut is_message) = (Token::Sign(b';'), None, false);
        while let Some(token) = tokens.next() {
            if first.is_none() && matches!(token, Token::Word(_)) {
                first = Some(token);
                if place.is_outermost {
                    self.begin_statement(token, tokens.clone());
                }
            }
            let begins_statement =
                || previous == Token::Sign(b';') || previous.is_among(&["begin", "then", "else", "loop"]);
            match token {
                Token::Sign(b';') => (first, is_message) = (None, false),
                Token::Sign(b'(') => self.note_call(previous, tokens.clone(), place),
                Token::Text(text)
                    if (runs_strings && !is_message)
                        || (place.is_outermost && first.is_some_and(|first| first.is("do"))) =>
                {
                    let is_between_quotes = sql[..sql.len() - tokens.rest.len()].ends_with(b"'");
                    // What is appended to another string begins no statement.
                    self.read_string(text, is_between_quotes, previous != Token::Sign(b'|'), place);
                }
                Token::Word(_) if !place.is_outermost && token.is("set") && begins_statement() => {
                    self.note_set(tokens.clone())
                }
                Token::Word(_) if token.is("raise") => is_message = true,
                Token::Word(_)
                    if token.is("load") && !place.is_outermost && matches!(tokens.peek(), Some(Token::Text(_))) =>
                {
                    self.bind(Obstacle::Other);
                }
                Token::Word(_) => self.changes_state |= token.is_among(TELLING),
                _ => {}
            }
            previous = token;
        }
    }

    fn read_string(&mut self, text: &[u8], is_between_quotes: bool, may_begin_statement: bool, place: Place) {
        if !may_be_sql(text) {
            return;
        }
        if place.depth == DEEPEST {
            return self.bind(Obstacle::UnknownSetting);
        }
        let lead: &[u8] = if may_begin_statement { b"" } else { b"_ " };
        let (mut sql, mut follows_quote) = (lead.to_vec(), false);
        for &byte in text {
            let is_quote = is_between_quotes && byte == b'\'';
            if !(follows_quote && is_quote) {
                sql.push(byte);
            }
            follows_quote = is_quote && !follows_quote;
        }
        self.read(&sql, Place { depth: place.depth + 1, is_outermost: false, ..place });
    }

    fn bind(&mut self, obstacle: Obstacle) {
        (self.changes_state, self.obstacle) = (true, self.obstacle.or(Some(obstacle)));
    }

    fn begin_statement(&mut self, keyword: Token, mut rest: Lexer) {
        if !keyword.is_among(PLAIN) {
            self.changes_state = true;
            self.changes_code |= keyword.is_among(&["create", "alter", "do", "call"]);
        }
        if keyword.is("set") {
            return self.note_set(rest);
        }
        if keyword.is("load") {
            self.bind(Obstacle::Other);
        }
        if !keyword.is_among(&["deallocate", "discard", "execute", "prepare"]) {
            return;
        }
        let Some(name @ Token::Word(text)) = rest.find(|token| !token.is("prepare")) else { return };
        // Only a name in quotes keeps its case.
        let names = [text.into(), text.to_ascii_lowercase().into()].into_iter();
        let names = names.take(if text.iter().any(u8::is_ascii_uppercase) { 2 } else { 1 });
        if name.is("all") && keyword.is_among(&["deallocate", "discard"]) {
            self.statements.push(Use::AllDropped);
        } else if keyword.is("deallocate") {
            self.statements.extend(names.map(Use::Dropped));
        } else if !keyword.is("discard") {
            self.statements.extend(names.map(Use::Named));
        }
    }

    fn note_set(&mut self, mut rest: Lexer) {
        let is_qualified = |rest: &Lexer| rest.clone().nth(1) == Some(Token::Sign(b'.'));
        let scope = rest.peek().filter(|_| !is_qualified(&rest));
        let is_local = scope.is_some_and(|word| word.is_among(&["local", "transaction", "constraints"]));
        if scope.is_some_and(|word| word.is_among(&["local", "session"])) {
            rest.next();
        }
        let (mut name, mut is_whole) = (Vec::new(), false);
        while let (Some(Token::Word(part)), true) = (rest.next(), name.len() <= 256) {
            name.extend(part);
            // A function may build the rest of the name, with `format` or by appending.
            is_whole =
                rest.peek().map_or(!name.contains(&b'.'), |next| !matches!(next, Token::Sign(b'.' | b'%' | b'&')));
            if rest.next() != Some(Token::Sign(b'.')) {
                break;
            }
            name.push(b'.');
        }
        self.note_setting(Some(&name[..]).filter(|_| is_whole), is_local);
    }

    fn note_setting(&mut self, name: Option<&[u8]>, is_local: bool) {
        self.changes_state |= !is_local;
        match name.ok_or(Obstacle::UnknownSetting).and_then(custom_setting) {
            Ok(name) => self.settings.extend(name),
            Err(_) if is_local => {}
            Err(obstacle) => self.bind(obstacle),
        }
    }

    fn note_call(&mut self, function: Token, arguments: Lexer, place: Place) {
        let Token::Word(name) = function else { return };
        self.calls.push(hash_of(name));
        let begins =
            |start: &str| name.get(..start.len()).is_some_and(|part| part.eq_ignore_ascii_case(start.as_bytes()));
        if function.is("set_config") {
            self.note_set_config(arguments, place);
        } else if function.is_among(&["currval", "lastval"]) {
            self.reads_sequences = true;
        } else if function.is("setseed") || begins("dblink_connect") {
            self.bind(Obstacle::Other);
        } else if begins("pg_advisory_lock") || begins("pg_try_advisory_lock") || begins("pg_advisory_unlock") {
            self.changes_state = true;
        }
    }

    fn note_set_config(&mut self, rest: Lexer, place: Place) {
        let (mut arguments, mut depth) = (vec![Vec::new()], 0);
        for token in rest.take(LONGEST_CALL) {
            match token {
                Token::Sign(b')') if depth == 0 => break,
                Token::Sign(b',') if depth == 0 => arguments.push(Vec::new()),
                token => {
                    depth += i32::from(token == Token::Sign(b'(')) - i32::from(token == Token::Sign(b')'));
                    arguments.last_mut().into_iter().for_each(|argument| argument.push(token));
                }
            }
        }
        let is_local = match arguments.get(2).and_then(|last| without_cast(last)) {
            Some(Token::Text(text)) => matches!(text, b"t" | b"true"),
            other => other.is_some_and(|word| word.is("true")),
        };
        match without_cast(&arguments[0]) {
            Some(Token::Text(name)) => self.note_setting(Some(name), is_local),
            Some(Token::Parameter(number)) if place.is_outermost && !is_local => {
                self.changes_state = true;
                self.naming_parameters.push(number);
            }
            _ => self.note_setting(None, is_local),
        }
    }
}

fn may_be_sql(text: &[u8]) -> bool {
    text.iter().any(|byte| byte.is_ascii_whitespace() || *byte == b'(')
}

fn without_cast<'a>(argument: &[Token<'a>]) -> Option<Token<'a>> {
    match argument {
        [only] | [only, Token::Sign(b':'), Token::Sign(b':'), Token::Word(_)] => Some(*only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it changes the session, and the settings that it names. `?` stands for one whose name is unknown.
    fn summary(mentions: &Mentions) -> (bool, String) {
        let unknown = (mentions.obstacle == Some(Obstacle::UnknownSetting)).then(|| "?".to_string());
        let names: std::collections::BTreeSet<_> = mentions.settings.iter().cloned().chain(unknown).collect();
        (mentions.changes_state, Vec::from_iter(names).join(" "))
    }

    #[test]
    fn every_way_to_set_a_custom_setting_is_seen_and_data_is_not_taken_for_one() {
        for (sql, changes, names) in [
            ("SELECT 1; UPDATE t SET a = 1; COMMIT", false, ""),
            ("INSERT INTO notes VALUES ('SET a.b = 1; set_config(x)', $$listen$$)", false, ""),
            ("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", false, ""),
            ("BEGIN; SET LOCAL app.tenant = 1; SET TRANSACTION READ ONLY", false, "app.tenant"),
            ("SELECT set_config($1, $2, true), set_config('a.b', f(1, 2), 't')", false, "a.b"),
            ("-- update it\n set /* a = b */ SESSION \"App\" . tenant TO 1", true, "app.tenant"),
            ("SET local.tenant = 1", true, "local.tenant"),
            ("SET TIME ZONE 'UTC'; SET search_path TO a", true, ""),
            ("SELECT pg_catalog.set_config('app.user'::text, 'x', false)", true, "app.user"),
            ("SELECT set_config('app.' || name, 'x', false) FROM t", true, "?"),
            ("SET U&\"a\\002eb\" = 1", true, "?"),
            ("DO $$ BEGIN EXECUTE 'SET a.b = ''1'''; END $$", true, "a.b"),
            ("DO 'BEGIN PERFORM set_config(''a.c'', '''', false); END'", true, "a.c"),
            ("SELECT * INTO TEMP t FROM u", true, ""),
            ("SELECT pg_try_advisory_lock(1)", true, ""),
            ("SELECT pg_advisory_xact_lock(1)", false, ""),
            ("SELECT 1 AS set; ALTER TABLE t SET (fillfactor = 70)", true, ""),
            ("CALL anything()", true, ""),
        ] {
            let mentions = Mentions::of_statement(sql.as_bytes(), Dialect::Postgres { has_backslash_escapes: false });
            assert_eq!(summary(&mentions), (changes, names.into()), "{sql}");
        }
    }

    #[test]
    fn a_function_that_builds_a_settings_name_is_told_from_one_that_builds_an_update() {
        for (body, changes, names) in [
            ("BEGIN UPDATE t SET a = 1; RETURN NEW; END", false, ""),
            ("BEGIN IF TG_OP = 'UPDATE' THEN SET app.seen = 1; END IF; END", true, "app.seen"),
            ("BEGIN EXECUTE 'UPDATE ' || t || ' SET ' || c || ' = 1'; END", true, ""),
            ("BEGIN EXECUTE 'SET ROLE ' || r; EXECUTE format('SET app.id = %L', id); END", true, "app.id"),
            ("BEGIN EXECUTE format('SET app.%I = 1', name); END", true, "?"),
            ("BEGIN q := 'SET ' || name || ' = 1'; EXECUTE q; END", true, "?"),
            ("SELECT set_config($1, $2, false)", true, "?"),
            ("BEGIN EXECUTE given; END", true, "?"),
            (
                "BEGIN RAISE 'set %', a; EXECUTE 'CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION f()'; note := 'must be set'; END",
                true,
                "",
            ),
        ] {
            assert_eq!(summary(&Mentions::of_function(body.as_bytes())), (changes, names.into()), "{body}");
        }
    }
}
