//! A real S3 server of the test's own, behind a relay that can fail as a network does.

use std::fs::{self, File};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use database_operator::backup::access::{Bucket, StoreAddress};
use database_operator::backup::store::Store;
use database_operator::tls::{Authority, Holder};
use database_operator::util::Task;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::relay::{Network, relay};
use super::{eventually, local};

pub const BUCKET: &str = "backups";
pub const KEY_ID: &str = "test-key-id";
pub const SECRET_KEY: &str = "test/secret+key";

pub struct S3 {
    address: IpAddr,
    /// The relay's, to the server's plain port and to its TLS port.
    ports: [u16; 2],
    pub ca: String,
    pub network: watch::Sender<Network>,
    _server: Child,
    _relays: Vec<Task>,
    _directory: TempDir,
}

impl S3 {
    /// The server is on loopback, and the relay listens on `address`.
    pub async fn start(address: IpAddr) -> Self {
        let user = json!({
            "name": "test",
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}],
            "actions": ["Read", "Write", "List"],
        });
        Self::with_users(address, &[user]).await
    }

    /// It asks nobody for credentials.
    pub async fn start_open(address: IpAddr) -> Self {
        Self::with_users(address, &[]).await
    }

    async fn with_users(address: IpAddr, users: &[serde_json::Value]) -> Self {
        let (directory, weed) = (local::workspace(), local::store_tools().join("weed"));
        let (root, [a, b]) = (directory.path().display(), rand::random::<[u8; 2]>());
        let own = IpAddr::from([127, a & !1 | 2, b, 1]);
        let authority = Authority::generate(SystemTime::now()).unwrap();
        let identity = authority.renew(None, Holder::Member, &[address.to_string()], SystemTime::now()).unwrap();
        identity.write(directory.path()).unwrap();
        fs::write(directory.path().join("users.json"), json!({"identities": users}).to_string()).unwrap();
        let flags = format!(
            "server -dir={root} -ip={own} -master.peers=none -volume.max=100 -master.volumeSizeLimitMB=1000 \
             -filer.localSocket={root}/filer -s3 -s3.localSocket={root}/s3 -s3.config={root}/users.json \
             -s3.port.iceberg=0 -s3.port.https=8443 -s3.cert.file={root}/tls.crt -s3.key.file={root}/tls.key"
        );
        let command = || {
            let mut command = Command::new(&weed);
            let log = File::options().create(true).append(true).open(directory.path().join("log")).unwrap();
            command.env_clear().current_dir(directory.path()).stdout(log.try_clone().unwrap()).stderr(log);
            command.kill_on_drop(true);
            command
        };
        let server = command().args(flags.split(' ')).spawn().unwrap();
        let log = || fs::read_to_string(directory.path().join("log"));
        eventually("the S3 server listens", 90, async || TcpStream::connect((own, 8443)).await.map_err(|_| log()))
            .await;
        fs::write(directory.path().join("script"), format!("s3.bucket.create -name {BUCKET}\n")).unwrap();
        let script = File::open(directory.path().join("script")).unwrap();
        assert!(
            command().args(["shell", &format!("-master={own}:9333")]).stdin(script).status().await.unwrap().success()
        );

        let (network, mut ports, mut relays) = (watch::Sender::new(Network::Fine), [8333, 8443], Vec::new());
        for port in &mut ports {
            let listener = TcpListener::bind((address, 0)).await.unwrap();
            let target = (own, std::mem::replace(port, listener.local_addr().unwrap().port()));
            relays.push(Task::spawn(relay(listener, target, network.subscribe())));
        }
        let ca = authority.certificate;
        let s3 = Self { address, ports, ca, network, _server: server, _relays: relays, _directory: directory };
        let store = s3.store("probe");
        eventually("the bucket takes a file", 60, async || store.put("file", vec![0]).await.map_err(|e| e.to_string()))
            .await;
        s3
    }

    pub fn endpoint(&self, tls: bool) -> String {
        format!("{}://{}:{}", if tls { "https" } else { "http" }, self.address, self.ports[usize::from(tls)])
    }

    pub fn bucket(&self, tls: bool) -> Bucket {
        Bucket {
            name: BUCKET.into(),
            prefix: "some/prefix".into(),
            endpoint: Some(self.endpoint(tls)),
            credentials: Some((KEY_ID.into(), SECRET_KEY.into())),
            ca: tls.then(|| self.ca.clone()),
            ..Bucket::default()
        }
    }

    /// `root` is below the prefix.
    pub fn store(&self, root: &str) -> Arc<Store> {
        Arc::new(Store::open(&StoreAddress::S3(self.bucket(false)), root.into(), "unused".as_ref()).unwrap())
    }
}
