//! The page: one self-contained document, served live or written with its data inside.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;

use crate::diagnose::view::Overview;

const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/elements.js"),
    include_str!("page/address.js"),
    include_str!("page/wording.js"),
    include_str!("page/charts.js"),
    include_str!("page/narrowing.js"),
    include_str!("page/verdict.js"),
    include_str!("page/comparison.js"),
    include_str!("page/apps.js"),
    include_str!("page/pauses.js"),
    include_str!("page/faults.js"),
    include_str!("page/errors.js"),
    include_str!("page/timeline.js"),
    include_str!("page/partitions.js"),
    include_str!("page/brokers.js"),
    include_str!("page/stalls.js"),
    include_str!("page/main.js"),
);

/// Only our own style and script run, and they can reach only the API.
pub fn content_security_policy() -> &'static str {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        // A browser hashes the text after it has turned CRLF into LF.
        let hash = |text: &str| {
            base64::prelude::BASE64_STANDARD.encode(digest(&SHA256, text.replace("\r\n", "\n").as_bytes()))
        };
        format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; \
             base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
            hash(SCRIPT),
            hash(STYLE)
        )
    });
    &POLICY
}

/// Without an overview, the page fetches its own.
pub fn page(overview: Option<&Overview>) -> serde_json::Result<String> {
    // With no `<` in it, no client id can end the script element or start a comment.
    let data = serde_json::to_string(&overview)?.replace('<', "\\u003c");
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<link rel=\"icon\" href=\"data:,\">\n\
         <title>leaderlens</title>\n<style>{STYLE}</style>\n</head>\n<body>\n{}\
         <script id=\"data\" type=\"application/json\">{data}</script>\n<script>{SCRIPT}</script>\n</body>\n</html>\n",
        content_security_policy(),
        include_str!("page/body.html"),
    ))
}
