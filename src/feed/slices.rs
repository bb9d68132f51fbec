//! The EndpointSlices of the Service `kubernetes`, which list the apiservers' addresses.

use std::{
    collections::BTreeMap,
    convert::identity,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;

use super::SharedIndex;
use crate::{
    api::{
        Client, Error,
        follow::{self, Change, Query},
        names::DEFAULT_NAMESPACE,
    },
    index::{Input, Listing},
};

/// The apiservers keep this one themselves. With `--endpoint-reconciler-type=none` there are only mirrored ones.
const NAME: &str = "kubernetes";
const OF_THE_SERVICE: &str = "kubernetes.io/service-name=kubernetes";

pub fn query() -> Query {
    Query::all::<EndpointSlice>(Some(DEFAULT_NAMESPACE)).labelled(OF_THE_SERVICE)
}

/// Never returns. `client` should be unpooled.
pub async fn follow(index: &SharedIndex, client: &Client) {
    follow::follow(client.clone(), query(), identity, sink(|listing| index.apply(Input::Slices(listing)))).await;
}

/// The addresses that this client's server lists now.
pub async fn read(client: &Client) -> Result<Vec<String>, Error> {
    let mut read = Ok(Listing::default());
    follow::list_once(client, &query(), identity, sink(|listing| read = listing)).await;
    read.map(|listing| listing.addresses)
}

fn sink(mut take: impl FnMut(Result<Listing, Error>)) -> impl FnMut(Change<EndpointSlice>) {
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
                return take(Err(error));
            }
            Change::Contact if has_failed => {}
            Change::Contact | Change::Doubted | Change::Confirmed => return,
        }
        has_failed = false;
        take(Ok(listing(&slices)));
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
