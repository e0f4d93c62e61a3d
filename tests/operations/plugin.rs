//! `kubectl db`, as kubectl runs it.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use database_operator::api::Engine::{self, Mysql};
use database_operator::api::Phase;
use kube::ResourceExt;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::common::kube::Db;
use crate::common::lab::{OUR_PROGRAM, Subject, processes, signal};
use crate::common::{eventually, same};

crate::on_both_engines!(every_command_works);

const PASSWORD: &str = "it's a \"$ecret\" \\ 1";

struct Ran {
    code: i32,
    out: String,
    err: String,
}

/// A shell command line, with the plugin on its PATH.
fn shell(line: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_kubectl-db")).parent().unwrap().display();
    let mut command = Command::new("sh");
    command.args(["-c", line]).env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    command.env("KUBECONFIG", std::env::var("TEST_KUBECONFIG").unwrap()).env("TERM", "xterm").env_remove("NO_COLOR");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn feed(line: &str, input: &str) -> Ran {
    let mut child = shell(line).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_string());
    println!("$ {line}\n{err}\n{}", out.lines().take(25).collect::<Vec<_>>().join("\n"));
    Ran { code: output.status.code().unwrap(), out, err }
}

async fn run(db: &Db, words: &str) -> Ran {
    feed(&format!("kubectl db -n {} {words}", db.namespace), "").await
}

async fn ok(db: &Db, words: &str) -> String {
    let ran = run(db, words).await;
    assert_eq!(ran.code, 0, "{words}: {}", ran.err);
    ran.out
}

async fn object(db: &Db, words: &str) -> Value {
    serde_json::from_str(&ok(db, &format!("{words} -o json")).await).unwrap()
}

async fn in_terminal(db: &Db, words: &str, typed: &str) -> Ran {
    feed(&format!("script -qec 'kubectl db -n {} {words}' /dev/null", db.namespace), typed).await
}

async fn sql(db: &Db, words: &str, sql: &str) -> Ran {
    let flags = if db.engine == Mysql { "-N" } else { "-qAt -v ON_ERROR_STOP=1" };
    feed(&format!("kubectl db -n {} connect {} {words} -- {flags}", db.namespace, db.name), &format!("{sql};\n")).await
}

pub async fn as_superuser(db: &Db, member: &str, statements: &str) -> String {
    let ran = sql(db, &format!("--superuser --member {member}"), statements).await;
    assert_eq!(ran.code, 0, "{}", ran.err);
    ran.out
}

async fn every_command_works(engine: Engine) {
    let db = Db::prepare(engine, "plugin").await;
    db.put_secret("own", json!({"password": PASSWORD})).await;
    let reader =
        json!({"name": "reader", "privileges": "readonly", "passwordSecretRef": {"name": "own", "key": "password"}});
    db.apply(json!({"replicas": 3, "users": [reader], "backup": {"schedule": "@yearly", "suspend": true}})).await;
    db.await_ready().await;
    let subject = Subject::new(db).await;
    let db = &subject.db;
    it_shows_the_status(db).await;
    a_mistake_gets_a_line_and_a_hint(db).await;
    it_connects(db).await;
    it_backs_up_and_restores(db).await;
    the_report_holds_no_secret(&subject).await;

    ok(db, "switchover db 2").await;
    assert_eq!(db.status().await.primary_instance.unwrap(), "db-2");
    assert!(!db.kubectl("get db db -o jsonpath={.metadata.annotations}").await.contains("switchover-to"));
    db.await_ready().await;
    let before = subject.incarnations().await;
    let restarted = run(db, "restart db").await;
    assert!(restarted.code == 0 && restarted.err.contains("of 3 pods are replaced") && db.status().await.is("Ready"));
    assert!(subject.incarnations().await.iter().all(|pod| !before.contains(pod)));
    ok(db, "hibernate db").await;
    assert_eq!((db.status().await.phase, db.members().await.len()), (Phase::Hibernated, 0));
    assert!(run(db, "connect db").await.err.contains("hint: kubectl db resume db"));
    ok(db, "resume db").await;
    assert_eq!(sql(db, "", "SELECT count(*) FROM t").await.out, "2");
    a_forced_promotion_says_first_what_is_lost(&subject).await;
}

async fn it_shows_the_status(db: &Db) {
    let screen = ok(db, "status db").await;
    assert!(screen.contains("Running") && screen.contains("Next: kubectl db backup db") && !screen.contains('\x1b'));
    assert!(screen.lines().count() <= 24 && screen.lines().all(|line| line.len() <= 100));
    assert!(in_terminal(db, "status db", "").await.out.contains("\x1b[32mRunning"));
    eventually("it has each member's disk, and each replica's lag", 20, async || {
        let status = object(db, "status db").await;
        let count = |key: &str| status["members"].as_array().unwrap().iter().filter(|own| own[key].is_number()).count();
        same((count("diskFreeBytes"), count("lagSeconds")), (3, 2))
    })
    .await;
    assert_eq!(serde_saphyr::from_str::<Value>(&ok(db, "status db -o yaml").await).unwrap()["phase"], "Running");
    assert!(ok(db, "logs db --tail 500").await.contains("[pod/db-2/database]"));
    assert!(ok(db, "logs db 0").await.contains(if db.engine == Mysql {
        "ready for connections"
    } else {
        "ready to accept"
    }));

    let mut watching = shell(&format!("exec kubectl db status db --watch -n {}", db.namespace)).spawn().unwrap();
    let mut lines = BufReader::new(watching.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap();
    db.patch(json!({"parameters": {"max_conections": 70}})).await;
    let advice = async { while !lines.next_line().await.unwrap().unwrap().starts_with("Next: correct the spec") {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), advice).await.unwrap();
    db.patch(json!({"parameters": null})).await;
    db.await_ready().await;

    for (typed, offered) in [("sw".into(), "switchover"), (format!("switchover -n {} db db-1", db.namespace), "db-1\n")]
    {
        assert!(feed(&format!("kubectl __complete db {typed}"), "").await.out.starts_with(offered));
    }
}

async fn a_mistake_gets_a_line_and_a_hint(db: &Db) {
    for (words, error, hint) in [
        ("staus db", "'staus'", "'status'"),
        ("status db --wach", "'--wach'", "'--watch'"),
        ("status", "<NAME>", "kubectl db status --help"),
        ("status db -o xml", "'xml'", "'yaml'"),
        ("status bd", "no Database bd", "choose from: db"),
        ("status db --context none", "none", "get-contexts"),
        ("connect db raeder", "no user raeder", "reader"),
        ("switchover db 7", "no member 7", "db-2"),
        ("promote db 1 --force", "isn't waiting for a forced promotion", "kubectl db switchover db db-1"),
        ("restore db copy", "no backup yet", "kubectl db backup db"),
        ("restore db copy --time yesterday", "with its zone", "--help"),
    ] {
        let ran = run(db, words).await;
        let lines: Vec<_> = ran.err.lines().collect();
        assert!(ran.code != 0 && ran.out.is_empty() && lines.len() == 2, "{words}");
        assert!(lines[0].starts_with("error: ") && lines[0].contains(error) && lines[1].contains(hint), "{words}");
    }
}

async fn it_connects(db: &Db) {
    assert_eq!(sql(db, "", "CREATE TABLE t (n int); INSERT INTO t VALUES (41)").await.code, 0);
    assert_eq!(sql(db, "reader", "SELECT n FROM t").await.out, "41");
    let write = sql(db, "reader", "DELETE FROM t").await;
    assert!(write.code != 0 && write.err.contains("denied"));
    assert!(as_superuser(db, "1", "SELECT current_user").await.starts_with(if db.engine == Mysql {
        "root"
    } else {
        "postgres"
    }));
    // The stand-in images have no pager.
    let typed = if db.engine == Mysql {
        "SELECT n + 1 FROM t;\n\\q\n"
    } else {
        "\\pset pager off\nSELECT n + 1 FROM t;\n\\q\n"
    };
    let session = in_terminal(db, "connect db reader", typed).await.out;
    assert!(session.contains(" 42") && session.contains(if db.engine == Mysql { "mysql>" } else { "app=>" }));
    assert!(!db.kubectl("exec db-0 -- ls /run/database").await.contains("login-"));
}

async fn it_backs_up_and_restores(db: &Db) {
    let backup = object(db, "backup db").await;
    assert_eq!(backup["verified"], true);
    assert_eq!(object(db, "backups db").await["backups"][0], backup);
    assert!(ok(db, "backups db").await.contains(backup["name"].as_str().unwrap()));
    assert!(ok(db, "logs db --backups").await.contains("INFO"));
    assert_eq!(sql(db, "", "INSERT INTO t VALUES (42)").await.code, 0);
    ok(db, "restore db copy --replicas 1").await;
    assert_eq!(sql(&db.neighbour("copy"), "reader", "SELECT n FROM t").await.out, "41");
    let failed = run(db, "restore db other --replicas 1 --backup 20200101-000000-none").await;
    assert!(failed.code == 1 && failed.err.contains("20200101-000000-none") && failed.err.contains("other stays"));
    db.kubectl("delete db copy other").await;
}

async fn the_report_holds_no_secret(subject: &Subject) {
    let (db, directory) = (&subject.db, tempfile::tempdir().unwrap());
    // As a careless application would put it into the server's log.
    db.kubectl(&format!("annotate db db note={}", subject.user.password)).await;
    let _ = subject.user.run(&format!("SELECT {}", subject.user.password)).await;
    let _ = subject.user.run("ALTER USER nobody PASSWORD 'typed-by-hand'").await;
    let file = directory.path().join("report.tar.gz");
    assert_eq!(object(db, &format!("report db --file {}", file.display())).await["missing"], json!([]));
    let mut all = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(&file).unwrap()).read_to_string(&mut all).unwrap();
    for part in [
        "status.txt",
        "logs/db-1.log",
        "agent started",
        "database_up",
        "kind: StatefulSet",
        "operator/",
        "db-user-reader",
    ] {
        assert!(all.contains(part), "{part}");
    }
    let secrets: Value = serde_json::from_str(&db.kubectl("get secrets -o json").await).unwrap();
    let encoded = secrets["items"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|own| ["password", "uri", "tls.key"].map(|key| own["data"][key].as_str()));
    for secret in encoded.flatten().chain([
        &subject.user.password,
        &subject.user.password.to_lowercase(),
        PASSWORD,
        "typed-by-hand",
        "PRIVATE KEY",
    ]) {
        assert!(!all.contains(secret), "{secret}");
    }
    assert!(run(db, &format!("report db --file {}", file.display())).await.err.contains("name another with --file"));
}

async fn a_forced_promotion_says_first_what_is_lost(subject: &Subject) {
    let (db, pods) = (&subject.db, subject.pods().await);
    signal(&[processes(&pods[0], OUR_PROGRAM), processes(&pods[1], OUR_PROGRAM)].concat(), Signal::SIGSTOP);
    let [first, second, third] = [0, 1, 2].map(|index| pods[index].name_any());
    db.kubectl(&format!("delete pvc/data-{first} pvc/data-{second} --wait=false")).await;
    db.kubectl(&format!("delete pod/{first} pod/{second} --grace-period 1")).await;
    db.await_stalled("MembersLost", "force-promote").await;
    assert!(ok(db, "status db").await.contains("kubectl db promote db MEMBER --force"));
    for (flags, hint) in [("", "add --force"), ("--force", "add --yes")] {
        let ran = run(db, &format!("promote db {third} {flags}")).await;
        assert!(ran.code == 1 && ran.err.contains("Lost for good") && ran.err.contains(hint));
    }
    let promote = format!("promote db {third} --force");
    assert_eq!(in_terminal(db, &promote, "yes\n").await.code, 1);
    assert!(!db.kubectl("get db db -o jsonpath={.metadata.annotations}").await.contains("force-promote"));
    assert_eq!(in_terminal(db, &promote, &format!("{third}\n")).await.code, 0);
    assert_eq!(sql(db, "", "SELECT count(*) FROM t").await.out, "2");
}
