//! The users' own Secrets that Databases refer to. Each is read when first needed, and again after it changes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::Error;
use super::client::call;
use crate::api::names::Names;
use crate::util::lock;

#[derive(Default)]
pub struct References(Mutex<HashMap<Names, Reference>>);

#[derive(Default)]
struct Reference {
    readers: HashSet<Names>,
    /// `None` until it has been read, and `Some(None)` if it doesn't exist.
    secret: Option<Option<Arc<Secret>>>,
}

impl References {
    pub async fn get(&self, client: &Client, reader: &Names, name: &str) -> Result<Option<Arc<Secret>>, Error> {
        let key = Names { namespace: reader.namespace.clone(), name: name.into() };
        {
            let mut references = lock(&self.0);
            let reference = references.entry(key.clone()).or_default();
            reference.readers.insert(reader.clone());
            if let Some(known) = &reference.secret {
                return Ok(known.clone());
            }
        }
        let secret = call(Api::<Secret>::namespaced(client.clone(), &key.namespace).get_opt(name)).await?.map(Arc::new);
        // If it changed meanwhile, this reader has been dropped from the entry and queued again.
        if let Some(reference) = lock(&self.0).get_mut(&key).filter(|reference| reference.readers.contains(reader)) {
            reference.secret = Some(secret.clone());
        }
        Ok(secret)
    }

    /// Forgets one Secret, or all. Gives the Databases that have read them.
    pub fn forget(&self, secret: Option<&Names>) -> Vec<Names> {
        let mut references = lock(&self.0);
        match secret {
            Some(secret) => references.remove(secret).into_iter().flat_map(|reference| reference.readers).collect(),
            None => references.drain().flat_map(|(_, reference)| reference.readers).collect(),
        }
    }

    pub fn forget_reader(&self, reader: &Names) {
        lock(&self.0).retain(|_, reference| {
            reference.readers.remove(reader);
            !reference.readers.is_empty()
        });
    }
}
