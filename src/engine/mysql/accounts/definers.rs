//! Keeps a user's triggers, routines, events and views working after the user loses rights.
//!
//! They run with the rights of their definer. So they get a new definer first: a locked account, the user's heir,
//! which keeps the rights that the user had. MySQL can't alter the definer of a trigger or a routine, so those are
//! dropped and made again. That is rehearsed on a copy and noted beforehand, so that none can be lost halfway.

use std::collections::BTreeSet;

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::collation::Collations;
use super::grants::{self, DUMPER};
use super::{GIVE_UP_SOON, LOCK_WAIT_TIMEOUT, SYSTEM_DATABASES, Session};
use crate::engine::accounts::{Rights, Session as _};
use crate::engine::mysql::client::{self, account, identifier, literal, query};
use crate::engine::{Error, Result};
use crate::util::{short_hash, truncate};

/// The kind of the note that holds a `Change` while it is under way.
const UNFINISHED: &str = "definers";
/// No declared database can have this name.
const REHEARSAL: &str = "`database_operator$rehearsal`";
const NO_SUCH_DATABASE_OR_TABLE: [u16; 2] = [1049, 1146];
/// A view whose table, column or function is gone.
const BROKEN_VIEW: [u16; 5] = [1054, 1146, 1305, 1356, 1630];

/// An object that runs as its definer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Made {
    /// As SQL names it, such as TRIGGER.
    kind: String,
    database: String,
    name: String,
    definer: String,
    /// A trigger's table.
    table: String,
    /// When a trigger fires, or what becomes of an event that is over.
    clause: String,
}

/// What makes an object again.
#[derive(Clone, Serialize, Deserialize)]
struct Definition {
    made: Made,
    /// In the character set of the maker's session, whatever that was.
    statement: Vec<u8>,
    /// Gives our session the settings of the maker's.
    settings: String,
    /// If the database's default has changed since. The object's variables have the one that it was made under.
    collations: Option<Collations>,
    /// Dropping a routine takes these away.
    grants: Vec<String>,
}

/// One object, or the triggers that fire together, in their order. It can be made twice without harm.
type Change = Vec<Definition>;

fn heir(user: &str) -> String {
    let name = match format!("dbop_of_{user}") {
        name if name.len() <= 32 => name,
        name => format!("{}.{}", truncate(&name, 15), short_hash(user)),
    };
    format!("{}@`localhost`", identifier(&name))
}

impl Session {
    /// Hands over what would stop working once `user` has only `rights`. Gives what couldn't be.
    pub(super) async fn replace_definer_before(&mut self, user: &str, rights: &Rights) -> Result<Vec<String>> {
        let (all, mut affected) = (self.made().await?, Vec::new());
        let databases: Vec<String> = query(&mut self.connection, "SHOW DATABASES").await?;
        let lost: Vec<_> = databases.iter().filter(|database| !rights.may_migrate_in(database)).collect();
        for made in all.iter().filter(|made| made.definer == format!("{user}@%")) {
            // An heir may write, so it gets only what a writer made.
            if !self.can_write(user, &made.database).await? {
                continue;
            }
            let statement = self.definition(made).await?.statement;
            let plain = String::from_utf8_lossy(&statement).replace(['`', '"', ' '], "");
            if lost.iter().any(|database| made.database == **database || plain.contains(&format!("{database}."))) {
                affected.push(made);
            }
        }
        self.give_to_heir(user, &affected, &all).await
    }

    /// Hands over what is broken already, since its definer is one of `users` and can't write in its database.
    pub(super) async fn replace_powerless_definers(&mut self, users: &[&str]) -> Result<Vec<String>> {
        let (all, mut problems) = (self.made().await?, Vec::new());
        // Such a user may have made a trigger as a reader, which must never come to run as a writer.
        let dumpers = format!("SELECT name FROM database_operator.managed WHERE kind = '{DUMPER}'");
        let dumpers: Vec<String> = query(&mut self.connection, &dumpers).await?;
        for user in users.iter().filter(|user| !dumpers.iter().any(|dumper| dumper == *user)) {
            let mut theirs: Vec<_> = all.iter().filter(|made| made.definer == format!("{user}@%")).collect();
            for database in theirs.iter().map(|made| made.database.clone()).collect::<BTreeSet<_>>() {
                if self.can_write(user, &database).await? {
                    theirs.retain(|made| made.database != database);
                }
            }
            problems.extend(self.give_to_heir(user, &theirs, &all).await?);
        }
        Ok(problems)
    }

    /// Ends the change that an earlier sync was cut short in, and so brings back what it had dropped.
    pub(super) async fn finish_handing_over(&mut self) -> Result<()> {
        let noted = format!("SELECT note FROM database_operator.managed WHERE kind = '{UNFINISHED}'");
        let Some(note) = query::<String>(&mut self.connection, &noted).await?.pop() else {
            return self.restore_collation().await;
        };
        let change: Change = serde_json::from_str(&note).map_err(|error| Error::Unexpected(error.to_string()))?;
        let result = match self.make_in_place(&change).await {
            Err(error) if !has_code(&error, &NO_SUCH_DATABASE_OR_TABLE) => Err(error),
            _ => self.forget_change().await,
        };
        result.and(self.restore_collation().await)
    }

    async fn made(&mut self) -> Result<Vec<Made>> {
        let kinds = [
            "'TRIGGER', trigger_schema, trigger_name, definer, event_object_table, concat(action_timing, event_manipulation) \
             FROM information_schema.triggers ORDER BY action_order",
            "routine_type, routine_schema, routine_name, definer, '', '' FROM information_schema.routines \
             WHERE security_type = 'DEFINER' AND routine_schema <> 'sys'",
            "'EVENT', event_schema, event_name, definer, '', on_completion FROM information_schema.events",
            "'VIEW', table_schema, table_name, definer, '', '' FROM information_schema.views \
             WHERE security_type = 'DEFINER' AND table_schema <> 'sys'",
        ];
        let mut all = Vec::new();
        for kind in kinds {
            for (kind, database, name, definer, table, clause) in
                query(&mut self.connection, &format!("SELECT {kind}")).await?
            {
                all.push(Made { kind, database, name, definer, table, clause });
            }
        }
        all.retain(|made| {
            !SYSTEM_DATABASES.contains(&made.database.as_str()) && identifier(&made.database) != REHEARSAL
        });
        Ok(all)
    }

    /// By a grant for the database, or by an admin's for all that doesn't leave it out.
    async fn can_write(&mut self, user: &str, database: &str) -> Result<bool> {
        let (user, database) = (literal(user), literal(database));
        let sql = format!(
            "SELECT 1 FROM mysql.db WHERE user = {user} AND host = '%' AND db = {database} AND create_priv = 'Y' UNION \
             SELECT 1 FROM mysql.user WHERE user = {user} AND host = '%' AND create_priv = 'Y' \
             AND NOT coalesce({database} MEMBER OF (user_attributes->'$.Restrictions[*].Database'), 0)"
        );
        Ok(!query::<u8>(&mut self.connection, &sql).await?.is_empty())
    }

    async fn give_to_heir(&mut self, user: &str, affected: &[&Made], all: &[Made]) -> Result<Vec<String>> {
        if affected.is_empty() {
            return Ok(Vec::new());
        }
        self.bequeath(user, affected.iter().map(|made| made.database.as_str()).collect()).await?;
        let (mut problems, mut done) = (Vec::new(), BTreeSet::new());
        for made in affected.iter().filter(|made| done.insert(made.group())) {
            // A new trigger comes last among those that fire together, so their order is kept by making them all.
            let mut change = Change::new();
            for member in all.iter().filter(|other| other.group() == made.group()) {
                let definition = self.definition(member).await?;
                let is_affected = affected.iter().any(|made| std::ptr::eq(*made, member));
                change.push(if is_affected { definition.given_to_heir_of(user)? } else { definition });
            }
            let (outcome, restored) = (self.carry_out(&change).await, self.restore_collation().await);
            match outcome.and_then(|objection| restored.map(|()| objection))? {
                Some(error) if made.kind == "VIEW" && has_code(&error, &BROKEN_VIEW) => {}
                Some(error) => {
                    let (kind, name) = (made.kind.to_lowercase(), format!("{}.{}", made.database, made.name));
                    problems.push(format!("the {kind} {name} of {user} can't be given another definer ({error})"));
                }
                None => {}
            }
        }
        Ok(problems)
    }

    /// Gives the heir the user's present rights, and a writer's in `databases`. It loses none that it had.
    async fn bequeath(&mut self, user: &str, databases: BTreeSet<&str>) -> Result<()> {
        let (heir, shown) = (heir(user), format!("{}@`%`", identifier(user)));
        self.execute(&format!("CREATE USER IF NOT EXISTS {heir} ACCOUNT LOCK")).await?;
        let exists = format!("SELECT 1 FROM mysql.user WHERE user = {} AND host = '%'", literal(user));
        if !query::<u8>(&mut self.connection, &exists).await?.is_empty() {
            for grant in query::<String>(&mut self.connection, &format!("SHOW GRANTS FOR {}", account(user))).await? {
                // The grant of a table that is gone can't be repeated, and nothing needs it.
                let Some((privileges, _)) = grant.rsplit_once(&shown) else { continue };
                match self.execute(&format!("{privileges}{heir}")).await {
                    Err(error) if !has_code(&error, &NO_SUCH_DATABASE_OR_TABLE) => return Err(error),
                    _ => {}
                }
            }
        }
        for database in databases {
            self.execute(&format!("GRANT {} ON {}.* TO {heir}", grants::of_writer(), identifier(database))).await?;
        }
        Ok(())
    }

    async fn definition(&mut self, made: &Made) -> Result<Definition> {
        let (database, name) = (identifier(&made.database), identifier(&made.name));
        // Without this the server would convert the statement, and spoil any bytes in it that are no text.
        self.execute("SET character_set_results = binary").await?;
        let shown: Option<Row> =
            self.connection.query_first(format!("SHOW CREATE {} {database}.{name}", made.kind)).await?;
        self.execute("SET character_set_results = utf8mb4").await?;
        let column = |names: &[&str]| names.iter().find_map(|name| shown.as_ref()?.get_opt::<Vec<u8>, _>(*name)?.ok());
        let text = |name: &str| column(&[name]).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let statement =
            ["SQL Original Statement", "Create Function", "Create Procedure", "Create Event", "Create View"];
        let statement = column(&statement).ok_or_else(|| Error::Unexpected(format!("{name} has no definition")))?;
        let settings = ["sql_mode", "character_set_client", "collation_connection"]
            .into_iter()
            .filter_map(|name| Some(format!("{name} = {}", literal(&text(name)?))));

        let now = self.collation_of(&made.database).await?;
        let collations = text("Database Collation").zip(now).filter(|(then, now)| then != now);
        let collations = collations.map(|(then, now)| Collations { then, now });

        let holders = format!(
            "SELECT user, host, proc_priv FROM mysql.procs_priv WHERE db = {} AND routine_name = {} AND routine_type = '{}'",
            literal(&made.database),
            literal(&made.name),
            made.kind
        );
        let grant = |(user, host, privileges): (String, String, String)| {
            let (privileges, holder) =
                (privileges.replace("Grant", "GRANT OPTION"), [user, host].map(|part| literal(&part)));
            format!("GRANT {privileges} ON {} {database}.{name} TO {}", made.kind, holder.join("@"))
        };
        Ok(Definition {
            made: made.clone(),
            statement,
            settings: format!("SET {}", settings.collect::<Vec<_>>().join(", ")),
            collations,
            grants: query(&mut self.connection, &holders).await?.into_iter().map(grant).collect(),
        })
    }

    /// Gives the server's objection, if it had one while nothing was dropped yet.
    async fn carry_out(&mut self, change: &Change) -> Result<Option<Error>> {
        let made = &change[0].made;
        let objection = |result: Result<()>| match result {
            Err(error) if client::server_code(&error).is_none() => Err(error),
            result => Ok(result.err()),
        };
        if !made.must_be_dropped() {
            return objection(self.make_in_place(change).await);
        }
        if let Some(error) = objection(self.rehearse(change).await)? {
            return Ok(Some(error));
        }
        self.note(UNFINISHED, "", &serde_json::json!(change).to_string()).await?;
        let result = self.make_in_place(change).await;
        // A table or a routine that stays busy must not hold up the other users. Its lock comes before the first drop.
        let is_busy = result.as_ref().is_err_and(|error| has_code(error, &[LOCK_WAIT_TIMEOUT]));
        if result.is_err() && !(is_busy && self.is_untouched(change).await?) {
            return result.map(|()| None);
        }
        self.forget_change().await?;
        Ok(result.err())
    }

    async fn is_untouched(&mut self, change: &Change) -> Result<bool> {
        let all = self.made().await?;
        Ok(change.iter().all(|definition| all.contains(&definition.made)))
    }

    /// Shows that the server still takes the statements, which it doesn't if a trigger's column is gone.
    async fn rehearse(&mut self, change: &Change) -> Result<()> {
        let Made { kind, database, table, .. } = &change[0].made;
        self.execute(&format!("DROP DATABASE IF EXISTS {REHEARSAL}")).await?;
        self.execute(&format!("CREATE DATABASE {REHEARSAL}")).await?;
        let rehearsal = async {
            if kind == "TRIGGER" {
                let (database, table) = (identifier(database), identifier(table));
                self.execute(&format!("CREATE TABLE {REHEARSAL}.{table} LIKE {database}.{table}")).await?;
            }
            let without_grants =
                change.iter().map(|definition| Definition { grants: Vec::new(), ..definition.clone() });
            self.make(&without_grants.collect(), REHEARSAL).await?;
            // A name may come out differently from the maker's character set.
            for Definition { made, .. } in change {
                self.execute(&format!("DROP {kind} {REHEARSAL}.{}", identifier(&made.name))).await?;
            }
            Ok(())
        };
        let result = rehearsal.await;
        self.execute(&format!("DROP DATABASE {REHEARSAL}")).await.and(result)
    }

    /// The database may have another default collation afterwards, until `restore_collation`.
    async fn make_in_place(&mut self, change: &Change) -> Result<()> {
        let Definition { made, collations, .. } = &change[0];
        if let Some(collations) = collations {
            self.note_collations(&made.database, collations).await?;
        }
        self.make(change, &identifier(&made.database)).await
    }

    /// Makes the objects in `database`, in place of those that are there. No row is written while a trigger is gone.
    async fn make(&mut self, change: &Change, database: &str) -> Result<()> {
        let Definition { made, collations, .. } = &change[0];
        self.execute(&format!("USE {database}")).await?;
        self.execute(GIVE_UP_SOON).await?;
        let making = async {
            if let Some(collations) = collations {
                self.execute(&format!("ALTER DATABASE {database} COLLATE {}", literal(&collations.then))).await?;
            }
            if made.kind == "TRIGGER" {
                self.execute(&format!("LOCK TABLES {} WRITE", identifier(&made.table))).await?;
            }
            for definition in change {
                self.replace(definition).await?;
            }
            Ok(())
        };
        let result = making.await;
        for statement in ["UNLOCK TABLES", "USE database_operator", "SET lock_wait_timeout = DEFAULT"] {
            self.execute(statement).await?;
        }
        result
    }

    async fn replace(&mut self, definition: &Definition) -> Result<()> {
        let Definition { made, statement, settings, grants, .. } = definition;
        if made.must_be_dropped() {
            self.execute(&format!("DROP {} IF EXISTS {}", made.kind, identifier(&made.name))).await?;
        }
        self.execute(settings).await?;
        let result = self.connection.query_drop(statement.as_slice()).await;
        self.execute("SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES'").await?;
        result?;
        for grant in grants {
            self.execute(grant).await?;
        }
        Ok(())
    }

    async fn forget_change(&mut self) -> Result<()> {
        self.execute(&format!("DELETE FROM database_operator.managed WHERE kind = '{UNFINISHED}'")).await
    }
}

impl Made {
    fn must_be_dropped(&self) -> bool {
        self.kind != "VIEW" && self.kind != "EVENT"
    }

    /// The same for triggers that fire together, and otherwise for no two objects.
    fn group(&self) -> [&str; 4] {
        [&self.kind, &self.database, if self.kind == "TRIGGER" { &self.table } else { &self.name }, &self.clause]
    }
}

impl Definition {
    fn given_to_heir_of(self, user: &str) -> Result<Self> {
        let (Made { kind, name, clause, .. }, definer) = (&self.made, format!("DEFINER={}", heir(user)));
        if kind == "EVENT" {
            // It must alter something, and this leaves the event's schedule and state alone.
            let statement = format!("ALTER {definer} EVENT {} ON COMPLETION {clause}", identifier(name)).into();
            return Ok(Self { statement, ..self });
        }
        // The server writes the start of the statement, with the quotes of the maker's sql_mode.
        let spellings = [format!("DEFINER=`{user}`@`%`"), format!("DEFINER=\"{user}\"@\"%\"")];
        let is_definer = |part: &[u8]| spellings.iter().any(|spelling| spelling.as_bytes() == part);
        let (length, old) = (spellings[0].len(), &self.statement);
        let at = old.windows(length).position(is_definer);
        let at = at.ok_or_else(|| Error::Unexpected(format!("the definition of {name} names no definer")))?;
        let verb = if kind == "VIEW" { "CREATE OR REPLACE" } else { "CREATE" };
        let statement = [verb.as_bytes(), &old["CREATE".len()..at], definer.as_bytes(), &old[at + length..]].concat();
        Ok(Self { statement, ..self })
    }
}

fn has_code(error: &Error, codes: &[u16]) -> bool {
    client::server_code(error).is_some_and(|code| codes.contains(&code))
}
