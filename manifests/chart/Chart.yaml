apiVersion: v2
name: kube-skew-guard
description: Holds nodes whose kubelet is outside the version skew policy until the control plane catches up
type: application
version: 0.4.0
appVersion: "0.4.0"
# "-0" admits vendor versions such as v1.29.4-eks-1, which sort as pre-releases.
kubeVersion: ">=1.29.0-0"
