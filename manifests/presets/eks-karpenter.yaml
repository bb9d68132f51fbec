# For EKS with Karpenter, node groups, or both.
#
# The default mode already refuses Karpenter's machines, and knows node groups by their label. It holds
# the first few of a group, though, and an update takes a held Node for a good one and drains an old one.
# With 0, an update to a wrong image fails with every old node in place.
#
# cluster-autoscaler may never try another group if every machine is refused. If you rely on that, leave
# this line out.
maxJoinHolds: 0

# Keeps Karpenter's machines refused in `mode: taint` too.
rejectSelector: karpenter.sh/nodepool

# With an overlay network in place of the VPC CNI, the control plane cannot reach pod addresses:
# hostNetwork: true
