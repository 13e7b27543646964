//! How to reach a Schema Registry, under the names of Confluent's clients.
//!
//! These settings are checked only when a registry is needed, so that a file serves every other command whatever
//! it says about one.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Config;
use super::choices::{BasicSource, BearerSource, Grant};
use super::oauth::{Provider, TokenEndpoint};
use super::url::Url;
use super::value::{Secret, Value};
use crate::error::{Error, Result};
use crate::token::TokenSource;

/// Where a registry is, and how to be let in.
#[derive(Clone)]
pub(crate) struct RegistryAccess {
    /// Its replicas, in order of preference. None has a secret or a final slash.
    pub urls: Vec<String>,
    /// Its `ssl.*` settings are the registry's, and not the brokers'.
    pub tls: Config,
    authorization: Authorization,
    /// What Confluent Cloud wants beside a token.
    target: Vec<(&'static str, String)>,
}

#[derive(Clone)]
enum Authorization {
    Anonymous,
    /// `NAME:PASSWORD`
    Basic(Secret),
    Bearer(Secret),
    Renewed(Arc<TokenSource>),
}

impl RegistryAccess {
    /// The headers that every request needs. They hold secrets. This may block while a token is fetched, and the
    /// error says why there is none yet.
    pub fn headers(&self) -> Result<Vec<(&'static str, String)>, String> {
        let authorization = match &self.authorization {
            Authorization::Anonymous => return Ok(Vec::new()),
            Authorization::Basic(user_info) => format!("Basic {}", STANDARD.encode(user_info.reveal())),
            Authorization::Bearer(token) => format!("Bearer {}", token.reveal()),
            Authorization::Renewed(source) => format!("Bearer {}", source.wait_for_token()?.value),
        };
        Ok([("Authorization", authorization)].into_iter().chain(self.target.iter().cloned()).collect())
    }
}

impl Config {
    /// `None` without `schema.registry.url`.
    pub(crate) fn registry(&self) -> Result<Option<RegistryAccess>> {
        let urls = &self.registry_urls.0;
        if urls.is_empty() {
            return Ok(None);
        }
        if let Some(url) = urls.iter().find(|url| !url.is_http() || url.public.contains([',', '?', '#'])) {
            let remedy = "Write it as http://HOST:PORT or https://HOST:PORT, and separate several with commas";
            return Err(Error::config(format_args!("'{}' is not the URL of a registry", url.show()), remedy));
        }
        let authorization = self.registry_authorization()?;
        let mut target = Vec::new();
        if !matches!(authorization, Authorization::Basic(_)) {
            target.extend(self.registry_cluster.clone().map(|cluster| ("target-sr-cluster", cluster)));
            target.extend(self.registry_identity_pool()?.map(|pool| ("Confluent-Identity-Pool-Id", pool)));
        }
        Ok(Some(RegistryAccess {
            urls: urls.iter().map(|url| url.public.trim_end_matches('/').to_owned()).collect(),
            tls: Self::for_https(
                "the registry",
                if urls.iter().any(Url::is_https) { &self.registry_ssl } else { &[] },
            )?,
            authorization,
            target,
        }))
    }

    fn registry_identity_pool(&self) -> Result<Option<String>> {
        let source = chosen("bearer.auth.credentials.source", &self.registry_bearer_source)?;
        if self.registry_identity_pool.is_some() || source != Some(BearerSource::SaslInherit) {
            return Ok(self.registry_identity_pool.clone());
        }
        Ok(self.token_extensions()?.into_iter().find(|(name, _)| name == "identityPoolId").map(|(_, pool)| pool))
    }

    /// Whatever the `bearer.auth.*` settings leave open is taken from `inherited`.
    fn registry_tokens(&self, inherited: Option<Provider>) -> Result<Authorization> {
        let mut endpoint = match (inherited, &self.registry_token_url) {
            (Some(Provider::Endpoint(endpoint)), _) => endpoint,
            (Some(other), None) => {
                return Ok(Authorization::Renewed(TokenSource::shared(&self.token_settings(other))?));
            }
            (_, Some(url)) => TokenEndpoint {
                url: url.clone(),
                client_id: None,
                client_secret: None,
                assertion_file: None,
                grant: Grant::ClientCredentials,
                scope: None,
                escapes_header: self.escapes_oauth_header,
                ssl: self.registry_ssl.clone(),
            },
            (None, None) => {
                let cause = "the registry's credentials are to come from OAUTHBEARER";
                return Err(Error::config(cause, "Set bearer.auth.issuer.endpoint.url"));
            }
        };
        endpoint.url = self.registry_token_url.clone().unwrap_or(endpoint.url);
        endpoint.client_id = self.registry_client_id.clone().or(endpoint.client_id);
        endpoint.client_secret = self.registry_client_secret.clone().or(endpoint.client_secret);
        endpoint.scope = self.registry_scope.clone().or(endpoint.scope);
        let settings = self.token_settings(Provider::Endpoint(endpoint.checked()?));
        TokenSource::shared(&settings).map(Authorization::Renewed)
    }

    /// Java's clients use what a source names. Python's has no basic source, and uses whatever is set.
    fn registry_authorization(&self) -> Result<Authorization> {
        let basic = chosen::<BasicSource>("basic.auth.credentials.source", &self.registry_basic_source)?;
        let bearer = chosen::<BearerSource>("bearer.auth.credentials.source", &self.registry_bearer_source)?;
        let lacks = |source: &str, what: &str| {
            Error::config(
                format_args!("the registry's credentials are to come from {source}"),
                format_args!("Set {what}"),
            )
        };
        let in_url = self.registry_urls.0.iter().find_map(|url| url.user_info.clone());
        let user_info = match (basic, bearer) {
            (Some(BasicSource::UserInfo | BasicSource::SaslInherit), Some(_)) => {
                let cause = "basic.auth.credentials.source and bearer.auth.credentials.source are both set";
                return Err(Error::config(cause, "Leave one out"));
            }
            (_, Some(BearerSource::StaticToken)) => {
                let token = self.registry_token.clone().ok_or_else(|| lacks("STATIC_TOKEN", "bearer.auth.token"))?;
                return Ok(Authorization::Bearer(token));
            }
            (_, Some(BearerSource::OAuthBearer)) => return self.registry_tokens(None),
            (_, Some(BearerSource::SaslInherit)) => return self.registry_tokens(Some(self.token_provider()?)),
            (Some(BasicSource::UserInfo), None) => {
                self.registry_user_info.clone().ok_or_else(|| lacks("USER_INFO", "basic.auth.user.info"))?
            }
            (Some(BasicSource::SaslInherit), None) => {
                let (name, password) = (self.username.as_ref().zip(self.password.as_ref()))
                    .ok_or_else(|| lacks("SASL_INHERIT", "sasl.jaas.config, or sasl.username and sasl.password"))?;
                return Ok(Authorization::Basic(format!("{name}:{}", password.reveal()).into()));
            }
            (Some(BasicSource::Url) | None, None) => match in_url.or(self.registry_user_info.clone()) {
                Some(user_info) => user_info,
                None => return Ok(self.registry_token.clone().map_or(Authorization::Anonymous, Authorization::Bearer)),
            },
        };
        if !user_info.reveal().contains(':') {
            return Err(Error::config("the registry's credentials have no colon", "Write them as NAME:PASSWORD"));
        }
        Ok(Authorization::Basic(user_info))
    }
}

fn chosen<T: Value>(key: &str, text: &Option<String>) -> Result<Option<T>> {
    let Some(text) = text else { return Ok(None) };
    let refusal = |flaw| Error::config(format_args!("{key}={text} cannot be honoured: {flaw}"), "Choose one of those");
    T::parse(text).map(Some).map_err(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &str) -> Config {
        let pairs = settings.split(' ').map(|setting| setting.split_once('=').unwrap());
        pairs.fold(Config::default(), |config, (key, value)| config.set(key, value).unwrap())
    }

    fn headers(settings: &str) -> String {
        let config = config(settings);
        assert!(!format!("{config:?}").contains("hunter"), "{config:?}");
        let access = config.registry().unwrap().unwrap();
        assert_eq!(access.urls[0], "http://one:8081");
        Vec::from_iter(access.headers().unwrap().iter().map(|(name, value)| format!("{name}: {value}"))).join("; ")
    }

    #[test]
    fn credentials_come_from_each_of_confluents_sources_and_are_never_shown() {
        let basic = format!("Authorization: Basic {}", STANDARD.encode("me:hunter/2,@"));
        for settings in [
            "schema.registry.url=http://me:hunter%2F2%2c%40@one:8081/,http://two",
            "schema.registry.url=HTTP://me:hunter/2,@@one:8081",
            "schema.registry.url=http://one:8081 basic.auth.user.info=me:hunter/2,@",
            "schema.registry.url=http://other:hunter@one:8081 schema.registry.basic.auth.user.info=me:hunter/2,@ \
             basic.auth.credentials.source=USER_INFO",
            "schema.registry.url=http://one:8081 schema.registry.basic.auth.credentials.source=SASL_INHERIT \
             sasl.username=me sasl.password=hunter/2,@ schema.registry.ssl.key.password=hunter2",
        ] {
            assert_eq!(headers(settings), basic, "{settings}");
        }
        assert_eq!(headers("schema.registry.url=http://one:8081"), "");
        let bearer = "schema.registry.url=http://one:8081 bearer.auth.credentials.source=STATIC_TOKEN \
                      bearer.auth.token=hunter2 bearer.auth.logical.cluster=lsrc-1 bearer.auth.identity.pool.id=pool-1";
        let expected = "Authorization: Bearer hunter2; target-sr-cluster: lsrc-1; Confluent-Identity-Pool-Id: pool-1";
        assert_eq!(headers(bearer), expected);
    }

    #[test]
    fn the_brokers_token_and_identity_pool_can_be_inherited() {
        let inheriting = config(
            "schema.registry.url=http://one bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT \
             sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-1",
        );
        let access = inheriting.token_callback(|| Ok(crate::OAuthToken::new("abc"))).registry().unwrap().unwrap();
        let expected = [("Authorization", "Bearer abc".to_owned()), ("Confluent-Identity-Pool-Id", "pool-1".into())];
        assert_eq!(access.headers().unwrap(), expected);
    }

    #[test]
    fn a_token_that_was_refused_at_first_is_asked_for_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let inheriting = config(&format!(
            "schema.registry.url=http://one bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT \
             sasl.oauthbearer.token.endpoint.url=file:{} sasl.login.read.timeout.ms=300000",
            path.display()
        ));
        let access = inheriting.registry().unwrap().unwrap();
        assert!(access.headers().unwrap_err().contains("cannot read the token file"));
        std::fs::write(path, "abc").unwrap();
        assert_eq!(access.headers().unwrap(), [("Authorization", "Bearer abc".to_owned())]);
    }

    #[test]
    fn a_wrong_setting_fails_only_what_needs_the_registry() {
        for (settings, expected) in [
            ("schema.registry.url=me:hunter2@one:8081", "'[hidden]@one:8081' is not the URL"),
            ("schema.registry.url=http://one,two", "is not the URL"),
            ("schema.registry.url=http://one basic.auth.credentials.source=USER_INFO", "Set basic.auth.user.info"),
            ("schema.registry.url=http://one basic.auth.user.info=hunter2", "NAME:PASSWORD"),
            ("schema.registry.url=http://one bearer.auth.credentials.source=CUSTOM", "expected STATIC_TOKEN"),
            (
                "schema.registry.url=https://one schema.registry.ssl.ca.location=/absent",
                "TLS settings for the registry",
            ),
        ] {
            let config = config(settings);
            config.validate().unwrap();
            let error = config.registry().err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
