//! Takes the primary's converted data, and gives what a replica needs to build the same beside its own.
//!
//! pg_upgrade writes new catalogs, and links the files of the tables and indexes. The parcel has the first, and a list
//! of the links. So its size doesn't grow with the rows.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::engine::Paths;
use crate::util::{files_in_tree, remove_path};

/// The parcel's last entry, so a parcel that was cut short lacks it.
const LINKS: &str = "database_operator.links";

/// Each linked relation's path in the new data, and in the old.
type Links = BTreeMap<PathBuf, PathBuf>;

/// Splits a file such as `base/5/16400_fsm` or `base/5/16400.1` into its relation and the rest.
fn relation_of(file: &Path) -> (PathBuf, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let (number, rest) = name.split_at(name.find(['_', '.']).unwrap_or(name.len()));
    (file.with_file_name(number), rest.into())
}

fn relative(path: &Path, root: &Path) -> io::Result<PathBuf> {
    path.strip_prefix(root).map(Path::to_path_buf).map_err(io::Error::other)
}

pub fn pack(paths: &Paths) -> io::Result<()> {
    let (old, new) = (paths.data(), paths.converted());
    let mut by_inode = HashMap::new();
    for file in files_in_tree(&old.join("base"))? {
        by_inode.insert(fs::metadata(&file)?.ino(), relative(&file, &old)?);
    }
    let (mut parcel, mut links) = (tar::Builder::new(BufWriter::new(File::create(paths.parcel())?)), Links::new());
    parcel.sparse(false);
    for path in files_in_tree(&new)? {
        let (name, metadata) = (relative(&path, &new)?, fs::metadata(&path)?);
        let Some(source) = by_inode.get(&metadata.ino()).filter(|_| metadata.is_file() && metadata.nlink() > 1) else {
            parcel.append_path_with_name(&path, name)?;
            continue;
        };
        // Only the primary has the rows of an unlogged table.
        let (relation, _) = relation_of(&name);
        if !new.join(format!("{}_init", relation.display())).try_exists()? {
            links.insert(relation, relation_of(source).0);
        }
    }
    let (list, mut header) = (serde_json::to_vec(&links)?, tar::Header::new_ustar());
    header.set_size(list.len() as u64);
    header.set_mode(0o600);
    parcel.append_data(&mut header, LINKS, list.as_slice())?;
    parcel.into_inner()?.flush()
}

/// A replica links all the files that it has of a relation. They needn't be the primary's: neither the free space
/// map nor a table's empty end is in the log.
pub fn unpack(paths: &Paths) -> io::Result<()> {
    let (old, new) = (paths.data(), paths.converted());
    tar::Archive::new(BufReader::new(File::open(paths.parcel())?)).unpack(&new)?;
    let list = fs::read(new.join(LINKS)).map_err(|_| io::Error::other("the primary's files were cut short"))?;
    let mut held = BTreeMap::<PathBuf, Vec<String>>::new();
    for file in files_in_tree(&old.join("base"))? {
        let (relation, rest) = relation_of(&relative(&file, &old)?);
        held.entry(relation).or_default().push(rest);
    }
    for (target, source) in serde_json::from_slice::<Links>(&list)? {
        let lacking = || io::Error::other(format!("this replica lacks the file {}", source.display()));
        for rest in held.get(&source).filter(|files| files.iter().any(String::is_empty)).ok_or_else(lacking)? {
            let [from, to] = [old.join(&source), new.join(&target)].map(|path| format!("{}{rest}", path.display()));
            remove_path(to.as_ref())?;
            fs::hard_link(from, to)?;
        }
    }
    remove_path(&new.join(LINKS))?;
    remove_path(&paths.parcel())
}
