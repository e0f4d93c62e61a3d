//! Passes a client's messages on, and notes what they do and which answers they call for.

use std::sync::{Arc, OnceLock};

use super::mentions::{Mentions, Use, custom_setting};
use super::messages::{self, HEAD, MALFORMED, bound_values, string};
use super::session::{Check, Owed, Postgres, Server, Statement};
use crate::gateway::conversation::{Link, MOST_STATEMENT_BYTES, TOO_MANY_STATEMENTS};
use crate::gateway::ending::{Ending, Obstacle, Result};
use crate::gateway::socket::Socket;

/// SQL is read whole before it is sent. Longer SQL passes unread, and its session can't be moved afterwards.
const LONGEST_SQL: usize = 64 << 20;
/// So much is read of a Bind, a Describe or a Close.
const READ_OF_OTHERS: usize = 32 << 10;

/// The number by which the function is called without SQL.
const SET_CONFIG: u32 = 2078;

/// The statement that a Bind or a Describe names.
fn used_statement(message: &[u8]) -> Result<Option<&[u8]>> {
    match (message[0], &message[HEAD..]) {
        (b'B', mut body) => string(&mut body).and_then(|_portal| string(&mut body)).map(Some),
        (b'D', [b'S', name @ ..]) => string(&mut &name[..]).map(Some),
        _ => Ok(None),
    }
}

impl Postgres {
    pub(super) fn pass_requests(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Server>,
        may_begin: bool,
    ) -> Result<()> {
        loop {
            self.is_mid_request = !client.pass(&mut link.socket);
            let Some((tag, length)) = messages::head(client)?.filter(|_| !self.is_mid_request) else { return Ok(()) };
            let is_between = !self.is_unsynced && !self.owed.is_empty();
            if !may_begin && is_between && matches!(tag, b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'F') {
                return Ok(());
            }
            let read = match tag {
                b'Q' | b'P' if length <= LONGEST_SQL => length,
                b'Q' | b'P' | b'B' | b'D' | b'C' | b'F' => length.min(READ_OF_OTHERS),
                _ => HEAD,
            };
            if !client.has(read) {
                return Ok(());
            }
            if let Some(statement) = self.undescribed.take() {
                self.ask_for_columns(&statement, link)?;
            }
            if self.must_wait_for_columns(&client.input[..read], link)? {
                return Ok(());
            }
            self.take_request(&client.input[..read], read == length, link)?;
            client.passing = length;
        }
    }

    /// Provides the statement that a message uses.
    fn must_wait_for_columns(&mut self, message: &[u8], link: &mut Link<Server>) -> Result<bool> {
        if let (Check::None, false, Some(name)) = (self.check, self.is_skipping, used_statement(message)?) {
            let owed = self.owed.len();
            self.provide(name, link)?;
            if self.owed.len() > owed && self.statements.get(name).is_some_and(|wanted| wanted.columns.get().is_some())
            {
                messages::write(&mut link.socket.output, b'H', &[]);
                self.check = Check::Awaited;
            }
        }
        Ok(self.check == Check::Awaited)
    }

    fn take_request(&mut self, message: &[u8], is_whole: bool, link: &mut Link<Server>) -> Result<()> {
        let (tag, mut body) = (message[0], &message[HEAD..]);
        let is_outdated = std::mem::replace(&mut self.check, Check::None) == Check::Failed;
        match tag {
            b'X' => return Err(Ending::ClientLeft),
            b'd' | b'H' => {}
            b'c' | b'f' if self.is_copying => self.is_copying = false,
            b'c' | b'f' => self.owed.extend((!self.owed.is_empty()).then_some(Owed::CopyEnd)),
            b'S' if self.is_copying => {}
            b'S' => {
                (self.is_unsynced, self.is_skipping) = (false, false);
                self.owed.push_back(Owed::Synced { is_ours: false });
            }
            b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' if self.is_skipping => {}
            b'B' | b'D' if is_outdated => {
                self.close_on_server(used_statement(message)?.unwrap_or_default(), link);
                self.expect(Owed::Outdated);
            }
            b'Q' => self.take_query(body, is_whole, link)?,
            b'F' => {
                (self.has_changed, self.is_unsynced) = (true, false);
                self.obstacle =
                    self.obstacle.or(body.starts_with(&SET_CONFIG.to_be_bytes()).then_some(Obstacle::UnknownSetting));
                self.owed.push_back(Owed::Query);
            }
            b'P' => self.take_parse(message, is_whole, link)?,
            b'B' => self.take_bind(body, link)?,
            b'E' => self.expect(Owed::Executed),
            b'D' => self.expect(Owed::Description),
            b'C' => {
                let is_statement = body.split_off_first().ok_or(MALFORMED)? == &b'S';
                self.take_close(Some(string(&mut body)?).filter(|_| is_statement), link);
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    fn expect(&mut self, answer: Owed) {
        self.is_unsynced = true;
        self.owed.push_back(answer);
    }

    fn mentions(&self, sql: &[u8], is_whole: bool) -> Mentions {
        if is_whole {
            Mentions::of_statement(sql, self.dialect())
        } else {
            Mentions { changes_state: true, obstacle: Some(Obstacle::UnknownSetting), ..Mentions::default() }
        }
    }

    fn take_query(&mut self, sql: &[u8], is_whole: bool, link: &mut Link<Server>) -> Result<()> {
        let (mentions, owed) = (self.mentions(sql, is_whole), self.owed.len());
        self.run(&mentions, link)?;
        // If one of our messages failed, the server would ignore the query while it waited for a Sync.
        if self.owed.len() > owed {
            messages::write(&mut link.socket.output, b'S', &[]);
            self.owed.push_back(Owed::Synced { is_ours: true });
        }
        if !mentions.naming_parameters.is_empty() {
            self.obstacle = Some(Obstacle::UnknownSetting);
        }
        self.set_statement(b"", None);
        link.server.statements.remove(&b""[..]);
        self.is_unsynced = false;
        self.owed.push_back(Owed::Query);
        Ok(())
    }

    fn take_parse(&mut self, message: &[u8], is_whole: bool, link: &mut Link<Server>) -> Result<()> {
        let mut body = &message[HEAD..];
        let name = string(&mut body)?;
        let sql = string(&mut body).map_err(|_| Ending::Denied("a prepared statement may have 64 MiB"))?;
        // A name that is taken must be refused, and one that another session has used must not.
        if self.statements.contains_key(name) && !name.is_empty() {
            self.provide(name, link)?;
        } else if !name.is_empty() && (link.server.was_shared || link.server.statements.contains_key(name)) {
            self.close_on_server(name, link);
        }
        let mentions = self.mentions(sql, is_whole);
        let statement = Arc::new(Statement {
            parse: message.into(),
            mentions,
            parameters: OnceLock::new(),
            columns: OnceLock::new(),
        });
        let former = self.set_statement(name, Some(Arc::clone(&statement)));
        if self.statement_bytes > MOST_STATEMENT_BYTES {
            return Err(TOO_MANY_STATEMENTS);
        }
        link.server.statements.insert(name.into(), Some(Arc::clone(&statement)));
        self.expect(Owed::Parsed { name: name.into(), former, is_ours: false });
        self.undescribed = (!name.is_empty()).then_some(statement);
        Ok(())
    }

    fn take_bind(&mut self, mut body: &[u8], link: &mut Link<Server>) -> Result<()> {
        let (_portal, name) = (string(&mut body)?, string(&mut body)?);
        match self.statements.get(name).cloned() {
            Some(statement) => {
                self.run(&statement.mentions, link)?;
                for number in &statement.mentions.naming_parameters {
                    let value = bound_values(body).nth(usize::from(*number).saturating_sub(1));
                    match value.ok_or(Obstacle::UnknownSetting).and_then(custom_setting) {
                        Ok(name) => name.iter().for_each(|name| self.note_setting(name)),
                        Err(obstacle) => self.obstacle = Some(obstacle),
                    }
                }
            }
            // It was prepared in SQL.
            None => self.has_changed = true,
        }
        self.expect(Owed::Bound);
        Ok(())
    }

    /// `None` stands for a portal.
    fn take_close(&mut self, name: Option<&[u8]>, link: &mut Link<Server>) {
        let Some(name) = name else { return self.expect(Owed::PortalClosed) };
        let former = self.set_statement(name, None);
        self.has_changed |= former.is_none() && !self.state.prepares.is_empty();
        link.server.statements.remove(name);
        self.expect(Owed::Closed { name: name.into(), former, is_ours: false });
    }

    /// For SQL that is about to run. SQL can also use and drop the statements that were prepared through the protocol.
    fn run(&mut self, mentions: &Mentions, link: &mut Link<Server>) -> Result<()> {
        self.note(mentions);
        for usage in &mentions.statements {
            match usage {
                Use::Named(name) => {
                    self.provide(name, link)?;
                    if let Some(statement) = self.statements.get(name).cloned() {
                        self.note(&statement.mentions);
                        let is_unknown = !statement.mentions.naming_parameters.is_empty();
                        self.obstacle = self.obstacle.or(is_unknown.then_some(Obstacle::UnknownSetting));
                    }
                }
                Use::Dropped(name) => {
                    let was_prepared = self.set_statement(name, None).is_some();
                    self.has_changed |= !was_prepared;
                    if !was_prepared {
                        self.provide(name, link)?;
                    } else if link.server.statements.remove(name).flatten().is_none() {
                        // An empty statement, which can't fail, gives the server something to drop.
                        self.close_on_server(name, link);
                        messages::write(&mut link.socket.output, b'P', &[name, b"\0\0\0\0"]);
                        self.expect(Owed::Parsed { name: name.clone(), former: None, is_ours: true });
                    }
                }
                Use::AllDropped => {
                    self.has_changed = true;
                    let unnamed = self.set_statement(b"", None);
                    (self.statements, self.statement_bytes) = (Default::default(), 0);
                    self.set_statement(b"", unnamed);
                    // It may fail, and then leaves other sessions' statements in place.
                    let Server { statements, was_shared, .. } = &mut link.server;
                    statements.retain(|name, _| name.is_empty() || *was_shared);
                    statements.iter_mut().filter(|(name, _)| !name.is_empty()).for_each(|(_, held)| *held = None);
                }
            }
        }
        Ok(())
    }

    /// Has the server hold under that name what the session does.
    fn provide(&mut self, name: &[u8], link: &mut Link<Server>) -> Result<()> {
        let is_same = |held: &Arc<Statement>, wanted: &Arc<Statement>| {
            let is_alike = || {
                (&held.parse, &held.parameters, &held.columns) == (&wanted.parse, &wanted.parameters, &wanted.columns)
            };
            Arc::ptr_eq(held, wanted) || (!name.is_empty() && is_alike())
        };
        let wanted = match (link.server.statements.get(name), self.statements.get(name)) {
            (None, None) => return Ok(()),
            (Some(Some(held)), Some(wanted)) if is_same(held, wanted) => return Ok(()),
            (_, wanted) => wanted.cloned(),
        };
        self.close_on_server(name, link);
        let Some(wanted) = wanted else { return Ok(()) };
        let mut types = &wanted.parse[HEAD..];
        let (_, sql) = (string(&mut types)?, string(&mut types)?);
        let types = wanted.parameters.get().map_or(types, |known| known);
        messages::write(&mut link.socket.output, b'P', &[name, b"\0", sql, b"\0", types]);
        link.server.statements.insert(name.into(), Some(Arc::clone(&wanted)));
        self.expect(Owed::Parsed { name: name.into(), former: None, is_ours: true });
        if name.is_empty() { Ok(()) } else { self.ask_for_columns(&wanted, link) }
    }

    fn close_on_server(&mut self, name: &[u8], link: &mut Link<Server>) {
        messages::write(&mut link.socket.output, b'C', &[b"S", name, b"\0"]);
        link.server.statements.remove(name);
        self.expect(Owed::Closed { name: name.into(), former: None, is_ours: true });
    }

    fn ask_for_columns(&mut self, statement: &Arc<Statement>, link: &mut Link<Server>) -> Result<()> {
        if !self.is_skipping {
            messages::write(&mut link.socket.output, b'D', &[b"S", string(&mut &statement.parse[HEAD..])?, b"\0"]);
            self.expect(Owed::Columns(Arc::clone(statement)));
        }
        Ok(())
    }
}
