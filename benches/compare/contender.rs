//! Who is compared: the engine in its variants, the library's handles, and the peers.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Engine,
    /// The engine's `Producer`, `Consumer` or `Topology`, in a child of this program.
    Library,
    /// One of benches/peers.
    Peer(&'static str),
    Socket,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Contender {
    pub name: &'static str,
    pub program: Program,
    pub options: &'static str,
    /// In place of the work's own number.
    pub partitions: Option<u32>,
    pub cores: usize,
    /// How much of the work's records it takes, so that no round is too short to measure or too long to wait for.
    pub share: f64,
    /// Whether the build in `--baseline` runs it too.
    pub has_baseline: bool,
}

impl Contender {
    const fn engine(name: &'static str, options: &'static str) -> Self {
        Self { name, program: Program::Engine, options, partitions: None, cores: 1, share: 1.0, has_baseline: true }
    }

    const fn other(name: &'static str, program: Program) -> Self {
        Self { program, ..Self::engine(name, "").without_baseline() }
    }

    pub const fn times(self, share: f64) -> Self {
        Self { share, ..self }
    }

    pub const fn with_options(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    pub const fn without_baseline(self) -> Self {
        Self { has_baseline: false, ..self }
    }

    pub fn peer_program(&self) -> Option<&'static str> {
        if let Program::Peer(program) = self.program { Some(program) } else { None }
    }
}

pub const ENGINE: Contender = Contender::engine("oms-engine", "");
/// The drivers are held against the first row, and not against another build.
pub const EPOLL: Contender = Contender::engine("oms-engine, epoll", "--driver epoll").without_baseline();
pub const GLOMMIO: Contender = Contender::engine("oms-engine, glommio", "--driver glommio").without_baseline();
pub const ENGINE_EVERY_BATCH: Contender =
    Contender::engine("oms-engine, LZ4 on every batch", "-X compression.backoff=false");
pub const ENGINE_PLAIN: Contender = Contender::engine("oms-engine, no compression", "-X compression.type=none");
pub const ENGINE_ZERO_COPY: Contender = Contender::engine("oms-engine, zero-copy sends", "-X socket.zero.copy=true");
pub const MANY_PARTITIONS: Contender =
    Contender { partitions: Some(1_000), ..Contender::engine("oms-engine, 1,000 partitions", "") };
pub const MANY_SHARDS: Contender = Contender::engine("oms-engine, 16 shards", "--shards-per-core 16");
pub const TWO_CORES: Contender = Contender { cores: 2, ..Contender::engine("oms-engine, 2 shards on 2 cores", "") };
pub const LIBRARY_PRODUCER: Contender = Contender::other("oms-engine, `Producer::send`", Program::Library);
pub const LIBRARY_CONSUMER: Contender = Contender::other("oms-engine, `Consumer::poll`", Program::Library);
pub const TOPOLOGY: Contender = Contender::other("oms-engine, `Topology`", Program::Library);
pub const SOCKET: Contender = Contender::other("a bare socket write", Program::Socket);

pub const LIBRDKAFKA: Contender = Contender::other("librdkafka", Program::Peer("librdkafka"));
pub const JAVA: Contender = Contender::other("Java client", Program::Peer("java"));
pub const STREAMS: Contender = Contender::other("Kafka Streams", Program::Peer("java"));
pub const PARALLEL_CONSUMER: Contender = Contender::other("parallel consumer", Program::Peer("parallel"));
pub const FRANZ_GO: Contender = Contender::other("franz-go", Program::Peer("franz-go"));
pub const BARNABAS: Contender = Contender::other("barnabas", Program::Peer("barnabas"));
/// Its LZ4 is so slow that no user would leave it on.
pub const BARNABAS_PLAIN: Contender =
    Contender::other("barnabas, no compression", Program::Peer("barnabas")).with_options("--compression none");

pub const DRIVERS: &[Contender] = &[ENGINE, EPOLL, GLOMMIO];
pub const PRODUCERS: &[Contender] = &[LIBRDKAFKA, JAVA, FRANZ_GO, BARNABAS.times(0.1), BARNABAS_PLAIN];
/// With 960 partitions, the default queue of 100,000 records cuts its batches short.
pub const LIBRDKAFKA_WIDE: Contender = LIBRDKAFKA.with_options("--queue-records 1000000");
/// It takes a whole `batch.size` of its buffer for each batch, and with 960 partitions no batch comes near 64 KiB.
pub const JAVA_WIDE: Contender = JAVA.with_options("--batch-bytes 16384");
/// Without barnabas's LZ4.
pub const FAST_PRODUCERS: &[Contender] = &[LIBRDKAFKA, JAVA, FRANZ_GO, BARNABAS_PLAIN];
