//! How connections are named.

/// A broker's address, interned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint(pub(super) u32);

impl Endpoint {
    /// Small and dense, for tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A broker serves one request at a time on a connection. Traffic that may wait long gets its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Control,
    Produce,
    Fetch,
    Group,
    /// Also a group's offsets.
    Transaction,
}

impl Lane {
    pub(super) const ALL: [Self; 5] = [Self::Control, Self::Produce, Self::Fetch, Self::Group, Self::Transaction];
}

/// Names a connection, open or not: one lane to one endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link(pub(super) u32);

impl Link {
    #[inline]
    pub fn new(endpoint: Endpoint, lane: Lane) -> Self {
        Self(endpoint.0 * Lane::ALL.len() as u32 + lane as u32)
    }

    /// Small and dense, for tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The link whose [`index`](Self::index) this is.
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline]
    pub fn endpoint(self) -> Endpoint {
        Endpoint(self.0 / Lane::ALL.len() as u32)
    }
}
