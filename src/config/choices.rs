//! The settings whose value is one of a few names.

use oms_protocol::partitioner::{partition_by_crc32, partition_by_fnv1a, partition_for_key};

use super::value::named;

named! {
    /// Whose acknowledgement a producer waits for. There is no `0`: the fate of its records could not be told.
    Acks { All = "all" | "-1", Leader = "1", }
}

named! {
    /// Whether a consumer sees open and aborted transactions.
    Isolation { Committed = "read_committed", Uncommitted = "read_uncommitted", }
}

named! {
    /// How a key chooses its partition, by librdkafka's names. Java's default is `murmur2_random`.
    Partitioner {
        Murmur2Random = "murmur2_random",
        Murmur2 = "murmur2",
        ConsistentRandom = "consistent_random",
        Consistent = "consistent",
        Fnv1aRandom = "fnv1a_random",
        Fnv1a = "fnv1a",
        Random = "random",
    }
}

impl Partitioner {
    /// The partition, of `count`, that `key` belongs to. `None` if any will do.
    #[inline(always)]
    pub fn partition(self, key: Option<&[u8]>, count: u32) -> Option<u32> {
        if self == Self::Murmur2Random {
            return key.map(|key| partition_for_key(key, count));
        }
        self.partition_unlike_java(key, count)
    }

    /// Out of line, so that the default's path through a record stays as short as it can be.
    #[inline(never)]
    fn partition_unlike_java(self, key: Option<&[u8]>, count: u32) -> Option<u32> {
        match self {
            Self::Murmur2Random => key.map(|key| partition_for_key(key, count)),
            Self::Murmur2 => Some(partition_for_key(key.unwrap_or_default(), count)),
            Self::ConsistentRandom => key.filter(|key| !key.is_empty()).map(|key| partition_by_crc32(key, count)),
            Self::Consistent => Some(partition_by_crc32(key.unwrap_or_default(), count)),
            Self::Fnv1aRandom => key.map(|key| partition_by_fnv1a(key, count)),
            Self::Fnv1a => Some(partition_by_fnv1a(key.unwrap_or_default(), count)),
            Self::Random => None,
        }
    }
}

named! {
    /// How a group's leader shares out partitions.
    Assignor {
        Range = "range" | "org.apache.kafka.clients.consumer.RangeAssignor",
        RoundRobin = "roundrobin" | "org.apache.kafka.clients.consumer.RoundRobinAssignor",
        CooperativeSticky = "cooperative-sticky" | "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
    }
}

named! {
    /// How shards move their bytes.
    DriverName { Auto = "auto", IoUring = "io-uring", Glommio = "glommio", Epoll = "epoll", }
}

named! {
    Protocol { Plaintext = "PLAINTEXT", Ssl = "SSL", SaslPlaintext = "SASL_PLAINTEXT", SaslSsl = "SASL_SSL", }
}

named! {
    Mechanism {
        Plain = "PLAIN",
        ScramSha256 = "SCRAM-SHA-256",
        ScramSha512 = "SCRAM-SHA-512",
        OAuthBearer = "OAUTHBEARER",
        AwsMskIam = "AWS_MSK_IAM",
    }
}

named! {
    /// On what grounds an OAuth provider is asked for a token.
    Grant { ClientCredentials = "client_credentials", JwtBearer = "urn:ietf:params:oauth:grant-type:jwt-bearer", }
}

named! {
    /// Whether a broker's certificate must bear the name that we know the broker by.
    NameCheck { Https = "https", Off = "none" | "", }
}

named! {
    /// Where a registry's name and password come from.
    BasicSource { Url = "URL", UserInfo = "USER_INFO", SaslInherit = "SASL_INHERIT", }
}

named! {
    /// Where a registry's token comes from.
    BearerSource { StaticToken = "STATIC_TOKEN", OAuthBearer = "OAUTHBEARER", SaslInherit = "SASL_OAUTHBEARER_INHERIT", }
}
