{{/*
The labels of the ServiceMonitor and the PrometheusRule, as `serviceMonitor` and `rule`. A Prometheus ignores in silence
those that its selectors do not match, so unless the values give labels, they get what one that Helm can see asks for.
Both go to the same one: the rules without the metrics would report the guard as absent.
*/}}
{{- define "guard.monitoringLabels" -}}
{{- $own := include "guard.labels" . | fromYaml }}
{{- $labels := dict }}
{{- $enabled := list }}
{{- $unlabelled := list }}
{{- range $kind, $values := dict "serviceMonitor" .Values.serviceMonitor "rule" .Values.prometheusRule }}
{{- $_ := set $labels $kind (merge (deepCopy $own) ($values.labels | default dict)) }}
{{- if $values.enabled }}
{{- $enabled = append $enabled $kind }}
{{- if not $values.labels }}
{{- $unlabelled = append $unlabelled $kind }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $unlabelled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") }}
{{- $namespace := .Release.Namespace }}
{{- /* Helm creates a namespace only after it has rendered the chart. */}}
{{- $namespaceLabels := lookup "v1" "Namespace" "" $namespace | dig "metadata" "labels" (dict "kubernetes.io/metadata.name" $namespace) }}
{{- $suitable := list }}
{{- range $prometheus := (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items }}
{{- $asked := deepCopy $labels }}
{{- $loadsAll := true }}
{{- range $kind := $enabled }}
{{- $selector := get $prometheus.spec (printf "%sSelector" $kind) }}
{{- if has $kind $unlabelled }}
{{- $_ := merge (get $asked $kind) (include "guard.labelsAskedBy" $selector | fromYaml) }}
{{- end }}
{{- /* With no selector of namespaces, a Prometheus looks only in its own. */}}
{{- $ownNamespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" $prometheus.metadata.namespace) }}
{{- $namespaces := dig (printf "%sNamespaceSelector" $kind) $ownNamespace $prometheus.spec }}
{{- $loadsAll = and $loadsAll (include "guard.selects" (list $selector (get $asked $kind))) (include "guard.selects" (list $namespaces $namespaceLabels)) }}
{{- end }}
{{- if $loadsAll }}
{{- $suitable = append $suitable $asked }}
{{- end }}
{{- end }}
{{- $labels = first $suitable | default $labels }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* The labels that a label selector needs an object to have. */}}
{{- define "guard.labelsAskedBy" -}}
{{- $labels := dict }}
{{- with . }}
{{- $labels = merge $labels (.matchLabels | default dict) }}
{{- range .matchExpressions }}
{{- if has .operator (list "In" "Exists") }}
{{- $labels = merge $labels (dict .key (.values | default (list "true") | first)) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* Given a label selector and labels: "true" if it matches them, and else nothing. One that is not set matches none. */}}
{{- define "guard.selects" -}}
{{- $selector := first . }}
{{- $labels := last . }}
{{- if kindIs "map" $selector }}
{{- $terms := $selector.matchExpressions | default list }}
{{- range $key, $value := $selector.matchLabels }}
{{- $terms = append $terms (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $matches := true }}
{{- range $terms }}
{{- $isFound := and (hasKey $labels .key) (or (not .values) (has (get $labels .key) .values)) }}
{{- $matches = and $matches (eq $isFound (has .operator (list "In" "Exists"))) }}
{{- end }}
{{- if $matches }}true{{ end }}
{{- end }}
{{- end }}
