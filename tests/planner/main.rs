//! The pure parts, as tables: what is observed, and what must follow from it.

mod changes;
mod formats;
mod history;
mod passes;
mod recovery;
mod replication;
mod world;
