//! Changes to the bank's schema. Each notes its result in the bank's shape, which members and restores must match.

use std::time::{Duration, Instant};

use database_operator::api::Engine;
use database_operator::util::lock;

use crate::common::bank::Bank;
use crate::common::bank::schema::catalog_query;
use crate::common::bank::table::Table;
use crate::common::eventually;
use crate::common::sql::Session;

/// For the statements that are meant to be slow.
const PATIENCE: Duration = Duration::from_secs(600);

/// Replaces a column and an index of the tables that transfers use. A fault may strike in the midst of it.
pub async fn migrate(bank: &Bank) {
    let (engine, old) = (bank.migrator.engine, lock(&bank.shape).migrations);
    let (new, on_table) = (old + 1, if engine == Engine::Mysql { " ON transfers" } else { "" });
    let (column, index) = (|n| format!("accounts.extra_{n}"), |n| format!("by_amount_{n}"));
    let steps = [
        (format!("ALTER TABLE accounts ADD COLUMN extra_{new} INT NOT NULL DEFAULT {new}"), column(new), true),
        (format!("CREATE INDEX by_amount_{new} ON transfers (amount, payee)"), index(new), true),
        (format!("ALTER TABLE accounts DROP COLUMN extra_{old}"), column(old), false),
        (format!("DROP INDEX by_amount_{old}{on_table}"), index(old), false),
    ];
    for (sql, object, is_to_exist) in steps {
        // After an error nobody knows whether the step was made, so each attempt looks first. One that was acknowledged
        // is never repeated, which would hide its loss.
        eventually(&sql, 240, async || {
            let (mut session, patience) = (bank.migrator.connect().await?, Duration::from_secs(10));
            let catalog = session.run_within(patience, &catalog_query(engine)).await?;
            if catalog.lines().any(|line| line == object) != is_to_exist {
                session.run_within(patience, &sql).await?;
            }
            Ok::<_, String>(())
        })
        .await;
    }
    lock(&bank.shape).migrations = new;
}

async fn log_in(bank: &Bank) -> Session {
    eventually("the migrator logs in", 30, async || bank.migrator.connect().await).await
}

/// Inserts the rows 1 to `count` in one statement. `columns` may use `id`.
async fn fill(session: &mut Session, table: &str, count: usize, columns: &str) {
    if matches!(session, Session::MySql(_)) {
        session.run(&format!("SET cte_max_recursion_depth = {count}")).await.unwrap();
    }
    let numbers =
        format!("WITH RECURSIVE numbers (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM numbers WHERE id < {count})");
    let sql = format!("INSERT INTO {table} {numbers} SELECT {columns} FROM numbers");
    session.run_within(PATIENCE, &sql).await.expect(&sql);
}

/// One `ALTER` that takes at least `long`. A MySQL replica needs as long again for it.
pub async fn alter_for(bank: &Bank, long: Duration) {
    // Each row takes some milliseconds. MySQL allows no `SLEEP` here, so it has to work for them.
    let column = match bank.migrator.engine {
        Engine::Postgresql => "DEFAULT 128 + length(pg_sleep(0.01)::text)",
        Engine::Mysql => "AS (length(sha2(repeat(id % 10, 2000000), 512))) STORED",
    };
    let (mut session, mut rows) = (log_in(bank).await, 100);
    // The first round only measures this machine.
    loop {
        session.run("DROP TABLE IF EXISTS documents; CREATE TABLE documents (id INT PRIMARY KEY)").await.unwrap();
        fill(&mut session, "documents", rows, "id").await;
        let (sql, started) = (format!("ALTER TABLE documents ADD COLUMN digest INT {column}"), Instant::now());
        session.run_within(PATIENCE, &sql).await.expect(&sql);
        if started.elapsed() >= long {
            println!("  {:?}: the ALTER took {:.0?}", bank.migrator.engine, started.elapsed());
            break;
        }
        rows = (rows as f64 * 1.3 * long.div_duration_f64(started.elapsed())) as usize;
    }
    lock(&bank.shape).others.push(Table::of("documents", "id, digest", (1..=rows).map(|id| format!("{id}|128"))));
}

/// One transaction of `bytes`.
pub async fn load(bank: &Bank, bytes: usize) {
    const COPIES: usize = 700;
    let (mut session, rows) = (log_in(bank).await, bytes.div_ceil(10 * COPIES));
    session.run("CREATE TABLE scans (id INT PRIMARY KEY, image TEXT NOT NULL)").await.unwrap();
    if bank.migrator.engine == Engine::Postgresql {
        // It would otherwise compress the rows to nearly nothing.
        session.run("ALTER TABLE scans ALTER image SET STORAGE EXTERNAL").await.unwrap();
    }
    fill(&mut session, "scans", rows, &format!("id, repeat(lpad(concat(id), 10, '0'), {COPIES})")).await;
    let table =
        Table::of("scans", "id, image", (1..=rows).map(|id| format!("{id}|{}", format!("{id:010}").repeat(COPIES))));
    lock(&bank.shape).others.push(table);
}

/// Drops the tables of `alter_for` and `load`, so that the volume has room for the next.
pub async fn drop_others(bank: &Bank) {
    let tables = std::mem::take(&mut lock(&bank.shape).others);
    for table in tables {
        log_in(bank).await.run(&format!("DROP TABLE {}", table.name)).await.unwrap();
    }
}
