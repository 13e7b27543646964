//! A router's way from its consumer to its producer, which is one of two.

use std::collections::BTreeSet;
use std::time::Duration;

use super::call::Work;
use super::context::WithoutContext;
use super::outlet::{Outlet, Tally};
use super::plan::{Probation, RouterPlan};
use super::processor::{Event, Processor};
use super::stage::Stage;
use super::window::{Stations, Window};
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow};
use crate::client::metadata::PartitionRef;
use crate::client::producer::Producer;
use crate::error::Result;

/// How long a turn may spend in steps that may block.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// What a router is to run on one shard.
pub(crate) enum Steps {
    /// Each record gives one output at most, and needs no copy.
    Direct(Box<dyn Processor>),
    Windowed(Stations),
}

impl<P: Processor + 'static> From<Box<P>> for Steps {
    fn from(processor: Box<P>) -> Self {
        Self::Direct(processor)
    }
}

pub(super) enum Line {
    Direct(Box<Stage>),
    Windowed(Box<Window>),
}

/// What the transaction allows in one turn.
pub(super) struct Opening<'a> {
    pub producer: &'a mut Producer,
    pub tally: &'a mut Tally,
    /// Whether new records may be taken, and not only those finished that are under way.
    pub admits: bool,
}

impl Line {
    pub fn new(client: &mut Client, plan: &RouterPlan, probation: Option<Probation>, steps: Steps) -> Result<Self> {
        Ok(match steps {
            Steps::Direct(processor) => Self::Direct(Box::new(Stage::new(client, plan, probation, processor)?)),
            Steps::Windowed(stations) => Self::Windowed(Box::new(Window::new(client, plan, probation, stations)?)),
        })
    }

    /// Call while no record is under way. A line that has a window keeps it, and with it the state.
    pub fn replace_steps(
        &mut self,
        client: &mut Client,
        plan: &RouterPlan,
        steps: Steps,
        assigned: &BTreeSet<PartitionRef>,
    ) -> Result<()> {
        plan.outputs.iter().try_for_each(|topic| client.metadata.expect(topic).map(drop))?;
        match (&mut *self, steps) {
            (Self::Direct(stage), Steps::Direct(processor)) => stage.set_processor(processor),
            (Self::Windowed(window), Steps::Direct(processor)) => {
                window.set_works(vec![Work::Steps(vec![Box::new(WithoutContext(processor))])])
            }
            (Self::Windowed(window), Steps::Windowed(stations)) => window.set_works(stations.works),
            (Self::Direct(stage), Steps::Windowed(stations)) => {
                let mut window = Box::new(Window::new(client, plan, stage.probation.take(), stations)?);
                std::mem::swap(&mut window.outlet, &mut stage.outlet);
                std::mem::swap(&mut window.schema_waits, &mut stage.schema_waits);
                assigned.iter().for_each(|partition| window.assign(client, *partition));
                *self = Self::Windowed(window);
            }
        }
        Ok(())
    }

    pub fn window(&mut self) -> Option<&mut Window> {
        if let Self::Windowed(window) = self { Some(window) } else { None }
    }

    /// How many records have been taken, and have not been appended.
    pub fn unfinished(&self) -> usize {
        if let Self::Windowed(window) = self { window.len() } else { 0 }
    }

    pub fn outlet(&mut self) -> &mut Outlet {
        match self {
            Self::Direct(stage) => &mut stage.outlet,
            Self::Windowed(window) => &mut window.outlet,
        }
    }

    pub fn notify(&mut self, event: Event<'_>) {
        match self {
            Self::Direct(stage) => stage.processor.on_event(event),
            Self::Windowed(window) => window.notify(event),
        }
    }

    pub fn end_probation(&mut self) {
        match self {
            Self::Direct(stage) => stage.probation = None,
            Self::Windowed(window) => window.probation = None,
        }
    }

    pub fn is_breaker_open(&self) -> bool {
        match self {
            Self::Direct(stage) => !stage.breaker.is_closed(),
            Self::Windowed(window) => window.is_breaker_open(),
        }
    }

    /// Whether all that it needs for its partitions is at hand.
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Direct(_) => true,
            Self::Windowed(window) => window.states.as_ref().is_none_or(|states| states.are_ready()),
        }
    }

    /// One turn's records. `stopwatch` is a cheap clock.
    #[inline]
    pub fn turn(
        &mut self,
        client: &mut Client,
        consumer: &mut Consumer,
        opening: Option<Opening<'_>>,
        stopwatch: fn() -> Duration,
    ) -> Result<()> {
        match self {
            Self::Direct(stage) => {
                let result =
                    opening.filter(|it| it.admits).map_or(Ok(()), |it| pass(stage, client, consumer, it, stopwatch));
                stage.schema_waits.steer(client, consumer);
                consumer.set_fetching(stage.breaker.admits(&mut client.context.clock));
                if !consumer.is_settled() {
                    stage.wait.end();
                }
                result
            }
            Self::Windowed(window) => {
                turn_window(window, client, consumer, opening, stopwatch).inspect_err(|_| window.has_failed = true)
            }
        }
    }
}

#[inline]
fn pass(
    stage: &mut Stage,
    client: &mut Client,
    consumer: &mut Consumer,
    Opening { producer, tally, .. }: Opening<'_>,
    stopwatch: fn() -> Duration,
) -> Result<()> {
    let before = tally.records;
    let slice_end = stage.processor.may_block().then(|| stopwatch() + TIME_SLICE);
    let result = consumer.deliver(client, |client, fetched| {
        Ok(match stage.pass(client, producer, tally, fetched)? {
            Flow::Taken if slice_end.is_some_and(|end| stopwatch() >= end) => Flow::TakenLast,
            flow => flow,
        })
    });
    if tally.records > before {
        tally.add_reads(client.now(), (tally.records - before) as u32);
    }
    result
}

#[inline(never)]
fn turn_window(
    window: &mut Window,
    client: &mut Client,
    consumer: &mut Consumer,
    opening: Option<Opening<'_>>,
    stopwatch: fn() -> Duration,
) -> Result<()> {
    let slice_end = stopwatch() + TIME_SLICE;
    let is_time_up = || stopwatch() >= slice_end;
    window.follow(client, consumer);
    if consumer.is_leaving() || window.has_failed {
        return Ok(());
    }
    window.tend_state(client, consumer)?;
    window.work(client, is_time_up)?;
    if let Some(Opening { producer, tally, admits }) = opening {
        window.retire(client, producer, tally)?;
        if admits {
            consumer.deliver(client, |client, fetched| {
                Ok(match window.admit(client, producer, tally, fetched)? {
                    Flow::Taken if is_time_up() => Flow::TakenLast,
                    flow => flow,
                })
            })?;
        }
    }
    window.steer(client, consumer);
    window.watch_calls(client);
    Ok(())
}
