//! Change streams on PostgreSQL: a logical slot and a publication on the primary, and a copy of the slot on each replica.

mod copies;
mod keeper;

pub use self::copies::{fetch_missing, has_logical_slot, remove_all};
pub use self::keeper::SlotKeeper;
