//! Takes the stopped primary's data, and gives the new version's beside it. The two share the files of their tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::carried::Carried;
use super::old_programs;
use crate::api::is_older;
use crate::engine::postgres::log_lines::meaning;
use crate::engine::postgres::parameters::{self, MATCHED};
use crate::engine::postgres::{Postgres, backup, config, data, libraries, overrides};
use crate::engine::process::{Meaning, Process};
use crate::engine::recovery::await_recovery;
use crate::engine::{Error, Result, Tuning};
use crate::util::{files_in_tree, remove_path, truncate};

impl Postgres {
    /// The kept server of the old image.
    pub(super) fn old_server(&self) -> Result<Self> {
        let version = fs::read_to_string(self.paths.data().join("PG_VERSION"))?.trim().into();
        Ok(Self::new(self.paths.clone(), old_programs::directory(&self.paths)?, version, None))
    }

    pub(super) async fn run_conversion(&mut self, tuning: &Tuning) -> Result<()> {
        let (old_data, new_data, mut old) = (self.paths.data(), self.paths.converted(), self.old_server()?);
        let tuning = libraries::with_preloads(tuning, &self.programs);
        // The old data may be gone back to, so what is written there must last.
        let old_config = old.write_config("old.conf", &tuning, &[("fsync", "on")])?;
        let reading = async {
            let server = old.start_privately(&old_data, &old_config).await.map_err(explain_old_server)?;
            let carried = Carried::read(&mut old).await?;
            old.shut_down(server).await.map(|()| carried)
        };
        let flags = [&data::INITDB_FLAGS[..], &["--no-sync"]].concat();
        let (carried, ()) = tokio::try_join!(reading, self.run_initdb(&flags, &new_data))?;
        fs::copy(old_data.join(overrides::FILE), new_data.join(overrides::FILE))?;

        // pg_upgrade creates a thousand objects in one transaction.
        let roomy = self.write_config("new.conf", &tuning, &[("max_locks_per_transaction", "1024")])?;
        self.run_pg_upgrade(&old.programs, &old_config, &roomy).await?;

        // This start also leaves the primary's limits in the control file, which a standby must match. A user's event
        // trigger could write to a table.
        let config = self.write_config("new.conf", &tuning, &[("session_replication_role", "replica")])?;
        let server = self.start_privately(&new_data, &config).await?;
        if !self.holds("pg_relation_size('database_operator.marker') > 0").await? {
            return Err(Error::Unexpected("pg_upgrade has left the marker behind".into()));
        }
        carried.put_back(self).await?;
        self.shut_down(server).await
    }

    /// For a server that only we can reach, and that does nothing by itself.
    fn write_config(&self, name: &str, tuning: &Tuning, more: &[(&str, &str)]) -> Result<PathBuf> {
        let wanted = parameters::wanted(tuning);
        let is_matched = |name: &str| MATCHED.iter().any(|(matched, ..)| *matched == name);
        let kept = wanted.iter().filter(|(name, _)| backup::is_for_recovery(name) || is_matched(name));
        let idle = [("max_worker_processes", "0"), ("max_logical_replication_workers", "0"), ("jit", "off")];
        let logins = (!is_older(&self.version, "17")).then_some(("event_triggers", "off"));
        let ours = idle.into_iter().chain([("shared_buffers", "64MB")]).chain(logins).chain(more.iter().copied());
        let settings = kept.map(|(name, value)| (name.as_str(), value.as_str())).chain(ours);
        config::write_private(
            &self.paths,
            name,
            &settings.map(|(name, value)| (name, value.into())).collect::<Vec<_>>(),
        )
    }

    async fn start_privately(&mut self, data: &Path, config: &Path) -> Result<Process> {
        remove_path(&self.paths.run_dir.join(".s.PGSQL.5432.lock"))?;
        let mut command = self.program("postgres");
        let mut server =
            Process::spawn(command.arg("-D").arg(data).arg(format!("--config-file={}", config.display())), meaning)?;
        self.client = None;
        await_recovery(&mut server, async || self.holds("true").await.is_ok()).await?;
        Ok(server)
    }

    async fn run_pg_upgrade(&self, old_programs: &Path, old_config: &Path, new_config: &Path) -> Result<()> {
        let work = self.paths.upgrade().join("work");
        fs::create_dir(&work)?;
        remove_path(&self.paths.run_dir.join(".s.PGSQL.50432.lock"))?;
        let jobs = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let mut command = self.program("pg_upgrade");
        command.args(["--link", "--username=postgres", &format!("--jobs={jobs}")]);
        command.args((!is_older(&self.version, "15")).then_some("--no-sync"));
        for (flag, path) in [
            ("--old-bindir", old_programs),
            ("--new-bindir", &self.programs),
            ("--old-datadir", &self.paths.data()),
            ("--new-datadir", &self.paths.converted()),
            ("--socketdir", &self.paths.run_dir),
        ] {
            command.arg(flag).arg(path);
        }
        for (flag, file) in [("--old-options", old_config), ("--new-options", new_config)] {
            command.arg(flag).arg(format!("-c config_file={}", file.display()));
        }
        let output = work.join("output");
        command.current_dir(&work).env("LC_ALL", "C").stdin(Stdio::null()).stdout(fs::File::create(&output)?);
        match Process::spawn(&mut command, |_| Meaning::Failure)?.finish().await {
            Ok(()) => Ok(remove_path(&work)?),
            Err(error) => {
                let said = fs::read_to_string(output).unwrap_or_default();
                tracing::warn!("{error}:\n{said}");
                let output = complaint(&said, &[work, self.paths.converted().join("pg_upgrade_output.d")]);
                Err(Error::Program { program: "pg_upgrade".into(), output })
            }
        }
    }
}

fn explain_old_server(error: Error) -> Error {
    let cure = "use an image of the same distribution as the old one, and of the same or a later release of it";
    Error::Unexpected(format!("the old server doesn't run on this image; {cure}: {error}"))
}

/// What pg_upgrade `said` after its last step, and what the files in `directories` add. Their statements can hold a
/// password's hash, so only the errors are taken from the logs.
fn complaint(said: &str, directories: &[PathBuf]) -> String {
    let lines: Vec<_> = said.lines().map(str::trim).collect();
    let last_good = lines.iter().rposition(|line| line.ends_with(" ok")).map_or(0, |at| at + 1);
    let is_cause =
        |line: &&&str| !["/", "Failure, exiting", "the probable cause"].iter().any(|text| line.contains(text));
    let words = lines[last_good..].iter().filter(is_cause).flat_map(|line| line.split_whitespace());
    let mut parts = vec![truncate(&words.collect::<Vec<_>>().join(" "), 450).to_owned()];
    for file in directories.iter().flat_map(|directory| files_in_tree(directory)).flatten() {
        let (is_list, is_log) =
            [Some("txt"), Some("log")].map(|kind| file.extension().and_then(|e| e.to_str()) == kind).into();
        let text = if is_list || is_log { fs::read_to_string(&file).unwrap_or_default() } else { String::new() };
        let is_error = |line: &str| {
            let is_of_tool = ["pg_", "sh: ", "cp: "].iter().any(|start| line.starts_with(start));
            (is_of_tool && [" error: ", "not found", "No space"].iter().any(|text| line.contains(text)))
                || line.contains(" FATAL: ")
        };
        parts.extend(text.lines().filter(|line| is_list || is_error(line)).take(4).map(|line| line.trim().to_owned()));
    }
    truncate(&parts.join("; "), 900).into()
}
