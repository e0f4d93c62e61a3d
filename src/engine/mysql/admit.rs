//! Lets clients into a MySQL server, and keeps them out.

use super::{MySql, accounts};
use crate::engine::accounts::{LOCKED, USER};
use crate::engine::{Admit, Result};

impl Admit for MySql {
    async fn open(&mut self, writable: bool) -> Result<()> {
        if writable {
            self.execute("SET GLOBAL read_only = OFF").await?;
        }
        self.set_scheduler(writable).await?;
        self.execute("SET GLOBAL offline_mode = OFF").await
    }

    async fn close(&mut self) -> Result<()> {
        self.execute("SET GLOBAL offline_mode = ON").await?;
        self.set_scheduler(false).await
    }

    async fn shut_out_former_users(&mut self) -> Result<()> {
        self.kill(&format!(
            "CAST(user AS BINARY) IN (SELECT CAST(name AS BINARY) FROM database_operator.managed JOIN mysql.user u \
             ON CAST(u.user AS BINARY) = CAST(name AS BINARY) WHERE kind = '{USER}' AND note = '{LOCKED}' AND account_locked = 'Y')"
        ))
        .await.map(drop)
    }

    async fn accounts_digest(&mut self) -> Result<String> {
        self.one(&accounts::digest_query()).await
    }
}
