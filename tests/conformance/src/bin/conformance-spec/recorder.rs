//! A transport wrapper that records every message in both directions.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use mcp_core::__private::lock;
use mcp_core::{
    BoxFuture, CloseMode, Connect, ConnectOptions, Exchange, Message, OneWayMessage, Request,
    SessionId, Transport, TransportError, Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sender {
    Client,
    Server,
}

pub type Log = Arc<Mutex<Vec<(Sender, Message)>>>;

pub struct Recorder<T> {
    pub inner: T,
    pub log: Log,
}

impl<C: Connect> Connect for Recorder<C> {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async {
            let inner = self.inner.connect(options).await?;
            Ok(Box::new(Recorder { inner, log: self.log.clone() }) as _)
        })
    }

    fn label(&self) -> String {
        self.inner.label()
    }
}

impl Recorder<Box<dyn Transport>> {
    fn record_exchange(&self, exchange: Exchange) -> Exchange {
        let log = self.log.clone();
        Exchange::new(exchange.inspect(move |item| {
            lock(&log).extend(item.iter().map(|message| (Sender::Server, message.clone())));
        }))
    }
}

impl Transport for Recorder<Box<dyn Transport>> {
    fn call(&self, request: Request) -> Exchange {
        lock(&self.log).push((Sender::Client, request.clone().into()));
        self.record_exchange(self.inner.call(request))
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        lock(&self.log).push((Sender::Client, message.clone().into()));
        self.inner.send(message)
    }

    fn unsolicited(&self) -> Exchange {
        self.record_exchange(self.inner.unsolicited())
    }

    fn set_protocol_version(&self, version: Version) {
        self.inner.set_protocol_version(version);
    }

    fn session(&self) -> Option<SessionId> {
        self.inner.session()
    }

    fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }

    fn close(&self, closing: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        self.inner.close(closing)
    }
}
