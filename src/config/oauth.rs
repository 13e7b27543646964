//! Where OAUTHBEARER's tokens come from, as Java's settings, librdkafka's or AWS's say it. Nothing here fetches one.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::Config;
use super::choices::{Grant, Mechanism};
use super::jaas::Jaas;
use super::url::Url;
use super::value::{Secret, Value};
use crate::error::{Error, Result};
use crate::token::{Callback, OAuthToken, check_extension};

const NAME_A_PROVIDER: &str = "Set sasl.oauthbearer.token.endpoint.url or sasl.oauthbearer.token.command";
const UNSECURED_LIFETIME: Duration = Duration::from_secs(3600);

/// Clients whose settings are equal share their tokens.
#[derive(Clone, PartialEq)]
pub(crate) struct TokenSettings {
    pub provider: Provider,
    /// For one request or command.
    pub timeout: Duration,
    pub backoff: Duration,
    pub backoff_max: Duration,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Provider {
    Callback(Callback),
    Command(Secret),
    File(PathBuf),
    Endpoint(TokenEndpoint),
    /// Kafka's unsigned tokens, which development clusters accept.
    Unsecured {
        claims: Map<String, Json>,
        lifetime: Duration,
    },
    Aws(AwsSettings),
}

/// An OAuth provider's token endpoint, and how this client proves itself there.
#[derive(Clone, PartialEq)]
pub(crate) struct TokenEndpoint {
    pub url: Url,
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    /// A JWT that takes the place of the secret.
    pub assertion_file: Option<PathBuf>,
    pub grant: Grant,
    pub scope: Option<String>,
    /// Whether the id and the secret are escaped before they go into the header, as RFC 6749 says and few expect.
    pub escapes_header: bool,
    /// `ssl.*` settings.
    pub ssl: Vec<(String, Secret)>,
}

/// The JAAS options of AWS's library for MSK.
#[derive(Clone, PartialEq)]
pub(crate) struct AwsSettings {
    /// If a bootstrap address tells it.
    pub region: Option<String>,
    pub options: Jaas,
}

impl Config {
    /// Has `callback` supply the tokens for `sasl.mechanism=OAUTHBEARER`, in place of any provider in the settings.
    ///
    /// It runs on a thread of its own and may block. It is called when the first client starts, and again after three
    /// quarters of each token's lifetime. All clients made from this `Config` and its clones share the tokens. After an
    /// error it is called again, and the error's text is logged as the reason to wait, so keep secrets out of that.
    ///
    /// ```
    /// use std::time::Duration;
    /// use oms_engine::{Config, OAuthToken};
    ///
    /// let config = Config::new("kafka.example.com:9093")?
    ///     .set("security.protocol", "SASL_SSL")?
    ///     .set("sasl.mechanism", "OAUTHBEARER")?
    ///     .token_callback(|| {
    ///         let text = std::fs::read_to_string("/run/secrets/kafka-token")?;
    ///         Ok(OAuthToken::new(text).expires_in(Duration::from_secs(600)))
    ///     });
    /// # Ok::<(), oms_engine::Error>(())
    /// ```
    #[must_use]
    pub fn token_callback(
        mut self,
        callback: impl Fn() -> Result<OAuthToken, Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.token_callback = Some(Callback::new(callback));
        self
    }

    pub(super) fn token_settings(&self, provider: Provider) -> TokenSettings {
        TokenSettings {
            provider,
            timeout: self.login_timeout,
            backoff: self.login_backoff,
            backoff_max: self.login_backoff_max,
        }
    }

    fn jaas(&self) -> Result<Jaas> {
        Jaas::parse(self.jaas.as_ref().map_or("", Secret::reveal))
    }

    /// Our own two ways come first, so that either can stand in for a Java class that a file names.
    pub(super) fn token_provider(&self) -> Result<Provider> {
        if let Some(callback) = &self.token_callback {
            return Ok(Provider::Callback(callback.clone()));
        }
        if let Some(command) = &self.token_command {
            return Ok(Provider::Command(command.clone()));
        }
        let jaas = self.jaas()?;
        let handler = class_name(&self.login_handler);
        if self.mechanism == Some(Mechanism::AwsMskIam) || handler == "IAMOAuthBearerLoginCallbackHandler" {
            return self.aws_settings(jaas).map(Provider::Aws);
        }
        if !["", "OAuthBearerLoginCallbackHandler", "OAuthBearerUnsecuredLoginCallbackHandler"].contains(&handler) {
            return Err(unloadable("sasl.login.callback.handler.class", handler));
        }
        match &self.token_url {
            Some(url) if url.public.starts_with("file:") => Ok(Provider::File(url.file_path())),
            Some(url) => self.token_endpoint(url, &jaas)?.checked().map(Provider::Endpoint),
            None if self.has_unsecured_tokens => self.unsecured_as_in_librdkafka(),
            None if jaas.with_prefix("unsecuredLogin").next().is_some() => unsecured_as_in_java(&jaas),
            None => Err(Error::config("sasl.mechanism=OAUTHBEARER needs a provider of tokens", NAME_A_PROVIDER)),
        }
    }

    /// As in Java, a setting comes before the JAAS option for the same.
    fn token_endpoint(&self, url: &Url, jaas: &Jaas) -> Result<TokenEndpoint> {
        let grant = match class_name(&self.token_retriever) {
            "JwtBearerJwtRetriever" => Grant::JwtBearer,
            "" | "DefaultJwtRetriever" | "ClientCredentialsJwtRetriever" => self.grant,
            other => return Err(unloadable("sasl.oauthbearer.jwt.retriever.class", other)),
        };
        let option = |name| jaas.option(name).map(str::to_owned);
        let in_jaas = jaas.with_prefix("ssl.").map(|(name, value)| (format!("ssl.{name}"), value.to_owned().into()));
        let mut ssl = Vec::from_iter(in_jaas);
        ssl.extend(self.https_truststore.as_ref().map(|path| ("ssl.ca.location".into(), path.show().into())));
        ssl.extend(self.https_trusted_pem.clone().map(|pem| ("ssl.ca.pem".into(), pem)));
        Ok(TokenEndpoint {
            url: url.clone(),
            client_id: self.oauth_client_id.clone().or_else(|| option("clientId")),
            client_secret: self.oauth_client_secret.clone().or_else(|| option("clientSecret").map(Secret::from)),
            assertion_file: self.assertion_file.clone(),
            grant,
            scope: self.oauth_scope.clone().or_else(|| option("scope")),
            escapes_header: self.escapes_oauth_header,
            ssl,
        })
    }

    fn aws_settings(&self, options: Jaas) -> Result<AwsSettings> {
        if options.option("awsMskRegionProvider").is_some() {
            return Err(Error::config("awsMskRegionProvider names a Java class", "Leave it out, and set AWS_REGION"));
        }
        let region = self.bootstrap.iter().find_map(|address| {
            let (rest, region) = address.host.split_once(".amazonaws.com")?.0.rsplit_once('.')?;
            (rest.ends_with(".kafka") || rest.ends_with(".kafka-serverless")).then(|| region.to_owned())
        });
        Ok(AwsSettings { region, options })
    }

    /// The `NAME=VALUE` pairs in `sasl.oauthbearer.config`.
    fn librdkafkas_options(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = self.oauth_options.as_ref().map_or("", Secret::reveal);
        text.split_whitespace().filter_map(|pair| pair.split_once('='))
    }

    fn unsecured_as_in_librdkafka(&self) -> Result<Provider> {
        let option = |name| self.librdkafkas_options().find(|(key, _)| *key == name).map(|(_, value)| value);
        let principal = option("principal")
            .ok_or_else(|| Error::config("sasl.oauthbearer.config names no principal", "Add principal=NAME to it"))?;
        let mut claims = Map::new();
        claims.insert(option("principalClaimName").unwrap_or("sub").into(), principal.into());
        if let Some(scope) = option("scope") {
            claims.insert(option("scopeClaimName").unwrap_or("scope").into(), scope.split(',').collect());
        }
        unsecured(claims, option("lifeSeconds"))
    }

    /// What is sent beside each token (KIP-342).
    pub(super) fn token_extensions(&self) -> Result<Vec<(String, String)>> {
        let jaas = self.jaas()?;
        let listed = self.oauth_extensions.as_ref().map_or("", Secret::reveal).split(',').map(str::trim);
        let listed = listed.filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let in_options =
            self.librdkafkas_options().filter_map(|(name, value)| Some((name.strip_prefix("extension_")?, value)));
        let in_jaas = jaas.with_prefix("extension_").chain(jaas.with_prefix("unsecuredLoginExtension_"));
        let mut extensions = Vec::new();
        for (name, value) in in_jaas.chain(in_options).chain(listed) {
            check_extension(name, value).map_err(|flaw| Error::config(flaw, "Correct it, or leave it out"))?;
            extensions.push((name.to_owned(), value.to_owned()));
        }
        Ok(extensions)
    }
}

impl TokenEndpoint {
    pub(super) fn checked(self) -> Result<Self> {
        if !self.url.is_http() {
            let cause = format_args!("'{}' is not the URL of a token endpoint", self.url.show());
            return Err(Error::config(cause, "Write it as https://HOST/PATH"));
        }
        if self.assertion_file.is_none() && self.grant == Grant::JwtBearer {
            return Err(Error::config(
                "the jwt-bearer grant needs an assertion",
                "Set sasl.oauthbearer.assertion.file",
            ));
        }
        if self.assertion_file.is_none() && (self.client_id.is_none() || self.client_secret.is_none()) {
            let remedy = "Set sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or for a registry \
                          bearer.auth.client.id and bearer.auth.client.secret";
            return Err(Error::config("the token endpoint needs a client's id and secret", remedy));
        }
        self.tls().map(|_| self)
    }

    /// Settings whose `ssl.*` ones are for this endpoint.
    pub fn tls(&self) -> Result<Config> {
        Config::for_https("the token endpoint", if self.url.is_https() { &self.ssl } else { &[] })
    }
}

fn class_name(class: &Option<String>) -> &str {
    class.as_deref().and_then(|class| class.rsplit('.').next()).unwrap_or_default()
}

fn unloadable(key: &str, class: &str) -> Error {
    let remedy = "Have sasl.oauthbearer.token.command print the token";
    Error::config(format_args!("{key} names {class}, and Java classes cannot be loaded"), remedy)
}

fn unsecured_as_in_java(jaas: &Jaas) -> Result<Provider> {
    let mut claims = Map::new();
    for (name, text) in jaas.with_prefix("unsecuredLoginStringClaim_") {
        claims.insert(name.into(), text.into());
    }
    for (name, text) in jaas.with_prefix("unsecuredLoginNumberClaim_") {
        let number = text.parse::<f64>();
        let number = number.map_err(|_| Error::config(format_args!("the claim {name} is no number"), "Correct it"))?;
        claims.insert(name.into(), number.into());
    }
    for (name, text) in jaas.with_prefix("unsecuredLoginListClaim_") {
        // A list begins with its separator.
        let items = text.chars().next().into_iter().flat_map(|separator| text.split(separator).skip(1));
        claims.insert(name.into(), items.collect());
    }
    unsecured(claims, jaas.option("unsecuredLoginLifetimeSeconds"))
}

fn unsecured(claims: Map<String, Json>, seconds: Option<&str>) -> Result<Provider> {
    let seconds = seconds.map(str::parse::<u32>).transpose();
    let seconds = seconds.map_err(|_| Error::config("the tokens' lifetime is no number of seconds", "Correct it"))?;
    let lifetime = seconds.map_or(UNSECURED_LIFETIME, |seconds| Duration::from_secs(seconds.into()));
    Ok(Provider::Unsecured { claims, lifetime })
}
