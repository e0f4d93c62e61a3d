//! The operator: watches Databases, and runs a pass for one whenever anything about it changes.

mod accounts;
mod apply;
mod cache;
mod certificates;
mod client;
mod context;
mod error;
mod events;
mod http;
mod leader;
mod link_thread;
mod links;
mod metrics;
mod observe;
mod options;
mod queue;
mod rate_limiter;
mod reconcile;
mod references;
mod run;
mod scrape;
mod scripts;
mod watches;

use context::Context;
pub use error::Error;
pub use options::Options;
pub use run::run;
