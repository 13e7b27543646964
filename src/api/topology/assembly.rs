//! From a topology's steps as they were described to those that one shard runs.

use std::sync::{Arc, Mutex, OnceLock};

use super::call::{Maker, Preparer, Setup};
use super::format_check::FormatCheck;
use crate::engine::lock;
use crate::error::Result;
use crate::format::Message;
use crate::pipeline::state::Storage;
use crate::pipeline::{
    ByRules, Chain, Context, Event, Failure, Processor, Scheduler, Stations, Step, Steps, Verdict, WithoutContext, Work,
};

/// One step. `C` is what is known of a call so far.
#[derive(Clone)]
pub(super) enum Part<C = Preparer<Work>> {
    Processor(Maker<Box<dyn Processor>>),
    Step(Maker<Box<dyn Step>>),
    Call(C),
    /// They may be replaced while the router runs.
    Rules(Arc<Mutex<ByRules>>),
}

impl<C: Clone> Part<C> {
    /// Rules are faster without a context.
    fn as_of_now(&self) -> Self {
        let Self::Rules(rules) = self else { return self.clone() };
        let rules = lock(rules).clone();
        if rules.needs_context() {
            Self::Step(Arc::new(move || Box::new(rules.clone())))
        } else {
            Self::Processor(Arc::new(move || Box::new(rules.clone())))
        }
    }
}

/// Makes a topology's steps, as often as shards start.
pub(crate) struct Assembly {
    parts: Vec<Part<Maker<Work>>>,
    shard_starts: Vec<Maker<()>>,
    /// Set where the format lacks parts that a step may ask for. Shared by the shards, so that there is one warning.
    warned: Option<Arc<OnceLock<()>>>,
}

impl Assembly {
    pub(super) fn new(
        parts: Vec<Part>,
        shard_starts: Vec<Maker<()>>,
        checks_format: bool,
        setup: &Setup,
    ) -> Result<Self> {
        let prepared = parts.into_iter().map(|part| {
            Ok(match part {
                Part::Processor(make) => Part::Processor(make),
                Part::Step(make) => Part::Step(make),
                Part::Rules(rules) => Part::Rules(rules),
                Part::Call(prepare) => Part::Call(prepare(setup)?),
            })
        });
        Ok(Self { parts: prepared.collect::<Result<_>>()?, shard_starts, warned: checks_format.then(Arc::default) })
    }

    /// Call on the shard's thread.
    pub fn steps(&self, scheduler: Box<dyn Scheduler>, storage: Option<Storage>) -> Steps {
        self.shard_starts.iter().for_each(|start| start());
        let parts = Vec::from_iter(self.parts.iter().map(Part::as_of_now));
        let makers = parts.iter().map(|part| if let Part::Processor(make) = part { Some(make) } else { None });
        if let Some(makers) = makers.collect::<Option<Vec<_>>>() {
            return Steps::Direct(self.checked(Chain::of(makers.into_iter().map(|make| make()).collect())));
        }
        let mut works = Vec::new();
        let mut steps = Vec::new();
        for part in &parts {
            match part {
                Part::Processor(make) => steps.push(Box::new(WithoutContext(self.checked(make()))) as _),
                Part::Step(make) => steps.push(make()),
                Part::Rules(_) => unreachable!("they have become a step"),
                Part::Call(make) => works.extend([Work::Steps(std::mem::take(&mut steps)), make()]),
            }
        }
        works.push(Work::Steps(steps));
        Steps::Windowed(Stations { works, scheduler, storage })
    }

    fn checked(&self, steps: Box<dyn Processor>) -> Box<dyn Processor> {
        match &self.warned {
            Some(warned) => Box::new(FormatCheck { steps, warned: warned.clone() }),
            None => steps,
        }
    }
}

/// A closure as a step.
pub(super) struct WithContext<F>(pub F);

impl<F: FnMut(&mut Message<'_>, &mut Context<'_>) -> Result<Verdict<'static>, Failure>> Step for WithContext<F> {
    fn process<'a>(&'a mut self, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<Verdict<'a>, Failure> {
        (self.0)(message, context)
    }
}

/// A closure that hears of events, and of no message.
pub(super) struct Listener<F>(pub F);

impl<F: FnMut(Event<'_>)> Processor for Listener<F> {
    fn process<'a>(&'a mut self, _: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        Ok(Verdict::Next)
    }

    fn may_block(&self) -> bool {
        false
    }

    fn on_event(&mut self, event: Event<'_>) {
        (self.0)(event);
    }
}
