//! The registry's REST calls, and whose fault it is when one fails.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use uuid::Uuid;

use crate::client::waits::Obstacle;
use crate::config::{Config, RegistryAccess};
use crate::error::{Error, Printable, Result};
use crate::format::registry::SchemaId;
use crate::format::{Definition, Language, Reference};
use crate::http;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const BY_NUMBER: &str = "/schemas/ids/";
const BY_GUID: &str = "/schemas/guids/";
const REFERENCES_MAX: usize = 1_000;
const REFERENCE_DEPTH_MAX: usize = 100;
const DEFINITION_BYTES_MAX: usize = 16 << 20;
pub(super) const PAUSE_MIN: Duration = Duration::from_millis(50);
pub(super) const PAUSE_MAX: Duration = Duration::from_secs(1);

pub(super) enum Failure {
    /// The registry has no such thing. With its own words.
    Absent(String),
    /// It has, or was given, something that cannot be used.
    Unusable(String),
    /// It does not let us in, or is no registry. Only an operator can mend that.
    Denied(Obstacle),
    /// It is down or overloaded.
    Unavailable(Obstacle),
}

type Answer<T> = Result<T, Failure>;

/// A schema as the registry holds it.
pub(super) struct Registered {
    pub id: Option<i32>,
    pub guid: Option<Uuid>,
    pub definition: Definition,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaReply {
    id: Option<i32>,
    guid: Option<String>,
    subject: Option<String>,
    /// Avro's is left out.
    schema_type: Option<String>,
    schema: String,
    references: Option<Vec<ReferenceReply>>,
}

#[derive(Deserialize)]
struct ReferenceReply {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize, Default)]
struct ErrorReply {
    error_code: u32,
    #[serde(default)]
    message: String,
}

pub(super) struct Client {
    access: RegistryAccess,
    http: http::Client,
    /// The replica that answered last.
    preferred: AtomicUsize,
    request_timeout: Duration,
    patience: Duration,
}

impl Client {
    pub fn new(config: &Config) -> Result<Self> {
        let access = config.registry()?;
        let access = access.ok_or_else(|| Error::config("no schema registry is named", "Set schema.registry.url"))?;
        Ok(Self {
            http: http::Client::new(&access.tls)?,
            access,
            preferred: AtomicUsize::new(0),
            request_timeout: config.request_timeout.min(config.api_timeout),
            patience: config.api_timeout,
        })
    }

    pub fn by_id(&self, id: SchemaId) -> Answer<Registered> {
        let path = match id {
            SchemaId::Number(number) => format!("{BY_NUMBER}{number}"),
            SchemaId::Guid(guid) => format!("{BY_GUID}{guid}"),
        };
        self.complete(self.call(&path, None)?)
    }

    pub fn latest(&self, subject: &str) -> Answer<Registered> {
        self.complete(self.call(&format!("/subjects/{}/versions/latest", escaped(subject)), None)?)
    }

    /// The version of `subject` that is this schema.
    pub fn find(&self, subject: &str, definition: &Definition) -> Answer<Registered> {
        self.complete(self.call(&format!("/subjects/{}", escaped(subject)), Some(definition))?)
    }

    /// Changes nothing if the subject has it already.
    pub fn register(&self, subject: &str, definition: &Definition) -> Answer<()> {
        self.call::<IgnoredAny>(&format!("/subjects/{}/versions", escaped(subject)), Some(definition)).map(drop)
    }

    /// Outwaits an outage for up to `default.api.timeout.ms`, and says so.
    pub fn patiently<T>(&self, mut attempt: impl FnMut() -> Answer<T>) -> Answer<T> {
        let deadline = Instant::now() + self.patience;
        let mut pause = PAUSE_MIN;
        loop {
            match attempt() {
                Err(Failure::Unavailable(obstacle)) if Instant::now() + pause < deadline => {
                    if pause == PAUSE_MIN {
                        let patience = humantime::format_duration(self.patience);
                        tracing::warn!("waiting up to {patience} for the registry: {}", Printable(&obstacle.answer));
                    }
                    std::thread::sleep(pause);
                    pause = PAUSE_MAX.min(2 * pause);
                }
                answer => return answer,
            }
        }
    }

    fn complete(&self, reply: SchemaReply) -> Answer<Registered> {
        let name = reply.schema_type.as_deref().unwrap_or(Language::Avro.name());
        let language =
            [Language::Avro, Language::Protobuf, Language::Json].into_iter().find(|known| known.name() == name);
        let language = language.ok_or_else(|| Failure::Unusable(format!("it is of the unknown type {name:.40}")))?;
        let mut definition = Definition { language, text: reply.schema, references: Vec::new() };
        self.follow(reply.subject.as_deref(), reply.references, &mut definition, &mut BTreeSet::new(), 0)?;
        Ok(Registered { id: reply.id, guid: reply.guid.and_then(|guid| guid.parse().ok()), definition })
    }

    fn follow(
        &self,
        parent: Option<&str>,
        references: Option<Vec<ReferenceReply>>,
        definition: &mut Definition,
        seen: &mut BTreeSet<String>,
        depth: usize,
    ) -> Answer<()> {
        for ReferenceReply { name, subject, version } in references.into_iter().flatten() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > REFERENCES_MAX || depth > REFERENCE_DEPTH_MAX || definition.bytes() > DEFINITION_BYTES_MAX {
                return Err(Failure::Unusable("its references are too many or too large".into()));
            }
            let subject = in_context_of(parent, subject);
            let version = if version < 0 { "latest".into() } else { version.to_string() };
            // Records outlive the versions that their schemas refer to.
            let path = format!("/subjects/{}/versions/{version}?deleted=true", escaped(&subject));
            let reply: SchemaReply = self.call(&path, None).map_err(|failure| match failure {
                Failure::Absent(_) => {
                    Failure::Unusable(format!("it refers to version {version} of '{subject}', which is gone"))
                }
                other => other,
            })?;
            self.follow(Some(&subject), reply.references, definition, seen, depth + 1)?;
            definition.references.push(Reference { name, text: reply.schema });
        }
        Ok(())
    }

    /// Tries each replica once.
    fn call<T: DeserializeOwned>(&self, path: &str, posted: Option<&Definition>) -> Answer<T> {
        let urls = &self.access.urls;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut answer = self.call_at(&urls[first], path, posted);
        for place in (first + 1..urls.len()).chain(0..first) {
            if !matches!(answer, Err(Failure::Unavailable(_) | Failure::Denied(_))) {
                break;
            }
            answer = self.call_at(&urls[place], path, posted);
            self.preferred.store(place, Ordering::Relaxed);
        }
        answer
    }

    fn call_at<T: DeserializeOwned>(&self, url: &str, path: &str, posted: Option<&Definition>) -> Answer<T> {
        let response = self.send(url, path, posted)?;
        let no_registry = |what: &str| {
            Failure::Denied(Obstacle::new(
                format_args!("{url} answers {what}, as no registry does"),
                "Check schema.registry.url",
            ))
        };
        if (200..300).contains(&response.status) {
            return serde_json::from_slice(&response.body)
                .map_err(|_| no_registry("with something else than a schema"));
        }
        let ErrorReply { error_code, message } = serde_json::from_slice(&response.body).unwrap_or_default();
        let status = response.status;
        let answered = |remedy| Obstacle::new(format!("{url} answers {status} {message:.200}").trim_end(), remedy);
        Err(match status {
            404 if (40_401..40_500).contains(&error_code) => Failure::Absent(format!("{message:.200}")),
            404 if self.lacks(url, path, error_code)? => Failure::Absent("it knows no such ids".into()),
            401 | 403 => Failure::Denied(answered("Check the registry's credentials, and what they may do")),
            409 | 422 => Failure::Unusable(format!("the registry answers {status} {message:.400}")),
            408 | 429 | 500.. => Failure::Unavailable(answered("Check the registry's health")),
            _ => no_registry(&status.to_string()),
        })
    }

    /// Whether a 404 without a code for "not found" is the registry's word on an id. A wrong URL, or a gateway that has
    /// lost its registry for a moment, must make no record a dead letter.
    fn lacks(&self, url: &str, path: &str, error_code: u32) -> Answer<bool> {
        // Every registry has the call for numbers, and answers it with a code. An old one lacks that for GUIDs.
        if !(path.starts_with(BY_GUID) || path.starts_with(BY_NUMBER) && error_code != 0) {
            return Ok(false);
        }
        let subjects = self.send(url, "/subjects?limit=1", None)?;
        let is_registry = subjects.status == 200 && serde_json::from_slice::<Vec<String>>(&subjects.body).is_ok();
        // It may have come back only after the first answer.
        Ok(is_registry && self.send(url, path, None)?.status == 404)
    }

    fn send(&self, url: &str, path: &str, posted: Option<&Definition>) -> Answer<http::Response> {
        let unavailable = |remedy| move |answer: String| Failure::Unavailable(Obstacle::new(answer, remedy));
        let credentials = self.access.headers().map_err(unavailable("Check the provider of the registry's token"))?;
        let mut headers = Vec::from_iter(credentials.iter().map(|(name, value)| (*name, value.as_str())));
        headers.push(("Accept", "application/vnd.schemaregistry.v1+json, application/json"));
        let body = posted.map(|definition| {
            headers.push(("Content-Type", MEDIA_TYPE));
            json!({"schemaType": definition.language.name(), "schema": definition.text}).to_string()
        });
        let method = if body.is_some() { "POST" } else { "GET" };
        let body = body.unwrap_or_default();
        self.http
            .send(method, &format!("{url}{path}"), &headers, body.as_bytes(), self.request_timeout)
            .map_err(unavailable("Check the registry, and schema.registry.url"))
    }
}

/// A reference that names no context is in that of the subject that makes it, as in `:.sales:orders-value`.
fn in_context_of(parent: Option<&str>, subject: String) -> String {
    match parent.and_then(|parent| parent.strip_prefix(":.")?.split_once(':')) {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject,
    }
}

/// As one part of a path. Subjects are often names of files, with slashes.
fn escaped(subject: &str) -> String {
    subject.bytes().fold(String::new(), |mut text, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            text.push(byte.into());
        } else {
            write!(text, "%{byte:02X}").expect("a string takes any text");
        }
        text
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reference_inherits_its_parents_context() {
        for (parent, subject, expected) in [
            (Some(":.sales:orders"), "money", ":.sales:money"),
            (Some(":.sales:orders"), ":.:money", ":.:money"),
            (Some("orders"), "money", "money"),
            (None, "money", "money"),
        ] {
            assert_eq!(super::in_context_of(parent, subject.into()), expected);
        }
    }
}
