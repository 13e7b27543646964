//! Makes keys, certificates and stores in a folder, with OpenSSL and keytool. Files go by their names in it.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE keyUsage=keyCertSign";
pub const LOCALHOST: &str = "subjectAltName=DNS:localhost";

/// A certificate, and its key.
#[derive(Clone)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

/// What a certificate is to say.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub key: &'a str,
    pub subject: &'a str,
    /// In OpenSSL's notation, between spaces. Without any it is of version 1.
    pub extensions: &'a str,
    /// `None` if it signs itself.
    pub issuer: Option<&'a Issued>,
    /// OpenSSL's options for the digest and the padding.
    pub signing: &'a str,
    pub is_expired: bool,
}

impl<'a> Order<'a> {
    pub fn root(key: &'a str) -> Self {
        Self { key, subject: "/CN=root", extensions: AUTHORITY, issuer: None, signing: "", is_expired: false }
    }

    pub fn intermediate(key: &'a str, subject: &'a str, issuer: &'a Issued) -> Self {
        Self { subject, issuer: Some(issuer), ..Self::root(key) }
    }

    pub fn server(key: &'a str, issuer: &'a Issued) -> Self {
        Self { extensions: LOCALHOST, ..Self::intermediate(key, "/CN=broker", issuer) }
    }
}

pub struct Workshop {
    folder: TempDir,
    files: Cell<usize>,
}

impl Workshop {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), files: Cell::new(0) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        command
    }

    fn new_name(&self) -> String {
        self.files.set(self.files.get() + 1);
        format!("file-{}", self.files.get())
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, content: impl AsRef<[u8]>) -> String {
        let name = self.new_name();
        fs::write(self.path(&name), content).unwrap();
        name
    }

    pub fn join(&self, parts: &[&Issued]) -> String {
        self.write(Vec::from_iter(parts.iter().flat_map(|part| self.read(&part.certificate))))
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &str) -> String {
        let output = self.command(program).args(arguments.split_whitespace()).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{program} {arguments}: {said}");
        said
    }

    /// Returns the file that it wrote.
    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> String {
        let name = self.new_name();
        self.run("openssl", &format!("{arguments} -out {name}"));
        name
    }

    #[track_caller]
    pub fn keytool(&self, arguments: &str) {
        self.run("keytool", &format!("-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt {arguments}"));
    }

    /// The key of this kind for `owner`. It is made once, since RSA keys take long.
    pub fn key(&self, kind: &str, owner: &str) -> String {
        let name = format!("{owner}-{kind}.key");
        if self.path(&name).exists() {
            return name;
        }
        let options = match kind.split_once('-') {
            Some(("RSA", "e3")) => "-algorithm RSA -pkeyopt rsa_keygen_pubexp:3".into(),
            Some(("RSA", "PSS")) => "-algorithm RSA-PSS".into(),
            Some(("RSA", "PSS-sha384")) => {
                "-algorithm RSA-PSS -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha384".into()
            }
            Some(("RSA", bits)) => format!("-algorithm RSA -pkeyopt rsa_keygen_bits:{bits}"),
            Some(("P", _)) => format!("-algorithm EC -pkeyopt ec_paramgen_curve:{kind}"),
            _ if kind == "DSA" => format!("-paramfile {}", self.openssl("genpkey -genparam -algorithm DSA")),
            _ => format!("-algorithm {kind}"),
        };
        self.run("openssl", &format!("genpkey {options} -out {name}"));
        name
    }

    pub fn issue(&self, order: Order) -> Issued {
        let settings = self.write(format!("[asked]\n{}\n", order.extensions.replace(' ', "\n")));
        let request = self.openssl(&format!("req -new -config {settings} -key {} -subj {}", order.key, order.subject));
        let signer = match order.issuer {
            Some(issuer) => format!("-CA {} -CAkey {}", issuer.certificate, issuer.key),
            None => format!("-key {}", order.key),
        };
        let is_version_1 = order.extensions.is_empty();
        let way = match (is_version_1, order.is_expired) {
            // From 3.2, only `req` makes version 1, and only when asked. From 3.4 it takes dates.
            _ if self.has_dates_in_req() => {
                let dates = "-not_before 20200101000000Z -not_after 20200102000000Z";
                let version = if is_version_1 { "-x509v1" } else { "-x509 -extensions asked" };
                format!("req -config {settings} {version} {}", if order.is_expired { dates } else { "-days 2" })
            }
            (true, is_expired) => format!("x509 -req -days {}", if is_expired { -1 } else { 2 }),
            (false, is_expired) => {
                format!("x509 -req -extfile {settings} -extensions asked -days {}", if is_expired { -1 } else { 2 })
            }
        };
        let certificate = self.openssl(&format!("{way} -in {request} {signer} {}", order.signing));
        let block = x509_parser::pem::parse_x509_pem(&self.read(&certificate)).unwrap().1;
        assert_eq!(block.parse_x509().unwrap().version().0 == 0, is_version_1, "OpenSSL made another version");
        Issued { certificate, key: order.key.into() }
    }

    fn has_dates_in_req(&self) -> bool {
        static ANSWER: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        *ANSWER.get_or_init(|| self.run("openssl", "req -help").contains("-not_after"))
    }
}
