//! A group that imports from a plain server, with the test in the operator's place.

use std::net::IpAddr;

use database_operator::api::Privileges::{Readonly, Readwrite};
use database_operator::api::{Engine, LogicalDatabase, User};
use database_operator::engine::accounts::{Accounts, Login};
use database_operator::engine::import::{IMPORT_FILE, Source};
use database_operator::protocol::ImportStep::{self, Failed};
use database_operator::protocol::{ImportOrders, ImportState, ImportedDatabase};
use database_operator::tls::Holder;

use super::group::{Group, Setup, identity, password};
use super::plain::Plain;
use super::{eventually, vault};

pub struct Importing {
    pub source: Plain,
    pub group: Group,
    accounts: Accounts,
}

impl Importing {
    pub async fn start(
        engine: Engine,
        [from, to]: [&str; 2],
        setup: Setup,
        replicas: u8,
        can_be_followed: bool,
    ) -> Self {
        let group = Group::launch(engine, to, replicas, Setup { imports: true, ..setup });
        let IpAddr::V4(member) = group.addresses[&0] else { unreachable!() };
        let source = Plain::start(engine, from, IpAddr::V4((member.to_bits() + 100).into()), can_be_followed).await;
        group.await_whole().await;
        let address = Source::parse(engine, &source.uri(engine.profile().port), None).unwrap();
        vault::publish(&group.store_dir().join(IMPORT_FILE), serde_json::json!(address));
        let login = |(name, privileges): (&str, _)| Login {
            old_password: None,
            user: User { name: name.into(), privileges, ..User::default() },
            password: password(name),
        };
        let accounts = Accounts {
            databases: vec![LogicalDatabase { name: "app".into(), ..LogicalDatabase::default() }],
            logins: [("database_owner", Readwrite), ("writer", Readwrite), ("reader", Readonly)].map(login).into(),
            ..Accounts::default()
        };
        Self { source, group, accounts }
    }

    pub fn order(&self, edit: impl FnOnce(&mut ImportOrders)) {
        let databases = vec![ImportedDatabase { name: "app".into(), has_own_locale: false }];
        let first =
            ImportOrders { name: "dbop_import_test".into(), attempt: "1".into(), databases, ..ImportOrders::default() };
        edit(self.group.cluster.lock().unwrap().settings.import.get_or_insert(first));
    }

    /// `saying` is "again" where an earlier attempt's failure may still show. Meanwhile it makes the databases, as the operator would.
    pub async fn await_step(&self, step: ImportStep, saying: &str) -> ImportState {
        eventually(&format!("the import comes to {step:?} {saying}"), 90, async || {
            let primary = self.group.record().primary_ordinal().ok_or(None)?;
            let state = self.group.state(primary).import.ok_or(None)?;
            if state.message.contains("waiting for the operator") {
                let operator = identity(&self.group.authority, Holder::Operator);
                let _ = database_operator::engine::sync_accounts(
                    self.group.engine,
                    self.group.addresses[&primary],
                    &operator,
                    &self.accounts,
                )
                .await;
            }
            assert!(state.step != Failed || step == Failed || saying == "again", "{state:?}");
            if state.step == step && (saying == "again" || state.message.contains(saying)) {
                Ok(state)
            } else {
                Err(Some(state))
            }
        })
        .await
    }
}
