//! Lets clients into a PostgreSQL server, and keeps them out.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Postgres, accounts};
use crate::engine::accounts::{LOCKED, USER};
use crate::engine::{Admit, Result};

impl Admit for Postgres {
    async fn changed_collations(&mut self, collator: Option<&str>) -> Result<Vec<String>> {
        Ok(self.compare_sorting(collator).await?.into_iter().map(|change| change.text).collect())
    }

    fn check_rebuild(&self, collator: Option<String>) -> BoxFuture<'static, Result<()>> {
        let mut server = self.another_connection();
        async move { server.check_partitions(collator.as_deref()).await }.boxed()
    }

    fn rebuild_indexes(&self, collator: Option<String>) -> BoxFuture<'static, Result<()>> {
        let mut server = self.another_connection();
        async move { server.rebuild_changed_indexes(collator.as_deref()).await }.boxed()
    }

    async fn keep_collations(&mut self) -> Result<Option<String>> {
        self.store_sorting().await.map(Some)
    }

    async fn open(&mut self, _: bool) -> Result<()> {
        self.configure(|config| config.open = true).await
    }

    async fn close(&mut self) -> Result<()> {
        self.configure(|config| config.open = false).await?;
        self.terminate("backend_type = 'client backend' AND client_addr IS NOT NULL").await
    }

    async fn end_idle_sessions(&mut self) -> Result<u32> {
        let sql = "SELECT count(CASE WHEN state = 'idle' THEN pg_terminate_backend(pid) ELSE false END)::oid \
                   FROM pg_stat_activity WHERE backend_type = 'client backend' AND client_addr IS NOT NULL";
        Ok(self.row(sql).await?.try_get(0)?)
    }

    async fn police_sessions(&mut self) -> Result<()> {
        if self.config.open {
            self.query(accounts::watch::UNDO_UNSAFE_CHANGES).await?;
        }
        self.query(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN database_operator.managed ON usename = name \
             JOIN pg_roles ON rolname = name WHERE kind = '{USER}' AND note = '{LOCKED}' AND NOT rolcanlogin"
        ))
        .await
        .map(drop)
    }

    async fn accounts_digest(&mut self) -> Result<String> {
        Ok(self.row(accounts::watch::DIGEST).await?.try_get(0)?)
    }
}
