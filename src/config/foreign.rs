//! The keys of other programs that are no setting here. In the lists, a final dot stands for any ending.

/// They tune parts of Java's clients, or of both clients, that this one lacks.
const CLIENTS: &str = "
    key.serializer value.serializer key.deserializer value.deserializer default.list. schema.registry. basic.auth.
    bearer.auth. specific.avro.reader auto.register.schemas use.latest.version application.id config.providers.
    client.dns.lookup bootstrap.resolve.timeout.ms reconnect. send.buffer.bytes receive.buffer.bytes socket. broker.
    metadata.max.idle.ms metadata.recovery. metadata.cluster.check.enable rebalance.timeout.ms log.
    metric.reporters metrics. enable.metrics.push auto.include.jmx.reporter max.block.ms buffer.memory.allocation.
    compression.gzip.level compression.lz4.level compression.zstd.level partitioner.adaptive.
    partitioner.availability. partitioner.rack.aware auto.commit. check.crcs exclude.internal.topics
    allow.auto.create.topics group.remote.assignor share. internal.
    sasl.kerberos. sasl.login.refresh. sasl.login.connect.timeout.ms sasl.oauthbearer.jwt.validator.class
    sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name sasl.oauthbearer.assertion.
    ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.secure.random.implementation";

/// The same, for keys that only librdkafka has.
const LIBRDKAFKA: &str = "
    builtin.features client.software. message.copy.max.bytes topic.metadata. metadata.request.timeout.ms debug
    socket.blocking.max.ms socket.keepalive.enable socket.nagle.disable socket.max.fails broker.address.
    broker.version.fallback api.version. reconnect.backoff.jitter.ms statistics.interval.ms enabled_events log_level
    log.queue log.thread.name log.connection.close enable.random.seed enable.sparse.connections
    coordinator.query.interval.ms enable.auto.offset.store queued.min.messages fetch.queue.backoff.ms
    fetch.error.backoff.ms offset.store. enable.partition.eof consume.callback.max.messages queue.buffering.
    batch.num.messages delivery.report.only.error sticky.partitioning.linger.ms produce.offset.report
    compression.level ssl.ca.certificate.stores ssl.engine.id";

/// Only brokers read them. They get into a client's file when it is made from a broker's.
const BROKERS: &str = "
    listener. listeners advertised.listeners inter.broker. principal.builder.class authorizer.class.name super.users
    connections.max.reauth.ms security.inter.broker.protocol ssl.client.auth ssl.principal.mapping.rules ssl.allow.
    sasl.enabled.mechanisms sasl.mechanism.inter.broker.protocol sasl.mechanism.controller.protocol sasl.server.
    sasl.oauthbearer.jwks. sasl.oauthbearer.expected. sasl.oauthbearer.allow.unverified.
    sasl.oauthbearer.clock.skew.seconds";

/// A key that asks for something, the values with which it asks for nothing but what we do, and what to say of others.
pub(super) struct Request {
    pub key: &'static str,
    met_by: &'static [&'static str],
    pub advice: &'static str,
}

impl Request {
    /// A class may be named with its package.
    pub fn is_met(&self, value: &str) -> bool {
        let name = value.rsplit('.').next().unwrap_or_default();
        value.is_empty() || self.met_by.iter().any(|met| met.eq_ignore_ascii_case(value) || *met == name)
    }
}

const fn request(key: &'static str, met_by: &'static [&'static str], advice: &'static str) -> Request {
    Request { key, met_by, advice }
}

const NO_CLASSES: &str = "Java classes cannot be loaded";
const BY_PARTITIONER: &str = "Keys are placed as the setting partitioner says, by default as in Java";
const BUILT_IN: &str = "TLS always uses the algorithms that are built in";
const USE_A_COMMAND: &str = "Leave it out, and have sasl.oauthbearer.token.command fetch the token";
const CONVERT: &str = "Convert the store to JKS, PKCS12 or PEM";

/// Work goes on without these, after a warning.
pub(super) const MISSED: &[Request] = &[
    request("group.id", &[], "Name the group where the consumer or the topology is built"),
    request("group.instance.id", &[], "Name the instance where the consumer or the topology is built"),
    request("group.protocol", &["classic"], "Groups are joined by the classic protocol, which brokers also accept"),
    request("group.protocol.type", &["consumer"], "Groups are always of the type consumer"),
    request("transactional.id", &[], "A router's transactional ids are GROUP-INSTANCE-SLOT"),
    request("transaction.two.phase.commit.enable", &["false"], "Transactions commit in one phase"),
    request("enable.gapless.guarantee", &["false"], "Later records are still sent after one has failed"),
    request("queuing.strategy", &["fifo"], "Records are sent in the order given"),
    request("partitioner.class", &["DefaultPartitioner"], BY_PARTITIONER),
    request("partitioner.ignore.keys", &["false"], BY_PARTITIONER),
    request("interceptor.classes", &[], NO_CLASSES),
    request("plugin.library.paths", &[], "Plugins cannot be loaded"),
    request("topic.blacklist", &[], "No topic is hidden"),
    request("bootstrap.controllers", &[], "Name brokers in bootstrap.servers"),
    request("schema.registry.proxy.host", &[], "Name the proxy in HTTPS_PROXY or HTTP_PROXY"),
    request("sasl.login.class", &["DefaultLogin", "OAuthBearerRefreshingLogin"], NO_CLASSES),
    request(
        "sasl.client.callback.handler.class",
        &[
            "SaslClientCallbackHandler",
            "OAuthBearerSaslClientCallbackHandler",
            "IAMClientCallbackHandler",
            "IAMOAuthBearerLoginCallbackHandler",
        ],
        NO_CLASSES,
    ),
    request("security.providers", &[], BUILT_IN),
    request("ssl.provider", &["SunJSSE"], BUILT_IN),
    request("ssl.providers", &["default"], BUILT_IN),
    request("ssl.curves.list", &[], BUILT_IN),
    request("ssl.sigalgs.list", &[], BUILT_IN),
    request("ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"], "Only TLSv1.2 and TLSv1.3 are spoken"),
    request(
        "enable.ssl.certificate.verification",
        &["true"],
        "Certificates are always checked: name the broker's, or its authority's, in ssl.ca.location",
    ),
];

/// To go on without these would give less protection than was asked for, or could not work.
pub(super) const REFUSED: &[Request] = &[
    request("ssl.truststore.type", &["JKS", "JCEKS", "PKCS12", "PEM"], CONVERT),
    request("ssl.keystore.type", &["JKS", "JCEKS", "PKCS12", "PEM"], CONVERT),
    request("ssl.crl.location", &[], "Revocation lists are not checked. Leave it out to connect without"),
    request("ssl.engine.location", &[], "Leave it out, and name the key in ssl.key.location"),
    request("ssl.engine.factory.class", &["DefaultSslEngineFactory"], "Leave it out, and name the stores"),
    request("sasl.oauthbearer.metadata.authentication.type", &["none"], USE_A_COMMAND),
    request("sasl.oauthbearer.assertion.private.key.file", &[], USE_A_COMMAND),
    request("sasl.oauthbearer.assertion.private.key.pem", &[], USE_A_COMMAND),
    request("config.providers", &[], "Name providers in the file that uses them"),
];

pub(super) fn is_without_effect(key: &str) -> bool {
    [CLIENTS, LIBRDKAFKA, BROKERS].iter().any(|list| covers(list, key))
}

pub(super) fn is_librdkafkas(key: &str) -> bool {
    covers(LIBRDKAFKA, key)
}

fn covers(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|entry| if entry.ends_with('.') { key.starts_with(entry) } else { key == entry })
}
