//! The image's libraries: which of them the server preloads, and which a parameter's prefix is a misspelling of.

use std::path::Path;

use crate::api::extensions::{PRELOADED, library_names};
use crate::engine::Tuning;
use crate::protocol::{Objection, Parameters};

const PRELOAD: &str = "shared_preload_libraries";

/// The names of the libraries that belong to the server in the directory `programs`.
pub fn installed(programs: &Path) -> Vec<String> {
    let places = ["../lib/postgresql", "../lib64", "../lib"].map(|place| programs.join(place));
    let files = places.iter().find(|place| place.join("plpgsql.so").exists()).and_then(|place| place.read_dir().ok());
    let names = files.into_iter().flatten().flatten().filter_map(|file| file.file_name().into_string().ok());
    names.filter_map(|name| Some(name.strip_suffix(".so")?.into())).collect()
}

/// `tuning`, with the libraries of its extensions among its parameters. One that the image lacks would keep the server
/// from starting, so it is left out, and its extension is refused later.
pub fn with_preloads(tuning: &Tuning, programs: &Path) -> Tuning {
    let mut tuning = tuning.clone();
    if tuning.libraries.is_empty() {
        return tuning;
    }
    let (given, installed) = (tuning.parameters.get(PRELOAD).cloned().unwrap_or_default(), installed(programs));
    let is_missing = |name: &&str| !library_names(&given).any(|listed| listed == *name);
    let needed = tuning.libraries.iter().filter(|name| installed.contains(name)).map(String::as_str).filter(is_missing);
    // Citus refuses to load after another, and the user's own may rest on one of ours.
    let (first, last): (Vec<_>, Vec<_>) = needed.partition(|name| *name == "citus");
    if !first.is_empty() || !last.is_empty() {
        let users = Some(given.as_str()).filter(|list| !list.trim().is_empty());
        let list = first.into_iter().chain(users).chain(last).collect::<Vec<_>>().join(",");
        tuning.parameters.insert(PRELOAD.into(), list);
    }
    tuning
}

/// The libraries that could be preloaded and that `parameters` have settings for.
pub fn concerned(parameters: &Parameters) -> Vec<String> {
    let is_used = |prefix| parameters.keys().any(|name| name.split_once('.').is_some_and(|(first, _)| first == prefix));
    PRELOADED.into_iter().filter(|(_, prefix)| is_used(*prefix)).map(|(name, _)| name.into()).collect()
}

/// The server takes any prefix for an application's own, so it passes over a misspelt one in silence.
pub fn misspelt_prefix(parameters: &Parameters, programs: &Path) -> Option<Objection> {
    let known: Vec<_> = installed(programs).into_iter().chain(PRELOADED.map(|(_, prefix)| prefix.into())).collect();
    parameters.keys().find_map(|name| {
        let (prefix, rest) = name.split_once('.').filter(|(prefix, _)| !known.iter().any(|known| known == prefix))?;
        let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(prefix, known))?;
        let is_close = strsim::damerau_levenshtein(prefix, nearest) <= prefix.len() / 7;
        let problem = format!("no library has the prefix {prefix}; the nearest is {nearest}.{rest}");
        is_close.then(|| Objection { name: Some(name.clone()), problem })
    })
}
