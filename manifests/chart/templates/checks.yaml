{{- /* Settings that would install but not work. Renders nothing. */ -}}
{{- $tls := .Values.tls }}
{{- if has .Release.Namespace (list "default" "kube-system") }}
{{- fail "The guard needs a namespace of its own: binds there are not checked. Add --namespace kube-skew-guard --create-namespace." }}
{{- end }}
{{- range $key := list "mode" "tooOldMode" }}
{{- if not (has (index $.Values $key | default "" | trim | lower) (list "" "auto" "taint" "reject" "audit")) }}
{{- fail (printf "%s must be auto, taint, reject or audit." $key) }}
{{- end }}
{{- end }}
{{- if eq (int .Values.port) (int .Values.adminPort) }}
{{- fail "port and adminPort must differ." }}
{{- end }}
{{- if and .Values.hostNetwork (eq (int .Values.port) 10250) }}
{{- fail "With hostNetwork, port 10250 is the kubelet's. Set another port." }}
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
{{- if and (eq $tls.mode "secret") (not $tls.caBundle) (not .Values.webhook.url) }}
{{- fail "tls.mode=secret needs tls.caBundle; certs/own-certificate.sh writes the values." }}
{{- end }}
{{- if and (eq $tls.mode "cert-manager") .Values.webhook.url }}
{{- fail "A guard outside the cluster cannot mount cert-manager's Secret. Set tls.mode=self-issued or secret." }}
{{- end }}
