//! Takes a snapshot of one Database and gives the steps to take, and then the status to report.
//!
//! Nothing here does I/O, reads a clock or draws a random number: all of that is in the snapshot.

pub mod accounts;
mod archiving;
mod assessment;
mod backups;
mod children;
mod conditions;
mod diagnosis;
mod drift;
mod events;
pub mod finalize;
mod hibernation;
mod members;
mod parameters;
pub mod phase;
mod referenced;
pub mod replication;
mod requests;
mod restore;
mod scratch;
mod snapshot;
mod status;
mod step;
mod storage;
mod stores;
mod template;
mod tls_mode;
mod unscheduled_backup;
mod unused;

pub use events::{Event, events};
pub use referenced::{Referenced, read_referenced, referenced_secrets};
pub use snapshot::*;
pub use status::{report, report_refusal, report_terminating};
pub use step::{Kind, Step};

use crate::api::Refusal;
use crate::protocol::{Assignment, Orders};
use replication::{Blocked, Cluster, Decision};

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
    pub parameters: parameters::Choice,
    /// Some steps are left out, since the Database is paused.
    pub is_held: bool,
}

pub fn plan(snapshot: &Snapshot) -> Plan {
    let parameters = parameters::choose(snapshot);
    let cluster = members::cluster(snapshot, &parameters.in_use);
    let decision = match replication::decide(&cluster) {
        Decision::Write(_) if cluster.record.is_none() && parameters.is_open => {
            Decision::Wait(Blocked::CheckingParameters)
        }
        Decision::Write(next) if restore::awaits_accounts(snapshot, &cluster, &next) => {
            Decision::Wait(Blocked::PrimaryStarting(next.primary_ordinal().unwrap_or_default()))
        }
        decision => decision,
    };
    let mut refusals = snapshot.desired.refusals.clone();
    // A new record is a step of its own. Whatever rests on it comes in the next pass, once it is stored.
    if matches!(decision, Decision::Write(_)) {
        return Plan {
            cluster,
            decision,
            steps: Vec::new(),
            refusals,
            applied_accounts: None,
            parameters,
            is_held: false,
        };
    }
    refusals.extend(
        [parameters.refusal.clone(), snapshot.certificates.refusal.clone(), hibernation::refusal(snapshot)]
            .into_iter()
            .flatten(),
    );
    refusals.extend(unused::refuse_backup_class(snapshot));
    let mut steps = children::services(snapshot, &cluster);
    steps.extend(children::secrets(snapshot));
    steps.extend(stores::secret(snapshot, &cluster, &mut refusals));
    steps.extend(restore::job(snapshot));
    steps.extend(storage::claims(snapshot, &cluster, &mut refusals));
    steps.extend(children::workloads(snapshot, &cluster));
    steps.extend(members::pods(snapshot, &cluster));
    let applied_accounts = accounts::plan(snapshot, &cluster, &mut steps, &mut refusals);
    steps.extend(backups::steps(snapshot, &cluster, &mut refusals));

    let is_paused = snapshot.database.spec.paused;
    let is_held = is_paused && steps.iter().any(|step| !matches!(step, Step::SyncAccounts { .. }));
    if is_paused {
        steps = children::route(snapshot, &cluster).into_iter().collect();
    }
    steps.insert(0, Step::Send(orders(snapshot, &cluster, &decision, &parameters).into()));
    Plan { cluster, decision, steps, refusals, applied_accounts, parameters, is_held }
}

fn orders(snapshot: &Snapshot, cluster: &Cluster, decision: &Decision, parameters: &parameters::Choice) -> Orders {
    let is_paused = snapshot.database.spec.paused;
    let record = cluster.trusted_record().filter(|record| !is_paused || record.change.is_some());
    Orders {
        assignment: record.map(|record| Assignment { record: record.clone(), settings: cluster.settings.clone() }),
        addresses: snapshot.addresses(),
        proposal: parameters.proposal.clone(),
        archive_id: cluster.trusted_record().map(|record| record.archive_id().into()),
        lacks_primary: decision.lacks_primary(),
    }
}
