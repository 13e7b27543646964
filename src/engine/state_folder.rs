//! State on disk, in fjall. One thread writes for all shards, and they read for themselves.
//!
//! It is a cache. Each batch of changes is atomic with its place in the changelog, so nothing is ever synced: whatever a
//! crash takes is read from the changelog again.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use fjall::{Keyspace, PartitionCreateOptions, PartitionHandle};
use uuid::Uuid;

use super::lock;
use crate::config::Config;
use crate::driver::host_error;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::state::{Changes, Progress, Store, Stores};
use crate::time::Time;

/// The version of the folder's format is in its name. A release with another begins anew beside it.
const LAYOUT: &str = "v1";
/// It sorts before every key of the state.
const PROGRESS_KEY: &[u8] = &[0];
/// A file of this name has the next start empty the folder.
const DAMAGE_MARK: &str = "damaged";
/// Processes on one host each take the first folder that no other has.
const FOLDERS_MAX: usize = 1_000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(300);
const MIB: u64 = 1 << 20;

/// Dropping it writes what is queued, and frees the folder for another process.
pub(crate) struct StateFolder {
    access: FolderAccess,
    /// Disconnects when the writer has ended. On a full disk, fjall may never return.
    writer: Mutex<Receiver<()>>,
    patience: Duration,
}

/// Opens stores in a folder. They fail once that has been dropped.
#[derive(Clone)]
pub(crate) struct FolderAccess {
    orders: Sender<Option<Order>>,
    path: Arc<Path>,
}

/// A store has at most two of these queued, so the channel is bounded.
struct Order {
    store: Arc<Shared>,
    action: Action,
}

enum Action {
    Open,
    Write(Changes, Progress),
    Clear,
}

struct Shared {
    index: i32,
    orders_left: AtomicUsize,
    is_displaced: AtomicBool,
    outcome: Mutex<Result<Option<Opened>>>,
    shard: Waker,
}

#[derive(Clone)]
struct Opened {
    table: PartitionHandle,
    progress: Option<Progress>,
}

impl StateFolder {
    /// Call on a thread that is not pinned: new threads inherit that.
    pub fn open(config: &Config, changelog: &str) -> Result<Self> {
        let parent = config.state_folder.clone().unwrap_or_else(default_folder).join(changelog);
        let (path, claim) = claim_folder(&parent)?;
        let data = path.join(LAYOUT);
        let budget = config.state_bytes_max as u64 / 8;
        let open = || {
            fjall::Config::new(&data)
                .cache_size(budget)
                .max_write_buffer_size(budget.max(MIB))
                .max_open_files(128)
                .open()
        };
        let mark = path.join(DAMAGE_MARK);
        let opened = (!mark.exists()).then(|| catch_unwind(AssertUnwindSafe(open)).ok()?.ok()).flatten();
        let keyspace = match opened {
            Some(keyspace) => keyspace,
            None => {
                tracing::warn!(
                    "the state in '{}' cannot be read. It is emptied, and restored from its topic",
                    path.display()
                );
                let _ = fs::remove_dir_all(&data).and_then(|()| fs::remove_file(&mark));
                open().map_err(|flaw| failure(&path, flaw))?
            }
        };
        let (orders, received) = mpsc::channel();
        let access = FolderAccess { orders, path: path.as_path().into() };
        let writer = Writer { keyspace, path, buffer_bytes: budget.max(MIB), owners: BTreeMap::new(), _claim: claim };
        let (is_alive, ending) = mpsc::channel();
        let serve = move || {
            writer.serve(&received);
            drop(is_alive);
        };
        std::thread::Builder::new()
            .name("oms-state".into())
            .spawn(serve)
            .map_err(|error| host_error("start a thread", error))?;
        Ok(Self { access, writer: Mutex::new(ending), patience: config.drain_timeout })
    }

    pub fn access(&self) -> FolderAccess {
        self.access.clone()
    }
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        let _ = self.access.orders.send(None);
        let _ = lock(&self.writer).recv_timeout(self.patience);
    }
}

fn default_folder() -> PathBuf {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = named("XDG_CACHE_HOME").or_else(|| named("HOME").map(|home| home.join(".cache")));
    caches.unwrap_or_else(std::env::temp_dir).join("oms-engine/state")
}

fn claim_folder(parent: &Path) -> Result<(PathBuf, File)> {
    for number in 0..FOLDERS_MAX {
        let path = parent.join(number.to_string());
        let claim = fs::create_dir_all(&path).and_then(|()| File::create(path.join("lock")));
        let claim = claim
            .map_err(|error| failure(&path, error).with_remedy("Set state.dir to a folder that can be written"))?;
        match claim.try_lock() {
            Ok(()) => return Ok((path, claim)),
            Err(fs::TryLockError::WouldBlock) => {}
            Err(fs::TryLockError::Error(error)) => return Err(failure(&path, error)),
        }
    }
    Err(failure(parent, "all its folders are in use"))
}

fn failure(path: &Path, flaw: impl Display) -> Error {
    let cause = format_args!("cannot use the state in '{}': {flaw}", path.display());
    Error::new(ErrorKind::Host, cause, "Check the disk. The folder can be deleted: its topic has the state")
}

/// Whatever has gone wrong, the next start does not meet it again.
fn damage(path: &Path, flaw: impl Display) -> Error {
    let _ = File::create(path.join(DAMAGE_MARK));
    failure(path, flaw).with_remedy("Check the disk, and start again. The state is then restored from its topic")
}

/// fjall does not check what it reads, so each value has a checksum behind it.
fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    crc32c::crc32c_append(crc32c::crc32c(key), value).to_be_bytes()
}

fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    stored.split_last_chunk().filter(|(value, sum)| **sum == checksum(key, value)).map(|(value, _)| value)
}

struct Writer {
    keyspace: Keyspace,
    path: PathBuf,
    /// The limit of all tables' changes in memory.
    buffer_bytes: u64,
    /// Who opened each partition last. A shard that was replaced may wake at any time.
    owners: BTreeMap<i32, Arc<Shared>>,
    _claim: File,
}

impl Writer {
    fn serve(mut self, orders: &Receiver<Option<Order>>) {
        while let Ok(Some(Order { store, action })) = orders.recv() {
            if let Action::Open = action {
                self.owners.insert(store.index, store.clone());
            }
            // After a failed write, a later one would claim a place in the changelog that the store has not reached.
            let before = lock(&store.outcome).clone();
            if self.owners.get(&store.index).is_none_or(|owner| !Arc::ptr_eq(owner, &store)) {
                store.is_displaced.store(true, Ordering::Release);
            } else if let Ok(opened) = before {
                *lock(&store.outcome) =
                    match catch_unwind(AssertUnwindSafe(|| self.carry_out(store.index, opened, action))) {
                        Ok(Ok(opened)) => Ok(Some(opened)),
                        Ok(Err(flaw)) => Err(damage(&self.path, flaw)),
                        Err(_) => Err(damage(&self.path, "its store has panicked")),
                    };
            }
            store.orders_left.fetch_sub(1, Ordering::Release);
            store.shard.wake_by_ref();
        }
    }

    fn carry_out(&self, index: i32, opened: Option<Opened>, action: Action) -> fjall::Result<Opened> {
        match (action, opened) {
            (Action::Write(changes, progress), Some(Opened { table, .. })) => {
                let mut batch = self.keyspace.batch();
                let mut stored = Vec::new();
                for (key, value) in changes.iter().chain([(PROGRESS_KEY, &encode(progress)[..])]) {
                    if value.is_empty() {
                        batch.remove(&table, key);
                    } else {
                        value.clone_into(&mut stored);
                        stored.extend(checksum(key, value));
                        batch.insert(&table, key, &stored[..]);
                    }
                }
                batch.commit()?;
                // Among many tables none gets large, and fjall would flush only one each quarter of a second.
                if self.keyspace.write_buffer_size() > self.buffer_bytes / 2 {
                    table.rotate_memtable()?;
                }
                Ok(Opened { table, progress: Some(progress) })
            }
            (Action::Clear, Some(Opened { table, .. })) => {
                // A name is not used again, since the journal may still have changes under it.
                let empty = self.open_table(index, self.generation(index) + 1)?;
                self.flush()?;
                self.keyspace.delete_partition(table)?;
                Ok(empty)
            }
            _ => self.open_table(index, self.generation(index)),
        }
    }

    /// fjall goes on counting the memory of a table that is deleted before it is flushed, until it takes no more writes.
    fn flush(&self) -> fjall::Result<()> {
        for name in self.keyspace.list_partitions() {
            self.keyspace.open_partition(&name, PartitionCreateOptions::default())?.rotate_memtable()?;
        }
        let deadline = Instant::now() + FLUSH_PATIENCE;
        while self.keyspace.write_buffer_size() > 0 {
            if Instant::now() > deadline {
                return Err(std::io::Error::other("its changes are not written").into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn generation(&self, index: i32) -> u64 {
        let prefix = format!("p{index}-");
        let names = self.keyspace.list_partitions();
        names.iter().filter_map(|name| name.strip_prefix(&prefix)?.parse().ok()).max().unwrap_or(0)
    }

    fn open_table(&self, index: i32, generation: u64) -> fjall::Result<Opened> {
        let options =
            PartitionCreateOptions::default().max_memtable_size((self.buffer_bytes / 2).clamp(MIB, 64 * MIB) as u32);
        let table = self.keyspace.open_partition(&format!("p{index}-{generation}"), options)?;
        let Some(stored) = table.get(PROGRESS_KEY)? else { return Ok(Opened { table, progress: None }) };
        let progress = checked(PROGRESS_KEY, &stored)
            .and_then(decode)
            .ok_or_else(|| std::io::Error::other("a checksum is wrong"))?;
        Ok(Opened { table, progress: Some(progress) })
    }
}

fn encode(Progress { topic_id, offset, as_of }: Progress) -> Vec<u8> {
    [&topic_id.as_bytes()[..], &offset.to_be_bytes(), &as_of.nanos().to_be_bytes()].concat()
}

fn decode(bytes: &[u8]) -> Option<Progress> {
    let mut reader = oms_protocol::wire::Reader::new(bytes);
    let topic_id = Uuid::from_bytes(reader.array().ok()?);
    Some(Progress { topic_id, offset: reader.i64().ok()?, as_of: Time::from_nanos(reader.i64().ok()? as u64) })
}

impl FolderAccess {
    pub fn for_shard(&self, shard: Waker) -> Box<dyn Stores> {
        Box::new((self.clone(), shard))
    }
}

impl Stores for (FolderAccess, Waker) {
    fn open(&mut self, index: i32) -> Box<dyn Store> {
        let shared = Shared {
            index,
            orders_left: AtomicUsize::new(0),
            is_displaced: AtomicBool::new(false),
            outcome: Mutex::new(Ok(None)),
            shard: self.1.clone(),
        };
        let mut store =
            DiskStore { access: self.0.clone(), shared: Arc::new(shared), opened: None, has_ordered: false };
        store.order(Action::Open);
        Box::new(store)
    }
}

struct DiskStore {
    access: FolderAccess,
    shared: Arc<Shared>,
    /// As of the last time that it was seen idle.
    opened: Option<Opened>,
    has_ordered: bool,
}

impl DiskStore {
    fn order(&mut self, action: Action) {
        self.has_ordered = true;
        self.shared.orders_left.fetch_add(1, Ordering::Relaxed);
        if self.access.orders.send(Some(Order { store: self.shared.clone(), action })).is_err() {
            *lock(&self.shared.outcome) =
                Err(Error::new(ErrorKind::Host, "the state's writer has ended", "Start again"));
            self.shared.orders_left.store(0, Ordering::Release);
        }
    }

    fn table(&self) -> &PartitionHandle {
        &self.opened.as_ref().expect("it is read only once it is open").table
    }

    fn unreadable(&self, flaw: impl Display) -> Error {
        damage(&self.access.path, flaw)
    }

    fn value<'a>(&self, key: &[u8], stored: &'a [u8]) -> Result<&'a [u8]> {
        checked(key, stored).ok_or_else(|| self.unreadable("a checksum is wrong"))
    }
}

impl Store for DiskStore {
    fn is_busy(&mut self) -> Result<bool> {
        if self.has_ordered && self.shared.orders_left.load(Ordering::Acquire) == 0 {
            self.opened = lock(&self.shared.outcome).clone()?;
            self.has_ordered = false;
        }
        Ok(self.has_ordered || self.is_displaced())
    }

    fn is_displaced(&self) -> bool {
        self.shared.is_displaced.load(Ordering::Acquire)
    }

    fn progress(&self) -> Option<Progress> {
        self.opened.as_ref()?.progress
    }

    fn write(&mut self, changes: Changes, progress: Progress) {
        self.order(Action::Write(changes, progress));
    }

    fn clear(&mut self) {
        self.order(Action::Clear);
    }

    fn get(&self, key: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if let Some(stored) = self.table().get(key).map_err(|flaw| self.unreadable(flaw))? {
            out.extend_from_slice(self.value(key, &stored)?);
        }
        Ok(())
    }

    fn scan(&self, key: &[u8], count: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        for entry in
            self.table().range::<&[u8], _>((Bound::Excluded(key.max(PROGRESS_KEY)), Bound::Unbounded)).take(count)
        {
            let (key, value) = entry.map_err(|flaw| self.unreadable(flaw))?;
            visit(&key, self.value(&key, &value)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(store: &mut dyn Store) {
        while store.is_busy().unwrap() && !store.is_displaced() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn put(store: &mut dyn Store, value: &[u8]) {
        let mut changes = Changes::default();
        changes.push(b"key", value);
        store.write(changes, Progress { topic_id: Uuid::nil(), offset: 1, as_of: Time::default() });
        settle(store);
    }

    fn open(folder: &StateFolder) -> Box<dyn Store> {
        let mut store = folder.access().for_shard(Waker::noop().clone()).open(0);
        settle(&mut *store);
        store
    }

    fn get(store: &dyn Store) -> Result<Vec<u8>> {
        let mut value = Vec::new();
        store.get(b"key", &mut value).map(|()| value)
    }

    #[test]
    fn a_former_owner_changes_nothing_and_learns_of_that() {
        let parent = tempfile::TempDir::new().unwrap();
        let folder =
            StateFolder::open(&Config { state_folder: Some(parent.path().into()), ..Config::default() }, "t").unwrap();
        let [mut former, mut owner] = [(); 2].map(|()| open(&folder));
        put(&mut *owner, b"new");
        put(&mut *former, b"old");
        assert_eq!(
            (former.is_displaced(), owner.is_displaced(), get(&*owner).unwrap()),
            (true, false, b"new".to_vec())
        );
        owner.clear();
        settle(&mut *owner);
        assert_eq!((owner.progress(), get(&*owner).unwrap()), (None, Vec::new()));
    }

    #[test]
    fn clearing_loses_no_room_however_often_the_folder_is_opened() {
        let parent = tempfile::TempDir::new().unwrap();
        let config = Config {
            state_folder: Some(parent.path().into()),
            state_bytes_max: 0,
            drain_timeout: FLUSH_PATIENCE,
            ..Config::default()
        };
        for _ in 0..3 {
            let folder = StateFolder::open(&config, "t").unwrap();
            let mut store = open(&folder);
            for _ in 0..3 {
                store.clear();
                put(&mut *store, &vec![1; 600_000]);
            }
            assert_eq!(get(&*store).unwrap().len(), 600_000);
        }
    }

    #[test]
    fn a_changed_value_is_an_error_and_the_next_start_begins_anew() {
        let parent = tempfile::TempDir::new().unwrap();
        let config = Config {
            state_folder: Some(parent.path().into()),
            drain_timeout: Duration::from_secs(300),
            ..Config::default()
        };
        put(&mut *open(&StateFolder::open(&config, "t").unwrap()), b"value");
        {
            let keyspace = fjall::Config::new(parent.path().join("t/0").join(LAYOUT)).open().unwrap();
            keyspace
                .open_partition("p0-0", PartitionCreateOptions::default())
                .unwrap()
                .insert("key", "other value")
                .unwrap();
        }
        let folder = StateFolder::open(&config, "t").unwrap();
        assert!(get(&*open(&folder)).unwrap_err().cause().contains("checksum"));
        drop(folder);
        assert_eq!(open(&StateFolder::open(&config, "t").unwrap()).progress(), None);
    }
}
