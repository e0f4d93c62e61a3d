//! Takes `spec.replicas` and who set it, and gives the number of members.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use super::Database;

const MOST_MEMBERS: i32 = 16;
/// A sixth would make commits wait for more copies, and let no more members be lost.
pub(super) const MOST_VOTERS: u8 = 5;
/// With fewer, the loss of one member stops either commits or failovers.
const SAFE_MEMBERS: usize = 3;

/// Whether Kubernetes' HorizontalPodAutoscaler made this write, through which KEDA scales too.
pub fn is_autoscaler(entry: &ManagedFieldsEntry) -> bool {
    entry.subresource.as_deref() == Some("scale") && entry.manager.as_deref() == Some("kube-controller-manager")
}

/// A person may ask for fewer members than are safe. An autoscaler takes none away below that.
pub(super) fn members(database: &Database) -> u8 {
    let is_autoscaled = database.metadata.managed_fields.iter().flatten().any(is_autoscaler);
    let present = database.status.as_ref().filter(|_| is_autoscaled).map_or(0, |status| status.members.len());
    let asked = usize::try_from(database.spec.replicas.clamp(1, MOST_MEMBERS)).unwrap_or(1);
    u8::try_from(asked.max(present.min(SAFE_MEMBERS))).unwrap_or(1)
}
