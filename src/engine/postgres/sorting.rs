//! How an image sorts sample strings, and how two images differ in that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The row of `database_operator.managed` that has the `Sorting` of the latest rebuild of indexes.
pub const NOTE_KEY: &str = "'sorting', ''";

/// How an image sorts, or how the data's indexes are sorted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sorting {
    pub collator: String,
    /// For each locale, a digest of the order of the samples.
    pub(super) orders: BTreeMap<String, String>,
    /// How often a rebuild of indexes had begun or ended when this was noted.
    pub(super) rebuilds: u32,
    /// The databases and collations whose indexes may be in no one image's order.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unfinished: BTreeSet<(String, String)>,
}

impl Sorting {
    /// In the data directory, so that clones and backups have it too.
    pub(super) fn file(data: &Path) -> PathBuf {
        data.join("database_operator.collations")
    }

    pub(super) fn read(data: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::file(data)).ok()?).ok()
    }

    /// Whether the two sort differently by a locale of the C library.
    pub(super) fn differs(&self, other: &Self, locale: &str) -> bool {
        if let Some((ours, others)) = self.orders.get(locale).zip(other.orders.get(locale)) {
            return ours != others;
        }
        // Without samples, the builds tell of two changes that no version shows. Before Debian 12, C.UTF-8 didn't sort
        // by code point. And musl sorts every locale so.
        let builds: &[_] = match locale {
            "" | "c" | "posix" => &[],
            "c.utf8" => &[".pgdg90+", ".pgdg100+", ".pgdg110+"],
            _ => &["-musl"],
        };
        let is_of_them = |sorting: &Self| builds.iter().any(|build| sorting.collator.contains(build));
        !self.collator.is_empty() && is_of_them(self) != is_of_them(other)
    }
}

#[cfg(test)]
mod tests {
    use super::Sorting;

    #[test]
    fn without_samples_the_builds_tell_which_locales_changed() {
        let [bullseye, bookworm, alpine, unknown] = [
            "PostgreSQL 15.2 (Debian 15.2-1.pgdg110+1) on x86_64-pc-linux-gnu",
            "PostgreSQL 15.8 (Debian 15.8-1.pgdg120+1) on x86_64-pc-linux-gnu",
            "PostgreSQL 15.8 on x86_64-pc-linux-musl",
            "",
        ]
        .map(|collator| Sorting { collator: collator.into(), ..Sorting::default() });
        assert!(bullseye.differs(&bookworm, "c.utf8") && bookworm.differs(&bullseye, "c.utf8"));
        assert!(alpine.differs(&bookworm, "en_us.utf8") && !alpine.differs(&bookworm, "c.utf8"));
        assert!(!bullseye.differs(&alpine, "c") && !bullseye.differs(&bullseye, "c.utf8"));
        assert!(!unknown.differs(&bullseye, "c.utf8") && !unknown.differs(&alpine, "en_us.utf8"));
    }
}
