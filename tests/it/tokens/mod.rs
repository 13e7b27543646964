//! OAUTHBEARER and MSK's IAM: where tokens come from, how they are renewed, and what happens when there is none.

mod aws;
mod kafka;
mod oauth;
mod stand_ins;
