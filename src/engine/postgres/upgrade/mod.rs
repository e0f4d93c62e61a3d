//! Upgrades PostgreSQL: `pg_upgrade --link` on the primary, and the same links on each replica.

mod carried;
mod convert;
mod member;
mod old_programs;
mod parcel;
mod rehearse;
