//! Every recipe of docs/drivers.md gets in, where TLS is required, with nothing but the Secret.

use database_operator::api::Engine::{self, Mysql};
use serde_json::json;

use crate::common::kube::Db;
use crate::common::lab::Subject;
use crate::common::{eventually, local};
use crate::frameworks::as_application;

crate::on_both_engines!(each_recipe_connects);

async fn each_recipe_connects(engine: Engine) {
    let subject = Subject::new(Db::ready(engine, "drivers", json!({})).await).await;
    eventually("the Service leads to the primary", 30, async || subject.user.run("SELECT 1").await).await;
    let (postgresql, mysql) = include_str!("../../docs/drivers.md").split_once("\n## MySQL").unwrap();
    let section = if engine == Mysql { mysql } else { postgresql };
    let recipes: Vec<_> =
        section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    assert!(recipes.len() >= 6);
    let (directory, cache) = (tempfile::tempdir().unwrap(), format!("GOCACHE={}/go-cache", local::tools().display()));
    for (language, code) in recipes {
        let (file, command): (_, &[&str]) = match language {
            "js" => ("main.js", &["node"]),
            "python" => ("main.py", &["python"]),
            "go" => ("main.go", &["GO111MODULE=off", "GOPATH=/usr/share/gocode", "CGO_ENABLED=0", &cache, "go", "run"]),
            "java" => (
                "Main.java",
                &["java", "-cp", "/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar"],
            ),
            other => panic!("no way to run {other}"),
        };
        let file = directory.path().join(file);
        std::fs::write(&file, code).unwrap();
        let printed = as_application(&subject.db, "credentials", &[command, &[file.to_str().unwrap()]].concat()).await;
        assert_eq!(printed.as_deref(), Ok("1"), "{code}");
    }
}
