//! Reads the `Accept` headers.

use axum::http::{HeaderMap, HeaderName};

/// How much a request wants `choice`, from 0 to 1. A wildcard states no preference.
pub fn weight(request: &HeaderMap, header: HeaderName, choice: &str) -> f32 {
    let offers = request.get_all(header).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let weights = offers.filter_map(|offer| {
        let mut parts = offer.split(';').map(str::trim);
        parts.next().filter(|name| name.eq_ignore_ascii_case(choice))?;
        parts
            .find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='))
            .map_or(Some(1.0), |weight| weight.parse().ok())
    });
    weights.fold(0.0, f32::max)
}
