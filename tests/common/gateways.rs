//! Real gateways on loopback addresses, in front of a `Group`.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use database_operator::engine::accounts::Accounts;
use database_operator::protocol::{GATEWAY_FILE, GatewaySettings, gateway_digest};
use database_operator::tls::{Holder, Identity};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::group::{Group, identity};
use super::sql::Target;
use super::{eventually, local, same};

pub struct Gateways {
    pub addresses: Vec<IpAddr>,
    pub settings: GatewaySettings,
    pub processes: Vec<Child>,
    directory: PathBuf,
    identity: Identity,
}

impl Gateways {
    /// Also brings `accounts` into force.
    pub async fn start(group: &Group, count: u8, accounts: &Accounts) -> Self {
        assert_eq!(group.sync(&Accounts { has_gateway: true, ..accounts.clone() }).await, [""; 0]);
        let passwords = accounts.logins.iter().map(|login| (login.user.name.clone(), vec![login.password.clone()]));
        let settings = GatewaySettings {
            passwords: passwords.collect(),
            requires_tls: true,
            drain_seconds: 5,
            max_clients: 10_000,
            ..GatewaySettings::default()
        };
        let (directory, identity) =
            (group.workspace.path().join("gateway"), identity(&group.authority, Holder::Gateway));
        identity.write(&directory).unwrap();
        let IpAddr::V4(member) = group.addresses[&0] else { panic!("a group is on IPv4") };
        let addresses = (0..count).map(|n| Ipv4Addr::from(u32::from(member) + 100 + u32::from(n)).into()).collect();
        let mut gateways = Self { addresses, settings, processes: Vec::new(), directory, identity };
        gateways.write_settings();
        for address in gateways.addresses.iter().map(IpAddr::to_string) {
            let mut command = local::unprivileged(group.workspace.path().join("database-operator"));
            command.args(["gateway", "--engine", group.engine.profile().name, "--pod", &address, "--listen", &address]);
            command.args(["--members-host", &member.to_string(), "--secret-dir"]).arg(&gateways.directory);
            let log = File::options().create(true).append(true).open(gateways.directory.with_extension("log"));
            gateways.processes.push(command.stderr(log.unwrap()).spawn().unwrap());
        }
        gateways.change(group, |_| {}).await;
        gateways
    }

    fn write_settings(&self) -> String {
        let (file, draft) = (serde_json::json!(self.settings).to_string(), self.directory.join("draft"));
        fs::write(&draft, &file).unwrap();
        local::hand_over(&self.directory);
        fs::rename(draft, self.directory.join(GATEWAY_FILE)).unwrap();
        gateway_digest(&file, &self.identity)
    }

    /// Returns once every gateway has told the primary that it has the new settings.
    pub async fn change(&mut self, group: &Group, edit: impl FnOnce(&mut GatewaySettings)) {
        edit(&mut self.settings);
        let digest = self.write_settings();
        let current =
            || group.state(group.primary()).gateways.values().filter(|report| report.digest == digest).count();
        eventually("the gateways have their settings", 20, async || same(current(), self.addresses.len())).await;
    }

    pub fn user(&self, group: &Group, user: &str) -> Target {
        Target { holder: Holder::Gateway, ..group.user(user).at(self.addresses[0]) }
    }

    pub fn reader(&self, group: &Group, user: &str) -> Target {
        Target { port: Some(group.engine.profile().read_port()), ..self.user(group, user) }
    }

    /// The sum over all gateways of the series that begin with `name`.
    pub async fn metric(&self, name: &str) -> f64 {
        let mut pages = String::new();
        for address in &self.addresses {
            let mut socket = tokio::net::TcpStream::connect((*address, 9187)).await.unwrap();
            socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
            socket.read_to_string(&mut pages).await.unwrap();
        }
        let series = pages.lines().filter(|line| line.starts_with(&format!("database_gateway_{name}")));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Drop for Gateways {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- gateways\n{}", fs::read_to_string(self.directory.with_extension("log")).unwrap_or_default());
        }
    }
}
