//! Keeps the imports in `src` one-way: none in a circle, and none that points up a layer.

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use modules::{Crate, ModulePath};

type Dependencies = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

/// Each module may use those in the rows above its own, and none beside it.
const LAYERS: [&[&str]; 9] = [
    &["util", "metrics"],
    &["tls"],
    &["protocol"],
    &["api"],
    &["engine"],
    &["backup"],
    &["manifests", "agent", "import", "gateway"],
    &["plan"],
    &["operator"],
];

fn read(root: &str) -> Dependencies {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root)).dependencies()
}

/// Each import that closes a circle, with that circle.
fn circles(dependencies: &Dependencies) -> Vec<String> {
    fn visit<'a>(
        module: &'a ModulePath,
        all: &'a Dependencies,
        trail: &mut Vec<&'a ModulePath>,
        done: &mut BTreeSet<&'a ModulePath>,
    ) -> Vec<String> {
        if let Some(start) = trail.iter().position(|visited| *visited == module) {
            let names: Vec<_> = trail[start..].iter().chain([&module]).map(|path| path.join("::")).collect();
            return vec![names.join(" -> ")];
        }
        if !done.insert(module) {
            return Vec::new();
        }
        trail.push(module);
        let found = all[module].iter().flat_map(|next| visit(next, all, trail, done)).collect();
        trail.pop();
        found
    }
    let mut done = BTreeSet::new();
    dependencies.keys().flat_map(|module| visit(module, dependencies, &mut Vec::new(), &mut done)).collect()
}

fn upward(dependencies: &Dependencies) -> Vec<String> {
    let layer = |path: &ModulePath| {
        let found = LAYERS.iter().position(|layer| layer.contains(&path[0].as_str()));
        found.unwrap_or_else(|| panic!("add {} to LAYERS", path[0]))
    };
    let imports = dependencies.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let wrong = imports.filter(|(from, to)| from[0] != to[0] && layer(from) <= layer(to));
    wrong.map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::"))).collect()
}

#[test]
fn no_import_is_in_a_circle() {
    let found = [circles(&read("src/lib.rs")), circles(&read("src/cli/main.rs"))].concat();
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn no_import_points_up_a_layer() {
    let found = upward(&read("src/lib.rs"));
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn both_are_found_behind_a_re_export_and_inside_a_macro() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("plan")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod api; mod plan;"),
        ("api.rs", "pub struct Spec; fn show() { println!(\"{}\", crate::plan::LIMIT); }"),
        ("plan/mod.rs", "mod limits; pub use limits::*;"),
        ("plan/limits.rs", "use crate::api::Spec; pub const LIMIT: usize = size_of::<Spec>();"),
    ] {
        std::fs::write(directory.path().join(file), text).unwrap();
    }
    let dependencies = Crate::read(&directory.path().join("lib.rs")).dependencies();
    assert_eq!(circles(&dependencies), ["api -> plan::limits -> api"]);
    assert_eq!(upward(&dependencies), ["api -> plan::limits"]);
}
