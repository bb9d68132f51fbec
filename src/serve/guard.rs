//! Wires one replica together, all but its listeners and any certificate from files.

use std::{sync::Arc, time::Duration};

use axum::Router;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Error,
    admin::{self, Admin},
    canary,
    configuration::Configurations,
    controller::{components::ComponentWatch, leader::Elector, publish::Publisher, reconcile::Reconciler},
    history,
    keeper::{Keeper, switch::BindSwitch},
    metrics::Metrics,
    outbox::Outbox,
    parts::Parts,
    tls::{Served, secret::SelfIssued},
    webhook,
};
use crate::{
    api::Client,
    feed::{self, SharedIndex},
    index::{Purpose, Settings},
    stored::status::Canary,
};

/// It stops when dropped.
pub struct Guard {
    pub webhooks: Router,
    pub admin: Router,
    pub configurations: Configurations,
    /// None of these ever ends.
    pub tasks: JoinSet<()>,
    /// These end by themselves at shutdown.
    pub services: JoinSet<()>,
    /// Cancelling it begins the shutdown.
    pub draining: CancellationToken,
    #[cfg(test)]
    pub index: SharedIndex,
}

impl Guard {
    pub fn new(
        client: &Client,
        namespace: &str,
        identity: &str,
        settings: Settings,
        certificate: Arc<Served>,
        issuer: Option<SelfIssued>,
    ) -> Result<Self, Error> {
        let rest_after = match settings.purpose {
            Purpose::Guard { rest_after } => rest_after,
            Purpose::Command => Duration::MAX,
        };
        let parts = Parts {
            client: client.clone(),
            index: SharedIndex::new(settings, client),
            metrics: Arc::new(Metrics::new()?),
            outbox: Arc::new(Outbox::new(client)),
        };
        client.register_metrics(&parts.metrics.registry)?;
        let (mut tasks, mut services) = (JoinSet::new(), JoinSet::new());
        let (index, unpooled) = (&parts.index, client.unpooled()?);

        tasks.spawn(feed::status::follow(index.clone(), unpooled.clone(), namespace.to_owned()));
        tasks.spawn(feed::nodes::follow(index.clone(), unpooled.clone(), None));
        tasks.spawn(feed::apiservers::follow(index.clone(), unpooled.clone()));
        tasks.spawn(index.clone().keep_time(client.clone()));
        tasks.spawn(parts.outbox.clone().run());
        tasks.spawn(history::run(index.clone(), unpooled.clone(), namespace.to_owned()));

        let draining = CancellationToken::new();
        let elector = Elector::new(client, namespace, identity);
        let leadership = elector.leadership();
        services.spawn(elector.run(draining.clone()));
        let keeper = Keeper::new(client, issuer);
        let configurations = keeper.configurations();
        let canary = watch::Sender::new(Canary::default());
        let suspects = canary::Suspects { certificate: certificate.clone(), configurations: configurations.clone() };
        tasks.spawn(canary::run(
            index.clone(),
            unpooled.clone(),
            namespace.to_owned(),
            leadership.clone(),
            suspects,
            canary.clone(),
        ));
        let switch = BindSwitch::new(&parts, leadership.clone(), rest_after);
        let reconciler = Reconciler::new(&parts);
        let publisher = Publisher::new(&parts, namespace, identity, canary.subscribe(), switch.error());
        tasks.spawn(keeper.run(switch, unpooled));
        let components = ComponentWatch::new(&parts)?;
        let terms = leadership.clone();
        tasks.spawn(async move {
            terms.during_each_term(async || _ = tokio::join!(reconciler.run(), publisher.run(), components.run())).await
        });

        let admin = Admin {
            index: index.clone(),
            metrics: parts.metrics.clone(),
            certificate,
            configurations: configurations.clone(),
            leadership,
            canary: canary.subscribe(),
            draining: draining.clone(),
        };
        Ok(Self {
            webhooks: webhook::router(&parts, configurations.clone())?,
            admin: admin::router(admin),
            configurations,
            tasks,
            services,
            draining,
            #[cfg(test)]
            index: parts.index,
        })
    }
}
