//! Rehearses an upgrade of MySQL. On a member little is called for: the new server converts the data when it starts.

use super::{MySql, config};
use crate::engine::upgrade::{Convert, Defaults, Findings, Rehearse};
use crate::engine::{Error, Result, Tuning};
use crate::protocol::Position;
use crate::util::{size_of_tree, some_of};

const DEFAULTS: &str = "\
    SELECT variable_name, variable_value FROM performance_schema.global_variables \
    JOIN performance_schema.variables_info USING (variable_name) \
    WHERE variable_source = 'COMPILED' AND variable_value REGEXP '^([0-9]+|ON|OFF)$' \
    AND variable_name NOT LIKE 'performance\\_schema%'";
const ACCOUNTS: &str = "\
    SELECT concat(quote(user), '@', quote(host)), CAST(plugin AS CHAR), \
    plugin IN (SELECT CAST(plugin_name AS BINARY) FROM information_schema.plugins WHERE plugin_status = 'ACTIVE') \
    FROM mysql.user WHERE account_locked = 'N' AND plugin <> 'caching_sha2_password'";

impl Convert for MySql {
    /// Only a lone member is stopped, so there is no position to compare. A clean shutdown removes the file.
    async fn checkpoint(&self) -> Result<Position> {
        match config::pid_file(&self.paths).try_exists()? {
            true => Err(Error::Unexpected("its server was not shut down cleanly".into())),
            false => Ok(Position(0)),
        }
    }
}

impl Rehearse for MySql {
    /// A new series doesn't recover from the crash of an old one.
    async fn prepare_rehearsal(&mut self, tuning: &Tuning) -> Result<Defaults> {
        let server = self.recover(&self.paths.data(), &tuning.parameters).await?;
        let defaults = self.query(DEFAULTS).await?.into_iter().collect();
        self.shut_down(server).await.map(|()| defaults)
    }

    async fn rehearse(&mut self, tuning: &Tuning) -> Result<Findings> {
        let (data, mut findings) = (self.paths.data(), Findings::default());
        let before = size_of_tree(&data)?;
        let mut server = self.recover(&data, &tuning.parameters).await?;
        findings.written_bytes = size_of_tree(&data)?.saturating_sub(before);
        findings.defaults = self.query(DEFAULTS).await?.into_iter().collect();

        let accounts: Vec<(String, String, bool)> = self.query(ACCOUNTS).await?;
        let named = |can_log_in: bool| {
            let concerned = accounts.iter().filter(|(_, _, has_plugin)| *has_plugin == can_log_in);
            some_of(concerned.map(|(account, plugin, _)| format!("{account} ({plugin})")))
        };
        let cure = "ALTER USER … IDENTIFIED WITH caching_sha2_password BY …";
        if let Some(shut_out) = named(false) {
            let problem = format!("the accounts {shut_out} would lose their way to log in");
            return Err(Error::Unexpected(format!("{problem}; drop them, or run {cure}")));
        }
        let doubtful =
            named(true).map(|kept| format!("a later version may not let the accounts {kept} in; run {cure}"));
        findings.attention.extend(doubtful);
        server.kill().await;
        Ok(findings)
    }
}
