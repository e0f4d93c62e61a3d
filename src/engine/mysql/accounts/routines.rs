//! Lets a database's readers call those of its routines that only read.
//!
//! A routine runs with its definer's rights, so EXECUTE on the whole database would let a reader write. MySQL doesn't
//! enforce READS SQL DATA, and people declare it to quiet the binary log. So the routine's text decides.

use std::collections::BTreeSet;

use super::Session;
use crate::engine::Result;
use crate::engine::accounts::{DATABASE, Session as _, USER};
use crate::engine::mysql::client::{self, account, identifier, query};

/// The words that begin a statement which changes something, or runs text that we can't see.
const WRITING: &str = "alter analyze create delete drop execute flush grant insert kill load optimize prepare rename repair \
                       replace revoke truncate update";
/// Before a parenthesis these are harmless functions.
const ALSO_FUNCTIONS: [&str; 3] = ["insert", "replace", "truncate"];
/// The routine was dropped meanwhile, or the grant with it.
const GONE: [u16; 2] = [1305, 1403];

/// The kind of the note that lists the routines which we have shared. Any other's grants were made by hand.
const SHARED: &str = "routines";

struct Routine {
    kind: String,
    database: String,
    name: String,
    /// In lower case.
    body: String,
}

impl Routine {
    fn sql_name(&self) -> String {
        format!("{} {}.{}", self.kind, identifier(&self.database), identifier(&self.name))
    }
}

/// A word in a comment or a string counts too, which errs on the safe side.
fn has_writing_statement(body: &str) -> bool {
    let is_letter = |c: char| c.is_alphabetic() || c == '_' || c == '$';
    WRITING.split(' ').any(|word| {
        body.match_indices(word).any(|(at, _)| {
            let (before, after) = (&body[..at], &body[at + word.len()..]);
            let is_function = ALSO_FUNCTIONS.contains(&word) && after.trim_start().starts_with('(');
            !before.ends_with(is_letter) && !after.starts_with(|c: char| is_letter(c) || c.is_numeric()) && !is_function
        })
    })
}

/// The names, in lower case, of those that write or that mention one which does.
fn writing_names(routines: &[Routine]) -> BTreeSet<String> {
    let (writing, mut others): (Vec<_>, Vec<_>) =
        routines.iter().partition(|routine| has_writing_statement(&routine.body));
    let mut unvisited: Vec<_> = writing.iter().map(|routine| routine.name.to_lowercase()).collect();
    let mut names = BTreeSet::new();
    while let Some(name) = unvisited.pop() {
        let callers = others.extract_if(.., |routine| mentions(&routine.body, &name));
        unvisited.extend(callers.map(|routine| routine.name.to_lowercase()));
        names.insert(name);
    }
    names
}

fn mentions(body: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_alphabetic() || c == '_';
    body.match_indices(name)
        .any(|(at, _)| !body[..at].ends_with(is_part) && !body[at + name.len()..].starts_with(is_part))
}

impl Session {
    pub(super) async fn share_reading_routines(&mut self) -> Result<()> {
        let managed =
            |kind| format!("(SELECT CAST(name AS BINARY) FROM database_operator.managed WHERE kind = '{kind}')");
        let readers = format!(
            "SELECT user, db FROM mysql.db WHERE host = '%' AND select_priv = 'Y' AND execute_priv = 'N' \
             AND CAST(user AS BINARY) IN {} AND CAST(db AS BINARY) IN {}",
            managed(USER),
            managed(DATABASE)
        );
        let readers: Vec<(String, String)> = query(&mut self.connection, &readers).await?;
        if readers.is_empty() {
            return Ok(());
        }
        // We can't tell what the superuser's routines do with its rights, so they count as running unseen text.
        let all = format!(
            "SELECT routine_type, routine_schema, routine_name, lower(coalesce(IF(definer LIKE 'dbop\\_of\\_%' \
             OR CAST(substring_index(definer, '@', 1) AS BINARY) IN {}, routine_definition, NULL), 'execute')) \
             FROM information_schema.routines",
            managed(USER)
        );
        let all = query(&mut self.connection, &all).await?.into_iter();
        let routines: Vec<_> = all.map(|(kind, database, name, body)| Routine { kind, database, name, body }).collect();
        let writing = writing_names(&routines);
        let granted =
            "SELECT user, CAST(routine_type AS CHAR), db, lower(routine_name) FROM mysql.procs_priv WHERE host = '%'";
        let granted: BTreeSet<(String, String, String, String)> =
            query(&mut self.connection, granted).await?.into_iter().collect();
        let noted = format!("SELECT note FROM database_operator.managed WHERE kind = '{SHARED}'");
        let noted = query::<String>(&mut self.connection, &noted).await?.pop();
        let shared: BTreeSet<String> = noted.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default();

        let (writers, others): (Vec<_>, Vec<_>) =
            routines.iter().partition(|routine| writing.contains(&routine.name.to_lowercase()));
        let holds = |user: &String, Routine { kind, database, name, .. }: &Routine| {
            granted.contains(&(user.clone(), kind.clone(), database.clone(), name.to_lowercase()))
        };
        let readers_who = |routine: &Routine, should_hold: bool| {
            let users = readers
                .iter()
                .filter(|(user, given)| *given == routine.database && holds(user, routine) == should_hold);
            users.map(|(user, _)| account(user)).collect::<Vec<_>>().join(", ")
        };
        for routine in writers.into_iter().filter(|routine| shared.contains(&routine.sql_name())) {
            self.change_grant(&format!("REVOKE EXECUTE ON {} FROM", routine.sql_name()), &readers_who(routine, true))
                .await?;
        }
        let reading: BTreeSet<_> = others.iter().map(|routine| routine.sql_name()).collect();
        if reading != shared {
            self.note(SHARED, "", &serde_json::json!(reading).to_string()).await?;
        }
        for routine in others {
            self.change_grant(&format!("GRANT EXECUTE ON {} TO", routine.sql_name()), &readers_who(routine, false))
                .await?;
        }
        Ok(())
    }

    async fn change_grant(&mut self, statement: &str, users: &str) -> Result<()> {
        if users.is_empty() {
            return Ok(());
        }
        match self.execute(&format!("{statement} {users}")).await {
            Err(error) if client::server_code(&error).is_some_and(|code| GONE.contains(&code)) => Ok(()),
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_routine_writes_if_it_or_any_that_it_calls_has_a_writing_statement() {
        let routines = [
            ("Put", "insert into t values (1)"),
            ("versioned", "/*!50000delete*/ from t"),
            ("dynamic", "begin prepare s from @text; execute s; end"),
            ("calls", "call `put`()"),
            ("calls_that", "return other.calls ()"),
            ("tidy", "return replace (last_update, insert(a, 1, 2, b), truncate(replacement_cost, 2))"),
            ("output", "return tidy(input)"),
        ];
        let routine = |(name, body): (&str, &str)| Routine {
            kind: "".into(),
            database: "".into(),
            name: name.into(),
            body: body.into(),
        };
        assert_eq!(
            Vec::from_iter(writing_names(&routines.map(routine))),
            ["calls", "calls_that", "dynamic", "put", "versioned"]
        );
    }
}
