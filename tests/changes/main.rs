//! Changes of a running Database on the lab, on both engines and under write load.

#[path = "../common/mod.rs"]
mod common;

mod certificates;
mod likeness;
mod parameters;
mod rollouts;
mod scaling;
mod storage;
mod surroundings;
mod walk;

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
