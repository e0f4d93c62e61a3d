//! Takes a snapshot of one Database and gives the steps to take, and then the status to report.
//!
//! Nothing here does I/O, reads a clock or draws a random number: all of that is in the snapshot. `planner` names the
//! stages in their order: `facts`, the decision of `replication`, the `features`, and at last the `status`.

mod children;
mod drift;
mod facts;
mod features;
pub mod finalize;
pub mod lifecycle;
mod planner;
mod referenced;
pub mod replication;
mod snapshot;
mod status;
mod step;

pub use children::{ByName, Children, secret_text, utc};
pub use facts::Facts;
pub use planner::{Plan, plan, plan_for};
pub use referenced::{Referenced, read_referenced, referenced_secrets};
pub use snapshot::*;
pub use status::events::{Event, events};
pub use status::patience::patience;
pub use status::{report, report_problem, report_terminating};
pub use step::{Kind, Step};
