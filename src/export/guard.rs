//! Who may use the admin port, and the headers that keep a browser from misusing its answers.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::api::refusal;
use crate::report::content_security_policy;

pub struct Guard {
    pub on_loopback: bool,
    pub token: Option<String>,
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    // Probes cannot carry a token, and the page holds no data until it has one.
    let needs_token = !matches!(request.uri().path(), "/" | "/healthz" | "/readyz");
    let mut response = if guard.on_loopback && names_foreign_host(request.headers()) {
        refusal(
            StatusCode::FORBIDDEN,
            "this port answers only to localhost or a loopback address in the Host header; to serve others, set --admin to a non-loopback address",
        )
    } else if needs_token && guard.token.as_ref().is_some_and(|token| !bears(request.headers(), token)) {
        let mut response = refusal(
            StatusCode::UNAUTHORIZED,
            "This proxy needs its --admin-token, sent as: Authorization: Bearer TOKEN",
        );
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        response
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.extend(
        HeaderValue::try_from(format!("{}; frame-ancestors 'none'", content_security_policy()))
            .map(|policy| (header::CONTENT_SECURITY_POLICY, policy)),
    );
    headers.extend(
        [
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

/// A web page can point a name of its own at 127.0.0.1, but the browser then sends that name.
fn names_foreign_host(headers: &HeaderMap) -> bool {
    let is_ours = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    headers
        .get_all(header::HOST)
        .iter()
        .any(|host| !Authority::try_from(host.as_bytes()).is_ok_and(|authority| is_ours(authority.host())))
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && aws_lc_rs::constant_time::verify_slices_are_equal(given.trim().as_bytes(), token.as_bytes()).is_ok()
    })
}
