//! The gateway beside PgBouncer and HAProxy, and under real drivers through many switchovers.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use database_operator::api::Privileges::Readwrite;
use database_operator::api::{Engine, LogicalDatabase, User};
use database_operator::engine::accounts::{Accounts, Login};
use database_operator::tls::Holder;
use futures::future::join_all;
use serde_json::json;
use tokio::process::Child;

use crate::common::gateways::Gateways;
use crate::common::group::{Group, Setup, identity};
use crate::common::lab::Subject;
use crate::common::sql::Target;
use crate::common::steady::{Steady, pgbench, run, sysbench, sysbench_directory};
use crate::common::{eventually, local};
use crate::{median, release_binary, runs};

const PEER_PORT: u16 = 6432;

/// On loopback. The peers' files can't hold an awkward password.
async fn start(engine: Engine, members: u8) -> (Group, Gateways, Target) {
    let version = if engine == Engine::Mysql { "8.4.2" } else { "17.10" };
    let setup = Setup { binary: Some(release_binary()), storage_bytes: 4 << 30, ..Setup::default() };
    let group = Group::launch(engine, version, members, setup);
    group.await_whole().await;
    let user = User { name: "web".into(), privileges: Readwrite, ..User::default() };
    let logins = vec![Login { user, password: "plain".into(), old_password: None }];
    let databases = vec![LogicalDatabase { name: "app".into(), ..LogicalDatabase::default() }];
    let gateways = Gateways::start(&group, 2, &Accounts { databases, logins, ..Accounts::default() }).await;
    let user = Target { password: "plain".into(), ..gateways.user(&group, "web") };
    (group, gateways, user)
}

/// Half of them with a pool that is smaller than the number of sessions.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn gateway_switchovers() {
    join_all([Engine::Postgresql, Engine::Mysql].map(async |engine| {
        let (group, mut gateways, user) = start(engine, 3).await;
        for pool_size in [None, Some(3)] {
            gateways.change(&group, |settings| settings.pool_size = pool_size).await;
            let mut steady = Steady::start(&user).await;
            for _ in 0..runs() * 10 {
                group.switch_over(group.replicas()[0]).await;
                group.await_whole().await;
                steady.check().await;
            }
            println!(
                "{engine:?}, pool {pool_size:?}: no error in {} switchovers for {}",
                runs() * 10,
                steady.finish().await
            );
        }
    }))
    .await;
}

/// PgBouncer ends TLS on both sides, as we do. HAProxy passes it through.
async fn peer(group: &Group, user: &Target, pool_mode: &str) -> (Child, Target) {
    let (home, member) = (group.workspace.path().join("peer"), group.addresses[&0]);
    identity(&group.authority, Holder::Gateway).write(&home).unwrap();
    let (path, host) = (home.display(), &user.host);
    let (program, flags, config): (_, &[&str], _) = match group.engine {
        Engine::Postgresql => (
            "pgbouncer",
            &["-q"],
            format!(
                "[databases]\napp = host={member}\n[pgbouncer]\nlisten_addr = {host}\nlisten_port = {PEER_PORT}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = {path}/users\npool_mode = {pool_mode}\ndefault_pool_size = 20\n\
             max_client_conn = 6000\nlisten_backlog = 4096\nclient_tls_sslmode = require\nclient_tls_key_file = {path}/tls.key\n\
             client_tls_cert_file = {path}/tls.crt\nserver_tls_sslmode = require\n"
            ),
        ),
        Engine::Mysql => (
            "haproxy",
            &["-db", "-q", "-f"],
            format!(
                "global\n maxconn 100\nlisten db\n mode tcp\n bind {host}:{PEER_PORT}\n server primary {member}:3306\n"
            ),
        ),
    };
    std::fs::write(home.join("config"), config).unwrap();
    std::fs::write(home.join("users"), "\"web\" \"plain\"\n").unwrap();
    local::hand_over(&home);
    let child = local::unprivileged(local::tools().join("peers/usr/sbin").join(program))
        .args(flags)
        .arg(home.join("config"))
        .spawn();
    let holder = if group.engine == Engine::Mysql { Holder::Member } else { Holder::Gateway };
    let through = Target { port: Some(PEER_PORT), holder, ..user.clone() };
    eventually("the peer answers", 10, async || through.run("SELECT 1").await).await;
    (child.unwrap(), through)
}

fn figure(printed: &str, before: &str) -> f64 {
    let number = printed.split_once(before).unwrap().1.trim_start().split([' ', '\n']).next().unwrap();
    number.parse().expect(printed)
}

/// The medians of runs that take turns.
async fn side_by_side<const N: usize>(users: [&Target; N], measure: impl AsyncFn(&Target) -> f64) -> [f64; N] {
    let mut figures = [(); N].map(|()| Vec::new());
    for _ in 0..runs() {
        for (user, figures) in users.iter().zip(&mut figures) {
            figures.push(measure(user).await);
        }
    }
    figures.map(|figures| median(&figures))
}

/// In microseconds, for one client.
async fn median_latency(user: &Target, directory: &Path) -> f64 {
    let logs = tempfile::tempdir_in(directory).unwrap();
    run(pgbench(user, &format!("-n -S -T 2 -l --log-prefix={}/log", logs.path().display()))).await;
    let log = std::fs::read_to_string(logs.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    median(&log.lines().map(|line| line.split(' ').nth(2).unwrap().parse().unwrap()).collect::<Vec<f64>>())
}

fn peak_mebibytes(process: &Child) -> f64 {
    figure(&std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).unwrap(), "VmHWM:") / 1024.0
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn gateway_speed_on_postgresql() {
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, 16384, 16384).unwrap();
    let (group, mut gateways, ours) = start(Engine::Postgresql, 1).await;
    let (direct, (mut session_peer, theirs)) = (ours.at(group.addresses[&0]), peer(&group, &ours, "session").await);
    run(pgbench(&direct, "-i -q -s 5")).await;
    let rate = async |user: &Target, flags| figure(&run(pgbench(user, flags)).await, "tps =");
    let [own, other] = side_by_side([&ours, &theirs], async |user| rate(user, "-n -S -c 16 -j 2 -T 4").await).await;
    println!("select-only: {own:.0} tps, {:.2} of PgBouncer's {other:.0}", own / other);
    let [own, other, bare] =
        side_by_side([&ours, &theirs, &direct], async |user| median_latency(user, group.workspace.path()).await).await;
    println!(
        "added to {bare} µs: {} µs, {:.2} of PgBouncer's {}",
        own - bare,
        (own - bare) / (other - bare),
        other - bare
    );

    session_peer.kill().await.unwrap();
    gateways.change(&group, |settings| settings.pool_size = Some(20)).await;
    let (pooling_peer, theirs) = peer(&group, &ours, "transaction").await;
    let (own, other) = (rate(&ours, "-n -S -c 5000 -j 2 -T 40").await, rate(&theirs, "-n -S -c 5000 -j 2 -T 60").await);
    let (own_memory, other_memory) = (peak_mebibytes(&gateways.processes[0]), peak_mebibytes(&pooling_peer));
    println!(
        "5,000 clients: {own:.0} tps, {:.2} of PgBouncer's {other:.0}; {own_memory:.0} MiB, {:.2} of its {other_memory:.0}",
        own / other,
        own_memory / other_memory
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn gateway_speed_on_mysql() {
    let (group, gateways, ours) = start(Engine::Mysql, 1).await;
    let (_peer, theirs) = peer(&group, &ours, "").await;
    let directory = sysbench_directory(&ours, &group.authority);
    run(sysbench(&ours, &directory, "oltp_point_select prepare")).await;
    let rate = async |user: &Target| {
        figure(&run(sysbench(user, &directory, "oltp_point_select run --threads=16 --time=4")).await, "transactions:")
            / 4.0
    };
    // HAProxy has a thread for each core, and a gateway has one.
    let both = Target { host: format!("{},{}", gateways.addresses[0], gateways.addresses[1]), ..ours.clone() };
    let [one, two, other] = side_by_side([&ours, &both, &theirs], rate).await;
    println!(
        "point selects, to HAProxy's {other:.0} a second: {:.2} through one gateway, {:.2} through two",
        one / other,
        two / other
    );
}

/// The time from the last commit before a switchover until the first after it, and until every session has had one.
async fn pause(subject: &Subject, user: &Target) -> (f64, f64) {
    let commits = Mutex::new(vec![Vec::new(); 100]);
    let session = async |number: usize| -> ! {
        loop {
            if let Ok(mut session) = user.connect_within(Duration::from_secs(10)).await {
                while session.run(&format!("UPDATE turns SET n = n + 1 WHERE id = {number}")).await.is_ok() {
                    commits.lock().unwrap()[number].push(Instant::now());
                    tokio::time::sleep(Duration::from_millis(rand::random_range(400..600))).await;
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let all_commit_after = async |time: Instant| {
        let late = || commits.lock().unwrap().iter().filter(|own| own.last() < Some(&time)).count();
        eventually("every session commits", 60, async || crate::common::same(late(), 0)).await;
    };
    let switching = async {
        all_commit_after(Instant::now() + Duration::from_secs(2)).await;
        let began = Instant::now();
        subject.switch_to(&subject.pods().await[1]).await;
        all_commit_after(Instant::now()).await;
        began
    };
    let began = tokio::select! { began = switching => began, _ = join_all((0..100).map(session)) => unreachable!() };
    subject.db.await_ready().await;
    let commits = commits.into_inner().unwrap();
    let mut all: Vec<_> =
        commits.concat().into_iter().filter(|time| *time > began - Duration::from_millis(500)).collect();
    all.sort();
    let (last, first) =
        all.windows(2).map(|pair| (pair[0], pair[1])).max_by_key(|(last, first)| *first - *last).unwrap();
    let all_back = commits.iter().map(|own| *own.iter().find(|time| **time >= first).unwrap()).max().unwrap();
    ((first - last).as_secs_f64(), (all_back - last).as_secs_f64())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn gateway_pause() {
    for engine in [Engine::Postgresql, Engine::Mysql] {
        let subject = Subject::start(
            engine,
            "bench",
            json!({"replicas": 3, "gateway": {}, "parameters": {"max_connections": 150}}),
        )
        .await;
        let rows = (0..100).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(",");
        let create = format!("CREATE TABLE turns (id int PRIMARY KEY, n int); INSERT INTO turns VALUES {rows}");
        eventually("the table is made", 30, async || subject.user.run(&create).await).await;
        let (users, mut pauses) =
            ([subject.as_in_secret(&subject.user, "host").await, subject.user.clone()], [Vec::new(), Vec::new()]);
        for _ in 0..runs() {
            for (user, pauses) in users.iter().zip(&mut pauses) {
                pauses.push(pause(&subject, user).await);
            }
        }
        let [(own, own_all), (direct, direct_all)] = pauses.map(|pauses| {
            let (first, all): (Vec<_>, Vec<_>) = pauses.into_iter().unzip();
            (median(&first), median(&all))
        });
        println!(
            "{engine:?}: {own:.2} s, {:.2} of the direct {direct:.2}; until all are back {own_all:.2} s, {:.2} of {direct_all:.2}",
            own / direct,
            own_all / direct_all
        );
    }
}
