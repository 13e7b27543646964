//! Finds keys where AWS's library for MSK looks, in its order.
//!
//! A source that is set up and fails is an error. To go on to the next would connect as someone else.

use std::time::Duration;

use super::keys::{Keys, variable};
use super::metadata::{container_keys, instance_keys};
use super::profiles::{Profiles, Section};
use super::services::{Role, Services};
use crate::config::AwsSettings;
use crate::error::{Error, Result};
use crate::token::command;
use crate::token::wire::refusal;

/// That of AWS's library, since a policy may name it.
const JAAS_SESSION_NAME: &str = "aws-msk-iam-auth";
const SESSION_NAME: &str = "oms-engine";
/// Ends a circle of `source_profile`s.
const PROFILE_DEPTH_MAX: usize = 8;

pub(super) struct Chain<'a> {
    settings: &'a AwsSettings,
    profiles: Profiles,
    /// The profile that a user has named.
    profile: Option<String>,
    region: String,
    services: Services,
}

impl<'a> Chain<'a> {
    pub fn new(settings: &'a AwsSettings, timeout: Duration) -> Result<Self> {
        let option = |name| settings.options.option(name);
        let profiles = Profiles::read()?;
        let profile = option("awsProfileName").map(str::to_owned).or_else(|| variable("AWS_PROFILE"));
        let in_profile = || Some(profiles.profile(profile.as_deref().unwrap_or("default"))?.get("region")?.to_owned());
        let region = (settings.region.clone())
            .or_else(|| variable("AWS_REGION"))
            .or_else(|| variable("AWS_DEFAULT_REGION"))
            .or_else(in_profile)
            .ok_or_else(|| Error::config("the bootstrap addresses do not tell the AWS region", "Set AWS_REGION"))?;
        let services = Services {
            region: option("awsStsRegion").filter(|region| *region != "aws-global").unwrap_or(&region).to_owned(),
            uses_fips: option("awsShouldUseFips") == Some("true"),
            timeout,
        };
        Ok(Self { settings, profiles, profile, region, services })
    }

    /// The cluster's.
    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn keys(&self) -> Result<Keys> {
        let option = |name| self.settings.options.option(name);
        if let Some(name) = option("awsProfileName") {
            return self.named_profiles_keys(name, 0);
        }
        let Some(arn) = option("awsRoleArn") else { return self.default_keys() };
        let asker = match option("awsRoleAccessKeyId").zip(option("awsRoleSecretAccessKey")) {
            Some((id, secret)) => Keys::new(id, secret, option("awsRoleSessionToken")),
            None => self.default_keys()?,
        };
        let session_name = option("awsRoleSessionName").unwrap_or(JAAS_SESSION_NAME);
        self.services.assume_role(&Role { arn, session_name, external_id: option("awsRoleExternalId") }, &asker)
    }

    fn default_keys(&self) -> Result<Keys> {
        if let Some(keys) = Keys::in_environment() {
            return Ok(keys);
        }
        if let Some((arn, token_file)) = variable("AWS_ROLE_ARN").zip(variable("AWS_WEB_IDENTITY_TOKEN_FILE")) {
            let session_name = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| SESSION_NAME.into());
            let role = Role { arn: &arn, session_name: &session_name, external_id: None };
            return self.services.assume_role_with_web_identity(&role, &token_file);
        }
        let name = self.profile.as_deref().unwrap_or("default");
        match self.profiles.profile(name) {
            // A profile may hold no more than a region.
            Some(_) => {
                if let Some(keys) = self.profiles_keys(name, 0)? {
                    return Ok(keys);
                }
            }
            None if self.profile.is_some() => return Err(flawed(name, "does not exist")),
            None => {}
        }
        if let Some(keys) = container_keys(self.services.timeout)? {
            return Ok(keys);
        }
        instance_keys()?.ok_or_else(|| {
            let cause = "there are no AWS keys in the environment or a profile, and no container or instance gave any";
            refusal(cause, "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this host a role")
        })
    }

    fn named_profiles_keys(&self, name: &str, depth: usize) -> Result<Keys> {
        self.profiles_keys(name, depth)?.ok_or_else(|| flawed(name, "does not exist, or has no keys"))
    }

    fn profiles_keys(&self, name: &str, depth: usize) -> Result<Option<Keys>> {
        let Some(profile) = self.profiles.profile(name) else { return Ok(None) };
        if let Some(arn) = profile.get("role_arn") {
            return self.roles_keys(name, profile, arn, depth).map(Some);
        }
        if let Some((account, role)) = profile.get("sso_account_id").zip(profile.get("sso_role_name")) {
            let session = profile.get("sso_session");
            let portal = session.and_then(|session| self.profiles.sso_session(session)).unwrap_or(profile);
            let sign_in = session.or(profile.get("sso_start_url")).zip(portal.get("sso_region"));
            let (session, region) = sign_in.ok_or_else(|| flawed(name, "names no sso_session with an sso_region"))?;
            return self.services.sso_keys(session, region, account, role).map(Some);
        }
        if let Some(keys) = written_keys(profile) {
            return Ok(Some(keys));
        }
        let Some(line) = profile.get("credential_process") else { return Ok(None) };
        let printed = command::run("the profile's credential_process", line, self.services.timeout)?;
        Keys::in_json(printed.as_bytes()).map(Some).ok_or_else(|| flawed(name, "has a process that prints no keys"))
    }

    fn roles_keys(&self, name: &str, profile: &Section, arn: &str, depth: usize) -> Result<Keys> {
        let session_name = profile.get("role_session_name").unwrap_or(SESSION_NAME);
        let role = Role { arn, session_name, external_id: profile.get("external_id") };
        if let Some(token_file) = profile.get("web_identity_token_file") {
            return self.services.assume_role_with_web_identity(&role, token_file);
        }
        if profile.get("mfa_serial").is_some() {
            return Err(flawed(name, "needs a one-time code, which only a credential_process can ask for"));
        }
        let asker = match (profile.get("source_profile"), profile.get("credential_source")) {
            (Some(source), _) if source == name => written_keys(profile),
            (Some(_), _) if depth == PROFILE_DEPTH_MAX => {
                return Err(flawed(name, "is in a circle of source profiles"));
            }
            (Some(source), _) => Some(self.named_profiles_keys(source, depth + 1)?),
            (None, Some("Environment")) => Keys::in_environment(),
            (None, Some("EcsContainer")) => container_keys(self.services.timeout)?,
            (None, Some("Ec2InstanceMetadata")) => instance_keys()?,
            (None, _) => None,
        };
        self.services
            .assume_role(&role, &asker.ok_or_else(|| flawed(name, "has no keys with which to assume its role"))?)
    }
}

fn written_keys(profile: &Section) -> Option<Keys> {
    let (id, secret) = profile.get("aws_access_key_id").zip(profile.get("aws_secret_access_key"))?;
    Some(Keys::new(id, secret, profile.get("aws_session_token")))
}

fn flawed(profile: &str, flaw: &str) -> Error {
    Error::config(format_args!("the AWS profile '{profile}' {flaw}"), "Check ~/.aws/config and ~/.aws/credentials")
}
