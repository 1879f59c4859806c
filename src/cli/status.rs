//! The `status` command: a running proxy's overview on one screen.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::admin_flags::DEFAULT_ADMIN;
use super::filter_flags::FilterFlags;
use super::verdict::TableFlags;
use super::{print, values};
use crate::diagnose::view::Overview;
use crate::fleet::sidecar::Sidecar;
use crate::report::{Screen, wrapped};
use crate::system::logging::wants_colour;

const REFRESH_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Flags {
    /// The admin address of a proxy, or of `fleet`
    #[arg(long, value_name = "ADDR", env = "LEADERLENS_ADMIN", default_value = DEFAULT_ADMIN, value_parser = values::listen_address)]
    admin: SocketAddr,
    /// The proxy's token, if it has one
    #[arg(long, value_name = "TOKEN", env = "LEADERLENS_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Refresh every two seconds
    #[arg(long)]
    watch: bool,
    /// JSON is /api/v1/overview, on one line
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    tables: TableFlags,
    #[command(flatten, next_help_heading = "Filters")]
    filter: FilterFlags,
}

pub fn run(Flags { admin, admin_token, watch, format, tables, filter }: Flags) -> Result<()> {
    let (sidecar, stdout) = (Sidecar { admin, token: admin_token }, std::io::stdout());
    let screen = Screen { rows: if tables.each_client { 20 } else { 4 }, live: true, grouping: tables.grouping() };
    let query = Vec::from_iter(filter.query().chain([("sort", tables.sort.to_string())]));
    loop {
        let text = fetch(&sidecar, &query).map(|(json, overview)| {
            if format == Format::Json { json + "\n" } else { screen.text(&overview, wants_colour(&stdout)) }
        });
        if !watch {
            return Ok(print(&text?)?);
        }
        // A proxy that is restarting is worth watching for.
        let text = text.unwrap_or_else(|error| {
            if format == Format::Json {
                format!("{}\n", serde_json::json!({ "error": error.to_string() }))
            } else {
                wrapped(&format!("UNREACHABLE: {error}"), "")
            }
        });
        print(&if stdout.is_terminal() && format == Format::Text { format!("\x1b[H\x1b[2J{text}") } else { text })?;
        std::thread::sleep(REFRESH_EVERY);
    }
}

fn fetch(sidecar: &Sidecar, query: &[(&'static str, String)]) -> Result<(String, Overview)> {
    let answer = sidecar.get("overview", query.iter().cloned())?;
    let overview = serde_json::from_str(answer.body()).map_err(|_| sidecar.is_foreign(&answer))?;
    Ok((answer.into_body(), overview))
}
