//! The pure parts, as tables: what is observed, and what must follow from it.

mod additions;
mod agent;
mod backups;
mod changes;
mod defaults;
mod formats;
mod gateway;
mod history;
mod honesty;
mod lifecycle;
mod manual;
mod moving;
#[path = "../common/objects.rs"]
mod objects;
mod passes;
mod properties;
mod protocol;
mod readers;
mod recovery;
mod replication;
mod standby;
#[path = "../common/text.rs"]
mod text;
mod upgrades;
mod world;
