//! Keeps the Secret by which pods reach their stores.

use serde::Serialize;

use crate::api::Desired;
use crate::backup::access::{ARCHIVE_FILE, BACKUP_FILE, Destination, Keys, RESTORE_FILE};
use crate::engine::import::IMPORT_FILE;
use crate::manifests::secrets;
use crate::plan::drift::converge;
use crate::plan::facts::import::ImportFacts;
use crate::plan::facts::restore::RestoreFacts;
use crate::plan::facts::standby::StandbyFacts;
use crate::plan::facts::stores::StoreFacts;
use crate::plan::replication::{Beginning, Cluster};
use crate::plan::step::Contribution;
use crate::plan::{Children, secret_text};
use crate::protocol::Parameters;

pub fn plan(
    desired: &Desired,
    children: &Children,
    cluster: &Cluster,
    stores: &StoreFacts,
    restore: &RestoreFacts,
    import: &ImportFacts,
    standby: &StandbyFacts,
) -> Contribution {
    let stored = children.store_secret();
    let kept = |file| stored.and_then(|secret| secret_text(secret, file)).unwrap_or_default().to_owned();
    let (backup, archive) = match &stores.wanted {
        Some(destination) => (file_of(Some(destination)), file_of(for_archiver(destination))),
        // Backups go on as they were while their new settings are refused.
        None if desired.backup.is_given() && is_our_archive(stores, cluster) => (kept(BACKUP_FILE), kept(ARCHIVE_FILE)),
        None => Default::default(),
    };
    // What a person no longer asks for must not be restored. A standby needs its source until it has taken over.
    let may_be_standby =
        cluster.trusted_record().map_or(cluster.beginning == Beginning::Empty, |it| it.standby.is_some());
    let origin = match restore.source.as_ref().or(standby.source.as_ref()) {
        None if may_be_standby => kept(RESTORE_FILE),
        source => file_of(source),
    };
    let mut files = vec![(BACKUP_FILE, backup), (ARCHIVE_FILE, archive), (RESTORE_FILE, origin)];
    // Without it, an import could not even clear up at its source.
    let is_kept = import.source.is_none() && import.orders.is_some();
    let source = if is_kept { kept(IMPORT_FILE) } else { file_of(import.source.as_ref()) };
    // A key that is merely left out would stay as it is, with the source's password.
    files.extend((!source.is_empty() || !kept(IMPORT_FILE).is_empty()).then_some((IMPORT_FILE, source)));
    let is_needed = stored.is_some() || files.iter().any(|(_, text)| !text.is_empty());
    let write = is_needed.then(|| converge(secrets::store(desired, &files), &children.secrets)).flatten();
    Contribution {
        steps: write.into_iter().collect(),
        problems: stores.problem.iter().chain(&restore.source_problem).cloned().collect(),
    }
}

fn file_of(value: Option<impl Serialize>) -> String {
    value.map(|value| serde_json::json!(value).to_string()).unwrap_or_default()
}

/// A change of its file starts the archiver anew, so it gets only what it needs.
fn for_archiver(destination: &Destination) -> Option<Destination> {
    let keys = Keys { identities: Vec::new(), ..destination.keys.clone() };
    destination.place.bucket().map(|_| Destination { keys, parameters: Parameters::new(), ..destination.clone() })
}

/// The Secret may have come with adopted volumes, and then leads to the archive of another Database.
fn is_our_archive(stores: &StoreFacts, cluster: &Cluster) -> bool {
    let on_volumes = cluster.members.values().filter_map(|member| member.state.as_ref()?.record.as_ref());
    let mut ours = cluster.record.iter().chain(on_volumes).filter(|record| record.uid == cluster.uid);
    stores.in_force.as_ref().is_some_and(|destination| ours.any(|record| record.archive_id() == destination.archive))
}
