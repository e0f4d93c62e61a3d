//! Clients that take every connection keep out none of our own.

use std::time::Duration;

use database_operator::api::Engine;
use database_operator::api::Privileges::Readonly;
use database_operator::backup::access::Keys;
use database_operator::util::Task;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::common::group::{Group, Setup};
use crate::common::sql::Target;
use crate::common::vault::Vault;
use crate::common::{eventually, refused, same};
use crate::{accounts, parameters};

const FULL: &[&str] = &["Too many connections", "slots are reserved", "too many clients"];
const PAUSE: Duration = Duration::from_millis(100);

/// A pool that wants more connections than there are, and never gives one back.
async fn pool(user: Target) {
    let mut sessions = Vec::new();
    loop {
        match user.connect().await {
            Ok(session) => sessions.push(session),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// A client that is slow to log in, and meanwhile holds the one connection that MySQL keeps spare.
async fn slow_client(host: String) {
    loop {
        if let Ok(mut stream) = TcpStream::connect((host.as_str(), 3306)).await {
            let _ = stream.read_to_end(&mut Vec::new()).await;
        }
        tokio::time::sleep(PAUSE / 10).await;
    }
}

pub async fn clients_keep_out_none_of_ours(engine: Engine, version: &str) {
    let mut group = Group::launch(engine, version, 3, Setup::default());
    let mut wanted = parameters::parameters(&[("max_connections", "20")]);
    group.cluster.lock().unwrap().settings.parameters = wanted.clone();
    group.await_whole().await;
    let mut accounts = accounts::full();
    group.sync(&accounts).await;
    let (epoch, replica) = (group.record().epoch, group.replicas()[0]);
    let mut superuser = group.superuser(group.primary()).connect().await.unwrap();

    let mut crowd = Vec::new();
    for admin in group.addresses.values().map(|address| group.user("dba").at(*address)) {
        crowd.push(Task::spawn(pool(admin.clone())));
        eventually("the server is full", 60, async || refused(admin.run("SELECT 1").await, FULL)).await;
        if engine == Engine::Mysql {
            crowd.extend([(); 3].map(|()| Task::spawn(slow_client(admin.host.clone()))));
        }
    }

    // The agent loses its connections, and the crowd takes their places.
    let (ours, end, setting) = match engine {
        Engine::Postgresql => (
            "SELECT pid FROM pg_stat_activity WHERE application_name = 'database-operator'",
            "SELECT pg_terminate_backend",
            ("work_mem", "5MB"),
        ),
        Engine::Mysql => (
            "SELECT id FROM performance_schema.processlist WHERE user = 'root' AND id <> connection_id()",
            "KILL",
            ("tmp_table_size", "5M"),
        ),
    };
    for id in superuser.run(ours).await.unwrap().lines() {
        // It may have ended meanwhile.
        let _ = superuser.run(&format!("{end}({id})")).await;
    }
    wanted.insert(setting.0.into(), setting.1.into());
    assert!(!parameters::take_up(&group, &wanted).await);

    accounts.logins.push(accounts::login("late", Readonly, &["app"]));
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    Vault::beside(&group, Keys::default()).back_up(&group).await;

    let former = group.state(replica).id;
    group.stop(replica).await;
    std::fs::remove_dir_all(group.volume(replica).join("data")).unwrap();
    group.start_agent(replica);
    eventually("it is another member", 60, async || same(group.state(replica).id == former, false)).await;
    group.await_whole().await;

    eventually("the crowd is still there", 10, async || refused(group.user("dba").run("SELECT 1").await, FULL)).await;
    superuser.run("SELECT 1").await.expect("the primary has not restarted");
    assert_eq!(group.record().epoch, epoch);
}
