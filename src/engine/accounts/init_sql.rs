//! Runs a new database's `initSQL` at most once for each version of its text.
//!
//! It runs in a session of `database_owner`, so it can do nothing that an application couldn't. MySQL can't take back
//! half a script, and neither engine tells afterwards how one ended that was cut short. So only a person repeats one.

use serde::{Deserialize, Serialize};

use super::{Accounts, Inventory, Outcome, Session};
use crate::api::Problem;
use crate::api::names::DEFAULT_USER;
use crate::engine::Result;
use crate::util::short_hash;

const NOTE: &str = "init";

#[derive(Serialize, Deserialize)]
enum Progress {
    Due,
    /// The text with this hash began, and didn't come to its end.
    Stopped {
        hash: String,
        why: String,
    },
    Done,
}

/// Comes before the database is created, so that a sync which is cut short between the two can't forget the script.
pub(super) async fn expect(session: &mut impl Session, inventory: &mut Inventory, database: &str) -> Result<()> {
    let note = serde_json::json!(Progress::Due).to_string();
    session.note(NOTE, database, &note).await?;
    inventory.notes.insert((NOTE.into(), database.into()), note);
    Ok(())
}

/// For a database whose script has left the spec. It is put to use now, so a script that comes later must not run.
pub(super) async fn give_up(session: &mut impl Session, inventory: &Inventory, database: &str) -> Result<()> {
    match progress(inventory, database) {
        Some(Progress::Due | Progress::Stopped { .. }) => session.note(NOTE, database, "").await,
        Some(Progress::Done) | None => Ok(()),
    }
}

fn progress(inventory: &Inventory, database: &str) -> Option<Progress> {
    serde_json::from_str(inventory.note(NOTE, database)?).ok()
}

/// Gives why the script hasn't run to its end, if it hasn't.
pub(super) async fn run(
    session: &mut impl Session,
    inventory: &Inventory,
    wanted: &Accounts,
    database: &str,
) -> Result<Option<Problem>> {
    let refuse = |problem: &str| Ok(Some(Problem::invalid(&format!("databases[{database}].initSQL"), problem)));
    let stopped = |why: &str| {
        refuse(&format!("{why}. It runs again, from its start, when its text changes or the database is dropped"))
    };
    let progress = progress(inventory, database);
    let script = match (&progress, wanted.scripts.get(database)) {
        (None, _) => {
            return refuse("the database exists, and this runs only in a new one; remove it, and run the SQL yourself");
        }
        (Some(Progress::Done), _) | (_, None) => return Ok(None),
        (_, Some(Err(problem))) => return Ok(Some(problem.clone())),
        (_, Some(Ok(script))) => script,
    };
    let hash = short_hash(script);
    if let Some(Progress::Stopped { hash: tried, why }) = &progress
        && *tried == hash
    {
        return stopped(why);
    }
    let Some(owner) = wanted.logins.iter().find(|login| login.user.name == DEFAULT_USER) else {
        return refuse(&format!("it waits for the Secret of {DEFAULT_USER}"));
    };
    let note = |progress: Progress| serde_json::json!(progress).to_string();
    let cut_short = Progress::Stopped { hash: hash.clone(), why: "it was cut short; see what it has done".into() };
    session.note(NOTE, database, &note(cut_short)).await?;
    let (progress, problem) = match session.run_script(owner, database, script).await? {
        Outcome::Done => (Progress::Done, Ok(None)),
        Outcome::NotBegun(why) => (Progress::Due, refuse(&format!("{DEFAULT_USER} can't log in yet: {why}"))),
        Outcome::Failed(why) => (Progress::Stopped { hash, why: why.clone() }, stopped(&why)),
    };
    session.note(NOTE, database, &note(progress)).await?;
    problem
}
