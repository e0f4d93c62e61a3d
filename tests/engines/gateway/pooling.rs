//! Sessions that share one connection.

use std::time::Duration;

use super::Site;
use super::moves::{MYSQL_BONDS, MYSQL_STATE, POSTGRESQL_BONDS, POSTGRESQL_STATE, after, prepare_sum};
use super::protocols::cancel_of;
use crate::common::sql::Session;
use crate::common::{eventually, refused, same};

pub async fn no_session_sees_anothers_state(site: &Site) {
    let (mut other, connection_id) =
        (site.user.connect().await.unwrap(), site.either("SELECT pg_backend_pid()", "SELECT connection_id()"));
    let (direct, connection) = (site.group.user("AppUser"), other.run(connection_id).await.unwrap());
    for (change, show) in site.either(POSTGRESQL_STATE, MYSQL_STATE) {
        let mut session = after(site, change).await;
        let shown = session.run(show).await.expect(show);
        assert_eq!(other.run(show).await, direct.run(show).await, "after {change}");
        assert_eq!(session.run(show).await.unwrap(), shown, "{change}");
        assert_eq!(other.run(connection_id).await.unwrap(), connection, "{change} cost a connection");
    }

    // Without code that changes sessions, plain statements are trusted, and the connection is only reset.
    direct.run(site.either("DROP FUNCTION visit CASCADE", "DROP TRIGGER visit; DROP FUNCTION enter")).await.unwrap();
    let mut sessions = Vec::new();
    for term in 0..3 {
        let mut session = site.user.connect().await.unwrap();
        sessions.push((prepare_sum(&mut session, term).await, session));
    }
    for round in 0..30 {
        for (term, (add, session)) in (0..).zip(&mut sessions) {
            assert_eq!(add(session, round).await, round + term);
        }
    }
    match other {
        Session::Postgres(_) => postgresql_keeps_sequences_and_columns_apart(site, other).await,
        Session::MySql(_) => mysql_keeps_what_comes_before_a_transaction(site, other).await,
    }
}

/// The server reports no transaction after any of these.
async fn mysql_keeps_what_comes_before_a_transaction(site: &Site, mut other: Session) {
    for (first, next, answer) in [
        ("SET autocommit = 0; SAVEPOINT a", "RELEASE SAVEPOINT a; COMMIT", Ok("")),
        ("SET TRANSACTION READ ONLY", "INSERT INTO visits VALUES (8)", Err("READ ONLY transaction")),
        ("SELECT SQL_CALC_FOUND_ROWS * FROM loaded LIMIT 1", "SELECT found_rows()", Ok("2")),
    ] {
        let mut session = after(site, first).await;
        let going_on = async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            session.run(next).await
        };
        let (got, waited) = tokio::join!(going_on, other.run("SELECT 1"));
        assert_eq!(waited.unwrap(), "1");
        match answer {
            Ok(answer) => assert_eq!(got.as_deref(), Ok(answer), "{first}"),
            Err(error) => refused(got, &[error]).unwrap(),
        }
    }
}

async fn postgresql_keeps_sequences_and_columns_apart(site: &Site, mut other: Session) {
    let mut session = after(site, "CREATE SEQUENCE numbers; CREATE TABLE altered (n int)").await;
    session.run("SELECT nextval('numbers')").await.unwrap();
    refused(other.run("SELECT lastval()").await, &["not yet defined"]).unwrap();

    let Session::Postgres(client) = &session else { unreachable!() };
    let by_parameter = client.execute("SELECT set_config($1, $2, false)", &[&"app.bound", &"d"]).await;
    let insert = client.prepare("INSERT INTO altered VALUES ($1)").await.unwrap();
    let returning = client.prepare("INSERT INTO altered VALUES ($1) RETURNING n").await.unwrap();
    assert_eq!(other.run("SELECT coalesce(current_setting('app.bound', true), '')").await.unwrap(), "");
    assert_eq!((by_parameter.unwrap(), client.query_one("SHOW app.bound", &[]).await.unwrap().get(0)), (1, "d"));
    // The client would write an integer where a real is expected, and read a real as an integer.
    other.run("ALTER TABLE altered ALTER n TYPE real; SET work_mem = '5MB'").await.unwrap();
    other.run("SELECT 1").await.unwrap();
    assert_eq!(client.query(&returning, &[&1]).await.unwrap_err().code().map(|code| code.code()), Some("0A000"));
    client.execute(&insert, &[&2]).await.unwrap();
    assert_eq!(other.run("SELECT n FROM altered").await.unwrap(), "2");
}

pub async fn a_session_that_is_bound_keeps_its_connection(site: &Site) {
    let (mut other, connection_id) =
        (site.user.connect().await.unwrap(), site.either("SELECT pg_backend_pid()", "SELECT connection_id()"));
    for (bond, _) in site.either(POSTGRESQL_BONDS, MYSQL_BONDS) {
        let mut session = after(site, bond).await;
        let own = session.run(connection_id).await.unwrap();
        assert_ne!(other.run_within(Duration::from_secs(5), connection_id).await.expect(bond), own, "{bond}");
        assert_eq!(session.run(connection_id).await.unwrap(), own, "{bond}");
    }

    // An open transaction keeps it too. A statement that is cancelled while it waits for that never runs.
    let mut impatient = site.user.connect().await.unwrap();
    let (cancel, mut holder) = (cancel_of(&site.user, &impatient).await, after(site, "BEGIN").await);
    let cancelling = async {
        eventually("it waits", 5, async || same(site.gateways.metric("waiting_sessions").await, 1.0)).await;
        cancel.await;
    };
    refused(tokio::join!(impatient.run("INSERT INTO visits VALUES (9)"), cancelling).0, &["nothing was sent"]).unwrap();
    holder.run("COMMIT").await.unwrap();
    assert_eq!(other.run("SELECT count(*) FROM visits WHERE n = 9").await.unwrap(), "0");
}
