//! Keeps one provider's current token, and the thread that renews it.
//!
//! A refusal is final only before the first token: it then means that the settings are wrong. Later, every failure is
//! outwaited, since the same settings have worked.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::fetch::{describe, fetch};
use super::jwt;
use super::value::OAuthToken;
use super::wire::quote;
use crate::config::TokenSettings;
use crate::error::{Error, ErrorKind, Result};

/// Connections log in again from 85% of their session on, and a session ends with its token. They then find a new one.
const RENEWAL_SHARE: f64 = 0.75;
const RENEWAL_INTERVAL_MIN: Duration = Duration::from_millis(500);
/// For a token whose lifetime is unknown.
const RENEWAL_INTERVAL_BLIND: Duration = Duration::from_secs(60);
/// A token is not sent in the last tenth of its life, or this long if that is less. It could expire on the way.
const EXPIRY_MARGIN_MAX: Duration = Duration::from_secs(5);
/// Another token would fare no better than one that a broker rejects at this age.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// How often the thread looks whether anyone still needs it.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

static SOURCES: Mutex<Vec<Arc<TokenSource>>> = Mutex::new(Vec::new());

/// It has neither `Debug` nor `Display`.
pub(crate) struct Token {
    pub value: String,
    pub extensions: Vec<(String, String)>,
    fetched_at: Instant,
    usable_until: Option<Instant>,
}

impl Token {
    fn is_usable(&self) -> bool {
        self.usable_until.is_none_or(|until| Instant::now() < until)
    }

    /// A broker's words of rejection in brackets, without this token. Brokers do not say that a token has expired, and
    /// one is sent if its provider states a lifetime for it.
    pub fn quote(&self, words: &str) -> String {
        let has_expired = jwt::expiry(&self.value).is_some_and(|expiry| expiry <= SystemTime::now());
        quote(words, &[&self.value]) + if has_expired { "; by this host's clock the token has expired" } else { "" }
    }
}

pub(crate) enum Availability {
    Ready(Arc<Token>),
    /// With the last failure, if there has been one.
    Awaited(Option<Error>),
    Refused(Error),
}

pub(crate) struct TokenSource {
    /// What messages call the provider.
    pub place: String,
    settings: TokenSettings,
    /// Never held during a fetch.
    state: Mutex<State>,
    changed: Condvar,
    /// What serves in its place once it has given up. A source that no one holds stops, and forgets its token.
    successor: Mutex<Option<Arc<TokenSource>>>,
}

struct State {
    token: Option<Arc<Token>>,
    /// Of the last attempt.
    failure: Option<Error>,
    is_given_up: bool,
    next_attempt: Instant,
}

impl State {
    fn availability(&self) -> Availability {
        match (&self.token, &self.failure) {
            (Some(token), _) if token.is_usable() => Availability::Ready(token.clone()),
            (_, Some(failure)) if self.is_given_up => Availability::Refused(failure.clone()),
            (_, failure) => Availability::Awaited(failure.clone()),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TokenSource {
    /// The process's source for `settings`. A new one begins to fetch at once.
    pub fn shared(settings: &TokenSettings) -> Result<Arc<Self>> {
        let mut sources = lock(&SOURCES);
        if let Some(source) = sources.iter().find(|source| source.settings == *settings) {
            return Ok(source.clone());
        }
        let state = State { token: None, failure: None, is_given_up: false, next_attempt: Instant::now() };
        let source = Arc::new(Self {
            place: describe(&settings.provider),
            settings: settings.clone(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            successor: Mutex::default(),
        });
        let for_thread = source.clone();
        std::thread::Builder::new().name("oms-tokens".into()).spawn(move || for_thread.renew()).map_err(|error| {
            Error::new(ErrorKind::Host, format_args!("cannot start a thread: {error}"), "Raise the limit on threads")
        })?;
        sources.push(source.clone());
        Ok(source)
    }

    /// Does not wait for a fetch, so a shard may call it.
    pub fn availability(&self) -> Availability {
        lock(&self.state).availability()
    }

    /// Waits for the outcome of a fetch that is under way, but not for a retry. No refusal is final for this caller,
    /// which keeps asking: after one, it gets a new attempt.
    pub fn wait_for_token(&self) -> Result<Arc<Token>, String> {
        if lock(&self.state).is_given_up {
            let successor = Self::shared(&self.settings).map_err(|error| error.cause().to_owned())?;
            *lock(&self.successor) = Some(successor.clone());
            return successor.await_outcome();
        }
        self.await_outcome()
    }

    fn await_outcome(&self) -> Result<Arc<Token>, String> {
        let is_undecided = |state: &mut State| matches!(state.availability(), Availability::Awaited(None));
        let waited = self.changed.wait_timeout_while(lock(&self.state), self.settings.timeout, is_undecided);
        match waited.unwrap_or_else(PoisonError::into_inner).0.availability() {
            Availability::Ready(token) => Ok(token),
            Availability::Awaited(None) => Err(format!("no token has come from {} yet", self.place)),
            Availability::Awaited(Some(failure)) | Availability::Refused(failure) => {
                Err(format!("there is no token from {}: {}", self.place, failure.cause()))
            }
        }
    }

    /// For a token that a broker has rejected: has it replaced if it may have been revoked, or have expired.
    /// Returns whether another is coming.
    pub fn replace(&self, rejected: &Arc<Token>) -> bool {
        if rejected.fetched_at.elapsed() < FRESH_FOR && rejected.is_usable() {
            return false;
        }
        let mut state = lock(&self.state);
        if state.token.take_if(|token| Arc::ptr_eq(token, rejected)).is_some() {
            state.next_attempt = Instant::now();
            self.changed.notify_all();
        }
        true
    }

    fn renew(self: Arc<Self>) {
        let mut has_had_token = false;
        let mut backoff = self.settings.backoff;
        while self.await_next_attempt() {
            match fetch(&self.settings) {
                Ok(token) => {
                    has_had_token = true;
                    backoff = self.settings.backoff;
                    self.publish(token);
                }
                Err(failure) if !has_had_token && failure.kind() != ErrorKind::Unreachable => {
                    return self.give_up(failure);
                }
                Err(failure) => {
                    self.postpone(failure, backoff.min(self.settings.backoff_max));
                    backoff = backoff.saturating_mul(2);
                }
            }
        }
    }

    /// Returns false once no one needs tokens any more.
    fn await_next_attempt(self: &Arc<Self>) -> bool {
        loop {
            let mut state = lock(&self.state);
            let pause = state.next_attempt.saturating_duration_since(Instant::now()).min(IDLE_CHECK_INTERVAL);
            state = self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
            let is_due = Instant::now() >= state.next_attempt;
            drop(state);

            let mut sources = lock(&SOURCES);
            // One reference is the list's, and one is this thread's.
            if Arc::strong_count(self) <= 2 {
                sources.retain(|source| !Arc::ptr_eq(source, self));
                return false;
            }
            if is_due {
                return true;
            }
        }
    }

    fn publish(&self, token: OAuthToken) {
        let OAuthToken { value, lifetime, extensions } = token;
        let now = Instant::now();
        let usable_until = lifetime.map(|lifetime| now + lifetime - (lifetime / 10).min(EXPIRY_MARGIN_MAX));
        let interval = lifetime.map_or(RENEWAL_INTERVAL_BLIND, |lifetime| lifetime.mul_f64(RENEWAL_SHARE));
        let mut state = lock(&self.state);
        state.token = Some(Arc::new(Token { value, extensions, fetched_at: now, usable_until }));
        state.failure = None;
        state.next_attempt = now + interval.max(RENEWAL_INTERVAL_MIN);
        self.changed.notify_all();
    }

    fn postpone(&self, failure: Error, backoff: Duration) {
        let mut state = lock(&self.state);
        // Once there is no token, connections wait and say so. Until then nothing else would tell of it.
        let is_news = state.failure.is_none() && state.token.is_some();
        state.failure = Some(failure.clone());
        state.next_attempt = Instant::now() + backoff.mul_f64(0.8 + 0.4 * fastrand::f64());
        drop(state);
        self.changed.notify_all();
        if is_news {
            tracing::warn!("cannot renew the token yet: {failure}");
        }
    }

    /// Whoever starts a client later gets a source of their own, and a new attempt.
    fn give_up(self: &Arc<Self>, failure: Error) {
        lock(&SOURCES).retain(|source| !Arc::ptr_eq(source, self));
        let mut state = lock(&self.state);
        state.failure = Some(failure);
        state.is_given_up = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Provider;

    #[test]
    fn the_source_that_follows_a_refusal_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let long = Duration::from_secs(60);
        let settings =
            TokenSettings { provider: Provider::File(path.clone()), timeout: long, backoff: long, backoff_max: long };
        let refused = TokenSource::shared(&settings).unwrap();
        assert!(refused.wait_for_token().is_err());
        std::fs::write(path, "abc").unwrap();
        let token = refused.wait_for_token().unwrap();
        std::thread::sleep(IDLE_CHECK_INTERVAL + Duration::from_secs(1));
        assert!(Arc::ptr_eq(&token, &refused.wait_for_token().unwrap()));
    }
}
