//! `oms-engine broker`

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::signals;
use super::terminal::say;
use crate::EmbeddedBroker;
use crate::error::{Error, ErrorKind, Result};

/// Run the embedded broker alone. It keeps records in memory, and is not durable
#[derive(Args)]
pub(super) struct Broker {
    /// Where to listen. Port 0 takes a free one. The address is printed on standard output
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092", value_parser = parse_listen)]
    listen: SocketAddr,
    /// Appear as N brokers (1 to 256), which lead partitions in turn. They take consecutive ports, or free ones with port 0
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    nodes: u32,
    /// Acknowledge records and drop them, to show a producer's own ceiling
    #[arg(long)]
    discard: bool,
    /// How much memory stored records may take. Beyond it the oldest go, those already read first
    #[arg(long, value_name = "MIB", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    memory_mib: u32,
    /// How many partitions a topic gets when its creator names no number
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    partitions: u32,
}

impl Broker {
    pub fn run(self) -> Result<Verdict> {
        let interrupt = signals::catch()?;
        // The usual soft limit of 1,024 is too low for many shards times many nodes. If it stays, accepting says so.
        crate::driver::raise_descriptor_limit();
        let builder = EmbeddedBroker::builder().listen(self.listen).discard(self.discard).partitions(self.partitions);
        let broker =
            builder.nodes(self.nodes).memory_bytes((self.memory_mib as usize) << 20).start().map_err(|error| {
                Error::new(
                    ErrorKind::Host,
                    format_args!("cannot listen on {}: {error}", self.listen),
                    "Choose another --listen address",
                )
            })?;
        let fate = if self.discard { "acknowledged and dropped" } else { "kept in memory only" };
        let others = if self.nodes > 1 { format!(", as the first of {} nodes", self.nodes) } else { String::new() };
        say(format_args!(
            "the embedded broker listens on {}{others}. It is not durable: records are {fate}",
            broker.address()
        ));
        let _ = writeln!(std::io::stdout(), "{}", broker.address());
        while !interrupt.is_raised() {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(Verdict::Good)
    }
}

/// A port alone, or behind a colon, is on loopback.
pub(super) fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; write HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}
