//! Passes a client's commands on one at a time, and gives its prepared statements the ids that the server knows.

use bytes::{Buf, BufMut};

use super::mentions::{self, Mentions};
use super::packets::{
    self, CLOSE, EXECUTE, FETCH, FIELD_LIST, FULL, HEAD, INIT_DB, LONG_DATA, MALFORMED, PING, PREPARE, PROCESS_KILL,
    QUERY, QUIT, RESET_CONNECTION, RESET_STATEMENT, SET_OPTION, STATISTICS,
};
use super::server::next;
use super::session::{Held, MySql, Owed, Server, Statement};
use crate::gateway::conversation::{Link, MOST_STATEMENT_BYTES, Request, TOO_MANY_STATEMENTS};
use crate::gateway::ending::{Ending, Result};
use crate::gateway::registry::{Cancel, Proof, SESSION_IDS};
use crate::gateway::socket::Socket;

/// In an execute, the command, the statement's id, flags and a count come before the bits for the NULLs.
const BEFORE_NULLS: usize = 10;
const LOST_COUNTS: &str = "the gateway moved this session after its last statement, so ROW_COUNT() and FOUND_ROWS() \
                           are unknown; ask within the transaction";

/// The payload of the next command's first packet, once that has arrived.
fn command(client: &mut Socket) -> Option<&[u8]> {
    let (length, _) = packets::head(client)?;
    client.has(HEAD + length).then(|| &client.input[HEAD..HEAD + length])
}

fn skip_command(client: &mut Socket) -> Result<()> {
    let (length, _) = packets::head(client).filter(|(length, _)| *length < FULL).ok_or(MALFORMED)?;
    client.input.advance(HEAD + length);
    Ok(())
}

fn statement_id(payload: &[u8]) -> Option<u32> {
    let [EXECUTE | LONG_DATA | CLOSE | RESET_STATEMENT | FETCH, id @ ..] = payload else { return None };
    id.first_chunk().map(|id| u32::from_le_bytes(*id))
}

impl MySql {
    /// Deals with the commands that need no server.
    pub(super) fn sort_out(&mut self, client: &mut Socket, is_attached: bool) -> Result<Request> {
        while let Some(payload) = command(client) {
            self.sequence = Some(1);
            let kill = match payload {
                [QUIT, ..] => return Err(Ending::ClientLeft),
                [CLOSE, ..] if !is_attached => {
                    self.forget_statement(statement_id(payload).ok_or(MALFORMED)?);
                    self.sequence = None;
                    skip_command(client)?;
                    continue;
                }
                [PROCESS_KILL, id @ ..] => id.first_chunk().map(|id| (u32::from_le_bytes(*id), true)),
                [QUERY, sql @ ..] => mentions::kill(sql, self.dialect()),
                _ => None,
            };
            let Some((session, ends_session)) = kill.filter(|(id, _)| SESSION_IDS.contains(id)) else {
                return Ok(Request::ForServer);
            };
            skip_command(client)?;
            return Ok(Request::Kill(Cancel { session, proof: Proof::User(self.user.clone()), ends_session }));
        }
        Ok(Request::None)
    }

    pub(super) fn pass_requests(&mut self, client: &mut Socket, link: &mut Link<Server>) -> Result<Request> {
        loop {
            self.is_mid_request = !client.pass(&mut link.socket);
            let Some((length, _)) = packets::head(client).filter(|_| !self.is_mid_request) else {
                return Ok(Request::None);
            };
            if self.request_goes_on || self.owed == Owed::Upload {
                // An empty packet ends a file.
                if length == 0 && !self.request_goes_on {
                    self.owed = Owed::Result;
                }
                (client.passing, self.request_goes_on) = (HEAD + length, length == FULL);
                continue;
            }
            if !self.is_between_commands() {
                return Ok(Request::None);
            }
            return match self.sort_out(client, true)? {
                Request::ForServer => self.take_command(client, link),
                other => Ok(other),
            };
        }
    }

    fn take_command(&mut self, client: &mut Socket, link: &mut Link<Server>) -> Result<Request> {
        let payload = command(client).ok_or(MALFORMED)?;
        let (length, id) = (payload.len(), statement_id(payload));
        let mentions = self.mentions(payload);
        if self.next_to_prepare(payload, mentions, &link.server).is_some() {
            return Ok(Request::Preparation);
        }
        self.reads_counts |= mentions.is_some_and(|mentions| mentions.reads_counts);
        if self.has_lost_counts && mentions.is_some_and(|mentions| mentions.reads_counts) {
            packets::write_error(&mut client.output, 1, (1105, "HY000"), LOST_COUNTS);
            self.sequence = None;
            return skip_command(client).map(|()| Request::None);
        }
        self.owed = self.note_command(payload, &mut link.server)?;
        mentions.into_iter().for_each(|mentions| self.note(mentions));
        (self.sequence, self.request_goes_on, self.running) = (None, length == FULL, id);
        match id {
            Some(id) => self.send_for_statement(id, client, link)?,
            None => client.passing = HEAD + length,
        }
        self.is_mid_request = !client.pass(&mut link.socket);
        Ok(Request::None)
    }

    /// Of the SQL that a command runs.
    fn mentions(&self, payload: &[u8]) -> Option<Mentions> {
        let changing = Mentions { changes_state: true, ..Mentions::default() };
        match payload {
            [QUERY, ..] if payload.len() == FULL => Some(changing),
            [QUERY, sql @ ..] => Some(Mentions::of(sql, self.dialect())),
            [EXECUTE, ..] => Some(self.statements.get(&statement_id(payload)?)?.mentions),
            [INIT_DB, schema @ ..] => {
                Some(Mentions { changes_schema: self.has_changed || schema != self.state.schema, ..changing })
            }
            [RESET_CONNECTION, ..] => Some(changing),
            _ => None,
        }
    }

    fn note(&mut self, mentions: Mentions) {
        (self.has_run, self.has_lost_counts) = (true, false);
        self.has_changed |= mentions.changes_state;
        self.has_changed_code |= mentions.changes_code;
        self.awaits_next = mentions.awaits_next || (self.awaits_next && mentions.only_sets);
        self.has_savepoint = mentions.leaves_savepoint.unwrap_or(self.has_savepoint);
        self.obstacle = self.obstacle.or(mentions.obstacle);
        if mentions.changes_schema {
            self.statements.values_mut().for_each(|statement| statement.is_stranded = true);
        }
    }

    fn note_command(&mut self, payload: &[u8], server: &mut Server) -> Result<Owed> {
        Ok(match payload {
            [QUERY | EXECUTE | INIT_DB | PING | PROCESS_KILL | RESET_STATEMENT, ..] => Owed::Result,
            [FETCH | FIELD_LIST, ..] => Owed::Rows,
            [STATISTICS, ..] => Owed::Packets(1),
            [LONG_DATA | CLOSE, ..] => Owed::Nothing,
            [SET_OPTION, option @ ..] => {
                self.allows_several_statements = option == [0, 0];
                server.allows_several_statements = self.allows_several_statements;
                Owed::Result
            }
            [RESET_CONNECTION, ..] => {
                (self.statements, self.statement_bytes, self.unfinished) = Default::default();
                server.statements.clear();
                Owed::Result
            }
            [PREPARE, sql @ ..] => {
                if payload.len() == FULL || self.statement_bytes + sql.len() > MOST_STATEMENT_BYTES {
                    return Err(TOO_MANY_STATEMENTS);
                }
                let mentions = Mentions::of(sql, self.dialect());
                self.preparing =
                    Some(Statement { sql: sql.into(), mentions, parameters: 0, types: [].into(), is_stranded: false });
                Owed::Prepared
            }
            _ => {
                return Err(Ending::Violation(
                    "it doesn't carry this command, such as a change of user; use direct-uri",
                ));
            }
        })
    }

    /// Passes on the beginning of a command, with the server's id for the statement, and with any types that it lacks.
    fn send_for_statement(&mut self, id: u32, client: &mut Socket, link: &mut Link<Server>) -> Result<()> {
        let payload = command(client).ok_or(MALFORMED)?;
        let (kind, held) = (payload[0], link.server.statements.get_mut(&id));
        // The server has no statement 0, and says so.
        let mut beginning = [&[kind][..], &held.as_ref().map_or(0, |held| held.id).to_le_bytes()].concat();
        let mut replaced = beginning.len();
        if let (EXECUTE, Some(held), Some(statement @ Statement { parameters: 1.., .. })) =
            (kind, held, self.statements.get_mut(&id))
        {
            let (count, flag) =
                (usize::from(statement.parameters), BEFORE_NULLS + usize::from(statement.parameters).div_ceil(8));
            if *payload.get(flag).ok_or(MALFORMED)? != 0 {
                statement.types = payload.get(flag + 1..flag + 1 + 2 * count).ok_or(MALFORMED)?.into();
            } else if !held.has_types && !statement.types.is_empty() {
                beginning.extend([&payload[replaced..flag], &[1], &statement.types].concat());
                replaced = flag + 1;
            }
            held.has_types = !statement.types.is_empty();
        }
        let (rest, length) = (payload.len() - replaced, payload.len() - replaced + beginning.len());
        if length >= FULL && length != payload.len() {
            return Err(Ending::NotRestored("a statement's parameters are too large to be given their types".into()));
        }
        link.socket.output.put_u32_le(length as u32);
        link.socket.output.put_slice(&beginning);
        client.input.advance(HEAD + replaced);
        client.passing = rest;
        if kind != FETCH {
            self.unfinished.retain(|unfinished| *unfinished != id);
        }
        match kind {
            LONG_DATA => self.unfinished.push(id),
            CLOSE => {
                self.forget_statement(id);
                link.server.statements.remove(&id);
            }
            _ => {}
        }
        Ok(())
    }

    /// A statement keeps the schema in which it was prepared, so all are prepared before the session leaves that.
    fn next_to_prepare(&self, payload: &[u8], mentions: Option<Mentions>, server: &Server) -> Option<u32> {
        let is_missing = |id: &u32| self.statements.contains_key(id) && !server.statements.contains_key(id);
        if mentions.is_some_and(|mentions| mentions.changes_schema) {
            return self.statements.keys().copied().find(is_missing);
        }
        statement_id(payload).filter(|id| payload[0] != CLOSE && is_missing(id))
    }

    pub(super) async fn prepare_next(&mut self, client: &mut Socket, link: &mut Link<Server>) -> Result<()> {
        let payload = command(client).ok_or(MALFORMED)?;
        let (kind, id) =
            (payload[0], self.next_to_prepare(payload, self.mentions(payload), &link.server).ok_or(MALFORMED)?);
        packets::write(&mut link.socket.output, 0, &[&[PREPARE], &self.statements[&id].sql]);
        let answer = next(&mut link.socket).await?;
        match packets::prepared(&answer) {
            Some((on_server, _, definitions)) => {
                for _ in 0..definitions {
                    next(&mut link.socket).await?;
                }
                link.server.statements.insert(id, Held { id: on_server, has_types: false });
                Ok(())
            }
            // Its table was dropped, for one. Running it would have failed in the same way.
            None if kind == EXECUTE => {
                packets::write(&mut client.output, 1, &[&answer]);
                (self.sequence, self.has_failed) = (None, true);
                skip_command(client)
            }
            None => Err(Ending::NotRestored("one of its statements can no longer be prepared".into())),
        }
    }
}
