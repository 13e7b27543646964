//! The table of what is served, and the way from a frame to its handler.
//!
//! One table drives both ApiVersions and dispatch, so exactly what is advertised is served. Anything else
//! closes the connection, as in Kafka.

use std::error::Error;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::code::Code;
use oms_protocol::frame::{self, FrameError, RequestHeader};
use oms_protocol::version::TransactionProtocol;

use super::outbox::Call;
use super::{Cluster, ConnectionId, FRAME_BYTES_MAX};

/// The limit on requests without records, which grow many times over when decoded.
const CONTROL_FRAME_BYTES_MAX: usize = 2 << 20;

/// A reply; or none, when the handler sees to the output itself; or an error for the whole request.
pub(super) type Served<R> = Result<Option<R>, Code>;

/// A request that the cluster serves.
pub(super) trait Api: Request {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<Self::Response>;

    /// The reply that fails all of this request with `code`.
    fn refusal(&self, code: Code, version: i16) -> Self::Response;

    /// Whether the sender reads a reply.
    fn takes_reply(&self) -> bool {
        true
    }
}

struct Route {
    key: i16,
    versions: RangeInclusive<i16>,
    handler: fn(&mut Cluster, Call, Bytes) -> Result<(), FrameError>,
}

const fn route<R: Api>(versions: RangeInclusive<i16>) -> Route {
    Route { key: R::KEY, versions, handler: Cluster::serve::<R> }
}

static ROUTES: [Route; 27] = [
    route::<ProduceRequest>(3..=12),
    route::<FetchRequest>(4..=13),
    // Version 7 promises the offset of the latest timestamp.
    route::<ListOffsetsRequest>(1..=6),
    route::<MetadataRequest>(0..=13),
    route::<OffsetCommitRequest>(2..=8),
    route::<OffsetFetchRequest>(1..=8),
    route::<FindCoordinatorRequest>(0..=4),
    route::<JoinGroupRequest>(0..=9),
    route::<HeartbeatRequest>(0..=4),
    route::<LeaveGroupRequest>(0..=5),
    route::<SyncGroupRequest>(0..=5),
    route::<ApiVersionsRequest>(0..=4),
    route::<CreateTopicsRequest>(2..=7),
    route::<DeleteTopicsRequest>(1..=5),
    route::<InitProducerIdRequest>(0..=5),
    route::<OffsetForLeaderEpochRequest>(2..=4),
    route::<AddPartitionsToTxnRequest>(0..=3),
    route::<AddOffsetsToTxnRequest>(0..=4),
    route::<EndTxnRequest>(0..=5),
    route::<TxnOffsetCommitRequest>(0..=5),
    route::<DeleteGroupsRequest>(0..=2),
    // Version 5 filters by type of group.
    route::<ListGroupsRequest>(0..=4),
    route::<DescribeGroupsRequest>(0..=5),
    route::<DescribeConfigsRequest>(1..=4),
    route::<IncrementalAlterConfigsRequest>(0..=1),
    route::<CreatePartitionsRequest>(0..=3),
    route::<DescribeLogDirsRequest>(1..=4),
];

impl Cluster {
    pub(super) fn dispatch(
        &mut self,
        node: i32,
        connection: ConnectionId,
        mut frame: Bytes,
    ) -> Result<(), Box<dyn Error>> {
        let request_bytes = frame.len();
        let header = RequestHeader::read(&mut frame)?;
        let RequestHeader { api, version, .. } = header;
        if frame.len() > if api == ApiKey::Produce { FRAME_BYTES_MAX } else { CONTROL_FRAME_BYTES_MAX } {
            return Err(format!("{} bytes are too many for {api:?}", frame.len()).into());
        }
        let call = Call { connection, node, header, request_bytes };
        match ROUTES.iter().find(|route| route.key == api as i16) {
            Some(route) if self.versions(route).contains(&version) => Ok((route.handler)(self, call, frame)?),
            // A client from the future is told what to fall back to, in the one version that all can read.
            Some(route) if api == ApiKey::ApiVersions => {
                let reply = ApiVersionsResponse::default()
                    .with_error_code(Code::UnsupportedVersion.code())
                    .with_api_keys(vec![self.advertisement(route)]);
                self.outbox.reply(Call { header: RequestHeader { version: 0, ..header }, ..call }, &reply);
                Ok(())
            }
            _ => Err(format!("version {version} of {api:?} is not served").into()),
        }
    }

    fn serve<R: Api>(&mut self, call: Call, body: Bytes) -> Result<(), FrameError> {
        let request: R = frame::decode(body, call.version())?;
        #[cfg(feature = "testing")]
        if self.apply_fault(&request, call).is_break() {
            return Ok(());
        }
        match request.serve(self, call) {
            Ok(Some(reply)) => self.outbox.reply(call, &reply),
            Ok(None) => {}
            Err(code) => self.outbox.reply(call, &request.refusal(code, call.version())),
        }
        Ok(())
    }

    fn versions(&self, route: &Route) -> RangeInclusive<i16> {
        let cap = self.conditions.version_caps.get(&route.key).copied().unwrap_or(i16::MAX);
        *route.versions.start()..=cap.min(*route.versions.end())
    }

    fn advertisement(&self, route: &Route) -> ApiVersion {
        let (min, max) = self.versions(route).into_inner();
        ApiVersion::default().with_api_key(route.key).with_min_version(min).with_max_version(max)
    }
}

impl Api for ApiVersionsRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<ApiVersionsResponse> {
        const FEATURE: &str = "transaction.version";
        let is_valid = |name: &str| {
            !name.is_empty()
                && name.trim_matches(['.', '-']) == name
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        };
        if call.version() >= 3 && !(is_valid(&self.client_software_name) && is_valid(&self.client_software_version)) {
            return Err(Code::InvalidRequest);
        }
        let level = match cluster.settings.transactions {
            TransactionProtocol::V1 => 1,
            TransactionProtocol::V2 => 2,
        };
        let served = ROUTES.iter().filter(|route| !cluster.versions(route).is_empty());
        let supported =
            SupportedFeatureKey::default().with_name(FEATURE.into()).with_min_version(1).with_max_version(2);
        let finalized = FinalizedFeatureKey::default()
            .with_name(FEATURE.into())
            .with_min_version_level(level)
            .with_max_version_level(level);
        let reply =
            ApiVersionsResponse::default().with_api_keys(served.map(|route| cluster.advertisement(route)).collect());
        if cluster.conditions.has_no_features {
            return Ok(Some(reply));
        }
        let reply = reply
            .with_supported_features(vec![supported])
            .with_finalized_features_epoch(1)
            .with_finalized_features(vec![finalized]);
        Ok(Some(reply))
    }

    fn refusal(&self, code: Code, _version: i16) -> ApiVersionsResponse {
        ApiVersionsResponse::default().with_error_code(code.code())
    }
}
