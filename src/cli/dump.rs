//! `dump`: restores a Database's backups into a temporary one, dumps a database or some tables from that, and deletes it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use database_operator::api::extensions::{libraries_to_preload, library_names};
use database_operator::api::names::{DEFAULT_DATABASE, SERVER_CONTAINER};
use database_operator::api::{DatabaseSpec, DeletionPolicy, Engine, ParameterValue};
use database_operator::manifests::RUN;
use database_operator::util::{random_id, truncate};

use crate::interrupt::Interrupt;
use crate::kubectl::{DATABASES, Kubectl};
use crate::restore::{self, Moment};
use crate::screen::{DIM, bytes, paint};
use crate::waiting::{self, Ending, Progress, readiness};
use crate::{Failure, Result};

const CHECK_NAMES: &str = "check --database and --table, and that they existed then";
const TELL_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// The Database whose backups to use. It is only read
    name: String,
    /// Where the SQL goes. It must not exist yet
    #[arg(long, short)]
    file: PathBuf,
    /// The database in the server
    #[arg(long, short, default_value = DEFAULT_DATABASE)]
    database: String,
    /// Only this table, as SQL names it. It can be repeated [default: the whole database]
    #[arg(long, short)]
    table: Vec<String>,
    #[command(flatten)]
    moment: Moment,
    /// Give up if the restore takes longer than this, such as 90s, 10m or 2h [default: no limit]
    #[arg(long, value_parser = waiting::duration)]
    timeout: Option<Duration>,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let source = kubectl.database(&options.name)?;
    options.moment.check(&source)?;
    let partial = options.file.with_added_extension("partial");
    if let Some(taken) = [&options.file, &partial].into_iter().find(|path| path.exists()) {
        return Err(Failure::new(format!("{} exists", taken.display()), "remove it, or name another with --file"));
    }
    let interrupt = Interrupt::listen()?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(&partial);
    let file =
        file.map_err(|error| Failure::new(format!("can't write {}: {error}", partial.display()), "check --file"))?;

    let copy = format!("{}-dump-{}", truncate(&options.name, 33).trim_end_matches('-'), truncate(&random_id(), 6));
    let spec = for_reading(restore::spec_of_copy(&source));
    let dumped = restore::create(kubectl, &restore::manifest(&source, &copy, &spec, &options.moment)).and_then(|()| {
        anstream::eprintln!("restoring into the temporary Database {copy}");
        let dumped = await_restore(kubectl, &copy, options, &interrupt)
            .and_then(|pod| write_dump(kubectl, &pod, spec.engine, options, file, &interrupt));
        // The dump is of use even if this fails.
        if let Err(failure) = kubectl.text(&["delete", DATABASES, "--ignore-not-found", "--timeout=2m", &copy]) {
            let cure = format!("kubectl delete database {copy} -n {}", source.names.namespace);
            anstream::eprintln!("{copy} may be left, with a copy of the data ({}); run {cure}", failure.message);
        }
        dumped
    });
    conclude(dumped, &partial, &options.file)
}

/// Only a whole dump gets the file's name.
fn conclude(dumped: Result<usize>, partial: &Path, file: &Path) -> Result {
    let size = dumped.inspect_err(|_| drop(fs::remove_file(partial)))?;
    fs::rename(partial, file)?;
    anstream::println!("{} has the dump, of {}", file.display(), bytes(size as f64));
    Ok(())
}

/// One member that nobody can log in to, that changes nothing by itself, and that leaves nothing behind.
fn for_reading(mut spec: DatabaseSpec) -> DatabaseSpec {
    let mut set = |name: &str, value: &dyn Fn(Option<&str>) -> String| {
        let is_it = |spelling: &String| spelling.trim().replace('-', "_").eq_ignore_ascii_case(name);
        let given = spec.parameters.extract_if(.., |spelling, _| is_it(spelling)).last();
        let value = value(given.as_ref().and_then(|(_, value)| value.0.as_str()));
        spec.parameters.insert(name.into(), ParameterValue(value.into()));
    };
    match spec.engine {
        Engine::Mysql => set("event_scheduler", &|_| "off".into()),
        Engine::Postgresql => {
            // Without these, a subscription would take changes from the original's slot, and a job could drop old rows.
            set("max_worker_processes", &|_| "0".into());
            set("max_logical_replication_workers", &|_| "0".into());
            set("shared_preload_libraries", &|given| {
                let needed = libraries_to_preload(&spec.databases);
                let listed =
                    library_names(given.unwrap_or_default()).filter(|name| !needed.iter().any(|known| known == name));
                needed.iter().map(String::as_str).chain(listed).collect::<Vec<_>>().join(",")
            });
        }
    }
    if let Some(pod) = &mut spec.pod {
        pod.sidecars.clear();
    }
    // A declared database that didn't exist at that moment would be created, and dumped empty.
    (spec.databases, spec.users) = (Vec::new(), Vec::new());
    (spec.backup, spec.claim_metadata, spec.secret_metadata, spec.replication) = (None, None, None, None);
    DatabaseSpec { replicas: 1, gateway: None, deletion_policy: DeletionPolicy::Delete, ..spec }
}

/// Gives the member's pod.
fn await_restore(kubectl: &Kubectl, copy: &str, options: &Options, interrupt: &Interrupt) -> Result<String> {
    let judge = |found: &_| Ok(interrupt.check().map_or_else(Progress::Failed, |()| readiness(found)));
    let restored = Ending::within(options.timeout).wait(kubectl, copy, options.moment.grace(), judge);
    let see = format!("kubectl db backups {} shows what can be restored", options.name);
    Ok(restored.map_err(|failure| Failure::new(failure.message, see))?.names.pod(0))
}

/// The tables' partitions and children hold their rows, and pg_dump takes only the tables that it is given.
fn with_children(
    kubectl: &Kubectl,
    pod: &str,
    Options { database, table: tables, .. }: &Options,
) -> Result<Vec<String>> {
    let (database, host) = (format!("PGDATABASE={database}"), format!("--host={RUN}"));
    let psql = [
        "exec",
        pod,
        "--container",
        SERVER_CONTAINER,
        "--",
        "env",
        &database,
        "psql",
        &host,
        "-XAt0",
        "--username=postgres",
        "-c",
    ];
    let mut all = Vec::new();
    for table in tables {
        // The table is looked for by the database's own search path, and so nothing else may be.
        let query = format!(
            "WITH RECURSIVE tree (id) AS (SELECT {}::pg_catalog.regclass::pg_catalog.oid UNION \
             SELECT inhrelid FROM tree JOIN pg_catalog.pg_inherits ON inhparent OPERATOR(pg_catalog.=) id) \
             SELECT (pg_catalog.pg_identify_object(c.tableoid, id, 0)).identity \
             FROM tree JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) id",
            postgres_protocol::escape::escape_literal(table)
        );
        let found = kubectl.text(&[&psql[..], &[&query]].concat());
        let found =
            found.map_err(|failure| Failure::new(format!("the dump failed: {}", failure.message), CHECK_NAMES))?;
        all.extend(found.split_terminator('\0').map(String::from));
    }
    Ok(all)
}

/// The engine's own program, as the superuser. It leaves out owners and privileges, so that any writer can load it.
fn command(engine: Engine, database: &str, tables: &[String]) -> Vec<String> {
    let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
    match engine {
        // As a flag, a name with = in it would be a connection string.
        Engine::Postgresql => [
            vec!["env".into(), format!("PGDATABASE={database}")],
            words(&format!("pg_dump --host={RUN} --username=postgres --no-owner --no-acl --strict-names")),
            tables.iter().map(|table| format!("--table={table}")).collect(),
        ]
        .concat(),
        Engine::Mysql => [
            words(&format!("mysqldump --no-defaults --socket={RUN}/mysql.sock --user=root --single-transaction")),
            words("--set-gtid-purged=OFF --no-tablespaces --hex-blob"),
            if tables.is_empty() { words("--routines --events") } else { Vec::new() },
            ["--".into(), database.into()].into_iter().chain(tables.iter().cloned()).collect(),
        ]
        .concat(),
    }
}

/// Gives its size.
fn write_dump(
    kubectl: &Kubectl,
    pod: &str,
    engine: Engine,
    options: &Options,
    file: File,
    interrupt: &Interrupt,
) -> Result<usize> {
    let tables =
        if engine == Engine::Postgresql { with_children(kubectl, pod, options)? } else { options.table.clone() };
    let mut exec = kubectl.command(&["exec", pod, "--container", SERVER_CONTAINER, "--"]);
    let mut child =
        exec.args(command(engine, &options.database, &tables)).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let output = child.stdout.take().ok_or_else(|| Failure::new("kubectl gives no output", "try again"))?;
    // If this fails, the closed pipe ends kubectl.
    let copied = copy_dump(BufReader::new(output), &file, engine, interrupt);
    let (status, (size, is_whole)) = (child.wait()?, copied?);
    interrupt.check()?;
    if !status.success() {
        return Err(Failure::new("the dump failed, as it says above", CHECK_NAMES));
    }
    // A connection that breaks can end an exec as if all were well.
    if !is_whole {
        return Err(Failure::new("the dump broke off", "try again"));
    }
    file.sync_all()?;
    Ok(size)
}

/// Gives the size, and whether the dump has its program's last words.
fn copy_dump(mut dump: impl BufRead, file: &File, engine: Engine, interrupt: &Interrupt) -> Result<(usize, bool)> {
    let last_words = if engine == Engine::Mysql { "-- Dump completed" } else { "-- PostgreSQL database dump complete" };
    let (mut file, mut line, mut size, mut told) = (BufWriter::new(file), Vec::new(), 0, Instant::now());
    let mut lines_since_last_words = None::<u64>;
    while dump.read_until(b'\n', &mut line)? > 0 {
        interrupt.check()?;
        if engine == Engine::Mysql {
            remove_definer(&mut line);
        }
        file.write_all(&line)?;
        size += line.len();
        lines_since_last_words = if line.starts_with(last_words.as_bytes()) {
            Some(0)
        } else {
            lines_since_last_words.map(|count| count + 1)
        };
        line.clear();
        if told.elapsed() >= TELL_EVERY {
            anstream::eprintln!("{} {}", paint(DIM, "dumped"), bytes(size as f64));
            told = Instant::now();
        }
    }
    file.flush()?;
    Ok((size, lines_since_last_words.is_some_and(|count| count < 10)))
}

/// Only the superuser may name another definer than itself. mysqldump begins each such line in one of two ways.
fn remove_definer(line: &mut Vec<u8>) {
    let find = |text: &[u8], part: &[u8]| text.windows(part.len()).position(|window| window == part);
    if !line.starts_with(b"/*!") && !line.starts_with(b"CREATE DEFINER=") {
        return;
    }
    let Some(start) = find(line, b"DEFINER=") else { return };
    let Some(host) =
        find(&line[start..], b"@").map(|at| start + at + 1).filter(|at| matches!(line.get(*at), Some(b'`' | b'"')))
    else {
        return;
    };
    if let Some(length) = find(&line[host + 1..], &line[host..=host]) {
        line.drain(start..host + length + 2);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_definer_goes_from_a_definition_and_stays_in_a_row() {
        for (line, left) in [
            ("CREATE DEFINER=`a`@`%` PROCEDURE p()", "CREATE  PROCEDURE p()"),
            (
                "/*!50003 CREATE*/ /*!50017 DEFINER=\"a\"@\"%\"*/ /*!50003 TRIGGER",
                "/*!50003 CREATE*/ /*!50017 */ /*!50003 TRIGGER",
            ),
            ("INSERT INTO t VALUES ('DEFINER=`a`@`b`')", "INSERT INTO t VALUES ('DEFINER=`a`@`b`')"),
        ] {
            let mut bytes = line.as_bytes().to_vec();
            super::remove_definer(&mut bytes);
            assert_eq!(String::from_utf8(bytes).unwrap(), left);
        }
    }
}
