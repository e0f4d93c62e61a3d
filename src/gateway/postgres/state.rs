//! Reads a session's state from its server, and brings it into force on another connection.

use std::sync::Arc;

use super::code::{self, Code};
use super::messages;
use super::server::{query, send_query};
use super::session::{Owed, Postgres, Server, State};
use crate::gateway::conversation::{Change, Link};
use crate::gateway::ending::{Ending, Obstacle, Result};
use crate::gateway::knowledge::Learnt;
use crate::gateway::lexer::{Dialect, Lexer, Token};
use crate::gateway::socket::Socket;

/// It runs whenever a connection passes to another session, whatever the last one is thought to have done. Unlike
/// DISCARD ALL it keeps the prepared statements, which sessions of one application have in common.
const RESET: &str = "RESET ALL;RESET ROLE;DISCARD SEQUENCES;DISCARD TEMP;CLOSE ALL;UNLISTEN *;\
                     SELECT pg_catalog.pg_advisory_unlock_all()";
/// A connection that has collected more from its sessions begins again with none.
const MOST_SHARED_STATEMENTS: usize = 1000;

impl Postgres {
    pub(super) fn possible_change(&self, learnt: &Learnt<Arc<Code>>) -> Change {
        let is_harmless = |code: Arc<Code>| !code.changes_state.is_reached_by(self.calls.as_ref());
        match self.last_ran {
            None => Change::None,
            Some(_) if self.reads_sequences => Change::AboutToBeRead,
            Some(_) if self.has_changed || self.obstacle.is_some() => Change::Possible,
            Some(_) if learnt.fresh().is_some_and(is_harmless) => Change::None,
            Some(_) => Change::Possible,
        }
    }

    pub(super) async fn read_state(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Server>,
        learnt: &Learnt<Arc<Code>>,
    ) -> Result<Option<Obstacle>> {
        let Some(last_ran) = self.last_ran else { return Ok(None) };
        let Some(code) = code::learn(learnt, last_ran, link, client).await? else {
            return Ok(Some(Obstacle::Undescribed));
        };
        let reached = [(&code.sets_unknown, Obstacle::UnknownSetting), (&code.keeps_other_state, Obstacle::Other)];
        let mut reached = reached.into_iter().filter(|(reach, _)| reach.is_reached_by(self.calls.as_ref()));
        self.obstacle = self.obstacle.or(reached.next().map(|(_, obstacle)| obstacle));
        if self.obstacle.is_some() {
            return Ok(self.obstacle);
        }
        // These names have only letters, digits and a few harmless signs.
        let names: Vec<_> = self.custom_settings.union(&code.custom_settings).map(String::as_str).collect();
        let sql = include_str!("state.sql").replace("$names::", &format!("'{{{}}}'::", names.join(",")));
        let rows = query(link, client, sql.as_bytes()).await?.map_err(|_| Obstacle::Undescribed);
        match rows.and_then(|rows| state_of(&rows, &link.server.user, self.dialect())) {
            Ok(state) => {
                self.state = Arc::new(state);
                (self.last_ran, self.has_changed) = (None, false);
                link.server.take_on(&self.state);
                Ok(None)
            }
            Err(obstacle) => {
                self.has_changed = true;
                Ok(Some(obstacle))
            }
        }
    }

    pub(super) async fn write_state(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Server>,
        is_used: bool,
    ) -> Result<()> {
        let (server, state) = (&mut link.server, Arc::clone(&self.state));
        server.was_shared |= is_used;
        let mut sql = if is_used { vec![RESET.to_owned()] } else { Vec::new() };
        let has_prepares = !server.state.prepares.is_empty() || !state.prepares.is_empty();
        if is_used && (has_prepares || server.statements.len() > MOST_SHARED_STATEMENTS) {
            sql.push("DEALLOCATE ALL".into());
            server.statements.clear();
        }
        let is_plain = !has_prepares && server.state.settings.is_empty() && state.settings.is_empty();
        server.take_on(&state);
        sql.extend(
            state
                .settings
                .iter()
                .map(|(name, value)| format!("SELECT pg_catalog.set_config({}, {}, false)", text(name), text(value))),
        );
        // The client's statement goes out right behind the reset only if nothing is known that it would clear. Otherwise
        // a failure would let that statement run under the wrong settings.
        if is_plain && is_used {
            send_query(link, sql.join(";").as_bytes());
            self.owed.push_back(Owed::Reset { has_begun: false });
        } else if !sql.is_empty() {
            query(link, client, sql.join(";").as_bytes()).await?.map_err(Ending::NotRestored)?;
        }
        for prepare in &state.prepares {
            query(link, client, prepare).await?.map_err(Ending::NotRestored)?;
        }
        self.report_parameters(client, &link.server);
        Ok(())
    }

    /// Another member may have another version, for one.
    fn report_parameters(&mut self, client: &mut Socket, server: &Server) {
        if self.told != server.parameters {
            for (name, value) in server.parameters.iter().filter(|(name, value)| self.told.get(*name) != Some(value)) {
                messages::write(&mut client.output, b'S', &[name, b"\0", value, b"\0"]);
            }
        }
        self.told = Arc::clone(&server.parameters);
    }
}

impl Server {
    /// A statement's constants are read under the settings in which it is prepared, so other settings can't share it.
    fn take_on(&mut self, state: &Arc<State>) {
        if self.state.settings != state.settings {
            self.statements.values_mut().for_each(|statement| *statement = None);
        }
        self.state = Arc::clone(state);
    }
}

/// Any bytes as SQL, whatever the session's encoding and its rules for strings are.
fn text(bytes: &[u8]) -> String {
    let hex = hex::encode(bytes);
    format!("pg_catalog.convert_from(pg_catalog.decode('{hex}', 'hex'), pg_catalog.getdatabaseencoding())")
}

fn state_of(rows: &[Vec<Vec<u8>>], user: &str, dialect: Dialect) -> Result<State, Obstacle> {
    let (mut state, mut identity) = (State::default(), Vec::new());
    for row in rows {
        let [kind, name, value] = &row[..] else { return Err(Obstacle::Undescribed) };
        let [name, value] = [name, value].map(|column| hex::decode(column).map_err(|_| Obstacle::Undescribed));
        let (name, value) = (name?, value?);
        match &kind[..] {
            b"setting" => state.settings.push((name, value)),
            b"identity" => {
                identity.extend((name != user.as_bytes()).then(|| (b"session_authorization".to_vec(), name)));
                identity.extend((value != b"none").then(|| (b"role".to_vec(), value)));
            }
            b"prepare" => state.prepares.push(own_statement(&value, &name, dialect).ok_or(Obstacle::Other)?.into()),
            b"listening" => return Err(Obstacle::Listening),
            b"cursor" => return Err(Obstacle::Cursor),
            b"lock" => return Err(Obstacle::Lock),
            _ => return Err(Obstacle::Temporary),
        }
    }
    // Another role may lack the right to set some of the others.
    state.settings.extend(identity);
    Ok(state)
}

/// The server keeps the whole query that a PREPARE came in, and its other statements must not run again.
fn own_statement<'a>(query: &'a [u8], name: &[u8], dialect: Dialect) -> Option<&'a [u8]> {
    let (mut tokens, mut found) = (Lexer::new(query, dialect), Vec::new());
    while !tokens.rest.is_empty() {
        let (start, mut words) = (tokens.rest, tokens.clone());
        tokens.find(|token| *token == Token::Sign(b';'));
        let is_prepare = words.next().is_some_and(|word| word.is("prepare"));
        if is_prepare && matches!(words.next(), Some(Token::Word(word)) if word.eq_ignore_ascii_case(name)) {
            found.push(&start[..start.len() - tokens.rest.len()]);
        }
    }
    if let [only] = found[..] { Some(only) } else { None }
}
