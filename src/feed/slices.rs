//! The EndpointSlices of the Service `kubernetes`, which list the apiservers' addresses.

use std::{
    collections::BTreeMap,
    convert::identity,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use http::StatusCode;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use tokio::sync::Notify;

use super::SharedIndex;
use crate::{
    api::{
        Client,
        follow::{self, Change, Query},
        names::DEFAULT_NAMESPACE,
    },
    index::{Input, Listing},
};

/// The apiservers keep this one themselves. With `--endpoint-reconciler-type=none` there are only mirrored ones.
const NAME: &str = "kubernetes";
const OF_THE_SERVICE: &str = "kubernetes.io/service-name=kubernetes";
/// A starting apiserver answers 403 for a moment too, so all are tried again soon.
const FIRST_TIME_BY_NAME: Duration = Duration::from_secs(2);
/// And a Role can be widened.
const LONGEST_BY_NAME: Duration = Duration::from_secs(60);

/// The Role of an earlier release allows only this.
pub fn by_name() -> Query {
    Query::all::<EndpointSlice>(Some(DEFAULT_NAMESPACE)).named(NAME)
}

/// Never returns. `client` should be unpooled.
pub async fn follow(index: &SharedIndex, client: &Client) {
    let all = Query::all::<EndpointSlice>(Some(DEFAULT_NAMESPACE)).labelled(OF_THE_SERVICE);
    let mut by_name_for = FIRST_TIME_BY_NAME;
    loop {
        let forbidden = Notify::new();
        let mut take = sink(index);
        // Someone who may list them and not watch them is better served by lists than by the one slice.
        let mut is_listing = false;
        let follow_all = follow::follow(client.clone(), all.clone(), identity, |change| match change {
            Change::Failed(error) if is_listing && error.is(StatusCode::FORBIDDEN) => forbidden.notify_one(),
            change => {
                is_listing = matches!(change, Change::ListBegun);
                if matches!(change, Change::ListEnded) {
                    by_name_for = FIRST_TIME_BY_NAME;
                }
                take(change);
            }
        });
        tokio::select! {
            () = follow_all => {}
            () = forbidden.notified() => {}
        }
        _ = tokio::time::timeout(by_name_for, follow::follow(client.clone(), by_name(), identity, sink(index))).await;
        by_name_for = LONGEST_BY_NAME.min(by_name_for * 2);
    }
}

fn sink(index: &SharedIndex) -> impl FnMut(Change<EndpointSlice>) {
    let (mut slices, mut has_failed) = (BTreeMap::new(), false);
    move |change| {
        match change {
            Change::ListBegun => return slices.clear(),
            Change::Listed(slice) => return drop(slices.insert(slice.name_any(), slice)),
            Change::ListEnded => {}
            Change::Applied(slice) => drop(slices.insert(slice.name_any(), slice)),
            Change::Deleted(slice) => drop(slices.remove(&slice.name_any())),
            Change::Failed(error) => {
                has_failed = true;
                return index.apply(Input::Slices(Err(error)));
            }
            Change::Contact if has_failed => {}
            Change::Contact | Change::Doubted | Change::Confirmed => return,
        }
        has_failed = false;
        index.apply(Input::Slices(Ok(listing(&slices))));
    }
}

fn listing(slices: &BTreeMap<String, EndpointSlice>) -> Listing {
    let mirrored = slices.iter().filter(|(name, _)| *name != NAME).map(|(_, slice)| slice);
    let changed = slices.values().filter(|slice| slice.metadata.generation > Some(1));
    let writes = changed.flat_map(EndpointSlice::managed_fields).filter_map(|entry| entry.time.as_ref());
    Listing {
        addresses: slices.get(NAME).into_iter().chain(mirrored).flat_map(addresses).collect(),
        changed: writes.map(|time| time.0).max(),
    }
}

fn addresses(slice: &EndpointSlice) -> Vec<String> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok()).unwrap_or(443);
    let ips =
        slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses).filter_map(|ip| ip.parse::<IpAddr>().ok());
    ips.map(|ip| SocketAddr::new(ip, port).to_string()).collect()
}
