# The default mode already knows Cluster API's workers, by a taint that they register with, and never
# refuses a control-plane machine. It holds the first few workers, though, and Cluster API takes a held
# Node for a good one and removes an old machine. With 0, a rollout to a wrong image stops with every
# old machine in place. A MachineHealthCheck replaces a machine that has no Node after 10 minutes.
#
# cluster-autoscaler may never try another pool if every machine is refused. If you rely on that, leave
# this line out.
maxJoinHolds: 0

# No label is needed. Workers that do register with this one are refused, as they always were, also in
# `mode: taint` and where the bootstrap provider leaves out Cluster API's taint.
rejectSelector: on-version-skew=reject
