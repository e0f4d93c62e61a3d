//! Lets a gateway see what a user's own session holds. The server's tables for that show every session's.

use super::Session;
use crate::engine::Result;
use crate::engine::mysql::client::{account, query};

const DESCRIBER: [&str; 4] = [
    "CREATE USER IF NOT EXISTS dbop_describer@localhost ACCOUNT LOCK",
    "GRANT EXECUTE ON database_operator.* TO dbop_describer@localhost",
    // A trigger or a view shows its text only to those with such rights on it.
    "GRANT SELECT, SHOW VIEW, TRIGGER, SHOW_ROUTINE, SESSION_VARIABLES_ADMIN ON *.* TO dbop_describer@localhost",
    include_str!("describe_session.sql"),
];

impl Session {
    pub(super) async fn let_describe_sessions(&mut self, users: &[&str]) -> Result<()> {
        let ours = "routine_name = 'describe_session'";
        let exists =
            format!("SELECT 1 FROM information_schema.routines WHERE routine_schema = 'database_operator' AND {ours}");
        if query::<u8>(&mut self.connection, &exists).await?.is_empty() {
            for statement in DESCRIBER {
                self.execute(statement).await?;
            }
        }
        let granted =
            format!("SELECT user FROM mysql.procs_priv WHERE host = '%' AND db = 'database_operator' AND {ours}");
        let granted: Vec<String> = query(&mut self.connection, &granted).await?;
        let lacking: Vec<_> =
            users.iter().filter(|user| !granted.iter().any(|has| has == *user)).map(|user| account(user)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        self.execute(&format!(
            "GRANT EXECUTE ON PROCEDURE database_operator.describe_session TO {}",
            lacking.join(", ")
        ))
        .await
    }
}
