//! The files beside a Database's archives that say which goes on from which, and which have handed over.

use std::collections::{BTreeMap, BTreeSet};

use super::Result;
use super::store::Store;
use crate::protocol::{Ancestor, Epoch, Handover, Lineage};

/// It is apart from the archives, so that one short listing shows all.
const SWAPS: &str = "swaps";
const HANDOVER_FILE: &str = "handover.json";

#[derive(Clone, Debug, Default)]
pub struct Swaps {
    /// Of each archive that began with a promotion, oldest first.
    pub ancestors: BTreeMap<String, Vec<Ancestor>>,
    pub handed_over: BTreeSet<String>,
}

fn parse_ancestor(name: &str) -> Option<Ancestor> {
    let (archive, epoch) = name.strip_prefix("after-")?.rsplit_once('-')?;
    Some(Ancestor { archive: archive.into(), left_at: Epoch(epoch.parse().ok()?) })
}

impl Swaps {
    pub async fn load(database: &Store) -> Result<Self> {
        let mut swaps = Self::default();
        for file in database.list(SWAPS).await?.keys() {
            let [SWAPS, archive, name] = file.split('/').collect::<Vec<_>>()[..] else { continue };
            if name == HANDOVER_FILE {
                swaps.handed_over.insert(archive.into());
            } else if let Some(ancestor) = parse_ancestor(name) {
                swaps.ancestors.entry(archive.into()).or_default().push(ancestor);
            }
        }
        swaps.ancestors.values_mut().for_each(|all| all.sort_by_key(|ancestor| ancestor.left_at));
        Ok(swaps)
    }

    pub fn lineage(&self, archive: &str) -> Lineage {
        Lineage { archive: archive.into(), ancestors: self.ancestors.get(archive).cloned().unwrap_or_default() }
    }

    /// `None` while the archive goes on.
    pub async fn handover(&self, database: &Store, archive: &str) -> Result<Option<Handover>> {
        if !self.handed_over.contains(archive) {
            return Ok(None);
        }
        database.read_json(&format!("{SWAPS}/{archive}/{HANDOVER_FILE}")).await.map(Some)
    }

    pub async fn hand_over(database: &Store, archive: &str, handover: &Handover) -> Result<()> {
        let json = format!("{:#}\n", serde_json::json!(handover));
        database.put(&format!("{SWAPS}/{archive}/{HANDOVER_FILE}"), json.into()).await
    }

    /// The parent comes first. A follower that saw only the earlier ones would take its own data for diverged.
    pub async fn announce(database: &Store, Lineage { archive, ancestors }: &Lineage) -> Result<()> {
        if ancestors.is_empty() {
            return Ok(());
        }
        let known = Self::load(database).await?.lineage(archive).ancestors;
        for Ancestor { archive: earlier, left_at } in ancestors.iter().rev().filter(|it| !known.contains(it)) {
            database.put(&format!("{SWAPS}/{archive}/after-{earlier}-{left_at}"), Vec::new()).await?;
        }
        Ok(())
    }
}
