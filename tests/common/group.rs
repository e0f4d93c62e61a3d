//! Real agents and servers on loopback addresses, led by the real planner in place of the operator.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use database_operator::api::names::Names;
use database_operator::api::{Durability, Engine};
use database_operator::backup::access::{RESTORE_FILE, RestoreSource};
use database_operator::engine::accounts::Accounts;
use database_operator::plan::replication::{self, Beginning, Cluster, Decision, Member, Request, StandbyRequest};
use database_operator::protocol::{Assignment, MemberState, Orders, Ordinal, Parameters, Record, Settings, Site, wire};
use database_operator::tls::{Authority, Holder, Identity};
use database_operator::util::Task;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::sql::Target;
use super::{eventually, local, same, vault};

pub struct Group {
    pub engine: Engine,
    pub programs: PathBuf,
    pub authority: Authority,
    pub cluster: Arc<Mutex<Cluster>>,
    pub addresses: BTreeMap<Ordinal, IpAddr>,
    pub workspace: TempDir,
    pub proposal: Arc<Mutex<Option<Parameters>>>,
    /// While set, it only listens, as an operator pod that doesn't lead.
    pub stands_by: Arc<AtomicBool>,
    agents: BTreeMap<Ordinal, Child>,
    _tasks: Vec<Task>,
}

pub struct Setup {
    pub origin: Option<RestoreSource>,
    pub storage_bytes: u64,
    pub parameters: Parameters,
    pub imports: bool,
    pub most_voters: u8,
    /// With one, `origin` is what it follows.
    pub standby: Option<StandbyRequest>,
    /// Another build of our program.
    pub binary: Option<PathBuf>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            origin: None,
            storage_bytes: 256 << 20,
            parameters: Parameters::new(),
            imports: false,
            most_voters: 5,
            standby: None,
            binary: None,
        }
    }
}

pub fn password(user: &str) -> String {
    format!("it's \"{user}\" \\ @/%é;--")
}

impl Group {
    /// Returns once every member serves.
    pub async fn start(engine: Engine, version: &str, replicas: u8) -> Self {
        let group = Self::launch(engine, version, replicas, Setup::default());
        group.await_whole().await;
        group
    }

    pub fn launch(engine: Engine, version: &str, replicas: u8, setup: Setup) -> Self {
        let subnet: [u8; 2] = rand::random();
        let addresses: BTreeMap<_, _> =
            (0..replicas).map(|n| (n, IpAddr::from([127, subnet[0] | 1, subnet[1], n + 1]))).collect();
        let cluster = Arc::new(Mutex::new(Cluster {
            names: Names { namespace: "test".into(), name: "m".into() },
            uid: "uid".into(),
            engine,
            now: chrono::Utc::now(),
            replicas,
            most_voters: setup.most_voters,
            wants_readers: replicas > setup.most_voters,
            durability: Durability::Required,
            settings: Settings {
                storage_bytes: setup.storage_bytes,
                failover_timeout_ms: 3000,
                parameters: setup.parameters,
                ..Settings::default()
            },
            record: None,
            members: (0..replicas).map(|n| (n, Member { pod_ready: true, ..Member::default() })).collect(),
            fresh_archive: if setup.standby.is_some() { "standby" } else { "archive" }.into(),
            beginning: if setup.origin.is_some() && setup.standby.is_none() {
                Beginning::Restore
            } else {
                Beginning::Empty
            },
            imports: setup.imports,
            site: Site { database: "test/m".into(), bucket: None },
            standby: setup.standby.clone(),
            switchover_to: None,
            force_promote: None,
            suspended: false,
            may_replace_pods: false,
            upgrade: None,
            has_recorded_images: false,
        }));
        let authority = Authority::generate(SystemTime::now()).unwrap();
        let (proposal, stands_by) = (Arc::default(), Arc::default());
        let tasks = lead(&cluster, &proposal, &stands_by, &addresses, &identity(&authority, Holder::Operator));
        let (programs, workspace) = (local::programs(engine, version), local::workspace());
        // The build directory may be closed to the user that the agents run as.
        let binary = setup.binary.unwrap_or(env!("CARGO_BIN_EXE_database-operator").into());
        fs::copy(binary, workspace.path().join("database-operator")).unwrap();
        let mut group = Self {
            engine,
            programs,
            authority,
            cluster,
            addresses,
            workspace,
            proposal,
            stands_by,
            agents: BTreeMap::new(),
            _tasks: tasks,
        };
        fs::create_dir(group.store_dir()).unwrap();
        if let Some(origin) = setup.origin {
            vault::publish(&group.store_dir().join(RESTORE_FILE), serde_json::json!(origin));
        }
        (0..replicas).for_each(|ordinal| group.start_agent(ordinal));
        group
    }

    /// What the members have mounted of the Secret with the stores.
    pub fn store_dir(&self) -> PathBuf {
        self.workspace.path().join("store")
    }

    /// Our program, with the directories of a pod named `name`.
    pub fn command(&self, subcommand: &str, name: &str, holder: Holder) -> Command {
        let home = self.workspace.path().join(name);
        if !home.exists() {
            ["volume", "run"].iter().for_each(|directory| fs::create_dir_all(home.join(directory)).unwrap());
            identity(&self.authority, holder).write(&home.join("tls")).unwrap();
            local::hand_over(&home);
        }
        local::forbid_huge_pages();
        let mut command = local::unprivileged(self.workspace.path().join("database-operator"));
        command.args([subcommand, "--engine", self.engine.profile().name]).env_clear();
        // pg_upgrade runs cp.
        command.env("PATH", format!("{}:/bin", self.programs.display()));
        for (flag, directory) in [("--volume", "volume"), ("--run-dir", "run"), ("--tls-dir", "tls")] {
            command.arg(flag).arg(home.join(directory));
        }
        let log = File::options().create(true).append(true).open(home.with_extension("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    pub fn start_agent(&mut self, ordinal: Ordinal) {
        let (pod, address) = (format!("m-{ordinal}"), self.addresses[&ordinal].to_string());
        // No name under this host is well formed, so no question goes to DNS.
        let flags = ["--pod", &pod, "--listen", &address, "--members-host", "."];
        let mut command = self.command("agent", &pod, Holder::Member);
        self.agents.insert(ordinal, command.args(flags).arg("--store-dir").arg(self.store_dir()).spawn().unwrap());
    }

    pub fn volume(&self, ordinal: Ordinal) -> PathBuf {
        self.workspace.path().join(format!("m-{ordinal}/volume"))
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.workspace.path().join(name).with_extension("log")).unwrap_or_default()
    }

    /// As the kubelet stops a pod.
    pub async fn stop(&mut self, ordinal: Ordinal) {
        let mut agent = self.agents.remove(&ordinal).unwrap();
        kill(Pid::from_raw(agent.id().unwrap() as i32), Signal::SIGTERM).unwrap();
        assert!(agent.wait().await.unwrap().success());
    }

    /// Kills the agent and all that it started, as when a container dies.
    pub fn crash(&mut self, ordinal: Ordinal) {
        fn family(pid: u32) -> Vec<u32> {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let children: String =
                threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
            std::iter::once(pid)
                .chain(children.split_whitespace().flat_map(|child| family(child.parse().unwrap())))
                .collect()
        }
        let agent = self.agents.remove(&ordinal).unwrap();
        for pid in agent.id().into_iter().flat_map(family) {
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }

    /// Freezes the agent, so that its server is as one that somebody set up by hand.
    pub fn abandon_server(&mut self, ordinal: Ordinal) {
        kill(Pid::from_raw(self.agents[&ordinal].id().unwrap().cast_signed()), Signal::SIGSTOP).unwrap();
    }

    pub fn bound_lag(&self, bound: Duration) {
        self.cluster.lock().unwrap().settings.max_lag_seconds = Some(bound.as_secs().try_into().unwrap());
    }

    pub fn record(&self) -> Record {
        self.cluster.lock().unwrap().record.clone().unwrap()
    }

    pub fn state(&self, ordinal: Ordinal) -> MemberState {
        self.cluster.lock().unwrap().members[&ordinal].state.clone().unwrap()
    }

    pub fn primary(&self) -> Ordinal {
        self.record().primary_ordinal().unwrap()
    }

    pub fn replicas(&self) -> Vec<Ordinal> {
        self.addresses.keys().copied().filter(|ordinal| *ordinal != self.primary()).collect()
    }

    pub async fn await_whole(&self) {
        eventually("every member serves", 180, async || {
            let cluster = self.cluster.lock().unwrap();
            let problems =
                cluster.members.values().filter_map(|member| member.state.as_ref()?.restore.clone()?.problem);
            assert_eq!(problems.collect::<Vec<_>>(), [""; 0]);
            let is_whole = cluster.record.as_ref().is_some_and(|record| {
                let settled = record.change.is_none() && record.voters.len() == usize::from(cluster.seats());
                settled
                    && record.acks == cluster.full_acks()
                    && self.addresses.keys().all(|n| cluster.serves(record, *n))
            });
            if is_whole { Ok(()) } else { Err(cluster.members.clone()) }
        })
        .await;
    }

    pub async fn await_primary_other_than(&self, former: Ordinal) {
        let serves = |state: MemberState| state.leads(&self.record()) && state.open;
        let moved =
            || self.record().primary_ordinal().is_some_and(|primary| primary != former && serves(self.state(primary)));
        eventually("another member is the primary", 60, async || same(moved(), true)).await;
    }

    pub async fn switch_over(&self, ordinal: Ordinal) {
        let (former, request) = (self.primary(), Request { ordinal, epoch: self.record().epoch });
        self.cluster.lock().unwrap().switchover_to = Some(request);
        self.await_primary_other_than(former).await;
    }

    /// Gives the messages of what the server refused.
    pub async fn sync(&self, accounts: &Accounts) -> Vec<String> {
        let (primary, operator) = (self.addresses[&self.primary()], identity(&self.authority, Holder::Operator));
        let refusals = database_operator::engine::sync_accounts(self.engine, primary, &operator, accounts).await;
        refusals.unwrap().problems.into_iter().map(|problem| problem.message).collect()
    }

    /// A user on the primary, with the password that `password` gives.
    pub fn user(&self, user: &str) -> Target {
        self.user_at(user, self.addresses[&self.primary()])
    }

    pub fn user_at(&self, user: &str, address: IpAddr) -> Target {
        Target {
            engine: self.engine,
            host: address.to_string(),
            user: user.into(),
            password: password(user),
            database: "app".into(),
            ca: Some(self.authority.certificate.clone()),
            holder: Holder::Member,
            port: None,
        }
    }

    /// The superuser, over a member's socket.
    pub fn superuser(&self, ordinal: Ordinal) -> Target {
        let run = self.workspace.path().join(format!("m-{ordinal}/run"));
        let (host, user) =
            if self.engine == Engine::Mysql { (run.join("mysql.sock"), "root") } else { (run, "postgres") };
        Target { host: host.display().to_string(), password: String::new(), ca: None, ..self.user(user) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for ordinal in self.addresses.clone().into_keys() {
            if self.agents.contains_key(&ordinal) {
                self.crash(ordinal);
            }
            if std::thread::panicking() {
                let log = self.log(&format!("m-{ordinal}"));
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- member {ordinal}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
        }
    }
}

pub fn identity(authority: &Authority, holder: Holder) -> Identity {
    authority.renew(None, holder, &[], SystemTime::now()).unwrap()
}

fn lead(
    cluster: &Arc<Mutex<Cluster>>,
    proposal: &Arc<Mutex<Option<Parameters>>>,
    stands_by: &Arc<AtomicBool>,
    addresses: &BTreeMap<Ordinal, IpAddr>,
    operator: &Identity,
) -> Vec<Task> {
    let orders = watch::Sender::new(Orders::default());
    let heard = Arc::new(Mutex::new(vec![Instant::now(); addresses.len()]));
    let link = |(&ordinal, &address): (&Ordinal, &IpAddr)| {
        let (cluster, heard, tls, orders) =
            (Arc::clone(cluster), Arc::clone(&heard), operator.client_config().unwrap(), orders.subscribe());
        let update =
            move |edit: &mut dyn FnMut(&mut Member)| edit(cluster.lock().unwrap().members.get_mut(&ordinal).unwrap());
        Task::spawn(async move {
            loop {
                if let Ok(stream) = wire::connect(address, Arc::clone(&tls)).await {
                    let _ = wire::exchange(
                        stream,
                        wire::OPERATOR_HEARTBEAT,
                        orders.clone(),
                        |mut news: Option<MemberState>| {
                            heard.lock().unwrap()[usize::from(ordinal)] = Instant::now();
                            update(&mut |member| {
                                (member.state, member.connected) = (news.take().or(member.state.take()), true)
                            });
                            Ok(())
                        },
                    )
                    .await;
                }
                update(&mut |member| member.connected = false);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
    };
    let mut tasks: Vec<_> = addresses.iter().map(link).collect();
    let (cluster, proposal, addresses) = (Arc::clone(cluster), Arc::clone(proposal), addresses.clone());
    let stands_by = Arc::clone(stands_by);
    tasks.push(Task::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            if stands_by.load(Ordering::Relaxed) {
                orders.send_if_modified(|sent| std::mem::take(sent) != *sent);
                continue;
            }
            let (heard, mut cluster) = (heard.lock().unwrap().clone(), cluster.lock().unwrap());
            cluster.now = chrono::Utc::now();
            cluster.members.values_mut().zip(heard).for_each(|(member, at)| member.silence = at.elapsed());
            if let Decision::Write(record) = replication::decide(&cluster) {
                cluster.record = Some(record);
            }
            let assignment =
                cluster.record.clone().map(|record| Assignment { record, settings: cluster.settings.clone() });
            let archive_id = cluster.record.as_ref().map(|record| record.archive_id().into());
            let new = Orders {
                assignment,
                archive_id,
                lacks_primary: replication::decide(&cluster).lacks_primary(),
                donors: cluster.donors(),
                from_reader: false,
                addresses: addresses.clone(),
                proposal: proposal.lock().unwrap().clone(),
            };
            orders.send_if_modified(|sent| std::mem::replace(sent, new) != *sent);
        }
    }));
    tasks
}
