//! Each of AWS's sources of keys, against a stand-in. The signature is judged by a test in `src/token/aws`.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use tempfile::TempDir;

use super::stand_ins::{TokenListener, WebRequest, WebServer};
use crate::support::{Finished, Running, engine_command};

const IAM: &str = "sasl.mechanism=AWS_MSK_IAM
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
    sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required";
const BY_OAUTHBEARER: &str = "sasl.mechanism=OAUTHBEARER
    sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
    sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const KEYS: &str = "AWS_ACCESS_KEY_ID=VARIABLE AWS_SECRET_ACCESS_KEY=hunter2";

const CONFIG: &str = "
[default]
region = eu-north-1 # a comment
[profile  role]
role_arn = arn:profile
source_profile = written
external_id = outside
[profile instance-role]
role_arn = arn:profile
credential_source = Ec2InstanceMetadata
[profile web]
role_arn = arn:profile
web_identity_token_file = web-token
[profile process]
credential_process = cat process.json
[profile person]
sso_session = work
sso_account_id = 1
sso_role_name = Reader
[sso-session work]
sso_region = us-east-1
[profile circle]
role_arn = arn:profile
source_profile = circle-too
[profile circle-too]
role_arn = arn:profile
source_profile = circle
";

fn json_keys(id: &str) -> String {
    json!({"AccessKeyId": id, "SecretAccessKey": "hunter2", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"})
        .to_string()
}

/// Each service gives keys whose id tells how they were asked for.
fn answer(request: &WebRequest) -> (u16, String) {
    let query = request.line.split_once('?').map_or(&*request.body, |(_, query)| query).replace("%3A", ":");
    let field = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or("");
    let sts = |asker: &str| {
        let id = [field("RoleArn"), field("RoleSessionName"), field("ExternalId"), asker].join("_");
        let keys = "<SecretAccessKey>hunter2</SecretAccessKey><SessionToken>t</SessionToken>";
        format!("<Credentials><AccessKeyId>{id}</AccessKeyId>{keys}</Credentials>")
    };
    let has_session = request.header("x-aws-ec2-metadata-token") == "session";
    let body = match request.line.split('?').next().unwrap() {
        _ if field("RoleArn") == "arn:denied" => return (403, "<Code>AccessDenied</Code><Message>No</Message>".into()),
        "GET /" if field("Action") == "AssumeRole" => sts(field("X-Amz-Credential").split('%').next().unwrap()),
        "POST /" if field("Action") == "AssumeRoleWithWebIdentity" => sts(field("WebIdentityToken")),
        "GET /container" => json_keys(&format!("CONTAINER_{}", request.header("authorization"))),
        "PUT /latest/api/token" => "session".into(),
        "GET /latest/meta-data/iam/security-credentials/" if has_session => "name".into(),
        "GET /latest/meta-data/iam/security-credentials/name" if has_session => json_keys("INSTANCE"),
        "GET /federation/credentials" => {
            let id = [field("account_id"), field("role_name"), request.header("x-amz-sso_bearer_token")].join("_");
            json!({"roleCredentials": {"accessKeyId": id, "secretAccessKey": "hunter2"}}).to_string()
        }
        _ => return (404, String::new()),
    };
    (200, body)
}

struct Scene {
    listener: TokenListener,
    aws: WebServer,
    home: TempDir,
}

impl Scene {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir_all(home.path().join(".aws/sso/cache")).unwrap();
        for (name, text) in [
            (".aws/config", CONFIG),
            (".aws/credentials", "[written]\naws_access_key_id=WRITTEN\naws_secret_access_key = hunter2"),
            // The SHA-1 of `work`.
            (".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json", r#"{"accessToken":"signed-in"}"#),
            ("process.json", &json_keys("PROCESS")),
            ("web-token", "web\n"),
        ] {
            fs::write(home.path().join(name), text).unwrap();
        }
        Self { listener: TokenListener::start(), aws: WebServer::start(answer), home }
    }

    /// The engine gets none of this host's variables, and the stand-in for every service of AWS's.
    fn log_in(&self, settings: &str, variables: &str) -> Finished {
        let file = format!("security.protocol=SASL_PLAINTEXT\nsasl.login.read.timeout.ms=300000\n{settings};");
        fs::write(self.home.path().join("client.properties"), file).unwrap();
        let variables = variables.replace("{aws}", &self.aws.url);
        let mut command = engine_command();
        command.env_clear().current_dir(&self.home).env("HOME", self.home.path());
        command.envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "OMS_DRIVER"));
        command.env("AWS_ENDPOINT_URL", &self.aws.url).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.aws.url);
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        let arguments = format!("topics list -b {} --command-config client.properties", self.listener.address);
        let run = Running::start(command, &arguments).finish();
        assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
        run
    }

    /// The URL in the token.
    #[track_caller]
    fn signed(&self, settings: &str, variables: &str) -> String {
        let run = self.log_in(settings, variables);
        assert_eq!((run.code, &*run.stderr), (Some(0), ""));
        let url = BASE64_URL_SAFE_NO_PAD.decode(self.listener.last_token().unwrap()).unwrap();
        String::from_utf8(url).unwrap().replace("%3A", ":")
    }
}

#[test]
fn keys_come_from_each_of_awss_sources_in_its_order() {
    let scene = Scene::new();
    let web = "AWS_ROLE_ARN=arn:variable AWS_WEB_IDENTITY_TOKEN_FILE=web-token";
    let container = "AWS_CONTAINER_CREDENTIALS_FULL_URI={aws}/container AWS_CONTAINER_AUTHORIZATION_TOKEN";
    let own_keys = "awsRoleAccessKeyId=OWN awsRoleSecretAccessKey=hunter2 awsRoleSessionName=mine awsRoleExternalId=x";
    let cases: [(&str, &str, &str); 14] = [
        ("", &format!("{KEYS} {web} AWS_PROFILE=written"), "VARIABLE"),
        ("", &format!("{web} AWS_PROFILE=written"), "arn:variable_oms-engine__web"),
        ("", &format!("AWS_PROFILE=written {container}=a"), "WRITTEN"),
        ("", &format!("{container}=a"), "CONTAINER_a"),
        ("", &format!("{container}_FILE=web-token"), "CONTAINER_web"),
        ("", "", "INSTANCE"),
        ("awsProfileName=written", KEYS, "WRITTEN"),
        ("awsProfileName=role", "", "arn:profile_oms-engine_outside_WRITTEN"),
        ("awsProfileName=instance-role", "", "arn:profile_oms-engine__INSTANCE"),
        ("awsProfileName=web", "", "arn:profile_oms-engine__web"),
        ("awsProfileName=process", "", "PROCESS"),
        ("awsProfileName=person", "", "1_Reader_signed-in"),
        ("awsRoleArn='arn:jaas'", KEYS, "arn:jaas_aws-msk-iam-auth__VARIABLE"),
        (&format!("awsRoleArn='arn:jaas' {own_keys}"), KEYS, "arn:jaas_mine_x_OWN"),
    ];
    for (options, variables, id) in cases {
        let url = scene.signed(&format!("{IAM} {options}"), &format!("{variables} AWS_REGION=eu-west-1"));
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster:Connect&"), "{url}");
        assert!(url.contains(&format!("&X-Amz-Credential={id}%2F")), "{options} {variables}: {url}");
    }
    let url = scene.signed(BY_OAUTHBEARER, &format!("{KEYS} AWS_SESSION_TOKEN=s"));
    assert!(url.starts_with("https://kafka.eu-north-1.") && url.contains("&X-Amz-Security-Token=s&"), "{url}");
}

#[test]
fn a_source_that_fails_is_named_and_no_other_identity_is_used() {
    let scene = Scene::new();
    for (options, variables, cause) in [
        ("", "AWS_EC2_METADATA_DISABLED=true", "there are no AWS keys"),
        ("", "AWS_CONFIG_FILE=absent", "Set AWS_REGION"),
        ("", "AWS_PROFILE=absent AWS_REGION=eu-west-1", "profile 'absent' does not exist"),
        ("", "AWS_CONTAINER_CREDENTIALS_FULL_URI={aws}/absent", "the container's metadata service answered 404"),
        ("awsProfileName=circle", "AWS_REGION=eu-west-1", "is in a circle"),
        ("awsRoleArn='arn:denied'", KEYS, "STS answered 403 (AccessDenied: No) for the role arn:denied"),
    ] {
        assert_ne!(scene.log_in(&format!("{IAM} {options}"), variables).says(cause).code, Some(0));
    }
    assert_eq!(scene.listener.messages(), [""; 0]);
    assert!(scene.aws.requests().iter().all(|request| !request.line.contains("/latest/")));
}
