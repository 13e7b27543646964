//! barnabas, on glommio, on the same work as oms-engine.

mod consume;
mod produce;

use std::process::ExitCode;

use barnabas_glommio::Glommio;
use barnabas_glommio::tls::GlommioTls;
use glommio::LocalExecutor;
use peer_common::{ConsumeOptions, Measurement, Payloads, Peer, ProduceOptions, Result};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const CLIENT_ID: &str = "barnabas";

/// barnabas allocates every batch and request anew, and glibc would map and unmap the large ones each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Barnabas(LocalExecutor);

impl Peer for Barnabas {
    /// The library does not tell its version, so the manifest pins it.
    fn version(&self) -> String {
        "0.2.0".into()
    }

    fn produce(&self, options: &ProduceOptions, payloads: Payloads, topic: &str) -> Result<Measurement> {
        let Some(ca) = &options.ca else { return self.0.run(produce::round(Glommio, options, payloads, topic)) };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca)?)?;
        self.0.run(produce::round(GlommioTls::with_roots(roots), options, payloads, topic))
    }

    fn consume(&self, options: &ConsumeOptions, topic: &str) -> Result<Measurement> {
        self.0.run(consume::round(options, topic))
    }
}

fn main() -> ExitCode {
    peer_common::run(&Barnabas(LocalExecutor::default()))
}
