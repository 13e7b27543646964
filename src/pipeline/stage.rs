//! The way of a record that gives one output at most, straight from the fetch buffer: decode, process, retry, and append
//! to its route or to the error topic.
//!
//! A record that must wait, for a retry or for room, is not taken. Those behind it wait too, which keeps the order.

use oms_protocol::batch::NewRecord;

use super::attempt::{self, Attempts};
use super::outlet::{Letter, Outlet, Output, Tally, source};
use super::plan::{Probation, RouterPlan, Spot};
use super::processor::{Failure, Processor, Verdict};
use super::provenance::Cause;
use crate::client::Client;
use crate::client::consumer::{Fetched, Flow};
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Refusal};
use crate::client::waits::Wait;
use crate::control::Breaker;
use crate::error::Result;
use crate::format::registry::SchemaWaits;
use crate::format::{Decoder, Undecoded};

/// What is known of the record at the head of the line, if it has been there before.
struct Head {
    at: Spot,
    /// A topic that was made again has other records at the same offsets.
    incarnation: u32,
    attempts: Attempts,
    /// Kept so that waiting for room does not call the processor again.
    fate: Option<Fate>,
}

enum Fate {
    Send(TopicRef),
    Drop,
    DeadLetter(Letter),
}

pub(super) struct Stage {
    pub processor: Box<dyn Processor>,
    attempts_max: u32,
    pub outlet: Outlet,
    pub breaker: Breaker,
    pub probation: Option<Probation>,
    /// Stands while the processor keeps failing on the record at the head.
    pub wait: Wait,
    pub schema_waits: SchemaWaits,
    head: Option<Head>,
    decoder: Decoder,
}

impl Stage {
    pub fn new(
        client: &mut Client,
        plan: &RouterPlan,
        probation: Option<Probation>,
        processor: Box<dyn Processor>,
    ) -> Result<Self> {
        Ok(Self {
            processor,
            attempts_max: plan.attempts_max,
            outlet: Outlet::new(client, plan)?,
            breaker: Breaker::default(),
            probation,
            wait: Wait::default(),
            schema_waits: SchemaWaits::default(),
            head: None,
            decoder: Decoder::new(&plan.format, client.context.config.receive_bytes_max),
        })
    }

    /// What the last one has decided about the record at the head no longer counts.
    pub fn set_processor(&mut self, processor: Box<dyn Processor>) {
        self.processor = processor;
        self.head = None;
    }

    #[inline]
    pub fn pass(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
    ) -> Result<Flow> {
        let at = (fetched.partition, fetched.record.offset);
        let incarnation = client.metadata.topic(fetched.partition.topic).incarnation;
        let fresh = Head { at, incarnation, attempts: Attempts::default(), fate: None };
        let mut head =
            self.head.take().filter(|head| (head.at, head.incarnation) == (at, incarnation)).unwrap_or(fresh);
        // What fitted the input only in its codec may fit an output only so.
        producer.set_spare_codec(fetched.codec);
        let flow = self.advance(client, producer, tally, fetched, &mut head)?;
        if flow == Flow::Later {
            self.head = Some(head);
            return Ok(flow);
        }
        self.wait.end();
        Ok(if self.outlet.refusals.has_met_one { Flow::TakenLast } else { flow })
    }

    #[inline]
    fn advance(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
        head: &mut Head,
    ) -> Result<Flow> {
        if head.fate.is_none() {
            self.decoder.forget();
        }
        let Outlet { topics, refusals, stamper } = &mut self.outlet;
        let input = topics.input_name(fetched.partition.topic);
        let mut message = match self.decoder.resume(input, fetched.partition.index, fetched.record) {
            Ok(message) => message,
            Err(Undecoded::NotYet(awaited)) => {
                self.schema_waits.hold(fetched.partition, *awaited);
                return Ok(Flow::Later);
            }
            Err(Undecoded::Invalid(flaw)) => {
                return self.outlet.dead_letter(client, producer, tally, fetched, (Cause::Undecodable, &flaw, 0));
            }
        };
        if head.fate.is_none() {
            if !head.attempts.backoff.elapsed(&mut client.context) || !self.breaker.admits(&mut client.context.clock) {
                return Ok(Flow::Later);
            }
            head.attempts.made += 1;
            let result = attempt::guard(self.probation.as_ref(), head.at, &mut head.attempts.made, || {
                let verdict = self.processor.process(&mut message)?;
                if let Some(reason) = message.refused_edit() {
                    return Err(Failure::permanent(reason));
                }
                let unroutable = |reason| Fate::DeadLetter(Letter::new(Cause::Unroutable, reason));
                Ok(match verdict {
                    Verdict::Send(name) => {
                        topics.output(&mut client.metadata, name).map_or_else(unroutable, Fate::Send)
                    }
                    Verdict::Drop => Fate::Drop,
                    Verdict::Next => unroutable(Verdict::NO_ROUTE.into()),
                })
            });
            head.fate = match result {
                Ok(fate) => {
                    attempt::note_success(&mut self.breaker);
                    Some(fate)
                }
                Err(failure) => {
                    attempt::note_failure(client, &mut self.breaker, &failure);
                    let is_transient = failure.is_transient();
                    let letter = head.attempts.fail(client, self.attempts_max, &mut self.wait, head.at, failure);
                    if is_transient && letter.is_some() {
                        self.breaker.probe_now();
                    }
                    letter.map(Fate::DeadLetter)
                }
            };
        }
        if let Some(Fate::Send(topic)) = head.fate
            && !refusals.is_empty()
            && let Some(objection) =
                refusals.check(client, fetched, topic, message.key().is_some(), message.timestamp_ms())
        {
            head.fate = Some(Fate::DeadLetter(Letter::new(Cause::Refused, objection.reason)));
        }
        if let Some(Fate::Send(topic)) = head.fate {
            let output = NewRecord {
                timestamp_ms: message.timestamp_ms(),
                key: message.key(),
                value: message.output(),
                headers: [message.headers(), stamper.routed(source(client, fetched))],
            };
            match producer.append(client, topic, Placement::Following(fetched.partition.index), &output) {
                Ok(()) => {
                    tally.add_input(fetched);
                    tally.add_output(topic);
                    return Ok(Flow::Taken);
                }
                Err(Refusal::Later) => return Ok(Flow::Later),
                Err(Refusal::Never(error)) => {
                    head.fate = Some(Fate::DeadLetter(Letter::of_refusal(client, topic, error)?))
                }
            }
        }
        match &head.fate {
            Some(Fate::DeadLetter(Letter { cause, reason })) => {
                self.outlet.dead_letter(client, producer, tally, fetched, (*cause, reason, head.attempts.made))
            }
            Some(Fate::Drop) => {
                tally.add_input(fetched);
                tally.dropped += 1;
                Ok(Flow::Taken)
            }
            _ => Ok(Flow::Later),
        }
    }
}
