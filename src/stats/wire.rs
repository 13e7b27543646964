//! Totals as they pass from one process to another: counts, whole histograms and places.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2Serializer};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Count, Place, Span, Stats, Traffic, add_into};

const V2_COOKIE: [u8; 4] = [0x1c, 0x84, 0x93, 0x13];

/// Counts and spans go by name, so that their order is no part of the format.
#[derive(Serialize, Deserialize)]
struct Wire {
    counts: BTreeMap<String, u64>,
    /// In HdrHistogram's V2 encoding, and base64.
    spans: BTreeMap<String, String>,
    /// The partition and the broker; then records, bytes and broker time.
    places: Vec<((i32, i32), [u64; 3])>,
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let encode = |histogram: &Histogram<u64>| {
            let mut bytes = Vec::new();
            V2Serializer::new().serialize(histogram, &mut bytes).map_err(serde::ser::Error::custom)?;
            Ok(STANDARD.encode(bytes))
        };
        let counts =
            Count::ALL.iter().filter(|count| self[**count] > 0).map(|count| (format!("{count:?}"), self[*count]));
        let spans =
            Span::ALL.iter().filter_map(|span| Some(encode(self.span(*span)?).map(|text| (format!("{span:?}"), text))));
        let places = self.places.iter().map(|(place, traffic)| {
            ((place.partition, place.broker), [traffic.records, traffic.bytes, traffic.broker_micros])
        });
        Wire { counts: counts.collect(), spans: spans.collect::<Result<_, S::Error>>()?, places: places.collect() }
            .serialize(out)
    }
}

impl<'de> Deserialize<'de> for Stats {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let wire = Wire::deserialize(input)?;
        let mut stats = Self::default();
        for &count in Count::ALL {
            stats[count] = wire.counts.get(&format!("{count:?}")).copied().unwrap_or(0);
        }
        for &span in Span::ALL {
            let Some(text) = wire.spans.get(&format!("{span:?}")) else { continue };
            let bytes = STANDARD.decode(text).map_err(D::Error::custom)?;
            // The reader takes as much memory as the header asks for, before it has seen the bytes.
            let is_backed = matches!(bytes.as_chunks().0, [V2_COOKIE, length, ..] if u32::from_be_bytes(*length) as usize <= bytes.len());
            if !is_backed {
                return Err(D::Error::custom("a histogram is cut short, or is in another encoding"));
            }
            let histogram: Histogram<u64> =
                serialization::Deserializer::new().deserialize(&mut &bytes[..]).map_err(D::Error::custom)?;
            add_into(stats.histogram(span), &histogram);
        }
        for ((partition, broker), [records, bytes, broker_micros]) in wire.places {
            stats.places.insert(Place { partition, broker }, Traffic { records, bytes, broker_micros });
        }
        Ok(stats)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_histogram_that_claims_more_bytes_than_it_has_is_refused() {
        let header = STANDARD.encode([&V2_COOKIE[..], &[0xff; 4], &[0; 32]].concat());
        let wire = serde_json::json!({ "counts": {}, "spans": { "Queue": header }, "places": [] });
        assert!(serde_json::from_value::<Stats>(wire).unwrap_err().to_string().contains("cut short"));
    }

    #[test]
    fn the_percentiles_of_two_hosts_are_those_of_all_their_records() {
        let host = |millis, records| {
            let mut stats = Stats::<u64>::default();
            stats[Count::Acknowledged] = records;
            stats.record(Span::Acknowledgement, Duration::from_millis(millis), records);
            serde_json::from_str::<Stats>(&serde_json::to_string(&stats).unwrap()).unwrap()
        };
        let both: Stats = [host(1, 980), host(100, 20)].iter().sum();
        let micros = both.span(Span::Acknowledgement).unwrap();
        assert_eq!((both[Count::Acknowledged], micros.len()), (1_000, 1_000));
        assert_eq!([0.5, 0.97, 0.99].map(|quantile| micros.value_at_quantile(quantile) / 1_000), [1, 1, 100]);
    }
}
