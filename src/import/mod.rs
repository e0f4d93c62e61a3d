//! The importer: a child of the primary's agent, which copies a source, follows it, proves the copy and cuts over.
//!
//! It keeps a note in the server that it fills, so a successor goes on from there after a failover.

mod course;
mod cutover;
mod note;
mod report;

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use self::course::Course;
use self::report::Report;
use crate::api::Engine;
use crate::backup::{Options, access};
use crate::engine::import::{Halt, Job, Meter, Source};
use crate::engine::{MySqlTarget, MySqlTransfer, PostgresTarget, PostgresTransfer};
use crate::protocol::{ImportGoal, ImportOrders};
use crate::util::backoff;

const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// Takes its orders from the standard input, one on each line, and runs until that is closed.
pub async fn run(options: Options) -> io::Result<()> {
    let mut orders = listen();
    let (meter, report) = (Meter::default(), Report::default());
    let working = async {
        while orders.changed().await.is_ok() {
            let later = orders.clone();
            let current = orders.borrow_and_update().clone();
            // A wish to cut over is taken up in passing. Any other change begins anew.
            let differs = |new: &ImportOrders| {
                *new != ImportOrders { goal: new.goal, ..current.clone() }
                    || (new.goal != current.goal && new.goal == ImportGoal::Abandon)
            };
            tokio::select! {
                () = persist(&options, &current, &later, &meter, &report) => {}
                _ = orders.wait_for(differs) => {}
            }
            orders.mark_changed();
            if orders.has_changed().is_err() {
                break;
            }
        }
    };
    let local = tokio::task::LocalSet::new();
    tokio::select! {
        () = local.run_until(working) => Ok(()),
        () = report.keep_telling(&meter) => Ok(()),
    }
}

fn listen() -> watch::Receiver<ImportOrders> {
    let (sender, receiver) = watch::channel(ImportOrders::default());
    std::thread::spawn(move || {
        for orders in io::stdin().lines().map_while(Result::ok).flat_map(|line| serde_json::from_str(&line)) {
            sender.send_replace(orders);
        }
    });
    receiver
}

/// Tries again after each interruption, and never returns.
async fn persist(
    options: &Options,
    orders: &ImportOrders,
    later: &watch::Receiver<ImportOrders>,
    meter: &Meter,
    report: &Report,
) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        // The Secret may have got another password meanwhile.
        let outcome = match access::read::<Source>(&options.access).ok().flatten() {
            None => Err(io::Error::other("the Secret with the source's URI hasn't arrived").into()),
            Some(source) => {
                let job = Job { paths: options.paths.clone(), source, orders: orders.clone(), meter: meter.clone() };
                match options.engine {
                    Engine::Postgresql => Course::<PostgresTarget, PostgresTransfer>::run(&job, later, report).await,
                    Engine::Mysql => Course::<MySqlTarget, MySqlTransfer>::run(&job, later, report).await,
                }
            }
        };
        failures = if began.elapsed() > LONGEST_RETRY * 4 { 1 } else { failures + 1 };
        match outcome {
            Ok(()) => return std::future::pending().await,
            Err(Halt::Interrupted(error)) => report.trouble(&error.to_string()),
            Err(Halt::CopyAgain(why) | Halt::Failed(why)) => report.trouble(&why),
        }
        tokio::time::sleep(backoff(failures, LONGEST_RETRY)).await;
    }
}
