//! Takes SQL, and gives what in it may outlast its transaction. In doubt it says that something may.

use crate::gateway::ending::Obstacle;
use crate::gateway::lexer::{Dialect, Lexer, Token};

/// Statements that change a session only through variables, functions and triggers.
const PLAIN: &[&str] = &[
    "select",
    "insert",
    "update",
    "delete",
    "begin",
    "commit",
    "rollback",
    "start",
    "replace",
    "with",
    "values",
    "table",
    "savepoint",
    "release",
    "show",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mentions {
    pub changes_state: bool,
    /// It may change what functions and triggers do.
    pub changes_code: bool,
    pub changes_schema: bool,
    pub obstacle: Option<Obstacle>,
    /// Its first statement asks for the counts of the one before.
    pub reads_counts: bool,
    /// Its last statement is for the sake of the next: SET TRANSACTION, or one that counts the rows beyond its limit.
    pub awaits_next: bool,
    pub only_sets: bool,
    /// `Some(true)` if it sets a savepoint, and `Some(false)` if it then ends the transaction.
    pub leaves_savepoint: Option<bool>,
}

impl Mentions {
    pub fn of(sql: &[u8], dialect: Dialect) -> Self {
        let mut mentions = Self { only_sets: true, ..Self::default() };
        let (mut tokens, mut previous) = (Lexer::new(sql, dialect), Token::Sign(b';'));
        let (mut keyword, mut statements) = (None, 0);
        while let Some(token) = tokens.next() {
            match token {
                Token::Sign(b';') => keyword = None,
                Token::Word(_) if keyword.is_none() => {
                    (keyword, statements) = (Some(token), statements + 1);
                    mentions.begin_statement(token, tokens.clone());
                }
                Token::Sign(b'@') => {
                    let is_system = previous == token || tokens.peek() == Some(token);
                    mentions.changes_state |= !is_system;
                }
                Token::Sign(b'(') if previous.is_among(&["get_lock", "last_insert_id"]) => {
                    mentions.changes_state = true
                }
                Token::Sign(b'(') if previous.is_among(&["found_rows", "row_count"]) => {
                    mentions.reads_counts |= statements == 1
                }
                Token::Word(_) if token.is("sql_calc_found_rows") => mentions.awaits_next = true,
                _ => {}
            }
            previous = token;
        }
        mentions
    }

    fn begin_statement(&mut self, keyword: Token, mut rest: Lexer) {
        self.awaits_next &= keyword.is("set");
        self.only_sets &= keyword.is("set");
        if keyword.is_among(&["savepoint", "commit", "rollback"]) && !rest.clone().take(2).any(|token| token.is("to")) {
            self.leaves_savepoint = Some(keyword.is("savepoint"));
        }
        if keyword.is_among(PLAIN) {
            return;
        }
        self.changes_state = true;
        self.changes_code |= keyword.is_among(&["create", "alter", "call", "execute"]);
        self.changes_schema |= keyword.is("use");
        if keyword.is("set") {
            let what = [rest.next(), rest.next(), rest.next()].map(|token| token.unwrap_or(Token::Sign(b';')));
            // Without SESSION, these hold for the next transaction alone, and no variable shows them.
            let is_variable = what[..2] == [Token::Sign(b'@'); 2]
                && what[2].is_among(&["transaction_isolation", "transaction_read_only"]);
            self.awaits_next |= what[0].is("transaction") || is_variable;
            self.obstacle = self.obstacle.or(what[0].is_among(&["role", "resource"]).then_some(Obstacle::Other));
        }
    }
}

/// If the SQL is a KILL of a number: that number, and whether the connection is to end.
pub fn kill(sql: &[u8], dialect: Dialect) -> Option<(u32, bool)> {
    let mut tokens = Lexer::new(sql, dialect);
    tokens.next().filter(|token| token.is("kill"))?;
    let words: Vec<_> = tokens.filter(|token| *token != Token::Sign(b';')).take(3).collect();
    let (kind, Token::Word(id) | Token::Text(id)) = (words.first()?, words.last()?) else { return None };
    let is_plain = words.len() == 1 || (words.len() == 2 && kind.is_among(&["query", "connection"]));
    Some((str::from_utf8(id).ok().filter(|_| is_plain)?.parse().ok()?, !kind.is("query")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIALECT: Dialect = Dialect::MySql { has_backslash_escapes: true };

    #[test]
    fn what_changes_a_session_is_seen_and_data_is_not_taken_for_it() {
        for (sql, changes, awaits_next) in [
            ("SELECT @@version; UPDATE t SET a = 'x@y\\'; SET @a = 1' # get_lock(", false, false),
            ("(SELECT 1) UNION (SELECT 2)", false, false),
            ("SELECT 1 INTO @a", true, false),
            ("select Get_Lock ('a', 1)", true, false),
            ("COMMIT; /*!40101 SET NAMES utf8 */", true, false),
            ("SET TRANSACTION READ ONLY; SET autocommit = 0", true, true),
            ("SET TRANSACTION READ ONLY; BEGIN", true, false),
            ("SELECT SQL_CALC_FOUND_ROWS * FROM t LIMIT 1", false, true),
        ] {
            let mentions = Mentions::of(sql.as_bytes(), DIALECT);
            assert_eq!((mentions.changes_state, mentions.awaits_next), (changes, awaits_next), "{sql}");
        }
        assert!(!Mentions::of(b"INSERT INTO t VALUES (1); SELECT ROW_COUNT()", DIALECT).reads_counts);
        assert_eq!(
            [&b"kill QUERY 7;"[..], b"KILL 7", b"KILL 7 + 1"].map(|sql| kill(sql, DIALECT)),
            [Some((7, false)), Some((7, true)), None]
        );
    }
}
