//! Azurite, Microsoft's emulator of Azure Blob Storage, with an account of the test's own.

use std::fs::{self, File};
use std::net::IpAddr;

use database_operator::backup::access::Bucket;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{eventually, local};

pub const ACCOUNT: &str = "testaccount";
pub const KEY: &str = "dGhlIGtleSBvZiB0aGUgdGVzdHMnIG93biBhY2NvdW50";
pub const CONTAINER: &str = "backups";

/// Creates the container, and prints a token for it.
const PREPARE: &str = "
const blob = require('@azure/storage-blob'), [url, account, key, name] = process.argv.slice(1);
const container = new blob.ContainerClient(`${url}/${name}`, new blob.StorageSharedKeyCredential(account, key));
const permissions = blob.ContainerSASPermissions.parse('racwdl'), expiresOn = new Date(Date.now() + 36e5);
container.createIfNotExists().then(() => container.generateSasUrl({permissions, expiresOn})).then(url => console.log(new URL(url).search));
";

pub struct Azurite {
    pub endpoint: String,
    pub sas_token: String,
    _server: Child,
    _directory: TempDir,
}

impl Azurite {
    pub async fn start(address: IpAddr) -> Self {
        let (tools, directory) = (local::azurite(), local::workspace());
        let port = std::net::TcpListener::bind((address, 0)).unwrap().local_addr().unwrap().port();
        let log = directory.path().join("log");
        let node = || {
            let mut node = Command::new(tools.join("bin/node"));
            node.env_clear().current_dir(&tools).kill_on_drop(true);
            node
        };
        let flags = format!(
            "--blobHost {address} --blobPort {port} --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
        );
        let mut server = node();
        server
            .arg("node_modules/.bin/azurite-blob")
            .args(flags.split(' '))
            .env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
        let server = server.stdout(std::process::Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let listens =
            async || tokio::net::TcpStream::connect((address, port)).await.map_err(|_| fs::read_to_string(&log));
        eventually("Azurite listens", 90, listens).await;
        let endpoint = format!("http://{address}:{port}/{ACCOUNT}");
        let prepared = node().args(["-e", PREPARE, &endpoint, ACCOUNT, KEY, CONTAINER]).output().await.unwrap();
        assert!(prepared.status.success(), "{prepared:?}");
        let sas_token = String::from_utf8(prepared.stdout).unwrap().trim().into();
        Self { endpoint, sas_token, _server: server, _directory: directory }
    }

    pub fn bucket(&self) -> Bucket {
        Bucket {
            name: CONTAINER.into(),
            account: Some(ACCOUNT.into()),
            prefix: "some/prefix".into(),
            endpoint: Some(self.endpoint.clone()),
            key: Some(KEY.into()),
            ..Bucket::default()
        }
    }
}
