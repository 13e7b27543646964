//! Runs one work: the contenders take turns, which spreads the machine's moods evenly over them.

use std::path::Path;

use crate::common::Payload;
use crate::contender::{Contender, PARALLEL_CONSUMER, Program};
use crate::peer::Peer;
use crate::rig::{ENGINE, Keys, Rig, Topic};
use crate::sample::{Row, Sample};
use crate::work::{Input, Job, PROCESSED_KEYS, Work};
use crate::{Result, engine, library, socket};

/// On one core, the compiler takes this long to settle.
const JVM_WARM_UP_ROUNDS: usize = 10;
/// For the works whose rounds take two seconds or more.
const JVM_LONG_WARM_UP_ROUNDS: usize = 6;
/// For those that take ten or more.
const JVM_SLOW_WARM_UP_ROUNDS: usize = 3;

struct Entrant<'a> {
    contender: &'a Contender,
    peer: Option<Peer>,
    samples: Vec<Sample>,
    baseline_samples: Vec<Sample>,
}

struct Contest<'a> {
    rig: &'a Rig,
    work: &'a Work,
    /// What every round reads, if the job reads.
    input: Option<Topic<'a>>,
}

/// `baseline` is another build of the engine.
pub fn run(rig: &Rig, work: &Work, rounds: u16, baseline: Option<&Path>) -> Result<Vec<Row>> {
    eprintln!("{}: warming up", work.id);
    let contest = Contest { rig, work, input: fill_input(rig, work)? };
    let mut entrants = work.contenders.iter().map(|contender| contest.enter(contender)).collect::<Result<Vec<_>>>()?;
    for round in 1..=rounds {
        eprintln!("{}: round {round}", work.id);
        for entrant in &mut entrants {
            // The two builds go first in turn, so that neither always follows the same contender.
            let baseline = baseline.filter(|_| entrant.contender.has_baseline);
            if let Some(binary) = baseline.filter(|_| round % 2 == 0) {
                entrant.baseline_samples.push(contest.round(entrant.contender, None, binary)?);
            }
            entrant.samples.push(contest.round(entrant.contender, entrant.peer.as_mut(), ENGINE.as_ref())?);
            if let Some(binary) = baseline.filter(|_| round % 2 == 1) {
                entrant.baseline_samples.push(contest.round(entrant.contender, None, binary)?);
            }
        }
    }
    Ok(entrants.iter().map(|entrant| entrant.row(work)).collect())
}

fn fill_input<'a>(rig: &'a Rig, work: &Work) -> Result<Option<Topic<'a>>> {
    let (input, broker) = match (work.job, work.broker()) {
        (Job::Consume(input), Some(broker)) => (input, broker),
        (Job::Route | Job::Process(_), Some(broker)) => (Input::Default, broker),
        _ => return Ok(None),
    };
    let topic = rig.cluster(broker)?.fresh_topic(work.partitions())?;
    if let Job::Process(_) = work.job {
        topic.fill(&work.payload.values(), Keys::Random(PROCESSED_KEYS), work.records)?;
    } else if work.payload == Payload::Avro {
        // A payload file has a value on each line, and these have line breaks.
        topic.fill(&work.payload.values(), Keys::None, work.records)?;
    } else {
        let filling = Work { job: Job::Produce(broker), contenders: Vec::new(), ..*work };
        engine::round(rig, ENGINE.as_ref(), &filling, &topic, work.records, &input.producer_options())?;
    }
    let written = topic.records()?;
    if written != work.records {
        return Err(format!("the input holds {written} records of {}", work.records).into());
    }
    Ok(Some(topic))
}

impl Entrant<'_> {
    fn row(&self, work: &Work) -> Row {
        let mut row = Row::new(work, self.contender, &self.samples);
        if !self.baseline_samples.is_empty() {
            row.baseline = Some(Box::new(Row::new(work, self.contender, &self.baseline_samples)));
        }
        row
    }
}

impl Contest<'_> {
    fn enter<'a>(&self, contender: &'a Contender) -> Result<Entrant<'a>> {
        let start = |program| Peer::start(self.rig, self.work, contender, program);
        let mut peer = contender.peer_program().map(start).transpose()?;
        for _ in 0..self.warm_up_rounds(contender) {
            self.round(contender, peer.as_mut(), ENGINE.as_ref())?;
        }
        Ok(Entrant { contender, peer, samples: Vec::new(), baseline_samples: Vec::new() })
    }

    /// Rounds that do not count. The first contender's warms the broker. The engine's other rows need none, since
    /// each of their rounds is a new process.
    fn warm_up_rounds(&self, contender: &Contender) -> usize {
        let has_long_rounds =
            self.work.is_steady() || self.work.partitions() > 16 || matches!(self.work.job, Job::Process(_));
        match contender.program {
            Program::Peer("parallel") => JVM_SLOW_WARM_UP_ROUNDS,
            Program::Peer("java") if has_long_rounds => JVM_LONG_WARM_UP_ROUNDS,
            Program::Peer("java") => JVM_WARM_UP_ROUNDS,
            Program::Peer(_) => 1,
            _ => usize::from(*contender == self.work.contenders[0]),
        }
    }

    /// A round counts only if every record arrived: by the contender's word, and by the broker's if it wrote any.
    /// `binary` is the build that runs, if the contender is the engine.
    fn round(&self, contender: &Contender, peer: Option<&mut Peer>, binary: &Path) -> Result<Sample> {
        self.checked_round(contender, peer, binary).map_err(|error| {
            let build = if binary == Path::new(ENGINE) { "" } else { " (baseline)" };
            format!("{}{build}: {error}", contender.name).into()
        })
    }

    fn checked_round(&self, contender: &Contender, peer: Option<&mut Peer>, binary: &Path) -> Result<Sample> {
        let Self { rig, work, input } = self;
        let records = work.records_for(contender);
        let expect = |counted: u64, expected: u64| match counted == expected {
            true => Ok(()),
            false => Err(format!("delivered {counted} records of {expected}")),
        };
        let take_turn = |topic: &Topic<'_>| match peer {
            Some(peer) => peer.round(topic),
            None if contender.program == Program::Library => library::round(work, topic, records),
            None => engine::round(rig, binary, work, topic, records, contender.options),
        };
        let sample = match (work.broker(), input) {
            (None, _) => engine::without_sockets(rig, contender.cores, records)?,
            _ if contender.program == Program::Socket => socket::round(rig, work.payload, records)?,
            (_, Some(input)) if matches!(work.job, Job::Route | Job::Process(_)) => {
                let _outputs = input.outputs(work.partitions())?;
                let sample = take_turn(input)?;
                // It keeps the order of each key, and not that of a partition.
                engine::audit(rig, input, records, *contender != PARALLEL_CONSUMER)?;
                sample
            }
            (_, Some(input)) => take_turn(input)?,
            (Some(broker), None) => {
                let topic = rig.cluster(broker)?.fresh_topic(contender.partitions.unwrap_or(work.partitions()))?;
                let sample = take_turn(&topic)?;
                expect(topic.records()?, records)?;
                sample
            }
        };
        expect(sample.records, records * contender.cores as u64)?;
        Ok(sample)
    }
}
