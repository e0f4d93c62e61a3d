//! Has PostgreSQL's own programs judge a set of parameters.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::config::{self, line};
use super::log_lines::meaning;
use super::{Postgres, client, libraries};
use crate::engine::process::{self, Process};
use crate::engine::tuning::{blame, objection, output_of};
use crate::engine::{Error, Paths, Result, Tuning};
use crate::protocol::{Objection, Parameters};
use crate::util::{random_id, remove_path, write_atomically};

impl Postgres {
    /// Works in a directory of its own, off the volume.
    pub(super) async fn check_parameters(mut self, tuning: Tuning) -> Result<Option<Objection>> {
        let home = Scratch(std::env::temp_dir().join(format!("check-{}", random_id())));
        std::fs::create_dir(&home.0)?;
        self.paths = Paths { volume: home.0.clone(), run_dir: home.0.clone(), ..self.paths };
        let complaint = |parameters| self.complaint(parameters);
        let blamed = blame(&tuning.parameters, complaint, self.known_names()).await?;
        // The extension that has one of these libraries loaded may be declared later, or not have reached us yet.
        let tuning = Tuning { libraries: libraries::concerned(&tuning.parameters), ..tuning };
        match blamed.or_else(|| libraries::misspelt_prefix(&tuning.parameters, &self.programs)) {
            None => self.try_libraries(&libraries::with_preloads(&tuning, &self.programs).parameters).await,
            objection => Ok(objection),
        }
    }

    async fn complaint(&self, parameters: Parameters) -> Result<Option<String>> {
        let file = self.paths.run_dir.join("postgresql.conf");
        write_atomically(&file, parameters.iter().map(|(name, value)| line((name, value))).collect::<String>())?;
        let mut command = self.program("postgres");
        let (passed, _, log) =
            output_of(command.args(["-C", "port", "-D"]).arg(&self.paths.run_dir).env("LC_ALL", "C")).await?;
        let said = log.lines().filter(|line| !line.contains("skipping missing") && !line.contains("contains errors"));
        let said = said.map(|line| line.split_once(":  ").map_or(line, |(_, message)| message));
        let said = said.map(|line| line.split(" in file \"").next().unwrap_or(line)).collect::<Vec<_>>().join(". ");
        Ok((!passed).then_some(said))
    }

    async fn known_names(&self) -> Result<Vec<String>> {
        let (_, table, _) = output_of(self.program("postgres").arg("--describe-config")).await?;
        Ok(table.lines().filter_map(|line| Some(line.split_once('\t')?.0.to_lowercase())).collect())
    }

    /// Only a running server loads libraries and learns their parameters, so this starts a throw-away one.
    async fn try_libraries(&self, parameters: &Parameters) -> Result<Option<Objection>> {
        let lists = || parameters.iter().filter(|(name, list)| name.ends_with("_libraries") && !list.trim().is_empty());
        if lists().next().is_none() {
            return Ok(None);
        }
        let (data, flags) = (self.paths.data(), ["--no-sync", "--wal-segsize=1", "--username=postgres", "--locale=C"]);
        self.run_initdb(&flags, &data).await?;
        let concerned = parameters
            .iter()
            .filter(|(name, _)| name.ends_with("_libraries") || name.contains('.') || *name == "dynamic_library_path");
        let mut settings: Vec<_> = concerned.map(|(name, value)| (name.as_str(), value.clone())).collect();
        settings.push(("shared_buffers", "4MB".into()));
        let file = config::write_private(&self.paths, "check.conf", &settings)?;
        let mut command = self.program("postgres");
        let mut server =
            Process::spawn(command.arg("-D").arg(&data).arg(format!("--config-file={}", file.display())), meaning)?;
        let taken = tokio::select! {
            ended = server.finish() => Err(ended.err().unwrap_or(Error::Stuck)),
            taken = tokio::time::timeout(Duration::from_secs(60), self.settings_of_libraries()) => taken.unwrap_or(Err(Error::Stuck)),
        };
        server.stop(Signal::SIGQUIT, Duration::from_secs(2)).await;
        let taken = match taken {
            Ok(taken) => taken,
            Err(error) => {
                let said = error.to_string();
                let mut blamed =
                    lists().filter(|(_, list)| list.split(',').any(|library| said.contains(library.trim())));
                let problem = format!("the server can't load them; check the names, or set spec.image: {said}");
                return Ok(Some(Objection { name: blamed.next().map(|(name, _)| name.clone()), problem }));
            }
        };
        // Any other prefix is an application's own.
        let known: Vec<_> = taken.keys().cloned().collect();
        let is_of_library = |name: &str| known.iter().any(|known| known.split('.').next() == name.split('.').next());
        let mut ignored = parameters
            .keys()
            .filter(|name| name.contains('.') && is_of_library(name) && taken.get(*name) != Some(&true));
        Ok(ignored.next().map(|name| objection(name, "its library ignores it", &known)))
    }

    /// The parameters of the loaded libraries, and whether each has its value from our file.
    async fn settings_of_libraries(&self) -> Result<BTreeMap<String, bool>> {
        loop {
            match client::local(&self.paths).await {
                Ok(client) => {
                    let sql =
                        "SELECT lower(name), source = 'configuration file' FROM pg_settings WHERE name LIKE '%.%'";
                    let rows = client.query_typed(sql, &[]).await?;
                    return rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect();
                }
                Err(Error::Postgres(error)) if error.code().is_some_and(|code| code.code() != "57P03") => {
                    return Err(error.into());
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

/// A directory that goes when the check ends, or is dropped for another.
struct Scratch(std::path::PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        process::kill_strays(&self.0.join("data"));
        if let Err(error) = remove_path(&self.0) {
            tracing::warn!("can't remove the files of a check: {error}");
        }
    }
}
