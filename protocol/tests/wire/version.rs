//! Version choice, and the caps of the older transaction protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use oms_protocol::version::{TransactionProtocol, Unsupported, Versions, spoken};

use crate::str_bytes;

fn offering(api: ApiKey, versions: RangeInclusive<i16>) -> Versions {
    let offer = ApiVersion::default()
        .with_api_key(api as i16)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end());
    Versions::new(&ApiVersionsResponse::default().with_api_keys(vec![offer]))
}

#[test]
fn kafka_protocol_knows_every_version_that_we_speak() {
    for api in ApiKey::iter() {
        let ours = spoken(api);
        let known = api.valid_versions();
        assert!(known.min <= *ours.start() && *ours.end() <= known.max, "{api:?}");
    }
}

#[test]
fn the_newest_common_version_is_chosen() {
    let choose = |offered, version_max| offering(ApiKey::Produce, offered).choose(ApiKey::Produce, version_max);
    assert_eq!(choose(0..=99, i16::MAX), Ok(12));
    assert_eq!(choose(0..=9, i16::MAX), Ok(9));
    assert_eq!(choose(0..=99, 8), Ok(8));
}

#[test]
fn no_common_version_is_an_error_that_names_the_api() {
    let unsupported = Unsupported { api: ApiKey::Fetch };
    for broker in [offering(ApiKey::Fetch, 0..=10), offering(ApiKey::Fetch, 14..=20), offering(ApiKey::Produce, 0..=20)]
    {
        assert_eq!(broker.choose(ApiKey::Fetch, i16::MAX), Err(unsupported));
    }
    assert_eq!(unsupported.to_string(), "the broker has no version of Fetch from 11 to 13");
}

#[test]
fn each_transaction_protocol_gets_the_versions_that_announce_it() {
    let expected = [
        (ApiKey::Produce, [11, 12]),
        (ApiKey::EndTxn, [4, 5]),
        (ApiKey::TxnOffsetCommit, [4, 5]),
        (ApiKey::AddPartitionsToTxn, [3, 3]),
    ];
    for (api, versions) in expected {
        let choose =
            |protocol: TransactionProtocol| offering(api, 0..=99).choose(api, protocol.version_max(api)).unwrap();
        assert_eq!([TransactionProtocol::V1, TransactionProtocol::V2].map(choose), versions, "{api:?}");
    }
}

#[test]
fn the_newer_transaction_protocol_needs_its_feature_finalized_at_level_2() {
    let finalizing = |name, level| {
        let feature = FinalizedFeatureKey::default().with_name(str_bytes(name)).with_max_version_level(level);
        Versions::new(&ApiVersionsResponse::default().with_finalized_features(vec![feature])).transactions()
    };
    assert_eq!(finalizing("transaction.version", 2), TransactionProtocol::V2);
    assert_eq!(finalizing("transaction.version", 1), TransactionProtocol::V1);
    assert_eq!(finalizing("metadata.version", 20), TransactionProtocol::V1);
}
