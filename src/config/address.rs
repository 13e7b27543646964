//! A broker's address, as users and brokers give it.

use std::fmt;
use std::str::FromStr;

const DEFAULT_PORT: u16 = 9092;

/// A host, not yet resolved, and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = String;

    /// Reads `host:port`, `[v6]:port` or a bare host, after an optional `LISTENER://` as in Kafka's own files.
    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (host, port) = match bare.rsplit_once(':').filter(|_| !bare.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
            None => (bare, Some(DEFAULT_PORT)),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
        match port {
            Some(port) if is_host => Ok(Self { host: host.to_owned(), port }),
            _ => Err(format!("'{text}' is not HOST:PORT")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = crate::error::Printable(&self.host);
        let port = self.port;
        if self.host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_in_the_forms_that_kafka_accepts() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.to_string()).ok();
        assert_eq!(read("PLAINTEXT://broker-1:9093").unwrap(), "broker-1:9093");
        assert_eq!(read("[::1]:19092").unwrap(), "[::1]:19092");
        assert_eq!(read("localhost").unwrap(), "localhost:9092");
        assert_eq!([read("host:port"), read(":9092"), read("host:70000"), read("a b:1")], [None, None, None, None]);
    }
}
