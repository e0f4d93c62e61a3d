//! Database servers on this machine, from conda-forge.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use database_operator::api::Engine;
use database_operator::backup::catalog::Manifest;
use database_operator::tls::Holder;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use tempfile::TempDir;
use tokio::process::Command;

use super::eventually;
use super::sql::Target;

/// The servers refuse to run as root.
const NOBODY: u32 = 65534;

/// The directory of this version's programs.
pub fn programs(engine: Engine, version: &str) -> PathBuf {
    let (packages, program) = match engine {
        Engine::Postgresql => (format!("postgresql={version}"), "postgres"),
        Engine::Mysql => (format!("mysql-server={version} mysql-client={version}"), "mysql_tzinfo_to_sql"),
    };
    installed(&format!("engines/{}-{version}", engine.profile().name), &packages, program)
}

/// The directory of weed, age and zstd.
pub fn store_tools() -> PathBuf {
    // SeaweedFS 4.18 reconnects to itself without end, which takes up to two cores. Its servers also share sockets in
    // /tmp, so those of two tests get mixed up.
    installed("store-4.09", "seaweedfs=4.09 age zstd", "weed")
}

/// The directory with Node.js in `bin` and Azurite in `node_modules`.
pub fn azurite() -> PathBuf {
    let install = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications/install");
    assert!(std::process::Command::new(install).arg("azurite").status().unwrap().success());
    tools().join("azurite")
}

/// Where all that the tests install goes.
pub fn tools() -> PathBuf {
    std::env::var("LAB_TOOLS").unwrap_or("/var/tmp/lab-tools".into()).into()
}

/// Installs on first use.
fn installed(name: &str, packages: &str, program: &str) -> PathBuf {
    let tools = tools();
    std::fs::create_dir_all(&tools).unwrap();
    let lock = File::create(tools.join("lock")).unwrap();
    lock.lock().unwrap();
    let prefix = tools.join(name);
    if !prefix.join("bin").join(program).exists() {
        let mut install = std::process::Command::new("micromamba");
        install.args(["create", "-q", "-y", "-c", "conda-forge", "-p"]).arg(&prefix).args(packages.split(' '));
        assert!(install.status().expect("these tests need micromamba on the PATH").success());
    }
    prefix.join("bin")
}

/// A directory that an unprivileged process can use.
pub fn workspace() -> TempDir {
    let directory = tempfile::Builder::new().prefix("dbop").tempdir().unwrap();
    std::fs::set_permissions(directory.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    directory
}

/// Gives a tree to the user of `unprivileged`.
pub fn hand_over(path: &Path) {
    if nix::unistd::geteuid().is_root() {
        let mut chown = std::process::Command::new("chown");
        assert!(chown.args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(path).status().unwrap().success());
    }
}

pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    if nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// From now on, this process's children die if they map huge pages, as in a pod that isn't given its node's.
pub fn forbid_huge_pages() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let (huge, flags_argument) = (nix::libc::MAP_HUGETLB as u64, 3);
        let asks = SeccompCondition::new(flags_argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(huge), huge);
        let rules = [(nix::libc::SYS_mmap, vec![SeccompRule::new(vec![asks.unwrap()]).unwrap()])];
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, SeccompAction::KillProcess, machine);
        seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    });
}

/// Unpacks a backup by the commands of docs/backups.md, starts a plain server on it, and runs `sql` in `app`.
pub async fn query_backup(programs: &Path, manifest: &Manifest, data: &[u8], identity: &str, sql: &str) -> String {
    let workspace = workspace();
    let (directory, root) = (workspace.path().join("data"), workspace.path().display());
    std::fs::write(workspace.path().join("identity.txt"), identity).unwrap();
    std::fs::write(workspace.path().join("backup.json"), serde_json::to_vec(manifest).unwrap()).unwrap();
    let mut blocks = include_str!("../../docs/backups.md").split("```").filter_map(|part| part.strip_prefix("sh\n"));
    let mut shell = Command::new("bash");
    shell.args(["-c", blocks.find(|block| block.contains("sha256sum")).unwrap()]).current_dir(workspace.path());
    shell.env("PATH", format!("{}:/usr/bin:/bin", store_tools().display()));
    std::fs::write(workspace.path().join(&manifest.file), &data[..data.len() / 2]).unwrap();
    assert!(!shell.output().await.unwrap().status.success() && !directory.exists(), "half a backup was unpacked");
    std::fs::write(workspace.path().join(&manifest.file), data).unwrap();
    let output = shell.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    hand_over(&directory);
    let (server, flags, host, user) = match manifest.engine {
        Engine::Postgresql => {
            ("postgres", format!("-D {root}/data -k {root} -c listen_addresses="), root.to_string(), "postgres")
        }
        Engine::Mysql => {
            let flags =
                format!("--no-defaults --datadir={root}/data --socket={root}/socket --skip-networking --mysqlx=OFF");
            ("mysqld", flags, format!("{root}/socket"), "root")
        }
    };
    let log = workspace.path().join("log");
    let mut server =
        unprivileged(programs.join(server)).args(flags.split(' ')).stderr(File::create(&log).unwrap()).spawn().unwrap();
    let target = Target {
        engine: manifest.engine,
        host,
        user: user.into(),
        password: String::new(),
        database: "app".into(),
        ca: None,
        holder: Holder::Member,
        port: None,
    };
    let with_log = |error| (error, std::fs::read_to_string(&log));
    let rows = eventually("the backup's server answers", 90, async || target.run(sql).await.map_err(with_log)).await;
    server.kill().await.unwrap();
    rows
}
