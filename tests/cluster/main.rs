//! The product on a real cluster: in pods, installed by the chart, and under the chart's RBAC.

mod backups;
mod bad_input;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod lifecycle;
mod manifests;
mod operator;
mod reference;
mod users;

/// Tests share the operator. One that disturbs it, or needs it at rest, takes this for writing.
static OPERATOR_USE: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// Makes a test for each engine from each function of one. They share the operator.
#[macro_export]
macro_rules! together_on_both_engines {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use database_operator::api::Engine;

            #[tokio::test]
            async fn postgresql() {
                let _shared = $crate::OPERATOR_USE.read().await;
                super::$check(Engine::Postgresql).await;
            }

            #[tokio::test]
            async fn mysql() {
                let _shared = $crate::OPERATOR_USE.read().await;
                super::$check(Engine::Mysql).await;
            }
        }
    )*};
}
