//! Takes the cluster's storage classes, and gives the place for a backup's scratch space.
//!
//! Each Job gets a new volume. A class that retains its volumes would keep one for every backup that was ever taken.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::manifests::cron_job::Scratch;
use crate::plan::ByName;

const DEFAULT_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

/// `data_class` is the one that the spec names.
pub fn choose(data_class: Option<&str>, classes: &ByName<StorageClass>) -> Scratch {
    let is_default =
        |class: &&StorageClass| class.annotations().get(DEFAULT_ANNOTATION).is_some_and(|value| value == "true");
    let mut all = classes.values().map(|class| &**class);
    let of_data = match data_class {
        Some(name) => classes.get(name).map(|class| &**class),
        // Of several defaults, Kubernetes takes the newest.
        None => all.clone().filter(is_default).max_by_key(|class| class.creation_timestamp()),
    };
    let Some(of_data) = of_data.filter(|of_data| retains(of_data)) else {
        return Scratch::Volume(data_class.map(String::from));
    };
    let twin = all.find(|other| !retains(other) && makes_same_volumes(of_data, other));
    twin.map_or(Scratch::NodeDisk, |twin| Scratch::Volume(Some(twin.name_any())))
}

fn retains(class: &StorageClass) -> bool {
    class.reclaim_policy.as_deref() == Some("Retain")
}

/// Another kind of volume might be unencrypted, or in a zone from which the backup claim can't be reached.
fn makes_same_volumes(one: &StorageClass, other: &StorageClass) -> bool {
    one.provisioner == other.provisioner
        && one.parameters == other.parameters
        && one.volume_binding_mode == other.volume_binding_mode
        && one.allowed_topologies == other.allowed_topologies
}
