//! SASL, from Java's keys or librdkafka's. No error repeats a secret.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::{oauthbearer, plain, scram};
use rsasl::prelude::{Mechanism, Registry, SASLClient, SASLConfig, SessionError};
use rsasl::property::{AuthId, OAuthBearerKV, OAuthBearerToken, Password};
use tokio::time::Instant;

use super::token::{ClientCredentials, TokenSource};
use super::{Connection, Failure};
use crate::security::{Files, Properties, Property};
use crate::wire::admin;

static MECHANISMS: [Mechanism; 4] = [plain::PLAIN, scram::SCRAM_SHA256, scram::SCRAM_SHA512, oauthbearer::OAUTHBEARER];
/// Four times what Kafka allows. A broker that asks for more would keep the thread busy for hours.
const MAX_SCRAM_ITERATIONS: u64 = 65_536;

pub struct Login {
    mechanism: &'static Mechanism,
    secret: Secret,
}

enum Secret {
    Password { user: String, password: String },
    Token { source: TokenSource, extensions: Vec<(String, String)> },
}

/// A login as it stands now.
pub struct Credentials {
    mechanism: &'static Mechanism,
    user: String,
    /// The password or the token.
    secret: String,
    extensions: Vec<(String, String)>,
}

impl Login {
    /// `None` if `security.protocol` has no SASL.
    pub fn read(properties: &Properties, files: &mut Files) -> Result<Option<Self>> {
        if !properties.protocol(files)?.has_sasl() {
            return Ok(None);
        }
        let supported = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";
        let Property { value, place } = properties.get(&["sasl.mechanism", "sasl.mechanisms"], files)?.with_context(|| {
            format!("--command-config has no sasl.mechanism, so it means Kerberos; the witness and the drill need {supported}")
        })?;
        let mechanism = MECHANISMS.iter().find(|known| known.mechanism.as_str().eq_ignore_ascii_case(&value));
        let mechanism = mechanism.with_context(|| format!("{place}: the witness and the drill need {supported}"))?;
        let options = properties.jaas_options(files)?;
        let mut setting = |keys: &[&str], option: &str| -> Result<Option<String>> {
            Ok(properties.get(keys, files)?.map(|property| property.value).or_else(|| options.get(option).cloned()))
        };
        if mechanism.mechanism != oauthbearer::OAUTHBEARER.mechanism {
            ensure!(
                !options.contains_key("tokenauth"),
                "{place}: the witness and the drill take a user's password, and no delegation token"
            );
            let (user, password) = setting(&["sasl.username"], "username")?.zip(setting(&["sasl.password"], "password")?).with_context(|| {
                format!("{place}: it needs a username and a password in sasl.jaas.config, or sasl.username and sasl.password")
            })?;
            return Ok(Some(Self { mechanism, secret: Secret::Password { user, password } }));
        }
        let url = setting(&["sasl.oauthbearer.token.endpoint.url"], "oauth.token.endpoint.uri")?.with_context(|| {
            format!("{place}: it needs sasl.oauthbearer.token.endpoint.url, which is a token endpoint or file:/PATH/TO/TOKEN")
        })?;
        let id = setting(&["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"], "clientId")?;
        let secret = setting(
            &["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"],
            "clientSecret",
        )?;
        let scope = setting(&["sasl.oauthbearer.scope"], "scope")?;
        let client = id.zip(secret).map(|(id, secret)| ClientCredentials { id, secret, scope });
        let listed = setting(&["sasl.oauthbearer.extensions"], "")?.unwrap_or_default();
        let in_jaas = options.iter().filter_map(|(key, value)| Some((key.strip_prefix("extension_")?, value.as_str())));
        let extensions = listed.split(',').filter_map(|pair| pair.split_once('=')).chain(in_jaas);
        let extensions = extensions.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect();
        Ok(Some(Self {
            mechanism,
            secret: Secret::Token { source: TokenSource::new(url, client).context(place)?, extensions },
        }))
    }

    pub async fn credentials(&self) -> Result<Credentials, String> {
        let (user, secret, extensions) = match &self.secret {
            Secret::Password { user, password } => (user.clone(), password.clone(), Vec::new()),
            Secret::Token { source, extensions } => (String::new(), source.token().await?, extensions.clone()),
        };
        Ok(Credentials { mechanism: self.mechanism, user, secret, extensions })
    }
}

impl SessionCallback for Credentials {
    fn callback(&self, _: &SessionData, _: &Context<'_>, request: &mut Request<'_>) -> Result<(), SessionError> {
        let extensions: Vec<(&str, &str)> = self.extensions.iter().map(|(key, value)| (&**key, &**value)).collect();
        request.satisfy::<AuthId>(&self.user)?.satisfy::<Password>(self.secret.as_bytes())?;
        request.satisfy::<OAuthBearerToken>(&self.secret)?.satisfy::<OAuthBearerKV>(&extensions).map(drop)
    }
}

impl Credentials {
    pub async fn log_in(self, connection: &mut Connection) -> Result<(), Failure> {
        let (name, began) = (self.mechanism.mechanism, Instant::now());
        let refused = |cause: &dyn std::fmt::Display| {
            Failure::Unusable(format!("the {name} login failed: {cause}; check --command-config"))
        };
        let handshake = |_| SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(name.as_str()));
        let (error, offered) = connection.ask(1..=1, handshake, |frame, _| admin::mechanisms(frame)).await?;
        if error.is_error() {
            let offered = Some(offered.join(", ")).filter(|offered| !offered.is_empty());
            return Err(refused(&format!(
                "the broker takes {}",
                offered.as_deref().unwrap_or("no login on this port")
            )));
        }
        let config = SASLConfig::builder().with_registry(Registry::with_mechanisms(&MECHANISMS)).with_callback(self);
        let mut session = config
            .and_then(|config| SASLClient::new(config).start_suggested(&[name]))
            .map_err(|error| refused(&error))?;
        let mut challenge: Option<Vec<u8>> = None;
        loop {
            let mut reply = Vec::new();
            let state = session.step(challenge.as_deref(), &mut reply).map_err(|error| refused(&error))?;
            if reply.is_empty() {
                return if state.is_finished() { Ok(()) } else { Err(refused(&"the broker left it unfinished")) };
            }
            let authenticate = |_| SaslAuthenticateRequest::default().with_auth_bytes(reply.into());
            let step = connection.ask(0..=1, authenticate, admin::login_step).await?;
            if step.error.is_error() {
                return Err(refused(&if step.message.is_empty() { step.error.to_string() } else { step.message }));
            } else if name == oauthbearer::OAUTHBEARER.mechanism && !step.bytes.is_empty() {
                return Err(refused(&"the broker did not accept the token"));
            } else if asks_too_much_work(&step.bytes) {
                return Err(refused(&format!("the broker asks for over {MAX_SCRAM_ITERATIONS} iterations")));
            }
            let lifetime = u32::try_from(step.lifetime_ms).ok().filter(|millis| *millis > 0);
            connection.login_expires =
                lifetime.map(|millis| began + Duration::from_millis(millis.into()).mul_f64(0.85));
            if state.is_finished() {
                return Ok(());
            }
            challenge = Some(step.bytes);
        }
    }
}

fn asks_too_much_work(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let mut iterations = challenge.split(',').filter_map(|field| field.strip_prefix("i=")?.parse::<u64>().ok());
    iterations.any(|count| count > MAX_SCRAM_ITERATIONS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Option<Login>> {
        let properties = Properties::parse("app".as_ref(), &format!("security.protocol=sasl_ssl\n{text}"))?;
        Login::read(&properties, &mut Files::default())
    }

    #[test]
    fn a_password_is_read_as_java_and_librdkafka_write_it() {
        for (lines, expected) in [
            (r#"sasl.jaas.config=a.B required username="$me" password="a b;#=c==";"#, "a b;#=c=="),
            (r#"sasl.jaas.config=a.B required password = 'x"y' username= '$me' ;"#, "x\"y"),
            (r#"sasl.jaas.config=a.B required username="$me" password="q\\"r";"#, "q\"r"),
            ("sasl.username=$me\nsasl.password=p=", "p="),
        ] {
            let login = read(&format!("sasl.mechanism=scram-sha-256\n{lines}")).unwrap().unwrap();
            let Secret::Password { user, password } = login.secret else { panic!("a token") };
            assert_eq!((&*user, &*password), ("$me", expected));
        }
    }

    #[test]
    fn a_login_that_cannot_be_used_is_explained_without_its_secret() {
        for (lines, cause) in [
            ("", "means Kerberos"),
            ("sasl.mechanism=AWS_MSK_IAM", "line 2: the witness and the drill need PLAIN"),
            ("sasl.mechanism=PLAIN\nsasl.password=hunter2", "needs a username and a password"),
            (
                "sasl.mechanism=PLAIN\nsasl.jaas.config=a.B required password=\"hunter2;",
                "line 3: a quote is not closed",
            ),
            ("sasl.mechanism=OAUTHBEARER", "needs sasl.oauthbearer.token.endpoint.url"),
            ("sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://a/hunter2", "clientId"),
        ] {
            let error = format!("{:#}", read(lines).err().unwrap());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
        assert!(asks_too_much_work(b"r=a,s=b,i=4000000000") && !asks_too_much_work(b"r=a,s=b,i=16384"));
    }
}
