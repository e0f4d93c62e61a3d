//! Reads the annotations by which a person asks for a change of primary.

use kube::ResourceExt;

use crate::api::Database;
use crate::api::names::Names;
use crate::plan::replication::Request;
use crate::protocol::Epoch;

/// `None` if the annotation isn't set.
pub fn parse(database: &Database, names: &Names, annotation: &str) -> Option<Result<Request, String>> {
    let text = database.annotations().get(annotation)?;
    let request = text.trim().split_once('@').and_then(|(pod, epoch)| {
        Some(Request { ordinal: names.ordinal_of_pod(pod)?, epoch: Epoch(epoch.parse().ok()?) })
    });
    Some(
        request.ok_or_else(|| format!("{annotation} must be POD@EPOCH, such as {}@1, with status.epoch", names.pod(1))),
    )
}
