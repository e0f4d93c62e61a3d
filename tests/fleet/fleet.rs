//! The real operator and the real API server with a fleet of Databases, whose members are simulated.
//!
//! `tests/run fleet [SIZE...]` runs it. It prints figures, and fails only if something never happens.

mod cluster;
mod members;
mod operator;
mod ports;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use database_operator::util::lock;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::time::sleep;

use cluster::Cluster;
use operator::Operator;

const REST: Duration = Duration::from_secs(60);
/// The operator's default.
const RESYNC: f64 = 300.0;
const FAILOVERS: usize = 5;
const NEWCOMERS: usize = 100;

async fn until(what: &str, every_ms: u64, mut holds: impl AsyncFnMut() -> bool) -> f64 {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(1800), "never: {what}");
        sleep(Duration::from_millis(every_ms)).await;
    }
    started.elapsed().as_secs_f64()
}

fn report(what: &str, figure: String) {
    println!("  {what:<66} {figure}");
}

/// Waits until all are whole, and the operator has written nothing for a while.
async fn settle(cluster: &Cluster, operator: &Operator) {
    until("every Database is ready", 200, async || cluster.is_whole()).await;
    let mut before = -1.0;
    until("the operator rests", 4000, async || {
        let writes = operator.scrape().await.writes();
        std::mem::replace(&mut before, writes) == writes
    })
    .await;
}

/// The median time from the silence of a primary until its Service leads to another that admits clients.
async fn fail_over(cluster: &Cluster) -> f64 {
    let (group, mut times) = (cluster.group(0), Vec::new());
    for _ in 0..FAILOVERS {
        let primary = lock(&group).serving().unwrap();
        lock(&group).crash(primary);
        times.push(until("it fails over", 5, async || lock(&group).serving().is_some()).await);
        lock(&group).boot(primary);
        until("the member rejoins", 50, async || cluster.is_one_whole(0)).await;
    }
    times.sort_by(f64::total_cmp);
    times[FAILOVERS / 2]
}

/// Gives the new process, and the CPU time that it took to look at everything once.
async fn restart(cluster: &Cluster, former: Operator) -> (Operator, f64) {
    let peak = former.peak_mib();
    former.stop().await;
    let (size, synced) = (cluster.size(), cluster.syncs.load(Ordering::Relaxed));
    let operator = Operator::start();
    let took = until("all are observed", 500, async || {
        cluster.syncs.load(Ordering::Relaxed) >= synced + size && {
            let page = operator.scrape().await;
            page.sum("connected_agents") as usize == size * 3 && page.sum("queue_depth") == 0.0
        }
    })
    .await;
    sleep(Duration::from_secs(2)).await;
    let (page, cpu) = (operator.scrape().await, operator.cpu_seconds());
    report("peak memory until the restart", format!("{peak:.0} MiB"));
    report("restart: every agent heard, and every Database's users checked", format!("{took:.1} s"));
    report(
        "restart: requests, and writes among them",
        format!("{}, {}", page.sum("api_requests_total"), page.writes()),
    );
    report("restart: CPU, and peak memory", format!("{cpu:.2} s, {:.0} MiB", operator.peak_mib()));
    (operator, cpu)
}

/// The resync is longer than the window, so its share is added from what a restart costs, which does all that it does.
async fn rest(operator: &Operator, restart_cpu: f64) {
    let (before, cpu) = (operator.scrape().await, operator.cpu_seconds());
    sleep(REST / 2).await;
    operator.scrape().await;
    sleep(REST / 2).await;
    let after = operator.scrape().await;
    let cores = (operator.cpu_seconds() - cpu) / REST.as_secs_f64();
    let requests = after.sum("api_requests_total") - before.sum("api_requests_total");
    report("at rest: cores, and at most with the resync", format!("{cores:.3}, {:.3}", cores + restart_cpu / RESYNC));
    report(
        "at rest: requests in a minute, and writes among them",
        format!("{requests}, {}", after.writes() - before.writes()),
    );
}

/// Three in ten lose their primary, and each of the others a replica.
async fn lose_a_zone(cluster: &Cluster, operator: &Operator) {
    let groups: Vec<_> = (0..cluster.size()).map(|number| cluster.group(number)).collect();
    let hit = (groups.len() * 3).div_ceil(10);
    let crash = |(number, group): (usize, &members::Shared)| {
        let mut group = lock(group);
        let lost = (group.serving().unwrap() + usize::from(number >= hit)) % 3;
        group.crash(lost);
        lost
    };
    let lost: Vec<_> = groups.iter().enumerate().map(crash).collect();
    let took = until("all serve", 100, async || groups.iter().all(|group| lock(group).serving().is_some())).await;
    report(&format!("a zone is lost: all {hit} primaries are replaced"), format!("{took:.1} s"));
    groups.iter().zip(lost).for_each(|(group, lost)| lock(group).boot(lost));
    settle(cluster, operator).await;
}

#[tokio::main]
async fn main() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let given: Vec<usize> = std::env::args().skip(1).map(|size| size.parse().expect("a size is a number")).collect();
    let sizes = if given.is_empty() { vec![1, 100, 1000] } else { given };
    let (cluster, mut operator, mut first) = (Cluster::start().await, Operator::start(), None);
    for &size in &sizes {
        println!("{size} Databases");
        let (added, started, before) = (size - cluster.size(), Instant::now(), operator.scrape().await.writes());
        cluster.grow(added).await;
        until("every Database is ready", 200, async || cluster.is_whole()).await;
        let took = started.elapsed().as_secs_f64();
        settle(&cluster, &operator).await;
        let each = (operator.scrape().await.writes() - before) / added as f64;
        report(&format!("creating {added}: time, and writes for each"), format!("{took:.0} s, {each:.0}"));

        let cpu;
        (operator, cpu) = restart(&cluster, operator).await;
        rest(&operator, cpu).await;
        let took = fail_over(&cluster).await;
        report("one failover", format!("{took:.2} s, {:.2} of the first size's", took / *first.get_or_insert(took)));
        lose_a_zone(&cluster, &operator).await;
        report("peak memory since the restart", format!("{:.0} MiB", operator.peak_mib()));
        if size == sizes[0] {
            println!("The same, beside {} MB of unrelated Secrets and pods", cluster.add_strangers().await);
            operator = restart(&cluster, operator).await.0;
        }
    }
    let (took, ()) = tokio::join!(fail_over(&cluster), cluster.grow(NEWCOMERS));
    assert!(!cluster.is_whole(), "the newcomers were ready before the failovers ended");
    let ratio = took / first.unwrap();
    report(
        &format!("one failover while {NEWCOMERS} more are created"),
        format!("{took:.2} s, {ratio:.2} of the first size's"),
    );
    operator.stop().await;
}
