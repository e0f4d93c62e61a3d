//! A real Prometheus that scrapes and judges by what the chart renders.

use std::fs::{self, File};
use std::net::TcpListener;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::common::kube::{OPERATOR, program};
use crate::common::{eventually, same};

pub struct Prometheus {
    pub rules: Vec<Value>,
    pub dashboard: Value,
    port: u16,
    _server: Child,
    _directory: TempDir,
}

/// The chart's monitoring objects, with all of them on.
pub async fn render(flags: &str) -> Result<Vec<Value>, String> {
    let line = format!(
        "template {OPERATOR} charts/database-operator -n {OPERATOR} --kube-version 1.34.0 -s templates/monitoring.yaml \
         --set monitoring.podMonitors.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true {flags}"
    );
    let text = String::from_utf8(program("helm", &line.split_whitespace().collect::<Vec<_>>(), "").await?).unwrap();
    Ok(serde_saphyr::from_multiple(&text).unwrap())
}

/// What the Prometheus Operator makes of a PodMonitor.
fn scrape_config(monitor: &Value) -> Value {
    let (spec, endpoint) = (&monitor["spec"], &monitor["spec"]["podMetricsEndpoints"][0]);
    let meta = |name: &str| [format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))];
    let keep = |name: &str, value: &Value| json!({"action": "keep", "source_labels": meta(name), "regex": value});
    let labels = spec["selector"]["matchLabels"].as_object().unwrap();
    let mut steps: Vec<_> = labels.iter().map(|(key, value)| keep(&format!("pod_label_{key}"), value)).collect();
    steps.push(keep("pod_container_port_name", &endpoint["port"]));
    for (source, target) in [("namespace", "namespace"), ("pod_name", "pod"), ("pod_container_name", "container")] {
        steps.push(json!({"source_labels": meta(source), "target_label": target}));
    }
    let own = endpoint["relabelings"]
        .to_string()
        .replace("targetLabel", "target_label")
        .replace("sourceLabels", "source_labels");
    steps.extend(serde_json::from_str::<Vec<Value>>(&own).unwrap());
    let mut discovery = json!({"role": "pod", "kubeconfig_file": std::env::var("TEST_KUBECONFIG").unwrap()});
    if spec["namespaceSelector"]["any"] != true {
        discovery["namespaces"] = json!({"names": spec["namespaceSelector"]["matchNames"]});
    }
    json!({
        "job_name": monitor["metadata"]["name"],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": steps,
    })
}

impl Prometheus {
    /// Each alert's `for` is cut to a few seconds.
    pub async fn start() -> Self {
        let objects = render("--set monitoring.podMonitors.interval=2s").await.unwrap();
        let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
        let mut groups = of_kind("PrometheusRule").next().unwrap()["spec"].clone();
        let rules = groups["groups"][0]["rules"].as_array_mut().unwrap();
        rules.iter_mut().filter_map(|rule| rule.get_mut("for")).for_each(|wait| *wait = json!("4s"));
        let rules = rules.clone();
        let dashboard = of_kind("ConfigMap").next().unwrap()["data"]["database-operator.json"].as_str().unwrap();

        let (directory, scrapes) =
            (TempDir::new().unwrap(), of_kind("PodMonitor").map(scrape_config).collect::<Value>());
        let config =
            json!({"global": {"evaluation_interval": "2s"}, "rule_files": ["rules.yml"], "scrape_configs": scrapes});
        fs::write(directory.path().join("rules.yml"), groups.to_string()).unwrap();
        fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (mut command, log) = (Command::new(crate::tool("prometheus")), directory.path().join("log"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(directory.path());
        let server = command.stderr(File::create(&log).unwrap()).kill_on_drop(true).spawn().unwrap();
        let this = Self {
            rules,
            dashboard: serde_json::from_str(dashboard).unwrap(),
            port,
            _server: server,
            _directory: directory,
        };
        eventually("Prometheus answers", 30, async || {
            this.query("vector(1)").await.map_err(|_| fs::read_to_string(&log))
        })
        .await;
        this
    }

    async fn get(&self, path: &str) -> Result<Value, String> {
        let (mut socket, mut text) =
            (TcpStream::connect(("127.0.0.1", self.port)).await.map_err(|e| e.to_string())?, String::new());
        socket.write_all(format!("GET /api/v1/{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        socket.read_to_string(&mut text).await.unwrap();
        let mut answer: Value =
            serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).map_err(|_| text.clone())?;
        if answer["status"] == "success" { Ok(answer["data"].take()) } else { Err(text) }
    }

    /// Each series' labels and value.
    pub async fn query(&self, expression: &str) -> Result<Vec<(Value, f64)>, String> {
        let data = self.get(&format!("query?query={}", utf8_percent_encode(expression, NON_ALPHANUMERIC))).await?;
        let series = |own: &Value| (own["metric"].clone(), own["value"][1].as_str().unwrap().parse().unwrap());
        Ok(data["result"].as_array().unwrap().iter().map(series).collect())
    }

    pub async fn await_data(&self, expression: &str) {
        eventually(&format!("{expression} gives data"), 90, async || {
            let series = self.query(expression).await?;
            same(series.iter().any(|(_, value)| value.is_finite()), true)
        })
        .await;
    }

    /// The names and summaries of the alerts that fire for a namespace, or for none.
    async fn firing(&self, namespace: &str) -> Result<Vec<(String, String)>, String> {
        let groups = self.get("rules").await?;
        let rules = groups["groups"][0]["rules"].as_array().unwrap();
        rules.iter().try_for_each(|rule| same(&rule["health"], "ok").map_err(|_| rule.to_string()))?;
        let alerts = rules.iter().flat_map(|rule| rule["alerts"].as_array().unwrap());
        let is_wanted = |own: &&Value| {
            own["state"] == "firing" && own["labels"].get("namespace").is_none_or(|own| own == namespace)
        };
        let text = |value: &Value| value.as_str().unwrap().to_string();
        Ok(alerts
            .filter(is_wanted)
            .map(|own| (text(&own["labels"]["alertname"]), text(&own["annotations"]["summary"])))
            .collect())
    }

    pub async fn await_alert(&self, namespace: &str, alert: &str, saying: &str) {
        eventually(&format!("{alert} fires, saying {saying}"), 120, async || {
            let firing = self.firing(namespace).await?;
            same(firing.iter().any(|(name, summary)| name == alert && summary.contains(saying)), true)
                .map_err(|_| format!("{firing:?}"))
        })
        .await;
    }

    pub async fn await_only(&self, namespace: &str, alerts: &[&str]) {
        eventually(&format!("only {alerts:?} fire"), 120, async || {
            same(self.firing(namespace).await?.into_iter().map(|(name, _)| name).collect::<Vec<_>>(), alerts)
        })
        .await;
    }
}
