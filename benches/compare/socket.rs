//! The limit: as many bytes as the records take on the wire, written to a reader on the broker's core.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use oms_protocol::batch::{Headers, NewRecord};
use rustix::time::ClockId;

use crate::Result;
use crate::common::Payload;
use crate::rig::Rig;
use crate::sample::{Sample, cpu_time};

/// Smaller writes cost more per byte, and larger ones no less.
const WRITE_BYTES: usize = 1 << 20;

pub fn round(rig: &Rig, payload: Payload, records: u64) -> Result<Sample> {
    let values = payload.values();
    let wire_len = |value: &Vec<u8>| {
        NewRecord { timestamp_ms: 0, key: None, value: Some(&value[..]), headers: [Headers::NONE; 2] }.len_alone()
    };
    let bytes = records as usize * values.iter().map(wire_len).sum::<usize>() / values.len();

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let broker_core = rig.broker_core;
    let mut stream = TcpStream::connect(listener.local_addr()?)?;
    stream.set_nodelay(true)?;
    let (mut sink, _) = listener.accept()?;
    let reader = std::thread::spawn(move || {
        core_affinity::set_for_current(broker_core);
        let mut buffer = vec![0; WRITE_BYTES];
        while sink.read(&mut buffer).is_ok_and(|read| read > 0) {}
    });

    let chunk = vec![1; WRITE_BYTES];
    let wall = Instant::now();
    let cpu = cpu_time(ClockId::ThreadCPUTime);
    (0..bytes.div_ceil(WRITE_BYTES)).try_for_each(|_| stream.write_all(&chunk))?;
    let cpu_seconds = (cpu_time(ClockId::ThreadCPUTime) - cpu).as_secs_f64();
    let wall_seconds = wall.elapsed().as_secs_f64();
    drop(stream);
    reader.join().map_err(|_| "the reader panicked")?;
    Ok(Sample { records, cpu_seconds, wall_seconds, ..Sample::default() })
}
