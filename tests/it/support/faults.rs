//! Rules for the proxy, as closures. A rule that never strikes fails its test, which would have shown nothing.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::{Decodable, Encodable};
use oms_protocol::code::Code;

use super::proxy::{Hook, Proxy, Request, Verdict};

/// A request or a reply, as a rule sees it.
pub struct Passing<'a> {
    /// Counts the frames that this rule has seen, from 1.
    pub nth: usize,
    pub request: &'a Request,
    pub body: &'a Bytes,
}

impl Passing<'_> {
    pub fn decode<T: Decodable>(&self) -> T {
        self.request.decode(self.body)
    }

    /// Passes the frame on after `change`. If that changes nothing, the rule has not struck.
    pub fn edit<T: Decodable + Encodable>(&self, change: impl FnOnce(&mut T)) -> Option<Verdict> {
        let edited = self.request.edit(self.body, change);
        (edited != self.request.edit(self.body, |_: &mut T| ())).then_some(Verdict::Replace(edited))
    }

    /// Lets `change` replace the batches of each partition that has any in a Fetch reply.
    pub fn edit_batches(&self, mut change: impl FnMut(&mut Vec<u8>)) -> Option<Verdict> {
        self.edit(|reply: &mut FetchResponse| {
            let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            for records in partitions.filter_map(|partition| partition.records.as_mut()).filter(|all| !all.is_empty()) {
                let mut batches = records.to_vec();
                change(&mut batches);
                *records = batches.into();
            }
        })
    }
}

type Decide = Box<dyn FnMut(Passing<'_>) -> Option<Verdict> + Send>;

struct Rule {
    api: ApiKey,
    is_for_replies: bool,
    decide: Decide,
    seen: usize,
    strikes: usize,
}

#[derive(Default)]
pub struct Faults {
    rules: Vec<Rule>,
    requests: Vec<Request>,
    replies: Vec<(Request, Bytes)>,
}

impl Faults {
    /// Of several rules that strike at one frame, the first counts.
    pub fn request(self, api: ApiKey, decide: impl FnMut(Passing<'_>) -> Option<Verdict> + Send + 'static) -> Self {
        self.rule(api, false, Box::new(decide))
    }

    pub fn reply(self, api: ApiKey, decide: impl FnMut(Passing<'_>) -> Option<Verdict> + Send + 'static) -> Self {
        self.rule(api, true, Box::new(decide))
    }

    fn rule(mut self, api: ApiKey, is_for_replies: bool, decide: Decide) -> Self {
        self.rules.push(Rule { api, is_for_replies, decide, seen: 0, strikes: 0 });
        self
    }

    /// Keeps the first batch of the chosen Produce requests out of the log, and has it answered with `code`.
    ///
    /// The broker refuses it for a spoilt checksum, so its own state and the order of its replies stay true. It
    /// checks leadership and the transaction first, so its refusal may be any other as well.
    pub fn refuse_batches(self, code: Code, mut is_chosen: impl FnMut(usize) -> bool + Send + 'static) -> Self {
        let spoil = |request: &mut ProduceRequest| {
            let records = request.topic_data[0].partition_data[0].records.as_mut().unwrap();
            let mut batch = records.to_vec();
            *batch.last_mut().unwrap() ^= 1;
            *records = batch.into();
        };
        let spoilt = Arc::new(Mutex::new(Vec::new()));
        let awaited = spoilt.clone();
        self.request(ApiKey::Produce, move |frame| {
            let body = is_chosen(frame.nth).then(|| frame.request.edit(frame.body, spoil))?;
            spoilt.lock().unwrap().push(body.clone());
            Some(Verdict::Replace(body))
        })
        .reply(ApiKey::Produce, move |frame| {
            awaited.lock().unwrap().contains(&frame.request.body).then_some(())?;
            let batches = frame.request.decode::<ProduceRequest>(&frame.request.body).topic_data.remove(0);
            let refuse = |reply: &mut ProduceResponse| {
                let topic = reply.responses.iter_mut().find(|topic| topic.name == batches.name).unwrap();
                let mut answers = topic.partition_responses.iter_mut();
                let answer = answers.find(|answer| answer.index == batches.partition_data[0].index).unwrap();
                assert_ne!(answer.error_code, 0, "the broker took a spoilt batch");
                answer.error_code = code.code();
                answer.error_message = None;
            };
            Some(Verdict::Replace(frame.request.edit(frame.body, refuse)))
        })
    }

    pub fn before(self, brokers: &str) -> FaultyProxy {
        let faults = Arc::new(Mutex::new(self));
        let proxy = Proxy::start(brokers, faults.clone());
        FaultyProxy { address: proxy.bootstrap(), proxy, faults }
    }

    fn decide(&mut self, is_reply: bool, request: &Request, body: &Bytes) -> Verdict {
        let mut verdict = None;
        let applies = |rule: &&mut Rule| (rule.api, rule.is_for_replies) == (request.header.api, is_reply);
        for rule in self.rules.iter_mut().filter(applies) {
            rule.seen += 1;
            if verdict.is_none() {
                verdict = (rule.decide)(Passing { nth: rule.seen, request, body });
                rule.strikes += usize::from(verdict.is_some());
            }
        }
        verdict.unwrap_or(Verdict::Forward)
    }
}

/// Turns one error code in a Produce reply into another.
pub fn recode_batches(frame: &Passing<'_>, from: i16, to: Code) -> Option<Verdict> {
    frame.edit(|reply: &mut ProduceResponse| {
        let answers = reply.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for answer in answers.filter(|answer| answer.error_code == from) {
            answer.error_code = to.code();
            answer.base_offset = -1;
            answer.error_message = None;
        }
    })
}

impl Hook for Arc<Mutex<Faults>> {
    fn request(&mut self, request: &Request) -> Verdict {
        let mut faults = self.lock().unwrap();
        faults.requests.push(request.clone());
        faults.decide(false, request, &request.body)
    }

    fn reply(&mut self, request: &Request, body: &Bytes) -> Verdict {
        let mut faults = self.lock().unwrap();
        faults.replies.push((request.clone(), body.clone()));
        faults.decide(true, request, body)
    }
}

/// A proxy that follows [`Faults`], and remembers every frame as it was before any fault.
pub struct FaultyProxy {
    pub address: String,
    proxy: Proxy,
    faults: Arc<Mutex<Faults>>,
}

impl FaultyProxy {
    pub fn strikes(&self) -> usize {
        self.faults.lock().unwrap().rules.iter().map(|rule| rule.strikes).sum()
    }

    pub fn count(&self, api: ApiKey) -> usize {
        self.versions(api).len()
    }

    pub fn versions(&self, api: ApiKey) -> Vec<i16> {
        let faults = self.faults.lock().unwrap();
        faults
            .requests
            .iter()
            .filter(|request| request.header.api == api)
            .map(|request| request.header.version)
            .collect()
    }

    pub fn requests<R: kafka_protocol::protocol::Request>(&self) -> Vec<R> {
        let faults = self.faults.lock().unwrap();
        let requests = faults.requests.iter().filter(|request| request.header.api as i16 == R::KEY);
        requests.map(|request| request.decode(&request.body)).collect()
    }

    pub fn replies_to<R: kafka_protocol::protocol::Request>(&self) -> Vec<R::Response> {
        let faults = self.faults.lock().unwrap();
        let replies = faults.replies.iter().filter(|(request, _)| request.header.api as i16 == R::KEY);
        replies.map(|(request, body)| request.decode(body)).collect()
    }
}

impl Deref for FaultyProxy {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Drop for FaultyProxy {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let faults = self.faults.lock().unwrap();
            let idle: Vec<_> = faults.rules.iter().filter(|rule| rule.strikes == 0).map(|rule| rule.api).collect();
            assert!(idle.is_empty(), "the rules for {idle:?} never struck");
        }
    }
}

/// Lets a test turn a rule on and off. It starts off.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn turn(&self, is_on: bool) {
        self.0.store(is_on, Ordering::SeqCst);
    }

    /// `rule`, while this is on.
    pub fn guard<F: FnMut(Passing<'_>) -> Option<Verdict>>(
        &self,
        mut rule: F,
    ) -> impl FnMut(Passing<'_>) -> Option<Verdict> + use<F> {
        let is_on = self.0.clone();
        move |frame| is_on.load(Ordering::SeqCst).then(|| rule(frame))?
    }
}

/// Holds a frame up for as long as the proxy lives.
pub const STALL: Option<Verdict> = Some(Verdict::Delay(super::PATIENCE));
