//! Keeps the old image's server for pg_upgrade, which runs on the new image and needs both.
//!
//! The copy lies in the pod's own temporary directory, which outlasts a change of the container's image. It runs on
//! the new image's C library, since the locales there fit no other, and with all other libraries of its own. It only
//! ever reads catalogs, and no client reaches it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::engine::Paths;
use crate::util::{files_in_tree, remove_path, short_hash};

const PROGRAMS: [&str; 4] = ["postgres", "pg_ctl", "pg_controldata", "pg_resetwal"];
/// Of the server's shared files, those that it may read while it starts and is dumped.
const SHARED: [&str; 3] = ["timezonesets", "timezone", "tsearch_data"];
/// The beginnings of the names of the C library's files.
const C_LIBRARY: [&str; 10] = [
    "ld-",
    "ld64.",
    "libc.",
    "libm.so",
    "libdl.so",
    "libpthread.so",
    "librt.so",
    "libresolv.so",
    "libutil.so",
    "libmvec.so",
];

fn home(paths: &Paths) -> PathBuf {
    std::env::temp_dir().join(format!("old-image-{}", short_hash(paths.volume.as_os_str().as_encoded_bytes())))
}

/// The directory from which the kept programs can be run.
pub fn directory(paths: &Paths) -> io::Result<PathBuf> {
    let directory = home(paths).join("bin");
    let gone = || io::Error::other("the old image's programs are gone, since the pod was replaced");
    if directory.try_exists()? { Ok(directory) } else { Err(gone()) }
}

pub fn forget(paths: &Paths) -> io::Result<()> {
    remove_path(&home(paths))
}

/// Keeps the server in the directory `programs`. It finds its files by their place relative to its own, so each is
/// kept under its whole path.
pub fn keep(paths: &Paths, programs: &Path) -> io::Result<()> {
    forget(paths)?;
    let (root, libraries, draft) = (home(paths).join("root"), home(paths).join("lib"), home(paths).join("draft"));
    let kept = |file: &Path| root.join(file.strip_prefix("/").unwrap_or(file));

    let mut code: Vec<_> = PROGRAMS.iter().map(|name| programs.join(name)).collect();
    code.extend(modules(&configured(programs, "--pkglibdir")?)?);
    let mut files = code.clone();
    let share = configured(programs, "--sharedir")?;
    for directory in SHARED.map(|name| share.join(name)).iter().filter(|directory| directory.is_dir()) {
        files.extend(files_in_tree(directory)?.into_iter().filter(|file| file.is_file()));
    }
    // Alpine keeps ICU's data outside its library, in a directory for each version.
    let icu =
        fs::read_dir("/usr/share/icu").into_iter().flatten().flatten().flat_map(|entry| fs::read_dir(entry.path()));
    let icu = icu
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|file| file.extension().is_some_and(|kind| kind == "dat"));
    for file in &files {
        copy(file, &kept(file))?;
    }
    for library in needed_by(&code)?.into_iter().chain(icu) {
        copy(&library, &libraries.join(library.file_name().unwrap_or_default()))?;
    }

    fs::create_dir(&draft)?;
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', "'\\''"));
    for name in PROGRAMS {
        let (libraries, program) = (quoted(&libraries), quoted(&kept(&programs.join(name))));
        fs::write(
            draft.join(name),
            format!("#!/bin/sh\nLD_LIBRARY_PATH={libraries} ICU_DATA={libraries} exec {program} \"$@\"\n"),
        )?;
        fs::set_permissions(draft.join(name), fs::Permissions::from_mode(0o700))?;
    }
    fs::rename(draft, home(paths).join("bin"))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop)
}

fn configured(programs: &Path, flag: &str) -> io::Result<PathBuf> {
    let output = Command::new(programs.join("pg_config")).arg(flag).output();
    let output = output.map_err(|error| io::Error::other(format!("can't run the image's pg_config: {error}")))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// What the server may load. Some builds keep ordinary libraries in the same directory, and the compiler for
/// queries needs one that is larger than all the rest.
fn modules(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let is_module = |name: &str| name.ends_with(".so") && !name.starts_with("lib") && !name.starts_with("llvmjit");
    let entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    let modules = entries.iter().filter(|entry| is_module(&entry.file_name().to_string_lossy()));
    Ok(modules.map(fs::DirEntry::path).filter(|path| path.is_file()).collect())
}

/// Asks the image's loader. A module whose libraries aren't installed can't be in use.
fn needed_by(code: &[PathBuf]) -> io::Result<BTreeSet<PathBuf>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let candidates = ["/lib64", "/lib"].iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_loader = |path: &PathBuf| ["ld-linux", "ld-musl", "ld64"].iter().any(|start| name(path).starts_with(start));
    let loader = candidates.into_iter().find(is_loader).ok_or_else(|| io::Error::other("the image has no ld.so"))?;
    let mut libraries = BTreeSet::new();
    for file in code {
        let listing = Command::new(&loader).arg("--list").arg(file).output()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let found = listing.lines().filter_map(|line| Some(Path::new(line.split_once(" => ")?.1.split_once(" (")?.0)));
        let is_ours = |path: &&Path| !C_LIBRARY.iter().any(|start| name(path).starts_with(start));
        libraries.extend(found.filter(is_ours).map(Path::to_path_buf));
    }
    Ok(libraries)
}
