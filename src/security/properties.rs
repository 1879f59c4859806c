//! A Kafka client's properties file, with Java's keys or librdkafka's. No error repeats a value.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use java_properties::{LineContent, PropertiesIter};

use super::{Files, jaas};

#[derive(Default)]
pub struct Properties {
    path: PathBuf,
    /// By key in lower case: the line, and the value.
    entries: HashMap<String, (usize, String)>,
}

/// One key's value, with what an error should call it.
pub struct Property {
    pub value: String,
    /// Such as `ssl.key.password in client.properties, line 4`.
    pub place: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn name(self) -> &'static str {
        ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub fn with_tls(self, tls: bool) -> Self {
        Self::ALL[2 * usize::from(self.has_sasl()) + usize::from(tls)]
    }
}

impl Properties {
    /// With no path, every key is absent.
    pub fn read(path: Option<&Path>, files: &mut Files) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), |path| Self::parse(path, &files.read_text(path)?))
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut entries = HashMap::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            match line.map(|line| (line.line_number(), line.consume_content())) {
                Ok((number, LineContent::KVPair(key, value))) => {
                    entries.insert(key.trim().to_lowercase(), (number, value.trim().to_owned()));
                }
                Ok((_, LineContent::Comment(_))) => {}
                Err(error) => {
                    let number = error.line_number().unwrap_or(1);
                    // The library reads escapes in comments too, which Java does not.
                    let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
                    ensure!(
                        line.trim_start().starts_with(['#', '!']),
                        "{}, line {number}: \\u is not followed by four hex digits; write a backslash as \\\\",
                        path.display()
                    );
                }
            }
        }
        Ok(Self { path: path.to_owned(), entries })
    }

    /// The first of the keys that has a value.
    pub fn get(&self, keys: &[&str], files: &mut Files) -> Result<Option<Property>> {
        let found =
            keys.iter().find_map(|key| Some((key, self.entries.get(*key).filter(|entry| !entry.1.is_empty())?)));
        let Some((key, (line, value))) = found else { return Ok(None) };
        let place = format!("{key} in {}, line {line}", self.path.display());
        ensure!(!value.contains(char::REPLACEMENT_CHARACTER), "{place}: it is not UTF-8; save the file as UTF-8");
        let value = self.with_variables_filled_in(value, files).with_context(|| place.clone())?;
        Ok(Some(Property { value, place }))
    }

    /// Whether the key is there with one of these values, in any letter case.
    pub fn is(&self, key: &str, values: &[&str]) -> bool {
        self.entries.get(key).is_some_and(|(_, value)| values.iter().any(|known| value.eq_ignore_ascii_case(known)))
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn names_a_store(&self) -> bool {
        self.entries.keys().any(|key| key.starts_with("ssl.") && key.ends_with(".location"))
    }

    pub fn protocol(&self, files: &mut Files) -> Result<Protocol> {
        let Some(Property { value, place }) = self.get(&["security.protocol"], files)? else {
            return Ok(Protocol::Plaintext);
        };
        Protocol::ALL.into_iter().find(|protocol| value.eq_ignore_ascii_case(protocol.name())).ok_or_else(|| {
            anyhow!("{place}: write one of {}, with no quotes", Protocol::ALL.map(Protocol::name).join(", "))
        })
    }

    /// The options of the login module in `sasl.jaas.config`.
    pub fn jaas_options(&self, files: &mut Files) -> Result<BTreeMap<String, String>> {
        let options = |Property { value, place }| jaas::options(&value).map_err(|cause| anyhow!("{place}: {cause}"));
        self.get(&["sasl.jaas.config"], files)?.map_or_else(|| Ok(BTreeMap::new()), options)
    }

    pub fn bootstrap_servers(&self, files: &mut Files) -> Result<Option<Property>> {
        self.get(&["bootstrap.servers", "metadata.broker.list"], files)
    }

    /// Fills in `${PROVIDER:PATH:KEY}` for the config providers that come with Kafka. As in Java,
    /// text of that shape stays as it is unless the file declares the provider.
    fn with_variables_filled_in(&self, mut rest: &str, files: &mut Files) -> Result<String> {
        let mut filled = String::new();
        while let Some((before, (variable, after))) =
            rest.split_once("${").and_then(|(before, tail)| Some((before, tail.split_once('}')?)))
        {
            filled += before;
            let (provider, name) = variable.split_once(':').unwrap_or_default();
            match self.entries.get(&format!("config.providers.{}.class", provider.to_lowercase())) {
                Some((_, class)) => filled += provide(class, name, files)?.trim(),
                None => filled += &format!("${{{variable}}}"),
            }
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn provide(class: &str, name: &str, files: &mut Files) -> Result<String> {
    let (path, key) = name.split_once(':').unwrap_or(("", name));
    match class.rsplit('.').next().unwrap_or_default() {
        "EnvVarConfigProvider" => std::env::var(key).map_err(|_| anyhow!("the variable {key} is not set; set it")),
        "DirectoryConfigProvider" => files.read_text(&Path::new(path).join(key)),
        "FileConfigProvider" => {
            let entry = Properties::read(Some(Path::new(path)), files)?.entries.remove(&key.to_lowercase());
            entry.map(|(_, value)| value).with_context(|| format!("{path} has no key {key}; add it"))
        }
        _ => bail!("its config provider runs only in Java; use Kafka's file, directory or environment provider"),
    }
}
