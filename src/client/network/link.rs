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
    /// A fetch waits for records, so each input with a weight has its own, and so has the restoring of state.
    Fetch(u8),
    Group,
    /// Also a group's offsets.
    Transaction,
}

impl Lane {
    pub const FETCH_COUNT: u8 = 6;
    const COUNT: u32 = 4 + Self::FETCH_COUNT as u32;

    /// In the order of their places.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        [Self::Control, Self::Produce, Self::Group, Self::Transaction]
            .into_iter()
            .chain((0..Self::FETCH_COUNT).map(Self::Fetch))
    }

    #[inline]
    fn place(self) -> u32 {
        match self {
            Self::Control => 0,
            Self::Produce => 1,
            Self::Group => 2,
            Self::Transaction => 3,
            Self::Fetch(number) => 4 + u32::from(number),
        }
    }
}

/// Names a connection, open or not: one lane to one endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link(pub(super) u32);

impl Link {
    #[inline]
    pub fn new(endpoint: Endpoint, lane: Lane) -> Self {
        Self(endpoint.0 * Lane::COUNT + lane.place())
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
        Endpoint(self.0 / Lane::COUNT)
    }
}
