//! The settings whose value is one of a few names.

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
    /// Where a consumer starts without a committed offset, or when its offset is gone.
    Reset {
        Earliest = "earliest" | "smallest" | "beginning",
        Latest = "latest" | "largest" | "end",
        Never = "none" | "error",
    }
}

named! {
    /// How a group's leader shares out partitions.
    Assignor {
        Range = "range" | "org.apache.kafka.clients.consumer.RangeAssignor",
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
    Mechanism { Plain = "PLAIN", ScramSha256 = "SCRAM-SHA-256", ScramSha512 = "SCRAM-SHA-512", }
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
    BearerSource { StaticToken = "STATIC_TOKEN", }
}
