//! Keys from the services that AWS runs beside a container or an instance.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use super::keys::{Keys, variable};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::http;
use crate::token::wire::{failed_status, outage, read_text};

/// These services are on this host, or else nowhere. Off AWS, a longer wait would only delay the error.
const INSTANCE_TIMEOUT: Duration = Duration::from_secs(2);
const ECS_HOST: &str = "169.254.170.2";
const EKS_HOSTS: [&str; 2] = ["169.254.170.23", "fd00:ec2::23"];
const CHECK_ROLE: &str = "Check that it has an IAM role";

fn client() -> Result<http::Client> {
    Ok(http::Client::new(&Config::default())?.without_proxy())
}

/// ECS's task role, or EKS's pod identity. `None` if the environment names no such service.
pub(super) fn container_keys(timeout: Duration) -> Result<Option<Keys>> {
    let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let Some(url) = container_url(relative, variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"))? else { return Ok(None) };
    let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(path) => Some(read_text(Path::new(&path), "the container's token")?),
        None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    };
    let header = token.as_deref().map(|token| ("Authorization", token));
    let response = client()?.send("GET", &url, header.as_slice(), &[], timeout).map_err(outage)?;
    keys_in(&body_of("container", response)?).map(Some)
}

/// Without TLS, the container's token may go only to this host or to AWS's own addresses.
fn container_url(relative: Option<String>, full: Option<String>) -> Result<Option<String>> {
    let Some(url) = relative.map(|path| format!("http://{ECS_HOST}{path}")).or(full) else { return Ok(None) };
    let authority = url.strip_prefix("http://").and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default();
    let host = match authority.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => authority.split(':').next(),
    };
    let is_near = host.filter(|_| !authority.contains('@')).is_some_and(|host| {
        let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        is_loopback || host == ECS_HOST || EKS_HOSTS.contains(&host)
    });
    if is_near || url.starts_with("https://") {
        return Ok(Some(url));
    }
    let cause = "AWS_CONTAINER_CREDENTIALS_FULL_URI names another host, without TLS";
    Err(Error::config(cause, "Use https, or a loopback address"))
}

/// An EC2 instance's role. `None` if the service is turned off or does not answer, or the instance has no role.
pub(super) fn instance_keys() -> Result<Option<Keys>> {
    let is_set = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if is_set("AWS_EC2_METADATA_DISABLED", "true") {
        return Ok(None);
    }
    let is_ipv6 = is_set("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6");
    let usual = if is_ipv6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
    let base = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or_else(|| usual.into());
    let client = client()?;
    let send = |method, path: &str, headers: &[(&str, &str)]| {
        client.send(method, &format!("{}/latest/{path}", base.trim_end_matches('/')), headers, &[], INSTANCE_TIMEOUT)
    };

    let session = match send("PUT", "api/token", &[("X-aws-ec2-metadata-token-ttl-seconds", "60")]) {
        Err(_) => return Ok(None),
        // The service's first version has no sessions.
        Ok(response) if matches!(response.status, 403..=405) && !is_set("AWS_EC2_METADATA_V1_DISABLED", "true") => None,
        Ok(response) => Some(body_of("instance", response)?),
    };
    let header = session.as_deref().map(|session| ("X-aws-ec2-metadata-token", session.trim()));
    let roles = send("GET", "meta-data/iam/security-credentials/", header.as_slice()).map_err(outage)?;
    if roles.status == 404 {
        return Ok(None);
    }
    let roles = body_of("instance", roles)?;
    let Some(role) = roles.lines().next() else { return Ok(None) };
    let keys = send("GET", &format!("meta-data/iam/security-credentials/{role}"), header.as_slice()).map_err(outage)?;
    keys_in(&body_of("instance", keys)?).map(Some)
}

fn body_of(owner: &str, response: http::Response) -> Result<String> {
    if response.status == 200 {
        return Ok(String::from_utf8_lossy(&response.body).into_owned());
    }
    let cause = format_args!("the {owner}'s metadata service answered {}", response.status);
    Err(failed_status(response.status, cause, CHECK_ROLE))
}

fn keys_in(body: &str) -> Result<Keys> {
    Keys::in_json(body.as_bytes())
        .ok_or_else(|| outage("the metadata service answered without keys").with_remedy(CHECK_ROLE))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is sent.
    #[test]
    fn a_containers_token_leaves_the_host_only_under_tls() {
        let relative = container_url(Some("/v2/task".into()), Some("https://other".into()));
        assert_eq!(relative.unwrap().unwrap(), format!("http://{ECS_HOST}/v2/task"));
        let is_allowed = |url: &str| container_url(None, Some(url.into())).is_ok();
        assert!(
            ["http://127.0.0.1:1/x", "http://[::1]:1", "http://localhost", "https://other"].into_iter().all(is_allowed)
        );
        assert!(
            !["http://other/x", "http://localhost:1@other", "http://localhost.other", "x"].into_iter().any(is_allowed)
        );
    }
}
