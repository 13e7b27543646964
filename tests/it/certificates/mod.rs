//! Which certificates, keys and stores connect, with librdkafka and Java as the judges.

mod chains;
mod kinds;
mod stores;
mod trial;
mod workshop;

const WRONG_AUTHORITY: &str = "a certificate that no trusted authority has signed";
const WRONG_NAME: &str = "a certificate for another host name";
const OUT_OF_DATE: &str = "a certificate that is out of date";
