//! What the tests on real servers share.

// Each test program uses its own part.
#![allow(dead_code)]

pub mod app;
pub mod archived;
pub mod azure;
pub mod bank;
pub mod consumer;
pub mod faults;
pub mod gateways;
pub mod group;
pub mod importing;
pub mod kube;
pub mod lab;
pub mod ledger;
pub mod local;
pub mod plain;
pub mod relay;
pub mod s3;
pub mod sql;
pub mod standby;
pub mod standing;
pub mod steady;
pub mod stranded;
pub mod text;
pub mod vault;

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Tries until it succeeds, and fails the test with the last error if that takes longer than `seconds`.
pub async fn eventually<T, E: Debug>(what: &str, seconds: u64, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if started.elapsed().as_secs() >= seconds => {
                panic!("not within {seconds} s: {what}: {error:#?}")
            }
            Err(_) => {
                tokio::time::sleep(
                    (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(400)),
                )
                .await
            }
        }
    }
}

/// For `eventually`: succeeds if the two are equal.
pub fn same<T: PartialEq<U> + Debug, U: Debug>(got: T, wanted: U) -> Result<(), String> {
    if got == wanted { Ok(()) } else { Err(format!("got {got:?}, wanted {wanted:?}")) }
}

/// For `eventually`: succeeds if the result is an error that says one of `causes`.
pub fn refused<T: Debug>(result: Result<T, String>, causes: &[&str]) -> Result<(), String> {
    match result {
        Err(error) if causes.iter().any(|cause| error.contains(cause)) => Ok(()),
        other => Err(format!("got {other:?}, wanted an error with one of {causes:?}")),
    }
}

/// How the engines say that a login failed.
pub const LOGIN_REFUSED: &[&str] = &["password authentication failed", "not permitted to log in", "Access denied"];

/// Makes a test for each engine from each function of one.
#[macro_export]
macro_rules! on_both_engines {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use database_operator::api::Engine;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgresql() {
                super::$check(Engine::Postgresql).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn mysql() {
                super::$check(Engine::Mysql).await;
            }
        }
    )*};
}
