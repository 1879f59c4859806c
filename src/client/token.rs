//! Where an OAUTHBEARER token comes from: a file, or an endpoint that takes client credentials.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::security::{self, Files};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// For a token whose endpoint does not say, and the most for one whose endpoint does.
const USUAL_LIFETIME_S: u64 = 60;
const MAX_LIFETIME_S: u64 = 3600;
/// However many brokers there are, an endpoint that fails is asked no more often.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ClientCredentials {
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
}

pub enum TokenSource {
    File(PathBuf),
    Endpoint {
        url: String,
        client: ClientCredentials,
        /// The last result, and until when it stands.
        last: Mutex<Option<(Result<String, String>, Instant)>>,
    },
}

impl TokenSource {
    pub fn new(url: String, client: Option<ClientCredentials>) -> Result<Self> {
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        ensure!(
            url.starts_with("https://") || url.starts_with("http://"),
            "sasl.oauthbearer.token.endpoint.url must begin with https://, http:// or file:"
        );
        let client = client.context(
            "a token endpoint needs clientId and clientSecret in sasl.jaas.config, or sasl.oauthbearer.client.id and its secret",
        )?;
        Ok(Self::Endpoint { url, client, last: Mutex::default() })
    }

    pub async fn token(&self) -> Result<String, String> {
        let (url, client, mut last) = match self {
            Self::File(path) => {
                let text = Files::default().read_text(path).map_err(|error| format!("no token: {error:#}"))?;
                return Ok(text.trim().to_owned());
            }
            Self::Endpoint { url, client, last } => (url.clone(), client.clone(), last.lock().await),
        };
        if let Some((result, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return result.clone();
        }
        let fetched = tokio::task::spawn_blocking(move || fetch(&url, &client)).await;
        let (result, stands_for) = match fetched.unwrap_or_else(|error| Err(error.into())) {
            Ok((token, lifetime)) => (Ok(token), lifetime.mul_f64(0.8)),
            Err(error) => (Err(format!("the token endpoint gave no token: {error:#}")), ASK_AGAIN_AFTER),
        };
        last.insert((result, Instant::now() + stands_for)).0.clone()
    }
}

fn fetch(url: &str, client: &ClientCredentials) -> Result<(String, Duration)> {
    let tls = security::https(&rustls_native_certs::load_native_certs().certs);
    let config = ureq::Agent::config_builder().tls_config(tls).max_redirects(0).timeout_global(Some(PATIENCE));
    let basic = BASE64_STANDARD.encode(format!("{}:{}", client.id, client.secret));
    let form =
        [("grant_type", "client_credentials")].into_iter().chain(client.scope.as_deref().map(|scope| ("scope", scope)));
    let request = config.build().new_agent().post(url).header("Authorization", format!("Basic {basic}"));
    let mut response = request.header("Accept", "application/json").send_form(form)?;
    let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
    let answer: Value = serde_json::from_slice(&body).map_err(|_| anyhow!("its answer is not JSON"))?;
    let token = answer.get("access_token").and_then(Value::as_str).context("its answer has no access_token")?;
    let lifetime = answer.get("expires_in").and_then(Value::as_u64).unwrap_or(USUAL_LIFETIME_S);
    Ok((token.to_owned(), Duration::from_secs(lifetime.min(MAX_LIFETIME_S))))
}
