//! The client's settings, under the names that Kafka's own clients give them.

mod address;
mod checks;
mod choices;
mod dialect;
mod disclosure;
mod foreign;
mod jaas;
mod oauth;
mod properties;
mod providers;
mod registry;
mod reset;
mod security;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod tuning;
mod url;
mod value;

pub(crate) use address::Address;
pub(crate) use choices::{Acks, Assignor, DriverName, Grant, Isolation, Mechanism, Partitioner};
pub(crate) use disclosure::has_key_characters;
pub(crate) use oauth::{AwsSettings, Provider, TokenEndpoint, TokenSettings};
pub(crate) use properties::{decode as decode_text, parse_as_java as parse_java_properties, read_file};
pub(crate) use registry::RegistryAccess;
pub(crate) use reset::Reset;
pub(crate) use security::{Credentials, Sasl};
pub(crate) use tls::TlsSettings;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use oms_protocol::compression::Codec;

use crate::error::{Error, Result};
use crate::token::Callback;
use choices::{NameCheck, Protocol};
use url::{Url, Urls};
use value::{Kind, Secret, TimeLimit, Value};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const POOL_BYTES_MIN: usize = 64 * KIB;

/// Declares each setting once: its key, its field, its default and, for numbers, its range. A number is refused outside
/// an `in` range. A `fit` range is for keys that other clients allow more of: a number outside it is moved to its end.
macro_rules! settings {
    ($($key:literal => $field:ident: $type:ty = $default:expr $(, in $range:expr)? $(, fit $bounds:expr)?;)*) => {
        /// Which cluster to talk to, and how, under the keys of Kafka's own clients. `docs/configuration.md`
        /// lists them. Settings are checked against each other when a client starts.
        ///
        /// ```
        /// let config = oms_engine::Config::new("localhost:9092")?.set("linger.ms", "10")?;
        /// # Ok::<(), oms_engine::Error>(())
        /// ```
        #[derive(Clone)]
        pub struct Config {
            $(pub(crate) $field: $type,)*
            /// The keys that a user has set. Some defaults depend on the work, or on other settings.
            pub(crate) chosen: BTreeSet<String>,
            /// By key: the `ssl.*` and `sasl.*` lines that cannot be honoured, which matters only if they are needed.
            pub(crate) objections: BTreeMap<String, Error>,
            /// Set if the file is librdkafka's. Clones share it, so that not every shard warns.
            pub(crate) partitioner_warning: Option<Arc<Once>>,
            pub(crate) token_callback: Option<Callback>,
            /// The `schema.registry.ssl.*` settings from `ssl.` on, in the order given.
            pub(crate) registry_ssl: Vec<(String, Secret)>,
            /// Clones share it, so that keys are read and decrypted once, and not by every shard.
            pub(crate) tls: Arc<OnceLock<Result<Arc<TlsSettings>>>>,
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    $($field: $default,)*
                    chosen: BTreeSet::new(),
                    objections: BTreeMap::new(),
                    partitioner_warning: None,
                    token_callback: None,
                    registry_ssl: Vec::new(),
                    tls: Arc::default(),
                }
            }
        }

        impl Config {
            const KEYS: &[&str] = &[$($key),*];

            /// `None` if the key is unknown.
            fn kind_of(key: &str) -> Option<Kind> {
                match key {
                    $($key => Some(<$type>::KIND),)*
                    _ => None,
                }
            }

            /// `None` if the key is unknown. Otherwise what the value was taken as, if it had to be moved.
            fn parse_into(&mut self, key: &str, text: &str) -> Option<Result<Option<String>, String>> {
                match key {
                    $($key => Some(<$type>::parse(text)$(.and_then(|value| value::within(value, $range)))?.map(|value| {
                        self.$field = value;
                        None$(.or(value::fit(&mut self.$field, $bounds)))?
                    })),)*
                    _ => None,
                }
            }

            /// Every setting, as it could be given again.
            pub(crate) fn effective(&self) -> BTreeMap<String, String> {
                [$(($key.to_owned(), self.$field.show())),*].into_iter().chain(self.effective_registry_ssl()).collect()
            }
        }
    };
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const WIRE_MAX: Duration = ms(i32::MAX as u64);
const WIRE_BYTES_MAX: usize = i32::MAX as usize;

settings! {
    "bootstrap.servers" => bootstrap: Vec<Address> = Vec::new();
    "client.id" => client_id: String = "oms-engine".into();
    "request.timeout.ms" => request_timeout: Duration = ms(30_000), fit ms(1)..=WIRE_MAX;
    "default.api.timeout.ms" => api_timeout: Duration = ms(60_000), fit ms(1)..=WIRE_MAX;
    "socket.connection.setup.timeout.ms" => connect_timeout: Duration = ms(10_000), fit ms(1)..=WIRE_MAX;
    "connections.max.idle.ms" => idle_max: TimeLimit = TimeLimit(Some(ms(540_000)));
    "retry.backoff.ms" => backoff: Duration = ms(20), fit ms(1)..=WIRE_MAX;
    "retry.backoff.max.ms" => backoff_max: Duration = ms(1_000), fit ms(1)..=WIRE_MAX;
    "metadata.max.age.ms" => metadata_age_max: Duration = ms(30_000), fit ms(1)..=WIRE_MAX;
    "drain.timeout.ms" => drain_timeout: Duration = ms(10_000), in ms(1)..=WIRE_MAX;
    "stall.timeout.ms" => stall_timeout: Duration = ms(5_000), in ms(500)..=WIRE_MAX;
    "shard.restarts.max" => restarts_max: usize = 5, in 0..=1_000;
    "shard.pinning" => pins_shards: bool = true;
    "io.driver" => driver: Option<DriverName> = None;
    "open.files.limit.raise" => raises_descriptor_limit: bool = true;

    "acks" => acks: Acks = Acks::All;
    "enable.idempotence" => idempotence: bool = true;
    "retries" => retries_max: usize = i32::MAX as usize, in 0..=i32::MAX as usize;
    "partitioner" => partitioner: Partitioner = Partitioner::Murmur2Random;
    "batch.size" => batch_bytes_max: usize = 64 * KIB, fit 0..=64 * MIB;
    "linger.ms" => linger: Duration = ms(5), fit ms(0)..=WIRE_MAX;
    "compression.type" => codec: Codec = Codec::Lz4;
    "compression.backoff" => compression_backoff: bool = true;
    "buffer.memory" => send_pool_bytes: usize = 128 * MIB, fit POOL_BYTES_MIN..=1 << 40;
    "max.request.size" => request_bytes_max: usize = MIB, fit KIB..=1024 * MIB;
    "max.in.flight.requests.per.connection" => in_flight_max: usize = 5, fit 1..=1_000_000;
    "socket.zero.copy" => zero_copy: bool = false;
    "delivery.timeout.ms" => delivery_timeout: Duration = ms(120_000), fit ms(1)..=WIRE_MAX;
    "transaction.timeout.ms" => transaction_timeout: Duration = ms(20_000), fit ms(1)..=WIRE_MAX;
    "commit.interval.ms" => commit_interval: Duration = ms(100), fit ms(1)..=WIRE_MAX;
    "window.records" => window_records_max: usize = 20_000, in 1..=10_000_000;
    "window.memory" => window_bytes_max: usize = 64 * MIB, in POOL_BYTES_MIN..=1 << 40;
    "state.dir" => state_folder: Option<PathBuf> = None;
    "state.memory" => state_bytes_max: usize = 128 * MIB, in POOL_BYTES_MIN..=1 << 40;

    "isolation.level" => isolation: Isolation = Isolation::Committed;
    "auto.offset.reset" => reset: Reset = Reset::Earliest;
    "enable.auto.commit" => auto_commit: Option<bool> = None;
    "client.rack" => rack: Option<String> = None;
    "fetch.memory" => fetch_pool_bytes: usize = 64 * MIB, fit POOL_BYTES_MIN..=1 << 40;
    "fetch.min.bytes" => fetch_bytes_min: usize = 1, fit 0..=WIRE_BYTES_MAX;
    "fetch.max.bytes" => fetch_bytes_max: usize = 4 * MIB, fit 1..=WIRE_BYTES_MAX;
    "max.partition.fetch.bytes" => partition_fetch_bytes_max: usize = MIB, fit 1..=WIRE_BYTES_MAX;
    "fetch.max.wait.ms" => fetch_wait_max: Duration = ms(500), fit ms(0)..=WIRE_MAX;
    "receive.message.max.bytes" => receive_bytes_max: usize = 32 * MIB, fit KIB..=1024 * MIB;
    "max.poll.records" => poll_records_max: usize = 10_000, fit 1..=1 << 31;
    "max.poll.interval.ms" => rebalance_timeout: Duration = ms(60_000), fit ms(1)..=WIRE_MAX;
    "session.timeout.ms" => session_timeout: Duration = ms(15_000), fit ms(1)..=WIRE_MAX;
    "heartbeat.interval.ms" => heartbeat_interval: Duration = ms(500), fit ms(1)..=WIRE_MAX;
    "partition.assignment.strategy" => assignors: Vec<Assignor> = vec![Assignor::Range, Assignor::CooperativeSticky];

    "schema.registry.url" => registry_urls: Urls = Urls::default();
    "basic.auth.credentials.source" => registry_basic_source: Option<String> = None;
    "basic.auth.user.info" => registry_user_info: Option<Secret> = None;
    "bearer.auth.credentials.source" => registry_bearer_source: Option<String> = None;
    "bearer.auth.token" => registry_token: Option<Secret> = None;
    "bearer.auth.issuer.endpoint.url" => registry_token_url: Option<Url> = None;
    "bearer.auth.client.id" => registry_client_id: Option<String> = None;
    "bearer.auth.client.secret" => registry_client_secret: Option<Secret> = None;
    "bearer.auth.scope" => registry_scope: Option<String> = None;
    "bearer.auth.logical.cluster" => registry_cluster: Option<String> = None;
    "bearer.auth.identity.pool.id" => registry_identity_pool: Option<String> = None;

    "sasl.jaas.config" => jaas: Option<Secret> = None;
    "sasl.login.callback.handler.class" => login_handler: Option<String> = None;
    "sasl.login.read.timeout.ms" => login_timeout: Duration = ms(10_000), fit ms(1)..=WIRE_MAX;
    "sasl.login.retry.backoff.ms" => login_backoff: Duration = ms(100), fit ms(1)..=WIRE_MAX;
    "sasl.login.retry.backoff.max.ms" => login_backoff_max: Duration = ms(10_000), fit ms(1)..=WIRE_MAX;
    "sasl.oauthbearer.token.endpoint.url" => token_url: Option<Url> = None;
    "sasl.oauthbearer.token.command" => token_command: Option<Secret> = None;
    "sasl.oauthbearer.client.credentials.client.id" => oauth_client_id: Option<String> = None;
    "sasl.oauthbearer.client.credentials.client.secret" => oauth_client_secret: Option<Secret> = None;
    "sasl.oauthbearer.assertion.file" => assertion_file: Option<PathBuf> = None;
    "sasl.oauthbearer.grant.type" => grant: Grant = Grant::ClientCredentials;
    "sasl.oauthbearer.jwt.retriever.class" => token_retriever: Option<String> = None;
    "sasl.oauthbearer.scope" => oauth_scope: Option<String> = None;
    "sasl.oauthbearer.extensions" => oauth_extensions: Option<Secret> = None;
    "sasl.oauthbearer.header.urlencode" => escapes_oauth_header: bool = false;
    "sasl.oauthbearer.config" => oauth_options: Option<Secret> = None;
    "enable.sasl.oauthbearer.unsecure.jwt" => has_unsecured_tokens: bool = false;
    "https.ca.location" => https_truststore: Option<PathBuf> = None;
    "https.ca.pem" => https_trusted_pem: Option<Secret> = None;

    "security.protocol" => protocol: Protocol = Protocol::Plaintext;
    "sasl.mechanism" => mechanism: Option<Mechanism> = None;
    "sasl.username" => username: Option<String> = None;
    "sasl.password" => password: Option<Secret> = None;
    "ssl.truststore.location" => truststore: Option<PathBuf> = None;
    "ssl.truststore.password" => truststore_password: Option<Secret> = None;
    "ssl.truststore.certificates" => trusted_pem: Option<Secret> = None;
    "ssl.keystore.location" => keystore: Option<PathBuf> = None;
    "ssl.keystore.password" => keystore_password: Option<Secret> = None;
    "ssl.certificate.location" => chain_file: Option<PathBuf> = None;
    "ssl.keystore.certificate.chain" => chain_pem: Option<Secret> = None;
    "ssl.key.location" => key_file: Option<PathBuf> = None;
    "ssl.keystore.key" => key_pem: Option<Secret> = None;
    "ssl.key.password" => key_password: Option<Secret> = None;
    "ssl.endpoint.identification.algorithm" => name_check: NameCheck = NameCheck::Https;
    "ssl.enabled.protocols" => tls_versions: Vec<String> = vec!["TLSv1.2".into(), "TLSv1.3".into()];
    "ssl.cipher.suites" => cipher_suites: Option<Vec<String>> = None;
}

impl Config {
    fn effective_registry_ssl(&self) -> impl Iterator<Item = (String, String)> {
        self.registry_ssl.iter().map(|(key, value)| {
            let endings = [".location", ".type", ".protocol", ".protocols", ".suites", ".algorithm"];
            let is_public = endings.iter().any(|ending| key.ends_with(ending))
                && disclosure::check_for_secrets(key, value.reveal()).is_ok();
            (format!("schema.registry.{key}"), if is_public { value.reveal().to_owned() } else { value.show() })
        })
    }

    /// No one can read a router's output before the commit, so a batch gains nothing by leaving sooner.
    pub(crate) fn for_routing(&self) -> Self {
        let until_commit = self.commit_interval.min(self.delivery_timeout / 2);
        let mut config =
            Self { linger: if self.is_chosen("linger.ms") { self.linger } else { until_commit }, ..self.clone() };
        if !self.is_chosen("partition.assignment.strategy") {
            // A router then keeps its partitions and its prefetched records through a rebalance.
            config.assignors = vec![Assignor::CooperativeSticky, Assignor::Range];
        }
        config
    }

    /// The settings of one of `parts` clients that share the pools.
    pub(crate) fn split(&self, parts: usize) -> Self {
        let share = |bytes: usize| (bytes / parts).max(POOL_BYTES_MIN);
        Self {
            send_pool_bytes: share(self.send_pool_bytes),
            fetch_pool_bytes: share(self.fetch_pool_bytes),
            window_bytes_max: share(self.window_bytes_max),
            state_bytes_max: share(self.state_bytes_max),
            ..self.clone()
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.effective()).finish()
    }
}
