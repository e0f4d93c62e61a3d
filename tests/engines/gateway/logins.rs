//! Who gets through a gateway.

use database_operator::engine::accounts::Accounts;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Site;
use crate::common::sql::Target;
use crate::common::{LOGIN_REFUSED, refused};

fn with_password(user: &Target, password: &str) -> Target {
    Target { password: password.into(), ..user.clone() }
}

pub async fn only_the_right_ones_get_in(site: &mut Site) {
    let (user, superuser) = (site.user.clone(), site.group.superuser(site.group.primary()));
    assert_eq!(user.run("SELECT current_user").await.unwrap(), site.either("AppUser", "AppUser@%"));
    refused(with_password(&user, "wrong").run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    refused(Target { ca: None, ..user.clone() }.run("SELECT 1").await, &["needs TLS"]).unwrap();
    refused(user.in_database("absent").run("SELECT 1").await, &["does not exist", "Access denied"]).unwrap();
    // The gateway's own certificate opens nothing.
    for name in site.either(["postgres", "dbop_backup"], ["root", "dbop_operator"]) {
        let ours = Target { user: name.into(), password: String::new(), ..user.clone() };
        assert!(ours.run("SELECT 1").await.is_err(), "{name} got in");
    }

    let create = site.either(
        "CREATE ROLE hand LOGIN PASSWORD 'made'; GRANT CONNECT ON DATABASE app TO hand",
        "CREATE USER hand IDENTIFIED BY 'made'; GRANT SELECT ON app.* TO hand",
    );
    superuser.run(create).await.unwrap();
    let by_hand = Target { user: "hand".into(), ..with_password(&user, "made") };
    assert_eq!(by_hand.run("SELECT 1").await.unwrap(), "1");
    refused(with_password(&by_hand, "wrong").run("SELECT 1").await, LOGIN_REFUSED).unwrap();

    let limit = |settings: &mut database_operator::protocol::GatewaySettings| {
        (settings.requires_tls, settings.max_clients, settings.direct_only) = (false, 2, ["hand".into()].into());
    };
    site.gateways.change(&site.group, limit).await;
    refused(by_hand.run("SELECT 1").await, &["connect to the primary's Service"]).unwrap();
    let _two = (user.connect().await.unwrap(), Target { ca: None, ..user.clone() }.connect().await.unwrap());
    refused(user.run("SELECT 1").await, &["maxClients"]).unwrap();
    site.gateways.change(&site.group, |settings| (settings.requires_tls, settings.max_clients) = (true, 1000)).await;

    // A message that announces a gigabyte is refused before any of it has come.
    let mut socket = tokio::net::TcpStream::connect((&*user.host, user.engine.profile().port)).await.unwrap();
    socket.write_all(&[0x3f, 0xff, 0xff, 0x01, 0, 3, 0, 0]).await.unwrap();
    let mut said = Vec::new();
    socket.read_to_end(&mut said).await.unwrap();
    assert!(String::from_utf8_lossy(&said).contains("can't follow the protocol"), "{said:?}");
}

/// In the planner's order of steps.
pub async fn both_passwords_work_during_a_rotation(site: &mut Site, mut accounts: Accounts) {
    let old = site.gateways.user(&site.group, "other");
    let (new, direct) = (with_password(&old, "new"), site.group.user("other"));
    let works = async |user: &Target| assert_eq!(user.run("SELECT 1").await.as_deref(), Ok("1"));
    let accept = async |site: &mut Site, passwords: &[&Target]| {
        let passwords = passwords.iter().map(|user| user.password.clone()).collect();
        site.gateways.change(&site.group, |settings| drop(settings.passwords.insert("other".into(), passwords))).await;
    };
    accept(site, &[&old, &new]).await;
    works(&old).await;
    accounts.has_gateway = true;
    (accounts.logins[1].password, accounts.logins[1].old_password) = (new.password.clone(), Some(old.password.clone()));
    assert_eq!(site.group.sync(&accounts).await, [""; 0]);
    for user in [&old, &new, &with_password(&direct, "new")] {
        works(user).await;
    }
    assert_eq!(direct.run("SELECT 1").await.is_ok(), site.either(false, true));

    accounts.logins[1].old_password = None;
    assert_eq!(site.group.sync(&accounts).await, [""; 0]);
    accept(site, &[&new]).await;
    works(&new).await;
    for user in [&old, &direct] {
        refused(user.run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    }
}
