# kops takes a new node for good as soon as it is Ready, whatever its taints, and drains the next. The
# default mode would give up a few working nodes that way before it starts to refuse. With 0, the first
# wrong node fails validation, and the roll stops with every old node in place.
#
# The control plane is safe: kops always registers those nodes with their role taint, beside any of the
# instance group's own, and such a node is never refused.
#
# Workers are known by their cloud provider's marks. With no cloud provider, set `mode: reject`.
mode: auto
maxJoinHolds: 0

# kops fails validation, for every instance group, while a system-cluster-critical pod is not Ready.
# A broken guard must not stop a roll. Name a class of your own here, if you have one.
priorityClassName: ""
