//! Sends a bucket's requests so that only one which stands still times out.
//!
//! The store's client counts its read timeout from the start of a request, and so would fail a large upload over a slow
//! link. Such uploads go through a client without one, and fail when they stop being taken.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::backup::watchdog::STORE_BYTES;

/// Progress shows in steps of this many bytes, and a smaller body is no upload.
const STEP: usize = 64 << 10;

/// It has no secret.
#[derive(Clone, Debug)]
pub struct Transport {
    /// In PEM form. Without it, the public CAs.
    pub ca: Option<String>,
    pub patience: Duration,
}

#[derive(Debug)]
struct Service {
    transport: Transport,
    usual: HttpClient,
    /// Made when first needed, since its certificates take memory.
    for_uploads: OnceLock<reqwest::Client>,
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let usual = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { transport: self.clone(), usual, for_uploads: OnceLock::new() }))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.body().content_length() <= STEP {
            return self.usual.execute(request).await;
        }
        let moved = Arc::new(Notify::new());
        let stands_still = async { while timeout(self.transport.patience, moved.notified()).await.is_ok() {} };
        // An upload can be repeated, and this kind of error has the client do so.
        tokio::select! {
            response = self.upload(request, Arc::clone(&moved)) => {
                response.map_err(|error| HttpError::new(HttpErrorKind::Request, error.without_url()))
            }
            () = stands_still => Err(HttpError::new(HttpErrorKind::Request, std::io::Error::other("an upload stands still"))),
        }
    }
}

impl Service {
    fn upload_client(&self) -> reqwest::Result<&reqwest::Client> {
        if let Some(client) = self.for_uploads.get() {
            return Ok(client);
        }
        let roots = match &self.transport.ca {
            Some(pem) => reqwest::Certificate::from_pem_bundle(pem.as_bytes()),
            None => {
                webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| reqwest::Certificate::from_der(der)).collect()
            }
        };
        let builder = reqwest::Client::builder().tls_certs_merge(roots?).http1_only();
        let client = builder.connect_timeout(Duration::from_secs(5)).build()?;
        Ok(self.for_uploads.get_or_init(|| client))
    }

    async fn upload(&self, request: HttpRequest, moved: Arc<Notify>) -> reqwest::Result<HttpResponse> {
        let (mut head, body) = request.into_parts();
        head.headers.insert(http::header::CONTENT_LENGTH, body.content_length().into());
        let steps = HttpResponseBody::new(body).bytes_stream().flat_map(|frame| {
            let steps = frame.map_or_else(|error| vec![Err(error)], |frame| in_steps(&frame).map(Ok).collect());
            futures::stream::iter(steps)
        });
        let steps = steps.inspect(move |_| {
            STORE_BYTES.fetch_add(STEP as u64, Ordering::Relaxed);
            moved.notify_one();
        });
        let request = http::Request::from_parts(head, reqwest::Body::wrap_stream(steps)).try_into()?;
        let answer = self.upload_client()?.execute(request).await?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = HttpResponse::new(answer.bytes().await?.into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn in_steps(frame: &Bytes) -> impl Iterator<Item = Bytes> {
    frame.chunks(STEP).map(|step| frame.slice_ref(step))
}
