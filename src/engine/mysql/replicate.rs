//! Gives a MySQL server its role.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use mysql_async::prelude::Queryable;

use super::client::{self, account, literal};
use super::server::{reader_account, replica_account};
use super::{MySql, events};
use crate::engine::{Admit, Archiving, Delay, Fence, Replicate, Result, STATEMENT_TIMEOUT, clock, poll};
use crate::protocol::{Beat, MemberId, Quorum, Record, Stamp};
use crate::tls::Holder;
use crate::util::lock;

/// The senders that have just kept a log from being purged. Only the server's log says which they are.
const SENDERS_IN_THE_WAY: &str = "\
    command LIKE 'Binlog Dump%' AND id IN (SELECT substring_index(data, ' ', -1) FROM performance_schema.error_log \
    WHERE error_code = 'MY-010809' AND logged > now() - INTERVAL 2 SECOND)";

const OF_MEMBERS: &str = "(user LIKE 'dbop\\_m\\_%' OR user LIKE 'dbop\\_r\\_%')";

impl Replicate for MySql {
    async fn fence(&mut self, record: &Record) -> Result<Option<Fence>> {
        self.stop_following(record).await
    }

    async fn follow(&mut self, host: &str, id: MemberId, record: &Record) -> Result<()> {
        self.stop_awaiting_acknowledgements().await?;
        self.start_following(host, id, record).await
    }

    async fn await_archive(&mut self) -> Result<()> {
        self.stop_awaiting_acknowledgements().await
    }

    async fn end_readers_in_the_way(&mut self) -> Result<()> {
        self.end_sessions_in_the_way(true).await
    }

    async fn promote(&mut self, record: &Record) -> Result<()> {
        (self.epoch, self.as_replica) = (record.epoch, Default::default());
        self.close().await?;
        if self.replica().await?.is_some() {
            self.execute("RESET REPLICA ALL").await?;
        }
        // `read_only` stays on.
        self.execute("SET GLOBAL super_read_only = OFF").await?;
        self.take_over_events().await?;
        self.take_over_history(&record.strays).await
    }

    /// Each member has its own account on the primary alone, so only the primary decides who may acknowledge.
    async fn enforce(&mut self, quorum: &Quorum) -> Result<()> {
        self.check_unlocked().await?;
        let readers = quorum.readers.keys().map(|id| reader_account(*id, self.epoch));
        let wanted: Vec<_> = quorum.members.iter().map(|id| replica_account(*id, self.epoch)).chain(readers).collect();
        let existing: Vec<String> = self.query(&format!("SELECT user FROM mysql.user WHERE {OF_MEMBERS}")).await?;
        let list = |names: Vec<&String>, each: fn(&str) -> String| {
            names.iter().map(|name| each(name)).collect::<Vec<_>>().join(", ")
        };
        let former = list(existing.iter().filter(|name| !wanted.contains(*name)).collect(), account);
        if !former.is_empty() {
            self.execute(&format!("DROP USER {former}")).await?;
        }
        let listed = wanted.iter().map(|name| format!(", {}", literal(name))).collect::<String>();
        let unlisted = format!("{OF_MEMBERS} AND user NOT IN (''{listed})");
        poll(STATEMENT_TIMEOUT, async || self.kill(&unlisted).await).await?;

        let accounts = list(wanted.iter().collect(), account);
        if !accounts.is_empty() {
            let subject = client::subject(Holder::Member);
            self.execute(&format!("CREATE USER IF NOT EXISTS {accounts} REQUIRE SUBJECT {subject}")).await?;
            // CONNECTION_ADMIN lets them in while the server is closed to clients.
            let rights = "REPLICATION SLAVE, CONNECTION_ADMIN, SERVICE_CONNECTION_ADMIN, SYSTEM_USER";
            self.execute(&format!("GRANT {rights} ON *.* TO {accounts}")).await?;
        }
        self.execute(&format!(
            "SET GLOBAL rpl_semi_sync_source_wait_for_replica_count = {}, GLOBAL rpl_semi_sync_source_enabled = {}",
            quorum.acks.max(1),
            u8::from(quorum.acks > 0)
        ))
        .await?;
        self.acks = quorum.acks;
        Ok(())
    }

    fn mark(&self, Stamp { epoch, revision }: Stamp) -> BoxFuture<'static, Result<()>> {
        let (socket, slot) = (self.socket(), Arc::clone(&self.marker_connection));
        async move {
            let kept = lock(&slot).take();
            let mut connection = match kept {
                Some(connection) => connection,
                None => client::local(&socket, true).await?,
            };
            // The time gives replicas their lag. The row must change even if the clock doesn't, or nothing is logged.
            let Beat(now) = clock();
            let update = format!(
                "UPDATE database_operator.marker SET epoch = {epoch}, revision = {revision}, beat = {now} + (beat = {now})"
            );
            connection.query_drop(update).await?;
            if let Err(error) = events::note(&mut connection).await {
                tracing::warn!("can't note which events are enabled: {error}");
            }
            *lock(&slot) = Some(connection);
            Ok(())
        }
        .boxed()
    }

    async fn delay(&mut self) -> Result<Delay> {
        self.find_delay().await
    }

    /// The logs are kept up to their budget, whether or not they are archived.
    async fn converge_replication(&mut self, _: Option<&Quorum>, _: Archiving) -> Result<()> {
        if self.acks > 0 {
            self.shut_out_foreign_acknowledgers().await?;
        }
        self.bound_logs().await?;
        self.converge_replica().await
    }
}

impl MySql {
    /// Purges the logs that are over the budget.
    async fn bound_logs(&mut self) -> Result<()> {
        let logs: Vec<(String, u64, String)> = self.query("SHOW BINARY LOGS").await?;
        let mut kept = 0;
        let oldest_kept = logs.iter().rev().position(|(_, size, _)| {
            kept += size;
            kept > self.log_budget
        });
        let Some((name, ..)) = oldest_kept.and_then(|newer| logs.iter().rev().nth(newer.saturating_sub(1))) else {
            return Ok(());
        };
        let purge = format!("PURGE BINARY LOGS TO {}", literal(name));
        self.execute(&purge).await?;
        // A replica that has stopped reading would otherwise fill the volume.
        if self.kill(SENDERS_IN_THE_WAY).await? { Ok(()) } else { self.execute(&purge).await }
    }
}
