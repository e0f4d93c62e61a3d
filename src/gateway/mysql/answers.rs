//! Passes a server's packets on, and notes where its answer ends and how the session then stands.

use mysql_common::constants::StatusFlags;
use mysql_common::io::ParseBuf;

use super::packets::{self, ERROR, FULL, HEAD, MALFORMED, Outcome, UPLOAD};
use super::session::{Held, MySql, Owed, Server};
use crate::gateway::conversation::Link;
use crate::gateway::ending::{Ending, Result};
use crate::gateway::socket::Socket;

/// So much of a packet tells all that is needed.
const READ: usize = 24;

impl MySql {
    pub(super) fn pass_answers(&mut self, link: &mut Link<Server>, client: &mut Socket) -> Result<()> {
        let Link { socket, server, .. } = link;
        loop {
            self.is_mid_answer = !socket.pass(client);
            let Some((length, _)) = packets::head(socket).filter(|_| !self.is_mid_answer) else { return Ok(()) };
            let end = HEAD + length.min(READ);
            if !socket.has(end) {
                return Ok(());
            }
            if !self.answer_goes_on {
                self.owed = self.take_answer(&mut socket.input[HEAD..end], length, server)?;
            }
            (socket.passing, self.answer_goes_on) = (HEAD + length, length == FULL);
        }
    }

    /// Gives what the server owes after this packet.
    fn take_answer(&mut self, payload: &mut [u8], length: usize, server: &mut Server) -> Result<Owed> {
        Ok(match (self.owed, payload.first()) {
            // A server says why it ends an idle connection.
            (Owed::Nothing, _) => return Err(Ending::ServerLost),
            (Owed::Packets(left), _) => Self::after(left - 1),
            (_, Some(&ERROR)) => {
                (self.has_failed, self.has_warnings, self.preparing) = (true, true, None);
                Owed::Nothing
            }
            (Owed::Result, Some(&UPLOAD)) => Owed::Upload,
            (Owed::Result, _) => match packets::ok(payload).or_else(|| packets::eof(payload, length)) {
                Some(outcome) => self.end_result(&outcome),
                None => Owed::Columns(ParseBuf(payload).checked_eat_lenenc_int().ok_or(MALFORMED)?),
            },
            (Owed::Columns(0), _) => match packets::eof(payload, length).ok_or(MALFORMED)? {
                outcome if outcome.status.contains(StatusFlags::SERVER_STATUS_CURSOR_EXISTS) => {
                    self.end_result(&outcome)
                }
                _ => Owed::Rows,
            },
            (Owed::Columns(left), _) => Owed::Columns(left - 1),
            (Owed::Rows, _) => packets::eof(payload, length).map_or(Owed::Rows, |outcome| self.end_result(&outcome)),
            (Owed::Prepared, _) => {
                let ((id, parameters, definitions), mut statement) =
                    packets::prepared(payload).zip(self.preparing.take()).ok_or(MALFORMED)?;
                statement.parameters = parameters;
                self.last_statement = self.last_statement.wrapping_add(1).max(1);
                self.forget_statement(self.last_statement);
                self.statement_bytes += statement.size();
                self.statements.insert(self.last_statement, statement);
                server.statements.insert(self.last_statement, Held { id, has_types: false });
                payload[1..5].copy_from_slice(&self.last_statement.to_le_bytes());
                Self::after(definitions)
            }
            (Owed::Upload, _) => return Err(MALFORMED),
        })
    }

    fn after(packets: u64) -> Owed {
        if packets == 0 { Owed::Nothing } else { Owed::Packets(packets) }
    }

    fn end_result(&mut self, outcome: &Outcome) -> Owed {
        (self.status, self.has_failed, self.has_warnings) = (outcome.status, false, outcome.has_warnings);
        self.has_savepoint &= !self.status.contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT);
        self.has_inserted |= outcome.has_insert_id;
        if let Some(id) = self.running {
            self.unfinished.retain(|unfinished| *unfinished != id);
            let is_open = self.status.contains(StatusFlags::SERVER_STATUS_CURSOR_EXISTS)
                && !self.status.contains(StatusFlags::SERVER_STATUS_LAST_ROW_SENT);
            self.unfinished.extend(is_open.then_some(id));
        }
        if self.status.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS) { Owed::Result } else { Owed::Nothing }
    }
}
