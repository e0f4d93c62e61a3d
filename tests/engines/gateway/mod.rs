//! The gateway, between real clients and real servers.

mod logins;
mod moves;
mod pooling;
mod protocols;

use database_operator::api::Engine;
use database_operator::api::Privileges::Readwrite;

use crate::accounts::{basic, login};
use crate::common::gateways::Gateways;
use crate::common::group::Group;
use crate::common::sql::Target;

pub struct Site {
    pub gateways: Gateways,
    pub group: Group,
    pub user: Target,
}

impl Site {
    /// Picks the SQL, or the answer, for this engine.
    fn either<T>(&self, postgresql: T, mysql: T) -> T {
        if self.group.engine == Engine::Mysql { mysql } else { postgresql }
    }

    fn sleep(&self, seconds: f32) -> String {
        format!("SELECT {}({seconds})", self.either("pg_sleep", "sleep"))
    }

    async fn switch_over(&self) {
        self.group.await_whole().await;
        self.group.switch_over(self.group.replicas()[0]).await;
    }
}

pub async fn carries_sessions(engine: Engine, version: &str) {
    let (group, mut accounts) = (Group::start(engine, version, 3).await, basic());
    accounts.logins.push(login("other", Readwrite, &["app"]));
    let gateways = Gateways::start(&group, 2, &accounts).await;
    let mut site = Site { user: gateways.user(&group, "AppUser"), gateways, group };
    logins::only_the_right_ones_get_in(&mut site).await;
    logins::both_passwords_work_during_a_rotation(&mut site, accounts).await;
    protocols::large_messages_pipelines_and_cancels_pass(&site).await;
    moves::state_is_carried_or_its_loss_is_told(&mut site).await;
    site.gateways.change(&site.group, |settings| settings.pool_size = Some(1)).await;
    pooling::no_session_sees_anothers_state(&site).await;
    pooling::a_session_that_is_bound_keeps_its_connection(&site).await;
    protocols::large_messages_pipelines_and_cancels_pass(&site).await;
    site.gateways.change(&site.group, |settings| settings.pool_size = Some(3)).await;
    moves::nothing_is_lost_or_repeated_under_load(&site).await;
    moves::a_failover_holds_logins_and_acknowledges_nothing(&mut site).await;
}
