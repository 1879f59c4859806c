//! The admin port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, Response};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::accept::weight;
use super::guard::{self, Guard};
use super::metrics::Format;
use super::{Sources, api, feed, fleet_metrics, metrics, packed};
use crate::diagnose::Diagnosis;
use crate::memory::{Memory, Pressure};

/// Each connection serves one request, which has this long.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 * 1024;

#[derive(Debug, Clone)]
pub struct AdminSettings {
    pub address: SocketAddr,
    pub token: Option<String>,
    /// Past this many, the oldest is closed: stuck scrapers must not fail a health check.
    pub max_requests: usize,
}

impl AdminSettings {
    pub fn is_on_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }
}

fn views(diagnosis: Arc<Mutex<Diagnosis>>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/api/v1/{name}", get(api::answer))
        .route("/", get(page))
        .with_state(diagnosis)
}

/// A fleet is ready even with no sidecar in reach, since that is when its page is needed.
pub fn fleet_routes(diagnosis: Arc<Mutex<Diagnosis>>) -> Router {
    let own = Router::new().route("/metrics", get(scrape_fleet)).route("/readyz", get(async || "ready\n"));
    own.with_state(Arc::clone(&diagnosis)).merge(views(diagnosis))
}

pub fn all_routes(sources: Arc<Sources>) -> Router {
    let views = views(Arc::clone(&sources.pipeline.diagnosis));
    let own = Router::new()
        .route("/metrics", get(scrape))
        .route("/readyz", get(readiness))
        .route("/api/v1/events", get(feed::answer));
    own.with_state(sources).merge(views)
}

pub fn serve_on(
    runtime: &Runtime,
    listener: std::net::TcpListener,
    settings: AdminSettings,
    routes: Router,
    memory: Arc<Memory>,
) -> std::io::Result<()> {
    let _inside = runtime.enter();
    runtime.spawn(serve(TcpListener::from_std(listener)?, settings, routes, memory));
    Ok(())
}

async fn serve(listener: TcpListener, settings: AdminSettings, routes: Router, memory: Arc<Memory>) {
    let guard = Guard { on_loopback: settings.is_on_loopback(), token: settings.token };
    let router = routes.layer(from_fn_with_state(Arc::new(guard), guard::check));
    let (mut connections, mut by_age) = (JoinSet::new(), std::collections::VecDeque::<tokio::task::AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which the relay reports.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        // Each may hold an answer that its reader does not take.
        let limit = settings.max_requests.min(if memory.measure() < Pressure::OnDetail { usize::MAX } else { 4 });
        by_age.drain(..by_age.len().saturating_sub(limit - 1)).for_each(|oldest| oldest.abort());
        let service = TowerToHyperService::new(router.clone());
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        by_age.push_back(connections.spawn(tokio::time::timeout(REQUEST_DEADLINE, connection)));
    }
}

fn format_for(request: &HeaderMap) -> Format {
    let wants = |media_type: &str| weight(request, header::ACCEPT, media_type);
    if wants("text/plain") > wants("application/openmetrics-text") { Format::Text } else { Format::OpenMetrics }
}

async fn scrape(State(sources): State<Arc<Sources>>, request: HeaderMap) -> Response {
    let format = format_for(&request);
    packed::answer(&request, format.content_type(), |out| Ok(metrics::render(&sources, format, out)?))
}

async fn scrape_fleet(State(diagnosis): State<Arc<Mutex<Diagnosis>>>, request: HeaderMap) -> Response {
    let (format, scrape) = (format_for(&request), fleet_metrics::Scrape::of(&diagnosis.lock()));
    packed::answer(&request, format.content_type(), |out| {
        Ok(metrics::write(fleet_metrics::PREFIX, scrape, format, out)?)
    })
}

async fn page() -> Result<Html<String>, StatusCode> {
    crate::report::page(None).map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(State(sources): State<Arc<Sources>>) -> (StatusCode, &'static str) {
    if sources.ready.load(Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    }
}
