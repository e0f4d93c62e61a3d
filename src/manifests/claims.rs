//! The claims for the members' data and for the backups.

use serde_json::{Value, json};

use super::retained_metadata;
use crate::api::names::{BACKUP, MEMBER};
use crate::api::{Backup, Desired};

/// A number of bytes, in the largest unit that holds it exactly.
pub fn quantity(bytes: u64) -> String {
    let units = [("Ti", 1 << 40), ("Gi", 1 << 30), ("G", 1_000_000_000), ("Mi", 1 << 20), ("M", 1_000_000)];
    let (suffix, unit) = units.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit)).unwrap_or(("", 1));
    format!("{}{suffix}", bytes / unit)
}

pub fn spec(bytes: u64, class: Option<&str>) -> Value {
    let mut spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "volumeMode": "Filesystem",
        "resources": {"requests": {"storage": quantity(bytes)}},
    });
    if let Some(class) = class {
        spec["storageClassName"] = class.into();
    }
    spec
}

fn claim(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
}

pub fn data(desired: &Desired, name: &str, bytes: u64) -> Value {
    claim(retained_metadata(desired, name, MEMBER), spec(bytes, desired.storage_class.as_deref()))
}

pub fn backups(desired: &Desired, backup: &Backup, bytes: u64) -> Value {
    let class = backup.volume.as_ref().and_then(|volume| volume.storage_class_name.as_deref());
    claim(
        retained_metadata(desired, &desired.names.backup(), BACKUP),
        spec(bytes, class.or(desired.storage_class.as_deref())),
    )
}
