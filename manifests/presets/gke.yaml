# For GKE Standard, whose node pools the default mode knows. Autopilot refuses webhooks on Nodes, and
# cannot run the guard.

# A private cluster's control plane reaches pods on ports 443 and 10250 only.
port: 10250

# GKE admits the system priority classes only in a namespace that has a ResourceQuota for them.
# Name a class of your own here, if you have one.
priorityClassName: ""
