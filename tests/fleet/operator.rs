//! The operator's process, with the chart's ServiceAccount and default flags.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const NAME: &str = "database-operator";

pub struct Operator(tokio::process::Child);

pub struct Page(String);

fn kubectl(line: &str) -> String {
    let output = Command::new("kubectl").args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Operator {
    pub fn start() -> Self {
        let lab = std::env::var("LAB").expect("use tests/run fleet");
        let mut config: Value = serde_json::from_str(&kubectl("config view --raw -o json")).unwrap();
        config["users"][0]["user"]["token"] = kubectl(&format!("-n {NAME} create token {NAME} --duration 4h")).into();
        config["contexts"][0]["context"]["namespace"] = NAME.into();
        fs::write(format!("{lab}/operator.conf"), config.to_string()).unwrap();
        let log = File::options().create(true).append(true).open(format!("{lab}/log/operator.log")).unwrap();
        let mut command =
            tokio::process::Command::new(std::env::current_exe().unwrap().with_file_name("..").join(NAME));
        command.args(["operator", "--agent-image=none"]).env("KUBECONFIG", format!("{lab}/operator.conf"));
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn().unwrap())
    }

    pub async fn stop(mut self) {
        kill(Pid::from_raw(self.0.id().unwrap() as i32), Signal::SIGTERM).unwrap();
        assert!(self.0.wait().await.unwrap().success());
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0.id().unwrap())).unwrap()
    }

    pub fn peak_mib(&self) -> f64 {
        let status = self.read("status");
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// User and system time.
    pub fn cpu_seconds(&self) -> f64 {
        self.read("stat").split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    pub async fn scrape(&self) -> Page {
        for _ in 0..100 {
            if let Ok(mut socket) = TcpStream::connect("127.0.0.1:8080").await {
                let mut page = String::new();
                socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
                socket.read_to_string(&mut page).await.unwrap();
                return Page(page);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the operator doesn't answer");
    }
}

impl Page {
    pub fn sum(&self, metric: &str) -> f64 {
        let start = format!("database_operator_{metric}");
        let lines = self.0.lines().filter(|line| line.starts_with(&start));
        lines.fold(0.0, |sum, line| sum + line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
    }

    pub fn writes(&self) -> f64 {
        self.sum("api_requests_total") - self.sum("api_requests_total{method=\"GET\"}")
    }
}
