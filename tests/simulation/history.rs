//! Takes the entries that servers append, and gives the tree of all logs. A log is named by its last entry.

use database_operator::protocol::{Beat, Head, Position, Stamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Log(usize);

#[derive(Clone, Copy)]
struct Entry {
    parent: Log,
    length: u64,
    /// The latest marker up to here.
    marker: Stamp,
    beat: Beat,
}

#[derive(Clone, Default)]
pub struct History {
    entries: Vec<Entry>,
}

impl History {
    /// A new database, which shares nothing with any other.
    pub fn initialise(&mut self) -> Log {
        let log = Log(self.entries.len());
        self.entries.push(Entry { parent: log, length: 0, marker: Stamp::default(), beat: self.clock() });
        log
    }

    pub fn append(&mut self, parent: Log, marker: Option<Stamp>) -> Log {
        let before = self.entries[parent.0];
        let (marker, beat) = marker.map_or((before.marker, before.beat), |marker| (marker, self.clock()));
        self.entries.push(Entry { parent, length: before.length + 1, marker, beat });
        Log(self.entries.len() - 1)
    }

    pub fn marker(&self, log: Log) -> Stamp {
        self.entries[log.0].marker
    }

    /// It ticks with each entry.
    pub fn clock(&self) -> Beat {
        Beat(self.entries.len() as i64)
    }

    pub fn beat(&self, log: Log) -> Beat {
        self.entries[log.0].beat
    }

    /// The beginning of `log` that ends just before its latest marker.
    pub fn before_marker(&self, log: Log) -> Log {
        self.entries[self.beat(log).0 as usize].parent
    }

    pub fn length(&self, log: Log) -> u64 {
        self.entries[log.0].length
    }

    pub fn head(&self, log: Log) -> Head {
        let entry = &self.entries[log.0];
        Head { epoch: entry.marker.epoch, position: Position(entry.length) }
    }

    /// The beginning of `log` that is at most `length` long.
    pub fn cut(&self, mut log: Log, length: u64) -> Log {
        let entries = self.entries.as_slice();
        while entries[log.0].length > length {
            log = entries[log.0].parent;
        }
        log
    }

    /// Whether `log` begins with all of `part`.
    pub fn holds(&self, log: Log, part: Log) -> bool {
        log.0 == part.0 || (log.0 > part.0 && self.cut(log, self.length(part)).0 == part.0)
    }
}
