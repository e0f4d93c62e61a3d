//! Text stays text in identifiers, literals and configuration files. The servers themselves are the judges.

use database_operator::api::{Engine, LogicalDatabase, Privileges};
use database_operator::engine::accounts::{Accounts, Login};
use database_operator::protocol::Parameters;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::accounts::login;
use crate::common::group::Group;
use crate::common::sql::Target;
use crate::common::text::awkward;
use crate::common::{eventually, same};

/// The API allows fewer names than these.
pub async fn stays_text(engine: Engine, version: &str) {
    let (mut group, mut random) = (Group::start(engine, version, 1).await, StdRng::seed_from_u64(1));
    let mut text = |start: String| format!("{start}{}.", awkward(&mut random));
    let names: Vec<_> = (0..8).map(|n| text(format!("d{n}"))).collect();
    let logins = (0..24).map(|n| Login {
        old_password: None,
        password: text(String::new()),
        ..login(&text(format!("u{n}")), Privileges::Readwrite, &[&names[n % 8]])
    });
    let databases = names.iter().map(|name| LogicalDatabase { name: name.clone(), ..LogicalDatabase::default() });
    let accounts = Accounts { databases: databases.collect(), logins: logins.collect(), ..Accounts::default() };
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    let own_database = if engine == Engine::Mysql { "SELECT database()" } else { "SELECT current_database()" };
    for Login { user, password, .. } in accounts.logins {
        let database = &user.databases.unwrap()[0];
        let target = Target { password, ..group.user(&user.name).in_database(database) };
        assert_eq!(target.run(own_database).await.as_ref(), Ok(database));
    }

    let variables: Vec<String> = match engine {
        Engine::Mysql => ["report_host", "report_user", "report_password"].map(String::from).into(),
        Engine::Postgresql => (0..40).map(|n| format!("app.text{n}")).collect(),
    };
    let long_text = |name: &String| (name.clone(), (0..4).fold(String::new(), |start, _| text(start)));
    let parameters: Parameters = variables.iter().map(long_text).collect();
    group.cluster.lock().unwrap().settings.parameters = parameters.clone();
    let stored = || std::fs::read_to_string(group.volume(0).join("member.json")).unwrap().contains(&variables[0]);
    eventually("the agent has them", 30, async || same(stored(), true)).await;
    group.stop(0).await;
    group.start_agent(0);
    let superuser = group.superuser(0).in_database(&names[0]);
    for (name, value) in parameters {
        let show = if engine == Engine::Mysql { format!("SELECT @@global.{name}") } else { format!("SHOW {name}") };
        assert_eq!(eventually("the server answers", 60, async || superuser.run(&show).await).await, value);
    }
}
