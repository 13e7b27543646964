//! Request and reply headers, against kafka-protocol.

use bytes::Bytes;
use kafka_protocol::messages::{self as oracle, ApiKey, ApiVersionsResponse};
use oms_protocol::frame::{RequestHeader, SIZE_LEN, set_size};
use oms_protocol::version::spoken;

use crate::{encoded, str_bytes};

pub fn every_header() -> impl Iterator<Item = RequestHeader> {
    ApiKey::iter().flat_map(|api| spoken(api).map(move |version| RequestHeader { api, version, correlation_id: 77 }))
}

#[test]
fn request_headers_are_those_of_kafka_protocol_and_read_back() {
    for header in every_header() {
        let expected = oracle::RequestHeader::default()
            .with_request_api_key(header.api as i16)
            .with_request_api_version(header.version)
            .with_correlation_id(header.correlation_id)
            .with_client_id(Some(str_bytes("client")));
        let expected = encoded(&expected, header.api.request_header_version(header.version));

        let mut frame = b"left from an earlier request".to_vec();
        header.begin_request(&mut frame, "client");
        set_size(&mut frame, 4);
        assert_eq!(frame, [&(expected.len() as u32 + 4).to_be_bytes()[..], &expected].concat(), "{header:?}");

        let mut request = Bytes::from([&expected[..], b"body"].concat());
        assert_eq!(RequestHeader::read(&mut request), Ok(header));
        assert_eq!(request, "body");
    }
}

#[test]
fn a_reply_is_accepted_only_by_the_request_that_it_answers() {
    for header in every_header() {
        let reply_header = oracle::ResponseHeader::default().with_correlation_id(header.correlation_id);
        let frame = [&encoded(&reply_header, header.api.response_header_version(header.version))[..], b"body"].concat();
        assert_eq!(header.reply_body(&frame), Ok(&b"body"[..]), "{header:?}");
        assert!(RequestHeader { correlation_id: 78, ..header }.reply_body(&frame).is_err());
    }
}

#[test]
fn a_flexible_api_versions_reply_has_no_tags_in_its_header() {
    let header = RequestHeader { api: ApiKey::ApiVersions, version: 3, correlation_id: 1 };
    let body = ApiVersionsResponse::default();
    assert_eq!(header.reply(&body).unwrap()[SIZE_LEN..], [&[0, 0, 0, 1], &encoded(&body, 3)[..]].concat());
}
