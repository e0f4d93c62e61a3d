//! Gives mysqld's option files. They live outside the data directory.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::api::LOWER_CASE_NAMES;
use crate::engine::{Paths, Tuning};
use crate::protocol::{MemberId, Parameters};
use crate::tls::{CERTIFICATE_FILE, CHAIN_CA_FILE, KEY_FILE, SERVER_CA_FILE, SERVER_CERTIFICATE_FILE, SERVER_KEY_FILE};

/// A clone needs the donor's plugins on the recipient too.
const PLUGINS: &str = "plugin_load_add = mysql_clone.so;semisync_source.so;semisync_replica.so\nmysqlx = OFF\n";

/// A clone, and so a backup, would hold their tables empty. The server can't spare temporary tables this ban, so by
/// default it makes an InnoDB table in their place. A replayed log may therefore name them.
const ENGINES: &str = "disabled_storage_engines = MyISAM,MRG_MYISAM,MEMORY,CSV,ARCHIVE,BLACKHOLE,FEDERATED\n";

/// As every member boots: closed and read-only, and set up to lose no acknowledged commit.
const MEMBER: &str = "\
port = 3306
offline_mode = ON
read_only = ON
super_read_only = ON
skip_replica_start = ON
persisted_globals_load = OFF
gtid_mode = ON
enforce_gtid_consistency = ON
log_bin = binlog
relay_log = relay
sync_binlog = 1
sync_relay_log = 1
innodb_flush_log_at_trx_commit = 1
relay_log_recovery = OFF
replica_preserve_commit_order = ON
rpl_semi_sync_replica_enabled = ON
rpl_semi_sync_source_timeout = 4294967295
rpl_semi_sync_source_wait_no_replica = ON
rpl_semi_sync_source_wait_point = AFTER_SYNC
# Makes root@localhost mean the socket alone.
skip_name_resolve = ON
partial_revokes = ON
performance_schema = ON
auto_generate_certs = OFF
";

const RECOVERY: &str = "\
collation_server = utf8mb4_0900_ai_ci
skip_networking = ON
skip_log_bin
skip_replica_start = ON
persisted_globals_load = OFF
event_scheduler = OFF
gtid_mode = ON
enforce_gtid_consistency = ON
relay_log = relay
relay_log_recovery = OFF
relay_log_purge = OFF
innodb_flush_log_at_trx_commit = 0
# Several deadlock over a table without a key, and have no syncs to share here.
replica_parallel_workers = 1
partial_revokes = ON
auto_generate_certs = OFF
loose_innodb_redo_log_capacity = 64M
";

fn option(name: &str, value: &str) -> String {
    format!("{name} = \"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""))
}

fn path(name: &str, path: &Path) -> String {
    option(name, &path.to_string_lossy())
}

fn options(parameters: &Parameters) -> String {
    parameters.iter().map(|(name, value)| option(name, value)).collect()
}

pub fn pid_file(paths: &Paths) -> PathBuf {
    paths.run_dir.join("mysqld.pid")
}

fn common(paths: &Paths, data: &Path, socket: &Path) -> String {
    let files = [path("datadir", data), path("socket", socket), path("pid_file", &pid_file(paths))];
    // Builds of the server differ in their default character set.
    format!("[mysqld]\n{}character_set_server = utf8mb4\nsecure_file_priv = NULL\n", files.concat())
}

/// For `--validate-config`, which opens no file.
pub fn check(paths: &Paths, parameters: &Parameters) -> String {
    format!("{}{PLUGINS}{}", common(paths, &paths.run_dir, &paths.run_dir.join("check.sock")), options(parameters))
}

/// Those of `parameters` that `--initialize` must know.
pub fn for_creation(parameters: &Parameters) -> Parameters {
    parameters.clone().into_iter().filter(|(name, _)| name == LOWER_CASE_NAMES).collect()
}

/// For `--initialize`. A small redo log is quicker to make, and the server resizes it later.
pub fn initial(paths: &Paths, data: &Path, socket: &Path, parameters: &Parameters) -> String {
    format!(
        "{}{}collation_server = utf8mb4_0900_ai_ci\nloose_innodb_redo_log_capacity = 16M\nauto_generate_certs = OFF\n",
        common(paths, data, socket),
        options(&for_creation(parameters))
    )
}

/// It runs under the member's memory limit, and needs every plugin that a parameter may turn on in the donor.
const RECIPIENT: &str = "\
performance_schema_digests_size = 0
performance_schema_error_size = 0
innodb_buffer_pool_size = 32M
innodb_log_buffer_size = 8M
loose_mysql_native_password = ON
";

/// For the throw-away server that receives a clone.
pub fn recipient(paths: &Paths, data: &Path, socket: &Path) -> String {
    let files = [("clone_ssl_ca", SERVER_CA_FILE), ("clone_ssl_cert", CERTIFICATE_FILE), ("clone_ssl_key", KEY_FILE)];
    let tls = files.map(|(name, file)| path(name, &paths.private_tls().join(file))).concat();
    format!(
        "{}{PLUGINS}{tls}skip_networking = ON\nskip_log_bin\n{RECIPIENT}",
        initial(paths, data, socket, &Parameters::new())
    )
}

/// The beginnings of the parameters that a recovery does without. They size a member's memory, which a backup's pod
/// may lack; or they are about clients and query logs; or the log gives their value with each statement.
const NOT_FOR_RECOVERY: &str = "\
    character_set_server collation_server general_log innodb_buffer_pool_ innodb_dedicated_server innodb_log_ \
    innodb_redo_log_ key_buffer_size large_pages max_connections performance_schema_ slow_query_log wait_timeout";

/// For a server on an unpacked backup. It runs the log's statements again, and what they make depends on parameters:
/// the words in a full-text index, for one.
pub fn recovery(paths: &Paths, data: &Path, socket: &Path, parameters: &Parameters) -> String {
    let mut kept = parameters.clone();
    kept.retain(|name, _| !NOT_FOR_RECOVERY.split(' ').any(|start| name.starts_with(start)));
    // An applier skips the events that carry its own id. No member has the highest.
    format!("{}{PLUGINS}{ENGINES}{}{RECOVERY}server_id = {}\n", common(paths, data, socket), options(&kept), u32::MAX)
}

pub fn member(
    paths: &Paths,
    socket: &Path,
    id: MemberId,
    listen: Option<IpAddr>,
    tuning: &Tuning,
    parameters: &Parameters,
) -> String {
    let files = [("ssl_ca", CHAIN_CA_FILE), ("ssl_cert", SERVER_CERTIFICATE_FILE), ("ssl_key", SERVER_KEY_FILE)];
    let tls = files.map(|(name, file)| path(name, &paths.private_tls().join(file))).concat();
    let logs = super::query_logs::files(paths).map(|(name, file)| path(name, &file)).concat();
    // Only a restart changes the relay logs' limit, and a volume's growth is not worth one.
    format!(
        "{}{PLUGINS}{ENGINES}{MEMBER}{tls}{logs}bind_address = {}\nserver_id = {}\nrelay_log_space_limit = {}M\n{}",
        common(paths, &paths.data(), socket),
        listen.map_or("*".into(), |address| address.to_string()),
        id.0 % u64::from(u32::MAX - 1) + 1,
        tuning.share(8, 32, 1 << 20),
        options(parameters),
    )
}
