//! The claims for the members' data and for the backups.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;

use super::metadata;
use crate::api::names::{BACKUP, MEMBER};
use crate::api::{Backup, Desired};

/// A number of bytes, in the largest unit that holds it exactly.
pub fn quantity(bytes: u64) -> String {
    let units = [("Ti", 1 << 40), ("Gi", 1 << 30), ("G", 1_000_000_000), ("Mi", 1 << 20), ("M", 1_000_000)];
    let (suffix, unit) = units.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit)).unwrap_or(("", 1));
    format!("{}{suffix}", bytes / unit)
}

pub fn spec(bytes: u64, class: Option<&str>) -> PersistentVolumeClaimSpec {
    let requests = [("storage".into(), Quantity(quantity(bytes)))].into();
    PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        volume_mode: Some("Filesystem".into()),
        resources: Some(VolumeResourceRequirements { requests: Some(requests), limits: None }),
        storage_class_name: class.map(String::from),
        ..Default::default()
    }
}

fn claim_metadata(desired: &Desired, name: &str, component: &str) -> ObjectMeta {
    let mut metadata = metadata::retained(desired, name, component);
    metadata::add_from_spec(&mut metadata, &desired.claim_metadata);
    metadata
}

pub fn data(desired: &Desired, name: &str, bytes: u64) -> PersistentVolumeClaim {
    PersistentVolumeClaim {
        metadata: claim_metadata(desired, name, MEMBER),
        spec: Some(spec(bytes, desired.storage_class.as_deref())),
        status: None,
    }
}

pub fn backups(desired: &Desired, backup: &Backup, bytes: u64) -> PersistentVolumeClaim {
    let class = backup.volume.as_ref().and_then(|volume| volume.storage_class_name.as_deref());
    PersistentVolumeClaim {
        metadata: claim_metadata(desired, &desired.names.backup(), BACKUP),
        spec: Some(spec(bytes, class.or(desired.storage_class.as_deref()))),
        status: None,
    }
}
