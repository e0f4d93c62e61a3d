//! Takes the record's upgrade, and gives the pods whose image must change in place.
//!
//! That restarts only the server's container, so the pod keeps its node, its address and the old image's programs.

use super::template;
use crate::plan::Snapshot;
use crate::plan::children::is_deleted;
use crate::protocol::Upgrade;

#[derive(Clone)]
pub struct ImageChange {
    pub pod: String,
    pub image: String,
    /// For a pod that is up to date in all else, the hash under which it needn't be replaced afterwards. For another
    /// it is empty, since the hash that it has is no longer true.
    pub settings_hash: String,
}

pub fn changes(snapshot: &Snapshot, upgrade: &Upgrade) -> Vec<ImageChange> {
    let Snapshot { desired, children, platform_assigns_user, .. } = snapshot;
    let template_of = |image| template::wanted(desired, children, image, *platform_assigns_user);
    let (old, new) = (template_of(&upgrade.from.image), template_of(&upgrade.to.image));
    let mut changes = Vec::new();
    for (ordinal, pod) in children.member_pods().filter(|(_, pod)| !is_deleted(*pod)) {
        let release = upgrade.release_for(ordinal);
        let (wanted, other) = if *release == upgrade.to { (&new, &old) } else { (&old, &new) };
        if template::has_image(pod, &release.image) || wanted.as_ref().is_some_and(|wanted| wanted.has_made(pod)) {
            continue;
        }
        let is_current = other.as_ref().is_some_and(|other| other.has_made(pod));
        let settings_hash =
            wanted.as_ref().filter(|_| is_current).map(|wanted| wanted.settings.hash()).unwrap_or_default();
        changes.push(ImageChange { pod: desired.names.pod(ordinal), image: release.image.clone(), settings_hash });
    }
    changes
}
