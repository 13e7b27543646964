//! A connection's SASL login, and its renewal before the broker's session runs out (KIP-368).
//!
//! No other request may be on the connection during a login. So a renewal first holds new requests back,
//! and waits for the replies to the earlier ones.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};
use oms_protocol::code::{self, Code};

use super::bearer::Bearer;
use super::call::Deferred;
use super::scram::{self, ExpectedProof, Opening, SaltedPassword};
use super::{Call, Reply, RequestOptions};
use crate::client::waits::Wait;
use crate::client::{Context, text};
use crate::config::{Address, Credentials, Mechanism, Sasl};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;
use crate::token::{Token, TokenSource};

/// Brokers refuse to renew more often.
const RENEWAL_INTERVAL_MIN: Duration = Duration::from_secs(1);

/// What the logins of one client share.
pub(super) enum Identity {
    Password { credentials: Credentials, salted_password: Box<RefCell<Option<SaltedPassword>>> },
    Bearer(Bearer),
}

impl Identity {
    pub fn new(sasl: Sasl) -> Result<Rc<Self>> {
        Ok(Rc::new(match sasl {
            Sasl::Password(credentials) => Self::Password { credentials, salted_password: Box::default() },
            Sasl::Token { settings, extensions } => {
                Self::Bearer(Bearer { source: TokenSource::shared(&settings)?, extensions })
            }
        }))
    }

    fn mechanism(&self) -> Mechanism {
        match self {
            Self::Password { credentials, .. } => credentials.mechanism,
            Self::Bearer(_) => Mechanism::OAuthBearer,
        }
    }
}

pub(super) struct Login {
    identity: Rc<Identity>,
    broker: Rc<Address>,
    state: State,
    /// Whether this connection has logged in before.
    is_renewal: bool,
    /// The one that the login under way uses.
    token: Option<Arc<Token>>,
    token_wait: Wait,
}

enum State {
    /// Begins when the connection is quiet.
    Due,
    Proposing(Call<SaslHandshakeRequest>),
    Exchanging {
        call: Call<SaslAuthenticateRequest>,
        awaited: Awaited,
        sent_at: Time,
    },
    Valid {
        renew_at: Time,
    },
}

/// What the broker's next message must be.
enum Awaited {
    Acceptance,
    Challenge(Opening),
    Proof(ExpectedProof),
}

impl Login {
    pub fn new(identity: Rc<Identity>, broker: Rc<Address>) -> Self {
        Self { identity, broker, state: State::Due, is_renewal: false, token: None, token_wait: Wait::default() }
    }

    /// The connection is gone.
    pub fn reset(&mut self) {
        self.state = State::Due;
        self.is_renewal = false;
        self.token_wait.end();
    }

    /// Whether other requests may be sent.
    pub fn is_valid(&self) -> bool {
        matches!(self.state, State::Valid { .. })
    }

    /// Returns the request to send next, if any. `is_quiet` says that no other is unanswered.
    ///
    /// After an error of the kind `Interrupted`, a new connection may do better.
    pub fn step(&mut self, is_quiet: bool, context: &mut Context) -> Result<Option<Deferred>> {
        if matches!(self.state, State::Valid { renew_at } if context.clock.reached(renew_at)) {
            self.state = State::Due;
        }
        let options = RequestOptions::within(context.config.request_timeout);
        let (awaited, message) = match &self.state {
            State::Due if is_quiet => {
                if let Identity::Bearer(bearer) = &*self.identity {
                    let Some(token) = bearer.token(&mut self.token_wait, context)? else { return Ok(None) };
                    self.token = Some(token);
                }
                let mechanism = text(self.identity.mechanism().name());
                let (call, request) = Call::new(SaslHandshakeRequest::default().with_mechanism(mechanism), options);
                self.state = State::Proposing(call);
                return Ok(Some(request));
            }
            State::Due | State::Valid { .. } => return Ok(None),
            State::Proposing(call) => {
                let Reply::Got(reply) = call.poll()? else { return Ok(None) };
                self.open(&reply)?
            }
            State::Exchanging { call, awaited, sent_at } => {
                let Reply::Got(reply) = call.poll()? else { return Ok(None) };
                let Some(next) = self.respond(awaited, &reply)? else {
                    self.succeed(*sent_at, reply.session_lifetime_ms, context);
                    return Ok(None);
                };
                next
            }
        };
        let (call, request) = Call::new(SaslAuthenticateRequest::default().with_auth_bytes(message.into()), options);
        self.state = State::Exchanging { call, awaited, sent_at: context.clock.now() };
        Ok(Some(request))
    }

    /// Our first message, if the broker agrees to the mechanism.
    fn open(&self, reply: &SaslHandshakeResponse) -> Result<(Awaited, String)> {
        let mechanism = self.identity.mechanism();
        match code::check(reply.error_code) {
            Ok(()) => self.first_message(),
            Err(Code::UnsupportedSaslMechanism) => {
                let offered = Vec::from_iter(reply.mechanisms.iter().map(|name| name.as_str())).join(", ");
                let flaw = format!("does not offer {}, only {offered}", mechanism.name());
                Err(self.failure(&flaw, "Set sasl.mechanism to one that it offers"))
            }
            Err(Code::IllegalSaslState) => {
                Err(self.failure("does not use SASL", "Set security.protocol to SSL or PLAINTEXT, or use another port"))
            }
            Err(code) => Err(Error::refused(format_args!("log in to {}", self.broker), code, None)),
        }
    }

    fn first_message(&self) -> Result<(Awaited, String)> {
        let Credentials { mechanism, username, password } = match &*self.identity {
            Identity::Password { credentials, .. } => credentials,
            Identity::Bearer(bearer) => return Ok((Awaited::Acceptance, bearer.message(self.token()))),
        };
        if *mechanism == Mechanism::Plain {
            return Ok((Awaited::Acceptance, format!("\0{username}\0{}", password.reveal())));
        }
        let nonce = scram::fresh_nonce().ok_or_else(|| {
            Error::new(ErrorKind::Host, "the kernel gives no random bytes", "Allow the getrandom call")
        })?;
        let (opening, message) = Opening::new(username, nonce);
        Ok((Awaited::Challenge(opening), message))
    }

    fn token(&self) -> &Arc<Token> {
        self.token.as_ref().expect("a login with a token begins by taking one")
    }

    /// Our next message, or nothing if the login is complete.
    fn respond(&self, awaited: &Awaited, reply: &SaslAuthenticateResponse) -> Result<Option<(Awaited, String)>> {
        let (credentials, salted_password) = match &*self.identity {
            Identity::Password { credentials, salted_password } => (credentials, salted_password),
            // A broker rejects a token with a challenge that says why, and not with an error code.
            Identity::Bearer(_) if reply.error_code == 0 && reply.auth_bytes.is_empty() => return Ok(None),
            Identity::Bearer(bearer) => {
                return Err(bearer.rejection(&self.broker, self.token(), reply, self.is_renewal));
            }
        };
        let suspect = |flaw| self.failure(&format!("cannot be trusted: {flaw}"), "Check that this is your broker");
        match (code::check(reply.error_code), awaited) {
            (Err(Code::SaslAuthenticationFailed), _) => {
                let username = &credentials.username;
                let mechanism = credentials.mechanism.name();
                let remedy = format!("Check both, and that the user has credentials for {mechanism}");
                Err(self.failure(&format!("rejected the name '{username}' or its password"), &remedy))
            }
            (Err(code), _) => {
                Err(Error::refused(format_args!("log in to {}", self.broker), code, reply.error_message.as_deref()))
            }
            (Ok(()), Awaited::Challenge(opening)) => {
                let answer = opening.answer(&reply.auth_bytes, credentials, &mut salted_password.borrow_mut());
                answer.map(|(expected, message)| Some((Awaited::Proof(expected), message))).map_err(suspect)
            }
            (Ok(()), Awaited::Proof(expected)) if !expected.is_in(&reply.auth_bytes) => {
                Err(suspect("it did not prove that it knows the password"))
            }
            (Ok(()), Awaited::Proof(_) | Awaited::Acceptance) => Ok(None),
        }
    }

    /// The session began no sooner than `sent_at`. Jitter keeps connections from renewing in step.
    fn succeed(&mut self, sent_at: Time, lifetime_millis: i64, context: &mut Context) {
        let renew_at = if lifetime_millis > 0 {
            let lifetime = Duration::from_millis(lifetime_millis as u64);
            let share = 0.85 + 0.1 * context.random.f64();
            (sent_at + lifetime.mul_f64(share)).max(context.clock.now() + RENEWAL_INTERVAL_MIN)
        } else {
            Time::NEVER
        };
        context.clock.wake_at(renew_at);
        self.state = State::Valid { renew_at };
        self.is_renewal = true;
    }

    fn failure(&self, flaw: &str, remedy: &str) -> Error {
        Error::new(ErrorKind::Authentication, format_args!("the broker at {} {flaw}", self.broker), remedy)
    }
}
