//! A client that cancels a commit which no replica has is never told that it succeeded.

use std::time::Duration;

use database_operator::api::Engine;
use tokio::task::JoinHandle;
use tokio_postgres::NoTls;

use crate::accounts;
use crate::common::group::Group;
use crate::common::sql::{Session, Target};
use crate::common::{eventually, same};

#[derive(Clone, Copy, Debug)]
enum Way {
    /// As drivers do at their timeouts.
    Request,
    Statement,
}

/// A commit that is under way, with the id of its session.
struct Commit {
    id: String,
    token: Option<tokio_postgres::CancelToken>,
    outcome: JoinHandle<Result<String, String>>,
}

impl Commit {
    async fn begin(user: &Target, row: u32) -> Self {
        let mut session = user.connect().await.unwrap();
        let (id, token) = match &session {
            Session::Postgres(client) => ("SELECT pg_backend_pid()", Some(client.cancel_token())),
            Session::MySql(_) => ("SELECT connection_id()", None),
        };
        let id = session.run(id).await.unwrap();
        let outcome = tokio::spawn(async move { session.run(&format!("INSERT INTO cancels VALUES ({row})")).await });
        Self { id, token, outcome }
    }

    async fn cancel(&self, other: &mut Session, way: Way) {
        match (&self.token, way) {
            (Some(token), Way::Request) => token.cancel_query(NoTls).await.unwrap(),
            (Some(_), Way::Statement) => {
                drop(other.run(&format!("SELECT pg_cancel_backend({})", self.id)).await.unwrap())
            }
            (None, _) => drop(other.run(&format!("KILL QUERY {}", self.id)).await.unwrap()),
        }
    }
}

async fn stall(group: &mut Group) -> Target {
    let user =
        Target { ca: group.user("AppUser").ca.filter(|_| group.engine == Engine::Mysql), ..group.user("AppUser") };
    user.run("CREATE TABLE cancels (n int PRIMARY KEY)").await.unwrap();
    for replica in group.replicas() {
        group.stop(replica).await;
    }
    user
}

pub async fn a_cancelled_commit_is_no_success(group: &mut Group) {
    let user = stall(group).await;
    let mut other = user.connect().await.unwrap();
    let patient = Commit::begin(&user, 0).await;
    let commits = [(Commit::begin(&user, 1).await, Way::Request), (Commit::begin(&user, 2).await, Way::Statement)];
    // This is the client's own timeout.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for (commit, way) in &commits {
        commit.cancel(&mut other, *way).await;
    }
    for (commit, way) in commits {
        match group.engine {
            Engine::Postgresql => assert!(commit.outcome.await.unwrap().is_err(), "{way:?} gave a success"),
            Engine::Mysql => {
                let killed = format!(
                    "SELECT count(*) FROM performance_schema.processlist WHERE id = {} AND time > 1 AND info IS NOT NULL",
                    commit.id
                );
                eventually("it goes on waiting", 10, async || same(other.run(&killed).await?, "1")).await;
                assert!(!commit.outcome.is_finished());
            }
        }
    }
    assert!(!patient.outcome.is_finished());
    group.replicas().into_iter().for_each(|replica| group.start_agent(replica));
    patient.outcome.await.unwrap().expect("a commit that isn't cancelled waits for the replicas");
    group.await_whole().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it measures how early a cancel must come to be answered with success, and checks nothing"]
async fn measure_the_window() {
    let mut group = Group::start(Engine::Postgresql, "17.10", 2).await;
    group.sync(&accounts::basic()).await;
    let user = stall(&mut group).await;
    let (mut other, mut row) = (user.connect().await.unwrap(), 0);
    for delay in [10, 25, 50, 75, 100, 150, 250] {
        let mut successes = 0;
        for _ in 0..30 {
            row += 1;
            let commit = Commit::begin(&user, row).await;
            tokio::time::sleep(Duration::from_millis(delay)).await;
            commit.cancel(&mut other, Way::Statement).await;
            successes += u32::from(commit.outcome.await.unwrap().is_ok());
            // Each try meets a guard that has seen no commit wait lately, which is when it looks least often.
            tokio::time::sleep(Duration::from_millis(rand::random_range(30..80))).await;
        }
        println!("cancelled after {delay} ms: {successes} of 30 were told of success");
    }
}
