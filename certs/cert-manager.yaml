# Helm values that hand the serving certificate to cert-manager, which must be installed already:
#
#   helm install kube-skew-guard manifests/chart -n kube-skew-guard --create-namespace \
#     --set image.repository=REGISTRY/kube-skew-guard --set-string image.tag=TAG \
#     -f certs/cert-manager.yaml
tls:
  mode: cert-manager
  # Without an issuer the chart adds a self-signed one. One of your own must put ca.crt in the
  # Secret, which ACME issuers do not.
  # issuerRef:
  #   kind: ClusterIssuer
  #   name: internal-ca
