//! Takes `spec.parameters` as typed, and gives them as text under their canonical names, or says which can't be used.
//!
//! Only the server knows its names and values, so an agent has it check the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Engine, Problem};
use crate::protocol::Parameters;
use crate::util::truncate;

const LONGEST_NAME: usize = 100;
const LONGEST_VALUE: usize = 2000;

/// MySQL's data is made for one value of this, and opens with no other. The canonical form leaves out its default, 0.
pub const LOWER_CASE_NAMES: &str = "lower_case_table_names";

/// What the promise of durability, the agent or the layout of a member rests on. `*` stands for any text.
const POSTGRESQL_RESERVED: &str = "\
    allow_system_table_mods archive_* config_file data_directory data_sync_retry database_operator.* \
    default_transaction_read_only external_pid_file fsync full_page_writes hba_file hot_standby ident_file \
    idle_replication_slot_timeout ignore_* include* lc_messages listen_addresses log_destination log_line_prefix \
    logging_collector max_replication_slots max_wal_senders password_encryption port post_auth_delay pre_auth_delay \
    primary_* promote_trigger_file recovery_end_command recovery_min_apply_delay recovery_target* restart_after_crash \
    restore_command ssl ssl_c* ssl_d* ssl_e* ssl_g* ssl_key_file ssl_max* ssl_p* ssl_t* superuser_reserved_connections \
    synchronous_commit synchronous_standby_names track_activities transaction_read_only unix_socket_* wal_level \
    wal_log_hints wal_receiver_* wal_retrieve_retry_interval wal_sender_timeout zero_damaged_pages";

const MYSQL_RESERVED: &str = "\
    admin_* authentication_policy auto_generate_certs basedir bind_address binlog_checksum binlog_do_db \
    binlog_encryption binlog_error_action binlog_format binlog_ignore_db binlog_transaction_compression* chroot \
    clone clone_ssl_* daemonize datadir default_password_lifetime default_storage_engine default_table_encryption \
    disable* early_plugin_load enable_* enforce_gtid_consistency federated general_log_file gtid_* help init_connect \
    init_file init_replica init_slave initialize* innodb innodb_buffer_pool_filename innodb_data_* \
    innodb_directories innodb_doublewrite innodb_doublewrite_dir innodb_fast_shutdown innodb_flush_log_at_trx_commit \
    innodb_force_recovery innodb_log_group_home_dir innodb_page_size innodb_read_only innodb_undo_directory log_bin \
    log_bin_index log_error log_error_services log_error_suppression_list log_raw log_replica_updates \
    log_slave_updates loose_* master_* maximum_* mysqlx* ndb* no_* offline_mode \
    partial_revokes password_* performance_schema performance_schema_max_thread_* persist* pid_file plugin_* port \
    read_only relay_log relay_log_index relay_log_purge relay_log_recovery replica_exec_mode replica_net_timeout \
    replica_preserve_commit_order replica_skip_errors replicate_* require_secure_transport rpl_* secure_file_priv \
    server_id* skip_* slave_* slow_query_log_file socket ssl* super_read_only sync_binlog sync_relay_log tls_* \
    transaction_read_only upgrade user validate_config verbose version";

/// A string, a number or a boolean. A schema can't say so, and the API server would refuse all but one of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterValue(pub Value);

impl JsonSchema for ParameterValue {
    fn schema_name() -> Cow<'static, str> {
        "ParameterValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

pub fn refuse_parameter(name: &str, problem: impl std::fmt::Display) -> Problem {
    Problem::invalid(&format!("parameters.{}", truncate(name, LONGEST_NAME)), problem)
}

pub(super) fn canonical(engine: Engine, typed: &BTreeMap<String, ParameterValue>) -> Result<Parameters, Problem> {
    let mut parameters = Parameters::new();
    for (spelling, ParameterValue(value)) in typed {
        let name = canonical_name(engine, spelling);
        let text = check_name(engine, &name).and_then(|()| text_of(&name, value));
        let text = text.map_err(|problem| refuse_parameter(spelling, problem))?;
        if parameters.insert(name, text).is_some() {
            return Err(refuse_parameter(spelling, "is there twice, in different spellings; remove one"));
        }
    }
    parameters.retain(|name, value| !(engine == Engine::Mysql && name == LOWER_CASE_NAMES && value == "0"));
    Ok(parameters)
}

/// Those that the data is made with. They are judged apart, so that a mistake in another can't leave them out for good.
pub(super) fn for_creation(engine: Engine, typed: &BTreeMap<String, ParameterValue>) -> Option<Parameters> {
    let mut typed = typed.clone();
    typed.retain(|spelling, _| engine == Engine::Mysql && canonical_name(engine, spelling) == LOWER_CASE_NAMES);
    canonical(engine, &typed).ok()
}

fn canonical_name(engine: Engine, spelling: &str) -> String {
    match spelling.trim().to_ascii_lowercase().replace('-', "_") {
        // That is the running server's name for it, and an option file takes only the other.
        name if engine == Engine::Mysql && name == "time_zone" => "default_time_zone".into(),
        name => name,
    }
}

pub fn is_reserved_parameter(engine: Engine, name: &str) -> bool {
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
    let reserved = match engine {
        Engine::Postgresql => POSTGRESQL_RESERVED,
        Engine::Mysql => MYSQL_RESERVED,
    };
    reserved.split(' ').any(matches)
}

fn check_name(engine: Engine, name: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if name.len() > LONGEST_NAME || !name.split('.').all(is_word) {
        Err("is not a parameter's name; use letters, digits, _ and dots".into())
    } else if is_reserved_parameter(engine, name) {
        Err("is reserved, since the operator depends on it; remove it".into())
    } else {
        Ok(())
    }
}

fn text_of(name: &str, value: &Value) -> Result<String, String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        // YAML makes booleans of on and off, and both engines take those words where they don't take true.
        Value::Bool(on) => if *on { "on" } else { "off" }.into(),
        _ => return Err("must be a string, a number or a boolean; join a list with commas".into()),
    };
    // A space at the end of a prefix is meant, and the line end of a YAML block is not.
    let text = text.trim_end_matches(['\r', '\n']);
    if text.len() > LONGEST_VALUE || text.contains(char::is_control) {
        return Err(format!("must be one line of at most {LONGEST_VALUE} bytes"));
    }
    let is_below = |least| size_in_bytes(text, 1).is_some_and(|number| number < least);
    let is_none_of = |words: &[&str]| !words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    match name {
        "max_connections" if is_below(20) => Err("must be at least 20, since replicas and the operator connect too"),
        "max_allowed_packet" if is_below(2 << 20) => Err("must be at least 2M, which a clone needs"),
        "innodb_flush_method" if is_none_of(&["fsync", "O_DSYNC", "O_DIRECT", "O_DIRECT_NO_FSYNC"]) => {
            Err("must be fsync, O_DSYNC, O_DIRECT or O_DIRECT_NO_FSYNC, since the others can lose commits")
        }
        LOWER_CASE_NAMES if is_none_of(&["0", "1"]) => Err("must be 0 or 1"),
        LOWER_CASE_NAMES => Ok(text.trim().into()),
        "log_error_verbosity" if is_below(2) => Err("must be at least 2, since the agent reads the warnings"),
        "log_min_messages" if !is_none_of(&["fatal", "panic"]) => {
            Err("must be log or lower, since the agent reads the log")
        }
        _ => Ok(text.into()),
    }
    .map_err(String::from)
}

/// The bytes in a size as both engines write it, such as 512MB or 2G. A bare number counts `unit`s.
pub fn size_in_bytes(text: &str, unit: u64) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = |unit: &str| ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let unit = match suffix.trim() {
        "" => unit,
        suffix => 1 << (10 * power(suffix.strip_suffix('b').unwrap_or(suffix))?),
    };
    number.parse::<u64>().ok()?.checked_mul(unit)
}
