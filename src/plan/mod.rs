//! Takes a snapshot of one Database and gives the steps to take, and then the status to report.
//!
//! Nothing here does I/O, reads a clock or draws a random number: all of that is in the snapshot.

pub mod accounts;
mod archiving;
mod backups;
mod children;
mod conditions;
mod diagnosis;
mod drift;
mod events;
pub mod finalize;
mod members;
pub mod phase;
pub mod replication;
mod requests;
mod restore;
mod snapshot;
mod status;
mod step;
mod stores;

pub use events::{Event, events};
pub use snapshot::*;
pub use status::{report, report_refusal, report_terminating};
pub use step::{Kind, Step};
pub use stores::referenced_secrets;

use crate::api::Refusal;
use crate::protocol::{Assignment, Orders};
use replication::{Cluster, Decision};

#[derive(Debug)]
pub struct Plan {
    /// The members, as the decision saw them.
    pub cluster: Cluster,
    pub decision: Decision,
    pub steps: Vec<Step>,
    /// What planning found that needs a person.
    pub refusals: Vec<Refusal>,
    /// The digest of the users and databases, if they are all in force.
    pub applied_accounts: Option<String>,
}

pub fn plan(snapshot: &Snapshot) -> Plan {
    let cluster = members::cluster(snapshot);
    let decision = replication::decide(&cluster);
    let mut refusals = snapshot.desired.refusals.clone();
    let mut steps = vec![Step::Send(orders(snapshot, &cluster))];
    steps.extend(children::services(snapshot, &cluster));
    steps.extend(children::secrets(snapshot));
    steps.extend(stores::secret(snapshot, &cluster, &mut refusals));
    steps.extend(restore::job(snapshot));
    steps.extend(members::claims(snapshot, &cluster, &mut refusals));
    steps.extend(children::workloads(snapshot, &cluster));
    steps.extend(members::pods(snapshot, &cluster));
    let applied_accounts = accounts::plan(snapshot, &cluster, &mut steps, &mut refusals);
    steps.extend(backups::steps(snapshot, &cluster, &mut refusals));
    // A new record is a step of its own. Whatever rests on it comes in the next pass, once it is stored.
    if matches!(decision, Decision::Write(_)) {
        steps.clear();
    }
    Plan { cluster, decision, steps, refusals, applied_accounts }
}

fn orders(snapshot: &Snapshot, cluster: &Cluster) -> Orders {
    let assign =
        |record: &crate::protocol::Record| Assignment { record: record.clone(), settings: cluster.settings.clone() };
    Orders { assignment: cluster.trusted_record().map(assign), addresses: snapshot.addresses() }
}
