//! The operator's AWS endpoints and credentials, which every pipeline shares.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};
use tristream_model::access::Secret;
use tristream_model::pipeline::Url;
use tristream_model::{Error, Result};

use super::web::{Host, Web, WebError, root_cause};

const SHORT_CALL_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: usize = 128 << 10;

/// A service with no endpoint cannot be used.
#[derive(Debug, Clone)]
pub struct AwsAccess {
    pub s3: Option<Url>,
    pub lambda: Option<Url>,
    pub glue: Option<Url>,
    pub region: String,
    pub credentials: AwsCredentials,
}

#[derive(Debug, Clone)]
pub enum AwsCredentials {
    /// Requests are not signed.
    None,
    Key {
        id: String,
        secret: Secret,
        session_token: Option<Secret>,
    },
    /// From web identity, the container or the instance metadata service, as the `AWS_*` variables say.
    Machine,
}

#[derive(Clone)]
pub(super) struct Signer {
    region: String,
    credentials: Option<AwsCredentialProvider>,
}

impl Signer {
    pub fn new(access: &AwsAccess, web: Web) -> Result<Self> {
        let credentials = match &access.credentials {
            AwsCredentials::None => None,
            AwsCredentials::Key { id, secret, session_token } => {
                Some(fixed(id, secret.reveal(), session_token.as_ref().map(Secret::reveal)))
            }
            AwsCredentials::Machine => {
                let chain = AmazonS3Builder::from_env().with_bucket_name("none").with_http_connector(web).build();
                Some(
                    chain.map_err(|error| Error::invalid(format!("AWS's credentials: {error}")))?.credentials().clone(),
                )
            }
        };
        Ok(Self { region: access.region.clone(), credentials })
    }
}

fn fixed(id: &str, secret: &str, token: Option<&str>) -> AwsCredentialProvider {
    let credential = AwsCredential { key_id: id.into(), secret_key: secret.into(), token: token.map(str::to_owned) };
    Arc::new(StaticCredentialProvider::new(credential))
}

#[derive(Clone)]
pub(crate) struct AwsService {
    pub(super) name: &'static str,
    pub host: Host,
    pub(super) signer: Signer,
}

impl AwsService {
    pub async fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, WebError> {
        let mut request = self.host.request(path, headers, body)?;
        if let Some(credentials) = &self.signer.credentials {
            let unsigned =
                |error: object_store::Error| WebError::NotSent(format!("no credentials: {}", root_cause(&error)));
            let credential = credentials.get_credential().await.map_err(unsigned)?;
            let authorizer = AwsAuthorizer::new(&credential, self.name, &self.signer.region);
            authorizer.try_authorize(&mut request, None).map_err(unsigned)?;
        }
        self.host.web.send(request, limit).await
    }

    /// It holds no connection of its own, so it is cheap to make.
    pub(super) fn bucket(
        &self,
        name: &str,
        kms_key: Option<&str>,
        hash_bodies: bool,
    ) -> object_store::Result<AmazonS3> {
        let Signer { region, credentials } = &self.signer;
        let builder = AmazonS3Builder::new()
            .with_http_connector(self.host.web.clone())
            .with_endpoint(self.host.url.to_string())
            .with_region(region)
            .with_bucket_name(name)
            // Given none, the library would ask the instance metadata service.
            .with_credentials(credentials.clone().unwrap_or_else(|| fixed("", "", None)))
            .with_skip_signature(credentials.is_none())
            .with_unsigned_payload(!hash_bodies)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        kms_key.into_iter().fold(builder, AmazonS3Builder::with_sse_kms_encryption).build()
    }
}

impl HttpConnector for Web {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Web {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let upload = Duration::from_secs((request.body().content_length() / SLOWEST_UPLOAD_BYTES_PER_SECOND) as u64);
        let response = self.send(request, SHORT_CALL_TIMEOUT + upload).await;
        Ok(response.map_err(|error| HttpError::new(HttpErrorKind::Request, error))?.map(Into::into))
    }
}
