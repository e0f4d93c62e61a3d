//! Takes a crate's root file, and gives which of its files each file names.
//!
//! A name is followed through re-exports to the file that defines it. A `use` counts only where the name is used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::{Item, UseTree};

/// Such as `["plan", "facts"]`. The root's is empty.
pub type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Vec<String>>,
    globs: Vec<Vec<String>>,
    /// Every path in its code, such as `["services", "primary"]`.
    mentioned: BTreeSet<Vec<String>>,
}

pub struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    pub fn read(root: &Path) -> Self {
        let mut all = Self(BTreeMap::new());
        all.read_module(Vec::new(), root, root.parent().unwrap());
        all
    }

    fn read_module(&mut self, path: ModulePath, file: &Path, directory: &Path) {
        let text = std::fs::read_to_string(file).unwrap();
        // Unit tests come last, and may name what they like.
        let text = text.split("\n#[cfg(test)]").next().unwrap();
        let mut module = Module::default();
        for item in syn::parse_file(text).unwrap().items {
            match &item {
                Item::Use(import) => module.import(Vec::new(), &import.tree),
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let places: [PathBuf; 2] =
                        [directory.join(format!("{name}.rs")), directory.join(&name).join("mod.rs")];
                    let file = places.iter().find(|place| place.exists()).unwrap();
                    self.read_module([&path[..], std::slice::from_ref(&name)].concat(), file, &directory.join(name));
                }
                Item::Const(syn::ItemConst { ident, .. })
                | Item::Enum(syn::ItemEnum { ident, .. })
                | Item::Fn(syn::ItemFn { sig: syn::Signature { ident, .. }, .. })
                | Item::Macro(syn::ItemMacro { ident: Some(ident), .. })
                | Item::Static(syn::ItemStatic { ident, .. })
                | Item::Struct(syn::ItemStruct { ident, .. })
                | Item::Trait(syn::ItemTrait { ident, .. })
                | Item::Type(syn::ItemType { ident, .. }) => drop(module.defined.insert(ident.to_string())),
                _ => {}
            }
        }
        module.scan(text.parse().unwrap());
        // A trait is used without being named, so in a file that has no submodules every import counts.
        if !file.ends_with("mod.rs") {
            module.mentioned.extend(module.imported.values().cloned());
        }
        self.0.insert(path, module);
    }

    pub fn dependencies(&self) -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
        let of = |(path, module): (&ModulePath, &Module)| {
            let named = module.mentioned.iter().filter_map(|mention| self.resolve(path, mention));
            (path.clone(), named.filter_map(|(file, is_item)| (is_item && file != *path).then_some(file)).collect())
        };
        self.0.iter().map(of).collect()
    }

    /// The module that `mention` leads to from `from`, and whether it names an item in there.
    fn resolve(&self, from: &ModulePath, mention: &[String]) -> Option<(ModulePath, bool)> {
        let Some((first, rest)) = mention.split_first() else { return Some((from.clone(), false)) };
        let (module, child) = (&self.0[from], [&from[..], std::slice::from_ref(first)].concat());
        match first.as_str() {
            "crate" => self.resolve(&Vec::new(), rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(&from[..from.len() - 1].to_vec(), rest),
            _ if self.0.contains_key(&child) && !rest.is_empty() => self.resolve(&child, rest),
            _ if module.defined.contains(first) => Some((from.clone(), true)),
            // Another crate has the name of the item that is taken from it.
            _ if module
                .imported
                .get(first)
                .is_some_and(|target| target[0] == *first && !self.0.contains_key(&child)) =>
            {
                None
            }
            _ => match module.imported.get(first) {
                Some(target) => self.resolve(from, &[target, rest].concat()),
                // `use child::*` is the only kind of glob that brings in items of another file.
                None => {
                    let mut children = module.globs.iter().map(|glob| [&from[..], glob].concat());
                    Some((
                        children.find(|child| self.0.get(child).is_some_and(|inner| inner.defined.contains(first)))?,
                        true,
                    ))
                }
            },
        }
    }
}

impl Module {
    fn import(&mut self, mut prefix: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.import(prefix, &path.tree);
            }
            UseTree::Name(name) => {
                prefix.extend((name.ident != "self").then(|| name.ident.to_string()));
                self.imported.insert(prefix.last().unwrap().clone(), prefix);
            }
            UseTree::Rename(rename) => {
                prefix.push(rename.ident.to_string());
                self.imported.insert(rename.rename.to_string(), prefix);
            }
            UseTree::Glob(_) => self.globs.push(prefix),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(prefix.clone(), tree)),
        }
    }

    /// It goes by tokens, so that it also sees what is inside of macros.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons, mut is_skipping, mut is_member) = (Vec::new(), 0, false, false);
        for token in tokens {
            match &token {
                TokenTree::Punct(punct) if is_skipping => is_skipping = punct.as_char() != ';',
                _ if is_skipping => {}
                TokenTree::Ident(word) if word == "use" || word == "mod" => is_skipping = true,
                TokenTree::Ident(word) if colons == 2 => path.push(word.to_string()),
                TokenTree::Ident(word) => {
                    self.mentioned.insert(std::mem::take(&mut path));
                    path.extend((!is_member).then(|| word.to_string()));
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            let is = |wanted| matches!(&token, TokenTree::Punct(punct) if punct.as_char() == wanted);
            (colons, is_member) = (if is(':') { colons + 1 } else { 0 }, is('.'));
        }
        self.mentioned.insert(path);
    }
}
