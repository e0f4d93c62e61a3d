//! Passes a server's messages on, except those that answer the gateway's own, and notes where the session stands.

use std::sync::Arc;
use std::time::Instant;

use bytes::Buf;

use super::messages::{self, HEAD, MALFORMED, error_field};
use super::server::{column_types, note_parameter};
use super::session::{Check, Owed, Postgres, Server};
use crate::gateway::conversation::Link;
use crate::gateway::ending::{Ending, Result};
use crate::gateway::socket::Socket;

impl Postgres {
    pub(super) fn pass_answers(&mut self, link: &mut Link<Server>, client: &mut Socket) -> Result<()> {
        loop {
            self.is_mid_answer = !link.socket.pass(client);
            let Some((tag, length)) = messages::head(&link.socket)?.filter(|_| !self.is_mid_answer) else {
                return Ok(());
            };
            let is_resetting = matches!(self.owed.front(), Some(Owed::Reset { .. }));
            let is_outdated = tag == b'E' && matches!(self.owed.front(), Some(Owed::Outdated));
            let read =
                if is_resetting || is_outdated || matches!(tag, b'Z' | b'S' | b'T' | b't') { length } else { HEAD };
            if !link.socket.has(read) {
                return Ok(());
            }
            let message = &link.socket.input[..read];
            let is_for_client = if is_resetting {
                self.take_answer_to_reset(message, &mut link.server).map(|()| false)?
            } else {
                self.take_answer(message, &mut link.server)? && !is_outdated
            };
            if is_outdated {
                messages::write_outdated(&mut client.output);
            }
            match is_for_client {
                true => link.socket.passing = length,
                false if read == length => link.socket.input.advance(length),
                false => return Err(MALFORMED),
            }
            if self.owed.is_empty() && self.check == Check::Awaited {
                self.check = Check::None;
            }
            while self.owed.pop_front_if(|owed| matches!(owed, Owed::CopyEnd)).is_some() {}
        }
    }

    fn take_answer_to_reset(&mut self, message: &[u8], server: &mut Server) -> Result<()> {
        match (message[0], self.owed.front_mut()) {
            (b'E', _) if error_field(message, b'V') == b"FATAL" => return Err(Ending::ServerLost),
            (b'E', _) => return Err(Ending::NotRestored(String::from_utf8_lossy(error_field(message, b'M')).into())),
            (b'S', _) => note_parameter(&mut server.parameters, message)?,
            (b'C', Some(Owed::Reset { has_begun })) => *has_begun = true,
            (b'Z', Some(Owed::Reset { has_begun: true })) => drop(self.owed.pop_front()),
            _ => {}
        }
        Ok(())
    }

    /// Gives whether the client is to get it.
    fn take_answer(&mut self, message: &[u8], server: &mut Server) -> Result<bool> {
        let (is_answered, is_ours) = match (message[0], self.owed.front()) {
            (b'D' | b'd', _) => (false, false),
            (b'1', Some(Owed::Parsed { is_ours, .. })) | (b'3', Some(Owed::Closed { is_ours, .. })) => (true, *is_ours),
            (b'2', Some(Owed::Bound))
            | (b'3', Some(Owed::PortalClosed))
            | (b'T' | b'n', Some(Owed::Description))
            | (b'C' | b'I' | b's', Some(Owed::Executed)) => (true, false),
            (b't', Some(Owed::Columns(statement))) => {
                statement.parameters.get_or_init(|| message[HEAD..].into());
                (false, true)
            }
            (b'n', Some(Owed::Columns(_))) => (true, true),
            (b'T', Some(Owed::Columns(statement))) => {
                let columns = column_types(message)?;
                if *statement.columns.get_or_init(|| columns.clone()) != columns {
                    self.check = Check::Failed;
                }
                (true, true)
            }
            (b'Z', owed) => {
                let outcome = match owed {
                    Some(Owed::Synced { is_ours }) => (true, *is_ours),
                    Some(Owed::Query) => (true, false),
                    // See `server::query`.
                    _ => (false, true),
                };
                self.in_transaction = message.get(HEAD) != Some(&b'I');
                self.last_ran = Some(Instant::now());
                outcome
            }
            (b'S', _) => {
                note_parameter(&mut server.parameters, message)?;
                (self.told, self.has_changed) = (Arc::clone(&server.parameters), true);
                (false, false)
            }
            (b'E', _) => {
                self.skip_to_sync(server);
                (false, false)
            }
            (b'G', _) => {
                self.begin_copy();
                (false, false)
            }
            _ => (false, false),
        };
        if is_answered {
            self.owed.pop_front();
        }
        Ok(!is_ours)
    }

    /// Takes back what was noted of the messages that the server ignores after an error.
    fn skip_to_sync(&mut self, server: &mut Server) {
        self.is_copying = false;
        if matches!(self.owed.front(), None | Some(Owed::Query | Owed::Synced { .. })) {
            return;
        }
        let sync = self.owed.iter().position(|owed| matches!(owed, Owed::Synced { .. }));
        self.is_skipping = sync.is_none();
        self.is_unsynced |= self.is_skipping;
        let skipped: Vec<_> = self.owed.drain(..sync.unwrap_or(self.owed.len())).collect();
        for owed in skipped.into_iter().rev() {
            let (Owed::Parsed { name, former, is_ours } | Owed::Closed { name, former, is_ours }) = owed else {
                continue;
            };
            if former.is_some() || is_ours {
                server.statements.insert(name.clone(), None);
            } else {
                server.statements.remove(&name);
            }
            if !is_ours {
                self.set_statement(&name, former);
            }
        }
    }

    /// Drivers send a Sync right behind the Execute, before they can know that it begins a COPY.
    fn begin_copy(&mut self) {
        let end = self.owed.iter().position(|owed| matches!(owed, Owed::CopyEnd));
        self.is_copying = end.is_none();
        self.is_unsynced |= self.is_copying && matches!(self.owed.front(), Some(Owed::Executed));
        let ignored = self.owed.len().min(1)..end.map_or(self.owed.len(), |end| end + 1);
        self.owed.drain(ignored);
    }
}
