//! The agent's loop. It tells the machine what has happened, and has the executor carry out what the machine decides.
//!
//! It chooses nothing but how often to look.

mod build;
mod executor;
mod maintenance;
mod reporter;
mod run;
mod upgrade;

pub use run::Driver;
