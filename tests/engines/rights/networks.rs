//! A user gets in only from its networks, on every member. The tests connect from 127.0.0.1.

use database_operator::api::Engine;
use database_operator::api::Privileges::Readwrite;

use super::{apply, gives, team};
use crate::accounts::may;
use crate::common::group::Group;
use crate::common::{eventually, refused};

pub async fn only_its_own_admit_a_user(group: &Group) {
    let mut accounts = team("fenced", Readwrite);
    let [maker, other, _] = apply(group, &accounts).await;
    may(&maker, &["CREATE VIEW v AS SELECT 1 AS n"]).await;
    let (elsewhere, here) = (["10.0.0.0/8", "127.0.0.2/31", "::/0"], ["192.168.1.1/24", "127.0.0.1/32"]);
    for (networks, gets_in) in
        [(Some(&elsewhere[..]), false), (Some(&here[..]), true), (Some(&elsewhere[..1]), false), (None, true)]
    {
        let user = &mut accounts.logins[0].user;
        user.networks = networks.map(|networks| networks.iter().map(ToString::to_string).collect());
        if group.engine == Engine::Postgresql {
            let listed = user.parsed_networks().map(|networks| (user.name.clone(), networks));
            group.cluster.lock().unwrap().settings.networks = listed.into_iter().collect();
        }
        apply(group, &accounts).await;
        for address in group.addresses.values() {
            eventually("the member follows", 20, async || match maker.at(*address).run("TABLE v").await {
                outcome if gets_in => outcome.map(drop),
                outcome => refused(outcome, &["rejects connection", "Access denied"]),
            })
            .await;
        }
        gives(&other, "TABLE v", "1").await;
    }
}
