//! A running proxy, as another command reaches it through its admin port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ureq::http::Response;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Sidecar {
    pub admin: SocketAddr,
    pub token: Option<String>,
}

impl Sidecar {
    /// Asks `/api/v1/NAME`.
    pub fn get(&self, name: &str, query: impl IntoIterator<Item = (&'static str, String)>) -> Result<Response<String>> {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let (admin, agent) = (self.admin, config.timeout_global(Some(PATIENCE)).build().new_agent());
        let mut request = agent.get(format!("http://{admin}/api/v1/{name}")).query_pairs(query);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let unreachable = |error: ureq::Error| {
            anyhow!(
                "no answer from a proxy at {admin}: {error}; start one with `leaderlens run`, or give its address with --admin"
            )
        };
        let (head, mut body) = request.call().map_err(unreachable)?.into_parts();
        ensure!(
            head.status != 401,
            "the proxy at {admin} needs its token; give it with --admin-token or LEADERLENS_ADMIN_TOKEN"
        );
        Ok(Response::from_parts(
            head,
            body.with_config().limit(MAX_ANSWER_BYTES).read_to_string().map_err(unreachable)?,
        ))
    }

    pub fn is_foreign(&self, answer: &Response<String>) -> anyhow::Error {
        anyhow!(
            "{} answered with HTTP {}, and not as this release of leaderlens does; check --admin",
            self.admin,
            answer.status()
        )
    }
}
