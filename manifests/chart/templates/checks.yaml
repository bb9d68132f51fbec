{{- /* Settings that would install but not work. Renders nothing. */ -}}
{{- $tls := .Values.tls }}
{{- if has .Release.Namespace (list "default" "kube-system") }}
{{- fail "The guard needs a namespace of its own: binds there are not checked. Add --namespace kube-skew-guard --create-namespace." }}
{{- end }}
{{- if and (hasKey .Values "enabled") (not .Values.enabled) }}
{{- fail "enabled is false, yet the chart is being installed. Give the dependency `condition: kube-skew-guard.enabled` in the parent's Chart.yaml." }}
{{- end }}
{{- if and .Values.confinement.enabled (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "The policies that confine the guard's account need Kubernetes 1.30, and the cluster runs %s. Upgrade it first, or set confinement.enabled=false to let that account change any Node, and its own webhooks, at will." .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if .Values.taintPrefix | default "" | trim }}
{{- fail "taintPrefix was removed in 0.4.0: the guard uses only its own three taint keys, and moves held nodes to them. Give those keys to whatever tolerates the old one (see docs/updating-the-guard.md), then add --set taintPrefix= or take it out of your values." }}
{{- end }}
{{- $ports := include "guard.ports" . | fromYaml }}
{{- if eq $ports.webhook $ports.admin }}
{{- fail "port and adminPort must differ." }}
{{- end }}
{{- range $port := list (int $ports.webhook) (int $ports.admin) }}
{{- if and $.Values.hostNetwork (or (lt $port 1024) (eq $port 10250)) }}
{{- fail (printf "With hostNetwork, the guard cannot have port %d: those under 1024 need root, and 10250 is the kubelet's. Set another, or null for the default." $port) }}
{{- end }}
{{- end }}
{{- $memory := dig "limits" "memory" "" (.Values.resources | default dict) | toString }}
{{- if regexMatch `^\d{1,6}$|m$` $memory }}
{{- fail (printf "resources.limits.memory of %s is under a megabyte. Write it like 64Mi." $memory) }}
{{- end }}
{{- $request := dig "requests" "memory" "" (.Values.resources | default dict) | toString }}
{{- if and $memory $request (gt (include "guard.bytes" $request | float64) (include "guard.bytes" $memory | float64)) }}
{{- fail (printf "resources.requests.memory of %s is over the limit of %s. Raise resources.limits.memory too." $request $memory) }}
{{- end }}
{{- range $key, $_ := include "guard.selector" . | fromYaml }}
{{- if hasKey ($.Values.podLabels | default dict) $key }}
{{- fail (printf "podLabels may not set %s, by which the Services find the pods." $key) }}
{{- end }}
{{- end }}
{{- if eq $tls.secretName "kube-skew-guard-tls" }}
{{- fail "kube-skew-guard-tls is the Secret that the guard writes and deletes. Set another tls.secretName." }}
{{- end }}
{{- if and $tls.secretName (eq $tls.mode "self-issued") }}
{{- fail "tls.secretName needs tls.mode=secret or cert-manager." }}
{{- end }}
{{- if and $tls.caBundle (ne $tls.mode "secret") }}
{{- fail "tls.caBundle needs tls.mode=secret; in the other modes it is written for you." }}
{{- end }}
{{- if and $tls.caBundle (not (regexMatch `(?m)^-----BEGIN CERTIFICATE-----[ \t\r]*\n[^-]+\n-----END CERTIFICATE-----` $tls.caBundle)) }}
{{- fail "tls.caBundle must be PEM, with its line breaks. Use --set-file tls.caBundle=ca.crt, or `caBundle: |` in a file." }}
{{- end }}
{{- if contains "PRIVATE KEY" ($tls.caBundle | default "") }}
{{- fail "tls.caBundle holds a private key, which would be published. Give only the CA's certificate." }}
{{- end }}
{{- if and (eq $tls.mode "cert-manager") $tls.issuerRef (not (get $tls.issuerRef "name")) }}
{{- fail "tls.issuerRef needs a name." }}
{{- end }}
{{- if and (eq $tls.mode "secret") (not $tls.caBundle) (not .Values.webhook.url) }}
{{- fail "tls.mode=secret needs tls.caBundle; certs/own-certificate.sh writes the values." }}
{{- end }}
{{- if and (eq $tls.mode "cert-manager") .Values.webhook.url }}
{{- fail "A guard outside the cluster cannot mount cert-manager's Secret. Set tls.mode=self-issued or secret." }}
{{- end }}
