//! Takes what the server is to do, and gives its configuration files. They live outside the data directory.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::client::{BACKUP_USER, SUPERUSER, conninfo};
use super::parameters::{self, Floor};
use crate::engine::{Paths, Result, Tuning, replica_name};
use crate::protocol::{Parameters, Quorum};
use crate::tls::{CA_FILE, Holder, SERVER_CERTIFICATE_FILE, SERVER_KEY_FILE};
use crate::util::{short_hash, write_atomically};

/// How often a fenced standby looks for more WAL on its disk.
pub const FENCED_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: Option<IpAddr>,
    pub tuning: Tuning,
    /// Empty unless it is a standby.
    pub floor: Floor,
    /// The data has a slot that needs logical logs, whether or not there is a stream.
    pub has_logical_slot: bool,
    pub open: bool,
    pub quorum: Quorum,
    pub upstream: Option<Upstream>,
    /// It is given a source's archived log, and woken for each piece.
    pub awaits_archive: bool,
    /// The server has read this.
    pub is_loaded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub host: String,
    /// Names the member and its slot. Without one, its acknowledgements count for nothing.
    pub name: Option<String>,
}

impl Config {
    /// As every server boots: closed, and waiting for a standby that doesn't exist.
    pub fn new(listen: Option<IpAddr>) -> Self {
        let quorum = Quorum { acks: 1, ..Quorum::default() };
        Self {
            listen,
            tuning: Tuning::default(),
            floor: Floor::new(),
            has_logical_slot: false,
            open: false,
            quorum,
            upstream: None,
            awaits_archive: false,
            is_loaded: true,
        }
    }

    /// Shows in a setting of our own which files the server has read.
    pub fn hash(&self, paths: &Paths) -> String {
        short_hash(self.settings(paths) + &self.access())
    }

    /// Gives the path of the main file.
    pub fn write(&self, paths: &Paths) -> Result<PathBuf> {
        let [operator, member, backup] = [Holder::Operator, Holder::Member, Holder::Backup].map(Holder::common_name);
        let map = format!("dbop {operator} {SUPERUSER}\ndbop {member} {SUPERUSER}\ndbop {backup} {BACKUP_USER}\n");
        write_atomically(&paths.run_dir.join("pg_ident.conf"), map)?;
        write_atomically(&paths.run_dir.join("pg_hba.conf"), self.access())?;
        let main = paths.run_dir.join("postgresql.conf");
        write_atomically(
            &main,
            format!("{}database_operator.config = '{}'\n", self.settings(paths), self.hash(paths)),
        )?;
        Ok(main)
    }

    /// The user's and the derived ones, as high as a standby needs them.
    pub fn parameters(&self) -> Parameters {
        let wanted = parameters::wanted(&self.tuning);
        let raised = parameters::raised(&wanted, &self.floor);
        // The feedback keeps the primary from vacuuming catalogs that a replica's copy of a slot still needs.
        let for_streams =
            [("wal_level", "logical"), ("hot_standby_feedback", "on")].map(|(name, value)| (name.into(), value.into()));
        wanted
            .into_iter()
            .chain(raised)
            .chain(for_streams.into_iter().filter(|_| self.tuning.has_streams || self.has_logical_slot))
            .collect()
    }

    fn access(&self) -> String {
        let kind = if self.tuning.requires_tls { "hostssl" } else { "host" };
        let clients = if self.open { "scram-sha-256" } else { "reject" };
        let mut restricted = String::new();
        for (user, networks) in &self.tuning.networks {
            // The CRD admits no quote or line end in a name, and within quotes no word has another meaning.
            restricted.extend(networks.iter().map(|network| format!("{kind} all \"{user}\" {network} {clients}\n")));
            restricted += &format!("host all \"{user}\" all reject\n");
        }
        format!(
            "local all all trust\n\
             hostssl all,replication {SUPERUSER},{BACKUP_USER} all cert map=dbop\n\
             host all {SUPERUSER},{BACKUP_USER} all reject\n\
             {restricted}{kind} all all all {clients}\n"
        )
    }

    fn settings(&self, paths: &Paths) -> String {
        let path = |path: PathBuf| path.display().to_string();
        let name = self.upstream.as_ref().and_then(|upstream| upstream.name.clone());
        let source = self.upstream.as_ref().map(|upstream| {
            let name = name.as_deref().unwrap_or("recovering");
            format!("{} application_name={name}", conninfo(&upstream.host, SUPERUSER, paths))
        });
        let retry = match source {
            Some(_) => Duration::from_secs(1),
            // Each try is a line in the log.
            None if self.awaits_archive => Duration::from_secs(30),
            None => FENCED_RETRY,
        };
        let standbys = self
            .quorum
            .members
            .iter()
            .copied()
            .map(replica_name)
            .chain(["dbop_nobody".into()])
            .collect::<Vec<_>>()
            .join(", ");
        let wait = if self.quorum.acks == 0 { String::new() } else { format!("ANY {} ({standbys})", self.quorum.acks) };
        // A fence doesn't wait for queries.
        let fenced = [("max_standby_archive_delay", "0"), ("max_standby_streaming_delay", "0")];
        let fenced = (source.is_none() && !self.awaits_archive).then_some(fenced).into_iter().flatten();
        let varying = [
            ("listen_addresses", self.listen.map_or("*".into(), |address| address.to_string())),
            ("unix_socket_directories", path(paths.run_dir.clone())),
            ("hba_file", path(paths.run_dir.join("pg_hba.conf"))),
            ("ident_file", path(paths.run_dir.join("pg_ident.conf"))),
            ("ssl_ca_file", path(paths.private_tls().join(CA_FILE))),
            ("ssl_cert_file", path(paths.private_tls().join(SERVER_CERTIFICATE_FILE))),
            ("ssl_key_file", path(paths.private_tls().join(SERVER_KEY_FILE))),
            ("synchronous_standby_names", wait),
            // Also stops a client that was still logging in when the server closed.
            ("default_transaction_read_only", (!self.open).to_string()),
            ("wal_retrieve_retry_interval", format!("{}ms", retry.as_millis())),
            ("primary_slot_name", name.unwrap_or_default()),
            ("primary_conninfo", source.unwrap_or_default()),
        ];
        let varying = varying.iter().map(|(name, value)| (*name, value.as_str()));
        let parameters = self.parameters();
        let given = parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        // The last line with a name counts.
        let all = DEFAULTS.iter().copied().chain(given).chain(FIXED.iter().copied()).chain(varying);
        all.map(line).chain(fenced.map(line)).collect()
    }
}

pub fn line((name, value): (&str, &str)) -> String {
    format!("{name} = '{}'\n", value.replace('\\', "\\\\").replace('\'', "''"))
}

/// For a server that no client can reach, such as one on an unpacked backup, with `more` settings. Gives the path of
/// the main file, which has that `name`.
pub fn write_private(paths: &Paths, name: &str, more: &[(&str, String)]) -> Result<PathBuf> {
    let (access, main) = (paths.run_dir.join("recovery_hba.conf"), paths.run_dir.join(name));
    write_atomically(&access, "local all all trust\n")?;
    let (sockets, access) = (paths.run_dir.to_string_lossy(), access.to_string_lossy());
    let slots = parameters::SENDERS_WITH_READERS.to_string();
    let of_member = [
        ("listen_addresses", ""),
        ("unix_socket_directories", &sockets),
        ("hba_file", &access),
        ("ssl", "off"),
        // A hot standby would need limits as high as the source's.
        ("hot_standby", "off"),
        // A server doesn't start on data that has more.
        ("max_replication_slots", &slots),
        ("autovacuum", "off"),
        ("fsync", "off"),
        ("max_wal_size", "128MB"),
        ("min_wal_size", "32MB"),
    ];
    let more = more.iter().map(|(name, value)| (*name, value.as_str()));
    write_atomically(
        &main,
        DEFAULTS.iter().chain(FIXED).copied().chain(of_member).chain(more).map(line).collect::<String>(),
    )?;
    Ok(main)
}

const FIXED: &[(&str, &str)] = &[
    ("port", "5432"),
    ("unix_socket_permissions", "0700"),
    ("ssl", "on"),
    ("password_encryption", "scram-sha-256"),
    ("wal_log_hints", "on"),
    ("hot_standby", "on"),
    ("synchronous_commit", "on"),
    ("wal_sender_timeout", "10s"),
    ("wal_receiver_timeout", "10s"),
    ("superuser_reserved_connections", "6"),
    // Recovery shows commits that no standby has, so the agent must restart the server closed.
    ("restart_after_crash", "off"),
    ("lc_messages", "C"),
    // The agent reads this log. A user's or a database's name could hold a line break, and so begin a line of its own.
    ("log_line_prefix", "%m [%p] %b: %q%h "),
];

const DEFAULTS: &[(&str, &str)] = &[
    // A pod may see its node's huge pages without being allowed to use them.
    ("huge_pages", "off"),
    ("timezone", "UTC"),
    ("log_timezone", "UTC"),
    ("default_text_search_config", "pg_catalog.english"),
];
