//! Takes a statement in the source's log, and gives what it means for the copy. In doubt, it is a change of the schema.

#[derive(Debug, PartialEq)]
pub enum Meaning {
    Begin,
    End,
    /// It sets a savepoint or goes back to one.
    Savepoint,
    Truncate {
        database: String,
        table: String,
    },
    /// It commits a transaction whose rows came earlier, or before our snapshot.
    SecondPhase,
    ChangesSchema,
    Nothing,
}

const HARMLESS: [&str; 17] = [
    "GRANT ",
    "REVOKE ",
    "FLUSH ",
    "ANALYZE ",
    "OPTIMIZE ",
    "CREATE USER ",
    "ALTER USER ",
    "DROP USER ",
    "RENAME USER ",
    "CREATE ROLE ",
    "DROP ROLE ",
    "SET PASSWORD ",
    "SET DEFAULT ROLE ",
    "ALTER INSTANCE ",
    "DROP TEMPORARY ",
    "XA END ",
    "XA ROLLBACK ",
];

/// `current` is the session's database.
pub fn meaning(text: &str, current: &str, is_imported: impl Fn(&str) -> bool) -> Meaning {
    let words: Vec<_> = text.split_whitespace().take(4).collect();
    let start = format!("{} ", words.join(" ").to_uppercase());
    let starts = |beginnings: &[&str]| beginnings.iter().any(|beginning| start.starts_with(beginning));
    let plain = text.replace(['`', '"'], "");
    // A name may have a hyphen, and a minus sign may stand before one.
    let names_ours = plain.match_indices('.').any(|(dot, _)| {
        let before = plain[..dot].trim_end();
        let word = before.rsplit(|c: char| !c.is_alphanumeric() && !"_-$".contains(c)).next().unwrap_or_default();
        is_imported(word) || word.rsplit('-').next().is_some_and(&is_imported)
    });
    match words[..] {
        _ if starts(&["BEGIN ", "XA START "]) => Meaning::Begin,
        _ if starts(&["SAVEPOINT ", "ROLLBACK TO "]) => Meaning::Savepoint,
        _ if starts(&["COMMIT ", "ROLLBACK "]) => Meaning::End,
        _ if starts(&["XA COMMIT "]) => Meaning::SecondPhase,
        _ if starts(&HARMLESS) || !(is_imported(current) || names_ours) => Meaning::Nothing,
        [_, name] | [_, _, name] if starts(&["TRUNCATE "]) && (words.len() == 2 || starts(&["TRUNCATE TABLE "])) => {
            let name = name.trim_end_matches(';').replace('`', "");
            let (database, table) = name.split_once('.').unwrap_or((current, &name));
            if is_imported(database) {
                Meaning::Truncate { database: database.into(), table: table.into() }
            } else {
                Meaning::Nothing
            }
        }
        _ => Meaning::ChangesSchema,
    }
}

#[cfg(test)]
mod tests {
    use super::Meaning::*;

    #[test]
    fn only_what_surely_leaves_our_databases_alone_is_passed_over() {
        let meaning = |text, current| super::meaning(text, current, |name| name == "my-app");
        assert_eq!(meaning("alter table `my-app` . t add c int", "other"), ChangesSchema);
        assert_eq!(meaning("/* x */ GRANT ALL ON *.* TO a", "my-app"), ChangesSchema);
        assert_eq!(meaning("UPDATE t SET c = 1", "my-app"), ChangesSchema);
        assert_eq!(meaning("DROP TABLE `my-app`", "other"), Nothing);
        assert_eq!(meaning("analyze\ntable t", "my-app"), Nothing);
        assert_eq!(meaning("TRUNCATE other.t", "my-app"), Nothing);
        assert_eq!(meaning("truncate table `t`", "my-app"), Truncate { database: "my-app".into(), table: "t".into() });
    }
}
