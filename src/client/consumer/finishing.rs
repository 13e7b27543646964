//! What the consumer's owner calls to finish with records, and to commit their offsets.

use super::commits::OffsetCommits;
use super::offsets::CommittedOffsets;
use super::{Checkpoint, Consumer, Offsets};
use crate::client::Client;
use crate::client::metadata::PartitionRef;

impl Consumer {
    /// Where delivery stands now. Without a group it has no positions.
    pub fn checkpoint(&mut self) -> Checkpoint {
        if self.member().is_some() { self.readings.checkpoint() } else { self.readings.empty_checkpoint() }
    }

    /// Each partition, with the serial of the first checkpoint that [covers](Self::is_covered_by) it.
    pub fn tenures(&self) -> impl Iterator<Item = (PartitionRef, u64)> {
        self.readings.tenures()
    }

    /// Changes whenever the [`tenures`](Self::tenures) do.
    pub fn tenures_version(&self) -> u64 {
        self.readings.tenures_version
    }

    /// Notes that the owner has finished with every record that was delivered before `checkpoint`. Returns false if
    /// some of those can no longer be committed, as after a hand-over.
    pub fn finish(&mut self, checkpoint: &Checkpoint) -> bool {
        self.readings.finish(checkpoint)
    }

    /// Whether `partition` has been ours, and the same log, ever since `checkpoint`.
    pub fn is_covered_by(&self, partition: PartitionRef, checkpoint: &Checkpoint) -> bool {
        self.readings.is_covered_by(partition, checkpoint)
    }

    pub fn finish_all(&mut self) {
        let checkpoint = self.checkpoint();
        self.finish(&checkpoint);
    }

    /// Whether any position differs from what the group has.
    pub fn has_uncommitted(&self) -> bool {
        self.readings.has_uncommitted()
    }

    /// Whether `commit.interval.ms` has passed since the last commit began, or something waits for the next.
    pub fn is_commit_due(&self, client: &mut Client) -> bool {
        self.is_revoking() || self.is_at_end() || client.context.clock.reached(self.commit_due)
    }

    /// What is finished and not committed, for the owner to commit in its transaction.
    pub fn begin_commit(&mut self, client: &Client) -> Offsets {
        let offsets = self.readings.begin_commit();
        if !offsets.is_empty() {
            self.commit_due = client.now() + client.context.config.commit_interval;
        }
        offsets
    }

    /// Notes offsets that a transaction has committed.
    pub fn note_committed(&mut self, offsets: &Offsets) {
        self.readings.note_committed(offsets);
    }

    /// Like [`note_committed`](Self::note_committed), for offsets that were never [finished](Self::finish) here.
    pub fn adopt_committed(&mut self, offsets: &Offsets) {
        self.readings.begin_commit_of(offsets);
        self.readings.note_committed(offsets);
    }

    /// Starts to commit what is finished, after any commit that is under way.
    pub fn commit(&mut self, client: &mut Client) {
        let offsets = self.begin_commit(client);
        if let Some(member) = self.member_mut().filter(|_| !offsets.is_empty()) {
            member.commits.push(offsets);
            client.context.clock.again();
        }
    }

    /// Like [`commit`](Self::commit), for offsets that the owner has chosen. Their partitions must be ours.
    pub fn commit_exactly(&mut self, client: &mut Client, offsets: Offsets) {
        self.readings.begin_commit_of(&offsets);
        if let Some(member) = self.member_mut() {
            member.commits.push(offsets);
            client.context.clock.again();
        }
    }

    pub fn is_committing(&self) -> bool {
        self.member().is_some_and(|member| member.commits.is_busy())
    }

    /// Stops waiting for the answers to [`commit`](Self::commit), and for the commit of anything else.
    pub fn abandon_commits(&mut self) {
        if let Some(member) = self.member_mut() {
            member.commits = OffsetCommits::default();
        }
        self.readings.abandon_commits();
    }

    /// Forgets what was delivered since the last commit, so that it is delivered again.
    pub fn rewind(&mut self) {
        self.readings.rewind();
        if let Some(member) = self.member_mut() {
            member.committed = CommittedOffsets::default();
        }
    }
}
