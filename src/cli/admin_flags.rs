//! Who may read the admin port, which `run`, `fleet` and `witness` share.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;

use crate::export::AdminSettings;

pub const DEFAULT_ADMIN: &str = "127.0.0.1:9892";
pub const MAX_ADMIN_REQUESTS: usize = 32;

#[derive(Args)]
pub struct AccessFlags {
    /// Require this bearer token for /metrics and /api/v1. Prefer the variable, which `ps` does not show
    #[arg(long, value_name = "TOKEN", env = "LEADERLENS_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Accept that anyone who reaches a non-loopback --admin can read client ids and topic names
    #[arg(long, value_name = "BOOL", env = "LEADERLENS_ADMIN_WITHOUT_TOKEN", num_args = 0..=1, require_equals = true,
        default_value = "false", hide_default_value = true, default_missing_value = "true", action = clap::ArgAction::Set,
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    admin_without_token: bool,
}

impl AccessFlags {
    pub fn settings(&self, address: SocketAddr, max_requests: usize) -> Result<AdminSettings> {
        let token = self.admin_token.as_ref().map(|token| token.trim().to_owned());
        ensure!(
            token.as_ref().is_none_or(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())),
            "--admin-token is empty or has characters that a header cannot carry; make one with: openssl rand -hex 16"
        );
        let settings = AdminSettings { address, token, max_requests };
        ensure!(
            settings.token.is_some() || settings.is_on_loopback() || self.admin_without_token,
            "anyone who reaches --admin {address} could read client ids and topic names; \
             set LEADERLENS_ADMIN_TOKEN, listen on loopback, or accept this with --admin-without-token"
        );
        Ok(settings)
    }
}
