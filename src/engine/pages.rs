//! Carries the pages of a printer to the thread that writes them, and back.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use crate::workload::{Outlet, Returned};

/// Whole lines on their way out. Dropping it tells the shard that the output is gone.
pub(crate) struct Page {
    pub text: Vec<u8>,
    is_written: bool,
    home: Sender<Returned>,
    waker: Waker,
}

impl Page {
    /// Tells the shard that the lines are written.
    pub fn acknowledge(mut self) {
        self.is_written = true;
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let text = std::mem::take(&mut self.text);
        if self.home.send(if self.is_written { Returned::Written(text) } else { Returned::Unwritten }).is_ok() {
            self.waker.wake_by_ref();
        }
    }
}

/// A printer has only a few pages, and that bounds both channels.
pub(crate) struct PageChannel {
    writer: Sender<Page>,
    home: Sender<Returned>,
    returned: Receiver<Returned>,
    waker: Waker,
}

impl PageChannel {
    pub fn outlet(writer: Sender<Page>, waker: Waker) -> Box<dyn Outlet> {
        let (home, returned) = mpsc::channel();
        Box::new(Self { writer, home, returned, waker })
    }
}

impl Outlet for PageChannel {
    fn write(&mut self, text: Vec<u8>) {
        // If the writer has gone, the page is dropped here.
        let _ = self.writer.send(Page { text, is_written: false, home: self.home.clone(), waker: self.waker.clone() });
    }

    fn next_returned(&mut self) -> Option<Returned> {
        self.returned.try_recv().ok()
    }
}
