//! The collector's address, and OpenTelemetry's own variables.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

const TRACES_PATH: &str = "/v1/traces";
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Settings {
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) resource: BTreeMap<String, String>,
    pub(super) timeout: Duration,
    pub(super) roots: Vec<CertificateDer<'static>>,
}

impl Settings {
    /// No error repeats a value, since the URL and the headers can hold keys.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let given = |name: String| variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value));
        let of_exporter = |setting| {
            ["TRACES_", ""].into_iter().find_map(|signal| given(format!("OTEL_EXPORTER_OTLP_{signal}{setting}")))
        };
        let mut resource = BTreeMap::from_iter(pairs(given("OTEL_RESOURCE_ATTRIBUTES".into()).as_ref())?);
        resource.extend(given("OTEL_SERVICE_NAME".into()).map(|(_, name)| ("service.name".to_owned(), name)));
        let url = traces_url(url.trim())?;
        let roots = match of_exporter("CERTIFICATE") {
            _ if url.scheme_str() == Some("http") => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
            Some((name, file)) => {
                let roots = rustls_native_certs::load_certs_from_paths(Some(Path::new(&file)), None).certs;
                ensure!(!roots.is_empty(), "{name}: {file} cannot be read or has no certificate; name a PEM file");
                roots
            }
        };
        let timeout = of_exporter("TIMEOUT").map_or(Ok(USUAL_TIMEOUT), |(name, millis)| {
            let millis = millis.trim().parse::<u32>().ok().filter(|millis| *millis > 0);
            millis
                .map(|millis| Duration::from_millis(millis.into()))
                .with_context(|| format!("{name} is not a number of milliseconds above 0; write 10000 for ten seconds"))
        })?;
        Ok(Self { url, headers: headers(of_exporter("HEADERS"))?, resource, timeout, roots })
    }
}

/// The collector's host and port, which is all that may be logged.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.authority().map_or("", |authority| authority.as_str()))
    }
}

fn traces_url(text: &str) -> Result<Uri> {
    let is_web = |url: &Uri| {
        let after_host = url.authority().and_then(|it| it.as_str().rsplit('@').next()?.strip_prefix(it.host()));
        let has_fit_port = after_host == Some("") || url.port().is_some();
        matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("") && has_fit_port
    };
    let url = text.parse::<Uri>().ok().filter(is_web);
    let url = url.context("--otlp is no HTTP address; give the collector's, such as http://collector:4318")?;
    ensure!(
        url.authority().is_some_and(|authority| !authority.as_str().contains('@')),
        "--otlp has a login in it; send that as a header, in OTEL_EXPORTER_OTLP_HEADERS"
    );
    let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
    let path = format!("{base}{TRACES_PATH}{}", url.query().map_or(String::new(), |query| format!("?{query}")));
    Ok(ureq::http::uri::Builder::from(url).path_and_query(path).build()?)
}

fn headers(variable: Option<(String, String)>) -> Result<HeaderMap> {
    let source = variable.as_ref().map_or("", |(name, _)| name);
    let header = |(number, (name, value)): (usize, (String, String))| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        header.with_context(|| {
            format!("entry {number} of {source} has characters that a header cannot carry; remove them")
        })
    };
    (1..).zip(pairs(variable.as_ref())?).map(header).collect()
}

/// Reads `key=value,key=value`, with percent escapes.
fn pairs(variable: Option<&(String, String)>) -> Result<Vec<(String, String)>> {
    let Some((name, list)) = variable else { return Ok(Vec::new()) };
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |(number, entry): (usize, &str)| {
        let pair = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        pair.map(|(key, value)| (decoded(key), decoded(value)))
            .with_context(|| format!("entry {number} of {name} is not key=value; write a comma in a value as %2C"))
    };
    (1..).zip(list.split(',')).filter(|(_, entry)| !entry.trim().is_empty()).map(pair).collect()
}
