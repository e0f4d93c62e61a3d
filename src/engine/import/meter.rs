//! Counts what a copy has done, in the source's own sizes.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

#[derive(Clone, Default)]
pub struct Meter(Rc<Cell<Option<Reading>>>);

#[derive(Clone, Copy)]
pub struct Reading {
    pub began: Instant,
    pub tables: u64,
    pub tables_copied: u64,
    pub bytes: u64,
    pub bytes_copied: u64,
}

impl Meter {
    /// `None` before the first copy.
    pub fn read(&self) -> Option<Reading> {
        self.0.get()
    }

    pub(in crate::engine) fn begin(&self, sizes: impl Iterator<Item = u64>) {
        let (tables, bytes) = sizes.fold((0, 0), |(tables, bytes), size| (tables + 1, bytes + size));
        self.0.set(Some(Reading { began: Instant::now(), tables, tables_copied: 0, bytes, bytes_copied: 0 }));
    }

    pub(in crate::engine) fn table(&self, size: u64) -> TableMeter<'_> {
        TableMeter { meter: self, left: size }
    }

    fn add(&self, tables: u64, bytes: u64) {
        self.0.set(self.read().map(|reading| Reading {
            tables_copied: reading.tables_copied + tables,
            bytes_copied: reading.bytes_copied + bytes,
            ..reading
        }));
    }
}

/// Rows as text are larger or smaller than on disk, so a table counts for its size and no more.
pub(in crate::engine) struct TableMeter<'a> {
    meter: &'a Meter,
    left: u64,
}

impl TableMeter<'_> {
    pub fn add(&mut self, bytes: usize) {
        let counted = self.left.min(bytes as u64);
        self.left -= counted;
        self.meter.add(0, counted);
    }

    pub fn finish(self) {
        self.meter.add(1, self.left);
    }
}
