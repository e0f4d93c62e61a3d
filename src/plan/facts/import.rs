//! Takes the spec, the record and the primary's word, and gives what the importer is to do and how it is doing.

use kube::ResourceExt;

use crate::api::names::{DEFAULT_DATABASE, RETRY_IMPORT_ANNOTATION};
use crate::api::{DatabaseStatus, Import, ImportMode, LogicalDatabase, Problem, Reason};
use crate::engine::import::Source;
use crate::plan::children::is_deleted;
use crate::plan::replication::Cluster;
use crate::plan::{Snapshot, read_referenced};
use crate::protocol::{ImportGoal, ImportOrders, ImportState, ImportStep, ImportedDatabase, Record};
use crate::tls::CA_FILE;
use crate::util::short_hash;

const FIELD: &str = "import.secretRef";

#[derive(Default)]
pub struct ImportFacts {
    pub orders: Option<ImportOrders>,
    /// `None` also while the Secret is refused. The importer then goes on with the one that it has.
    pub source: Option<Source>,
    pub status: Option<ImportState>,
    pub problems: Vec<Problem>,
}

pub fn of(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &Cluster) -> ImportFacts {
    let (record, spec) = (cluster.trusted_record(), snapshot.database.spec.import.as_ref());
    let is_importing = record.is_none_or(|record| record.importing);
    let said = record.and_then(|record| cluster.acting_primary(record)?.import.clone());
    // A successor's importer may be a moment behind.
    let is_news = |said: &ImportState| {
        stored
            .import
            .as_ref()
            .is_none_or(|known| !known.step.is_open() || (said.step.is_open() && !known.step.is_over()))
    };
    let mut facts = ImportFacts { status: said.filter(is_news).or(stored.import.clone()), ..ImportFacts::default() };
    let Some(spec) = spec else {
        let cure = "put spec.import back, or delete the Database and its claims";
        let unfinished = record.is_some_and(|record| record.importing);
        facts.problems.extend(
            unfinished.then(|| Problem::invalid("import", format!("the volumes hold an unfinished import; {cure}"))),
        );
        facts.status.take_if(|status| status.step == ImportStep::Opened);
        return facts;
    };
    match facts.status.as_ref().map(|status| status.step) {
        Some(ImportStep::Completed) => return facts,
        None if !is_importing => {
            let message =
                "spec.import: the volumes had data already, so nothing is imported; remove it, or use another name";
            facts.problems.push(Problem::new(Reason::DataExists, message));
            return facts;
        }
        _ => {}
    }
    match source(snapshot, spec) {
        Ok(source) => facts.source = Some(source),
        Err(problem) => facts.problems.push(problem),
    }
    // With all its members in place, the copy is on a quorum from its first row on.
    facts.orders = record.filter(|record| record.was_complete()).map(|record| orders(snapshot, spec, record));
    let waiting = || ImportState { message: "waiting for the members".into(), ..ImportState::default() };
    let status = facts.status.get_or_insert_with(waiting);
    let reason = match status.step {
        ImportStep::Refused => Some(Reason::ImportRefused),
        ImportStep::Failed => Some(Reason::ImportFailed),
        _ => None,
    };
    facts.problems.extend(reason.map(|reason| Problem::new(reason, format!("spec.import: {}", status.message))));
    facts
}

fn source(snapshot: &Snapshot, spec: &Import) -> Result<Source, Problem> {
    let (name, text) = (&spec.secret_ref.name, |text: &str| Some(text.to_owned()));
    let uri = read_referenced(&snapshot.referenced, FIELD, name, "uri", "the source's URI", text)?;
    let ca = read_referenced(&snapshot.referenced, FIELD, name, CA_FILE, "", text).ok();
    Source::parse(snapshot.desired.engine, &uri, ca.as_deref()).map_err(|cure| Problem {
        reason: Reason::InvalidSecret,
        ..Problem::invalid(FIELD, format!("the uri in the Secret {name} can't be used; {cure}"))
    })
}

fn orders(snapshot: &Snapshot, spec: &Import, record: &Record) -> ImportOrders {
    let database = &snapshot.database;
    let only_default = [LogicalDatabase { name: DEFAULT_DATABASE.into(), ..LogicalDatabase::default() }];
    let mut listed: Vec<_> =
        if database.spec.databases.is_empty() { &only_default[..] } else { &database.spec.databases }.iter().collect();
    listed.sort_by_key(|database| &database.name);
    let made_with: Vec<_> =
        listed.iter().map(|one| (&one.name, &one.encoding, &one.locale, one.locale_provider)).collect();
    let imported = |one: &&LogicalDatabase| ImportedDatabase {
        name: one.name.clone(),
        has_own_locale: one.locale.is_some()
            || (one.encoding.is_some() && database.spec.engine == crate::api::Engine::Mysql),
    };
    ImportOrders {
        name: format!("dbop_import_{}", record.archive_id()),
        attempt: short_hash(
            serde_json::json!([made_with, spec.mode, database.annotations().get(RETRY_IMPORT_ANNOTATION)]).to_string(),
        ),
        databases: listed.iter().map(imported).collect(),
        is_offline: spec.mode == ImportMode::Offline,
        allows_unbounded_slot: spec.allow_unbounded_slot,
        goal: match record.importing {
            false => ImportGoal::Finish,
            true if is_deleted(&**database) => ImportGoal::Abandon,
            true if spec.cutover => ImportGoal::CutOver,
            true => ImportGoal::Follow,
        },
    }
}
