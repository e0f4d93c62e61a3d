//! What the gateway keeps of a PostgreSQL session, and of a connection to a server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::mentions::Mentions;
use crate::gateway::ending::Obstacle;
use crate::gateway::lexer::Dialect;

pub type Name = Box<[u8]>;
/// The settings that a server reports by itself.
pub type Parameters = Arc<BTreeMap<Name, Box<[u8]>>>;

/// A statement that a client has prepared through the protocol. It is prepared again wherever it is next used.
pub struct Statement {
    /// The whole message.
    pub parse: Box<[u8]>,
    pub mentions: Mentions,
    /// The types of its parameters and of its columns when it was first prepared. The client goes on using them.
    pub parameters: OnceLock<Box<[u8]>>,
    pub columns: OnceLock<Box<[u32]>>,
}

/// What an inspection finds, and a restore brings back.
#[derive(Default, PartialEq)]
pub struct State {
    /// In the order in which to set them.
    pub settings: Vec<(Vec<u8>, Vec<u8>)>,
    /// The statements that were prepared in SQL.
    pub prepares: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Server {
    pub user: String,
    pub cancel_key: (i32, i32),
    /// The `parameters` as they were at the login.
    pub welcome: Parameters,
    pub parameters: Parameters,
    /// `None` where there may be a statement of that name, and it is not known which.
    pub statements: BTreeMap<Name, Option<Arc<Statement>>>,
    /// That of the last session which was attached.
    pub state: Arc<State>,
    pub was_shared: bool,
}

/// An answer that the server owes. `is_ours` marks those to messages that the gateway has added.
pub enum Owed {
    /// `former` is what the session had under that name.
    Parsed {
        name: Name,
        former: Option<Arc<Statement>>,
        is_ours: bool,
    },
    Closed {
        name: Name,
        former: Option<Arc<Statement>>,
        is_ours: bool,
    },
    PortalClosed,
    Columns(Arc<Statement>),
    Description,
    Bound,
    /// An error, since the statement was closed for having other columns.
    Outdated,
    Executed,
    Synced {
        is_ours: bool,
    },
    /// A simple query, or a call of a function.
    Query,
    /// No answer, but the place in the queue where the client ended its COPY.
    CopyEnd,
    Reset {
        has_begun: bool,
    },
}

/// A statement that is prepared again may have other columns by now, so the client's use of it waits for the answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    None,
    Awaited,
    Failed,
}

pub struct Postgres {
    /// The process id and the secret that the client was told.
    pub(super) cancel_key: (u32, u32),
    pub(super) told: Parameters,
    pub(super) statements: BTreeMap<Name, Arc<Statement>>,
    pub(super) statement_bytes: usize,
    pub(super) state: Arc<State>,

    pub(super) owed: VecDeque<Owed>,
    /// Its Parse has just been passed on, and the gateway has yet to ask for its columns.
    pub(super) undescribed: Option<Arc<Statement>>,
    pub(super) check: Check,
    pub(super) in_transaction: bool,
    /// Messages of the extended protocol were sent, and no Sync after them.
    pub(super) is_unsynced: bool,
    /// After an error the server ignores all up to the next Sync.
    pub(super) is_skipping: bool,
    /// During a COPY from the client, it ignores every Sync.
    pub(super) is_copying: bool,
    pub(super) is_mid_request: bool,
    pub(super) is_mid_answer: bool,

    /// When the last transaction ended. `None` if there has been none since the last inspection.
    pub(super) last_ran: Option<Instant>,
    /// Its SQL has shown that its state may have changed since then.
    pub(super) has_changed: bool,
    pub(super) has_changed_code: bool,
    /// No catalog lists settings such as `app.tenant`, so a server must be asked for each by its name.
    pub(super) custom_settings: BTreeSet<String>,
    /// Hashes of the names of the functions that it has called. `None` once there are too many.
    pub(super) calls: Option<BTreeSet<u64>>,
    /// One that no inspection would find.
    pub(super) obstacle: Option<Obstacle>,
    pub(super) reads_sequences: bool,
}

const MOST_NAMES: usize = 4096;

impl Postgres {
    pub fn new(id: u32, secret: u32) -> Self {
        Self {
            cancel_key: (id, secret),
            told: Parameters::default(),
            statements: BTreeMap::new(),
            statement_bytes: 0,
            state: Arc::default(),
            owed: VecDeque::new(),
            undescribed: None,
            check: Check::None,
            in_transaction: false,
            is_unsynced: false,
            is_skipping: false,
            is_copying: false,
            is_mid_request: false,
            is_mid_answer: false,
            last_ran: None,
            has_changed: false,
            has_changed_code: false,
            custom_settings: BTreeSet::new(),
            calls: Some(BTreeSet::new()),
            obstacle: None,
            reads_sequences: false,
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        let conforms = self.told.get(&b"standard_conforming_strings"[..]);
        Dialect::Postgres { has_backslash_escapes: conforms.is_some_and(|value| **value == *b"off") }
    }

    /// Gives what it had under that name.
    pub(super) fn set_statement(&mut self, name: &[u8], new: Option<Arc<Statement>>) -> Option<Arc<Statement>> {
        let size = |statement: &Option<Arc<Statement>>| statement.as_ref().map_or(0, |held| held.parse.len() + 256);
        self.statement_bytes += size(&new);
        let former = match new {
            Some(new) => self.statements.insert(name.into(), new),
            None => self.statements.remove(name),
        };
        self.statement_bytes -= size(&former);
        former
    }

    /// For SQL that is about to run.
    pub(super) fn note(&mut self, mentions: &Mentions) {
        self.has_changed |= mentions.changes_state;
        self.has_changed_code |= mentions.changes_code;
        self.reads_sequences |= mentions.reads_sequences;
        self.obstacle = self.obstacle.or(mentions.obstacle);
        mentions.settings.iter().for_each(|name| self.note_setting(name));
        self.calls.iter_mut().for_each(|calls| calls.extend(&mentions.calls));
        self.calls.take_if(|calls| calls.len() > MOST_NAMES);
    }

    pub(super) fn note_setting(&mut self, name: &str) {
        if self.custom_settings.contains(name) {
            return;
        }
        if self.custom_settings.len() < MOST_NAMES {
            self.custom_settings.insert(name.into());
        } else {
            self.obstacle = Some(Obstacle::UnknownSetting);
        }
    }
}
