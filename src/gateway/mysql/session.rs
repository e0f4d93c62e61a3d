//! What the gateway keeps of a MySQL session, and of a connection to a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};

use super::mentions::Mentions;
use crate::gateway::ending::Obstacle;
use crate::gateway::lexer::Dialect;

/// What a server is told at the login, beside the user.
#[derive(Clone, Copy)]
pub struct Profile<'a> {
    pub flags: Flags,
    pub collation: u8,
    pub database: &'a [u8],
}

impl<'a> Profile<'a> {
    pub const ALWAYS: Flags = Flags::CLIENT_LONG_PASSWORD
        .union(Flags::CLIENT_PROTOCOL_41)
        .union(Flags::CLIENT_SSL)
        .union(Flags::CLIENT_TRANSACTIONS)
        .union(Flags::CLIENT_SECURE_CONNECTION)
        .union(Flags::CLIENT_PLUGIN_AUTH)
        .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

    pub fn to_bytes(self) -> Arc<[u8]> {
        [&self.flags.bits().to_le_bytes()[..], &[self.collation], self.database].concat().into()
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (flags, [collation, database @ ..]) = bytes.split_first_chunk()? else { return None };
        Some(Self { flags: Flags::from_bits_retain(u32::from_le_bytes(*flags)), collation: *collation, database })
    }
}

/// A statement that a client has prepared. It is prepared again wherever it is next used.
pub struct Statement {
    pub sql: Box<[u8]>,
    pub mentions: Mentions,
    pub parameters: u16,
    /// A client sends its parameters' types only when they change.
    pub types: Box<[u8]>,
    /// It was prepared in another schema than the session has now.
    pub is_stranded: bool,
}

/// A statement as one connection has it.
pub struct Held {
    pub id: u32,
    pub has_types: bool,
}

/// What an inspection finds, and a restore brings back.
#[derive(Default)]
pub struct State {
    /// Empty if there is none.
    pub schema: Vec<u8>,
    /// Each is a part of a SET statement, in ASCII.
    pub assignments: Vec<String>,
    pub insert_id: u64,
}

pub struct Server {
    pub id: u32,
    pub welcome: StatusFlags,
    /// By the ids that the attached session's client knows.
    pub statements: BTreeMap<u32, Held>,
    pub schema: Vec<u8>,
    pub allows_several_statements: bool,
}

impl Server {
    pub fn new(id: u32, welcome: StatusFlags, profile: &Profile) -> Self {
        let allows_several_statements = profile.flags.contains(Flags::CLIENT_MULTI_STATEMENTS);
        Self { id, welcome, statements: BTreeMap::new(), schema: profile.database.into(), allows_several_statements }
    }
}

/// The next packet that the server owes.
#[derive(Clone, Copy, PartialEq)]
pub enum Owed {
    Nothing,
    Result,
    /// So many definitions, and then an EOF.
    Columns(u64),
    Rows,
    /// The client sends a file first.
    Upload,
    Prepared,
    /// So many packets that need no reading.
    Packets(u64),
}

pub struct MySql {
    pub(super) user: String,
    pub(super) has_login_schema: bool,
    pub(super) state: State,
    pub(super) statements: BTreeMap<u32, Statement>,
    pub(super) last_statement: u32,
    pub(super) statement_bytes: usize,
    pub(super) allows_several_statements: bool,
    pub(super) was_attached: bool,

    /// That of the packet which the client waits for, as long as the server hasn't got its command.
    pub(super) sequence: Option<u8>,
    pub(super) owed: Owed,
    pub(super) status: StatusFlags,
    /// The statement that is being prepared, and the one that is being run.
    pub(super) preparing: Option<Statement>,
    pub(super) running: Option<u32>,
    /// The statements that have a cursor open, or have been sent a part of a value.
    pub(super) unfinished: Vec<u32>,
    /// The packet before was full, so the next belongs to it.
    pub(super) request_goes_on: bool,
    pub(super) answer_goes_on: bool,
    pub(super) is_mid_request: bool,
    pub(super) is_mid_answer: bool,
    /// The last statement means something only together with the next.
    pub(super) awaits_next: bool,
    /// Without autocommit, a savepoint can come before the server says that there is a transaction.
    pub(super) has_savepoint: bool,

    /// Each holds since the last inspection.
    pub(super) has_run: bool,
    pub(super) has_changed: bool,
    pub(super) has_inserted: bool,
    pub(super) has_changed_code: bool,
    /// An error doesn't say whether a transaction is open.
    pub(super) has_failed: bool,
    pub(super) has_warnings: bool,
    /// A statement of ours has run since the client's last.
    pub(super) has_lost_counts: bool,
    pub(super) reads_counts: bool,
    /// One that no inspection would find.
    pub(super) obstacle: Option<Obstacle>,
}

impl MySql {
    pub fn new(profile: &Profile, user: String, sequence: u8) -> Self {
        let by_login = ["character_set_client", "character_set_results", "collation_connection"];
        let assignments = by_login.map(|name| format!("@@session.{name} = {}", profile.collation)).into();
        Self {
            user,
            has_login_schema: !profile.database.is_empty(),
            state: State { schema: profile.database.into(), assignments, insert_id: 0 },
            statements: BTreeMap::new(),
            last_statement: 0,
            statement_bytes: 0,
            allows_several_statements: profile.flags.contains(Flags::CLIENT_MULTI_STATEMENTS),
            was_attached: false,
            sequence: Some(sequence),
            owed: Owed::Nothing,
            status: StatusFlags::empty(),
            preparing: None,
            running: None,
            unfinished: Vec::new(),
            request_goes_on: false,
            answer_goes_on: false,
            is_mid_request: false,
            is_mid_answer: false,
            awaits_next: false,
            has_savepoint: false,
            has_run: false,
            has_changed: false,
            has_inserted: false,
            has_changed_code: false,
            has_failed: false,
            has_warnings: false,
            has_lost_counts: false,
            reads_counts: false,
            obstacle: None,
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        Dialect::MySql { has_backslash_escapes: !self.status.contains(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES) }
    }

    /// Whether the server is done with the last command, and the client with sending it.
    pub(super) fn is_between_commands(&self) -> bool {
        self.owed == Owed::Nothing && !(self.is_mid_request || self.request_goes_on || self.is_mid_answer)
    }

    pub(super) fn forget_statement(&mut self, id: u32) {
        self.statement_bytes -= self.statements.remove(&id).map_or(0, |statement| statement.size());
        self.unfinished.retain(|unfinished| *unfinished != id);
    }
}

impl Statement {
    pub fn size(&self) -> usize {
        self.sql.len() + 256
    }
}
