//! Upgrades a copy of a PostgreSQL database in the same way as a primary, and looks at the result.

use std::fs;

use super::member::RENEW_OWN_TABLES;
use super::old_programs;
use crate::engine::postgres::{Postgres, client};
use crate::engine::upgrade::{Convert, Defaults, Findings, Rehearse};
use crate::engine::{Error, Result, Supervise, Tuning};
use crate::util::{remove_path, some_of};

const DEFAULTS: &str = "SELECT name, boot_val FROM pg_settings WHERE context <> 'internal' AND vartype <> 'string'";
const EXTENSIONS: &str = "\
    SELECT extname::text, extversion, default_version FROM pg_extension LEFT JOIN pg_available_extensions ON name = extname \
    WHERE extversion IS DISTINCT FROM default_version";
/// Each gives the names that its text is about.
const WARNINGS: [(&str, &str); 2] = [
    (
        "SELECT subname::text FROM pg_subscription",
        "these subscriptions will be disabled, and must be enabled and refreshed by hand",
    ),
    (
        "SELECT rolname::text FROM pg_authid WHERE starts_with(rolpassword, 'md5')",
        "these roles have an MD5 password, with which no client is let in; set it again",
    ),
];

impl Rehearse for Postgres {
    async fn prepare_rehearsal(&mut self, tuning: &Tuning) -> Result<Defaults> {
        old_programs::keep(&self.paths, &self.programs)?;
        let server = self.recover(&self.paths.data(), None, &tuning.parameters).await?;
        self.query(RENEW_OWN_TABLES).await?;
        let defaults = self.defaults().await?;
        self.shut_down(server).await.map(|()| defaults)
    }

    async fn rehearse(&mut self, tuning: &Tuning) -> Result<Findings> {
        let checkpoint = self.old_server()?.checkpoint().await?;
        fs::create_dir(self.paths.upgrade())?;
        self.convert(checkpoint, tuning).await?;
        // A member has the parcel and its contents at once.
        let mut findings =
            Findings { written_bytes: fs::metadata(self.paths.parcel())?.len() * 2, ..Findings::default() };
        remove_path(&self.paths.data())?;
        fs::rename(self.paths.converted(), self.paths.data())?;

        let server = self.recover(&self.paths.data(), None, &tuning.parameters).await?;
        // An agent must find its marker there.
        self.observe().await?;
        findings.defaults = self.defaults().await?;
        findings.attention.extend(self.check_extensions().await?);
        if let Some(changes) = some_of(self.compare_sorting(None).await?.into_iter().map(|change| change.text)) {
            findings.attention.push(format!("indexes will be rebuilt before clients come in, since {changes}"));
            self.rebuild_changed_indexes(None).await?;
        }
        for (sql, text) in WARNINGS {
            let names = some_of(self.query(sql).await?.iter().map(|row| row.get(0)));
            findings.attention.extend(names.map(|names| format!("{text}: {names}")));
        }
        self.shut_down(server).await.map(|()| findings)
    }
}

impl Postgres {
    async fn defaults(&mut self) -> Result<Defaults> {
        self.query(DEFAULTS).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// pg_upgrade notices only a missing library, and an extension needn't have one.
    async fn check_extensions(&mut self) -> Result<Option<String>> {
        let (mut missing, mut outdated) = (Vec::new(), Vec::new());
        for database in self.databases().await? {
            for row in client::local_to(&self.paths, &database).await?.query(EXTENSIONS, &[]).await? {
                let (name, installed): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
                match row.try_get::<_, Option<&str>>(2)? {
                    Some(offered) => outdated.push(format!("{name} in {database} ({installed} to {offered})")),
                    None => missing.push(format!("{name} in {database}")),
                }
            }
        }
        if let Some(missing) = some_of(missing) {
            let cure = "set spec.image to one that has them, or drop them";
            return Err(Error::Unexpected(format!("the new image lacks the extensions {missing}; {cure}")));
        }
        let rule = "those in spec.databases are updated unless they have a version there, and others stay";
        Ok(some_of(outdated).map(|outdated| format!("the new image has newer extensions: {outdated}; {rule}")))
    }
}
