//! Takes `spec.standby` and what the members say, and gives what they are to follow, and how they are doing.

use super::{buckets, stores};
use crate::api::{
    DatabaseStatus, Problem, Reason, StandbyOptions, StandbyProgress, StandbyStatus, VersionChange, is_older,
};
use crate::backup::access::{RestoreSource, Target};
use crate::plan::Snapshot;
use crate::plan::replication::{Cluster, StandbyRequest};
use crate::protocol::{Capability, MemberState, Record, ServerState, Site, StandbyStep};

/// The lag grows all the time, and each new figure would be a write.
const LAG_SLACK_SECONDS: i64 = 30;

#[derive(Default)]
pub struct StandbyFacts {
    pub request: Option<StandbyRequest>,
    /// `None` also while its settings are refused, or have been removed. The members then go on with what they have.
    pub source: Option<RestoreSource>,
    pub status: Option<StandbyStatus>,
    pub problems: Vec<Problem>,
}

/// This Database, as the `spec.standby` of another would name it.
pub fn site(snapshot: &Snapshot) -> Site {
    let bucket = snapshot.database.spec.backup.as_ref().and_then(|backup| backup.bucket());
    Site { database: snapshot.desired.names.to_string(), bucket: bucket.map(|bucket| bucket.path()) }
}

pub fn of(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &Cluster) -> StandbyFacts {
    let mut facts = StandbyFacts::default();
    if let Some(spec) = &snapshot.database.spec.standby {
        let namespace = spec.source.namespace.as_ref().unwrap_or(&cluster.names.namespace);
        let database = format!("{namespace}/{}", spec.source.name);
        match source(snapshot, cluster, spec, &database) {
            Ok(source) => facts.source = Some(source),
            Err(problem) => facts.problems.push(problem),
        }
        let takes_writes = cluster.trusted_record().is_some_and(|record| record.standby.is_none());
        if takes_writes && cluster.site.bucket.is_none() {
            let cure = "give spec.backup a bucket first, from which the source can take over";
            facts.problems.push(Problem::invalid("standby", format!("this Database takes writes; {cure}")));
        }
        let obstacle =
            if facts.problems.is_empty() { obstacle(stored, cluster) } else { Some("spec.standby to be usable") };
        let source = Site { database, bucket: spec.bucket().map(|bucket| bucket.path()) };
        facts.request = Some(StandbyRequest { source, obstacle });
    }
    let record = cluster.trusted_record().filter(|record| record.standby.is_some());
    facts.status = record.map(|record| status(stored, cluster, record));
    facts.problems.extend(facts.status.as_ref().and_then(|status| problem(snapshot, status)));
    facts
}

fn source(
    snapshot: &Snapshot,
    cluster: &Cluster,
    spec: &StandbyOptions,
    database: &str,
) -> Result<RestoreSource, Problem> {
    let bucket = spec.bucket().ok_or_else(|| Problem::invalid("standby", "names no bucket; add s3, gcs or azure"))?;
    Ok(RestoreSource {
        place: buckets::address(snapshot, &format!("standby.{}", bucket.field()), bucket)?,
        database: database.into(),
        archive: spec.source.archive_id.clone(),
        keys: stores::keys(&snapshot.referenced, "standby.encryptionSecretRef", spec.encryption_secret_ref.as_ref())?,
        target: Target::End,
        parameters: snapshot.desired.parameters.get().unwrap_or(&cluster.settings.parameters).clone(),
    })
}

/// Goes after the words "waiting for". With a backup and all the log after it, what the Database holds stays restorable,
/// also if its members are then rebuilt from the source.
fn obstacle(stored: &DatabaseStatus, cluster: &Cluster) -> Option<&'static str> {
    let record = cluster.trusted_record()?;
    let archive = cluster.acting_primary(record).and_then(|primary| primary.archive.as_ref());
    let archives = archive.is_some_and(|archive| archive.caught_up.is_some() && archive.problem.is_none());
    let has_backup = stored.last_backup.is_some() && stored.archive_id.as_deref() == Some(record.archive_id());
    let obstacles = [
        (record.upgrade.is_some() || record.importing, "the upgrade or the import to end"),
        (!cluster.all_can(&Capability::Standby), "every member to run this release's agent"),
        (!archives, "archiving to work"),
        (!has_backup || archive.is_some_and(|archive| archive.has_gap), "a backup that the archived logs go on from"),
    ];
    obstacles.into_iter().find_map(|(holds, obstacle)| holds.then_some(obstacle))
}

fn status(stored: &DatabaseStatus, cluster: &Cluster, record: &Record) -> StandbyStatus {
    let members: Vec<_> = cluster.members.keys().filter_map(|ordinal| cluster.answering(*ordinal)).collect();
    let reports = || members.iter().filter_map(|member| member.standby.as_ref());
    let known = stored.standby.as_ref();
    let data_until = reports().filter_map(|report| Some(report.holding.as_ref()?.until)).max();
    let lag = data_until.map(|until| (cluster.now - until).num_seconds().max(0));
    let known_lag = known.filter(|known| known.data_until == data_until).and_then(|known| known.lag_seconds);
    let newest = reports()
        .filter_map(|report| report.source_version.clone())
        .reduce(|one, other| if is_older(&one, &other) { other } else { one });
    let (state, message) = progress(&members, record);
    StandbyStatus {
        state,
        message,
        data_until,
        lag_seconds: known_lag.filter(|known| lag < Some(known + LAG_SLACK_SECONDS)).or(lag),
        source_version: newest.or_else(|| known?.source_version.clone()),
    }
}

fn progress(members: &[&MemberState], record: &Record) -> (StandbyProgress, String) {
    let in_step = |step| members.iter().filter_map(|member| member.standby.as_ref()).find(|report| report.step == step);
    let copying =
        || members.iter().filter(|it| it.server == ServerState::Building).filter_map(|it| it.restore.as_ref());
    let needs_copy = |member: &MemberState| member.standby.as_ref().is_none_or(|it| it.step == StandbyStep::NeedsCopy);
    let closing_fails = || members.iter().find_map(|member| member.archive.as_ref()?.problem.clone());
    let failure = match record.closing() {
        Some(_) => closing_fails().map(|problem| format!("can't archive the end of its own log: {problem}")),
        None => in_step(StandbyStep::Failing)
            .and_then(|report| report.message.clone())
            .or_else(|| members.iter().filter(|it| needs_copy(it)).find_map(|it| it.restore.as_ref()?.problem.clone())),
    };
    if let Some(failure) = failure {
        (StandbyProgress::Failing, failure)
    } else if record.closing().is_some() {
        (StandbyProgress::HandingOver, "it takes no more writes, and archives the end of its log".into())
    } else if let Some(waiting) = in_step(StandbyStep::Waiting) {
        (StandbyProgress::Waiting, waiting.message.clone().unwrap_or_default())
    } else if in_step(StandbyStep::Following).is_some() {
        (StandbyProgress::Following, "it follows the source's archive".into())
    } else if let Some(percent) = copying().map(|copy| copy.percent).max() {
        (StandbyProgress::Copying, format!("the source's backup is being copied: {percent}%"))
    } else {
        (StandbyProgress::Copying, "the members are starting, and applying the source's logs".into())
    }
}

fn problem(snapshot: &Snapshot, status: &StandbyStatus) -> Option<Problem> {
    let desired = &snapshot.desired;
    let is_later =
        |source: &&String| desired.engine.version_change(&desired.version, source) == VersionChange::Downgrade;
    if let Some(source) = status.source_version.as_ref().filter(is_later) {
        return Some(Problem::invalid(
            "version",
            format!("the source has been upgraded to {source}; raise it to that"),
        ));
    }
    let failure = || Problem::new(Reason::StandbyFailed, format!("spec.standby: {}", status.message));
    (status.state == StandbyProgress::Failing).then(failure)
}
