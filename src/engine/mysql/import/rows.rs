//! Takes the row events of the source's log, and gives BINLOG statements, which fire no trigger.

use std::collections::HashMap;

use base64::Engine as _;
use mysql_async::binlog::events::Event;

const HEADER: usize = 19;
/// A table's number comes first in its map and in its rows. The rows' flags follow.
const TABLE_ID: usize = 6;
const ENDS_STATEMENT: u8 = 1;

#[derive(Default)]
pub struct RowEvents {
    /// Those of the imported tables, in the source's current transaction.
    maps: HashMap<Vec<u8>, Vec<u8>>,
    pending: Vec<u8>,
}

/// Without its checksum, which a change of its flags would spoil.
fn encode(event: &Event, trailer: &[u8]) -> Vec<u8> {
    let (header, size) =
        (event.header(), u32::try_from(HEADER + event.data().len() + trailer.len()).unwrap_or(u32::MAX));
    let (time, server, flags) =
        (header.timestamp().to_le_bytes(), header.server_id().to_le_bytes(), header.flags_raw().to_le_bytes());
    [&time[..], &[header.event_type_raw()], &server, &size.to_le_bytes(), &[0; 4], &flags, event.data(), trailer]
        .concat()
}

fn statement(events: &[u8]) -> String {
    format!("BINLOG '{}'", base64::engine::general_purpose::STANDARD.encode(events))
}

/// Tells the session how the events that follow are laid out, and that they have no checksums.
pub fn format_statement(description: &Event) -> String {
    statement(&encode(description, &[0; 5]))
}

/// The database of the table that a map is about.
pub fn database_of(map: &Event) -> &[u8] {
    let rest = map.data().get(TABLE_ID + 2..).and_then(<[u8]>::split_first);
    rest.and_then(|(length, rest)| rest.get(..usize::from(*length))).unwrap_or_default()
}

impl RowEvents {
    pub fn map(&mut self, map: &Event) {
        self.maps.insert(map.data().iter().copied().take(TABLE_ID).collect(), encode(map, &[]));
    }

    /// Each becomes a statement of its own, so that one of any size can be sent in parts. Gives whether it is ours.
    pub fn add(&mut self, rows: &Event) -> bool {
        let map = rows.data().get(..=TABLE_ID).and_then(|start| self.maps.get(&start[..TABLE_ID]));
        let Some(map) = map else { return false };
        let mut encoded = encode(rows, &[]);
        encoded[HEADER + TABLE_ID] |= ENDS_STATEMENT;
        self.pending.extend_from_slice(map);
        self.pending.extend(encoded);
        true
    }

    /// After a restart of the source, a number may be another table's.
    pub fn end_transaction(&mut self) {
        self.maps.clear();
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn take(&mut self) -> Option<String> {
        (!self.pending.is_empty()).then(|| statement(&std::mem::take(&mut self.pending)))
    }
}
