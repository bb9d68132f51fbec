name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "kube-skew-guard").version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi

  advisories:
    permissions:
      contents: read
    uses: ./.github/workflows/advisories.yml

  # A job of its own, so that the program that writes them runs beside no binary and no token that can publish.
  sbom:
    needs: version
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: List the crates in each platform's binary
        run: |
          mkdir dist
          scripts/sbom.sh x86_64-unknown-linux-gnu >"dist/kube-skew-guard-$GITHUB_REF_NAME-linux-amd64.cdx.json"
          scripts/sbom.sh aarch64-unknown-linux-gnu >"dist/kube-skew-guard-$GITHUB_REF_NAME-linux-arm64.cdx.json"
          scripts/sbom.sh x86_64-apple-darwin >"dist/kube-skew-guard-$GITHUB_REF_NAME-darwin-amd64.cdx.json"
          scripts/sbom.sh aarch64-apple-darwin >"dist/kube-skew-guard-$GITHUB_REF_NAME-darwin-arm64.cdx.json"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: sbom
          path: dist/*.cdx.json
          if-no-files-found: error

  cli:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, os: linux, arch: amd64, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, os: linux, arch: arm64, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, os: darwin, arch: amd64, target: x86_64-apple-darwin }
          - { runner: macos-15, os: darwin, arch: arm64, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    env:
      OS: ${{ matrix.os }}
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - name: Build and pack
        run: |
          if [[ $OS == linux ]]; then
            binary=$(scripts/static-binary.sh "$ARCH")
          else
            cargo build --release --locked --bin kube-skew-guard --target "$TARGET"
            binary=target/$TARGET/release/kube-skew-guard
          fi
          mkdir dist
          cp "$binary" LICENSE dist
          ln -s kube-skew-guard dist/kubectl-skew
          ln -s kube-skew-guard dist/kubectl_complete-skew
          tar -czf "dist/kube-skew-guard-$GITHUB_REF_NAME-$OS-$ARCH.tar.gz" -C dist \
            kube-skew-guard kubectl-skew kubectl_complete-skew LICENSE
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: cli-${{ matrix.os }}-${{ matrix.arch }}
          path: dist/*.tar.gz
          if-no-files-found: error

  # After the binaries, so that a tag that does not build publishes nothing.
  registry:
    needs: [cli, sbom, advisories]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write # to push the image and the chart
      id-token: write # to sign attestations
      attestations: write # to store them
    outputs:
      image: ${{ steps.image.outputs.repository }}@${{ steps.image.outputs.digest }}
      chart: oci://${{ steps.chart.outputs.repository }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the image
        id: image
        env:
          SKEW_GUARD_BUILDER: docker
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/kube-skew-guard
          digest=$(scripts/image.sh "$repository:${GITHUB_REF_NAME#v}")
          printf '%s\n' "repository=$repository" "digest=$digest" >>"$GITHUB_OUTPUT"
      - name: Push the chart, pinned to that image
        id: chart
        env:
          REPOSITORY: ${{ steps.image.outputs.repository }}
          DIGEST: ${{ steps.image.outputs.digest }}
          RUNBOOK: ${{ github.server_url }}/${{ github.repository }}/blob/${{ github.ref_name }}/docs/runbook.md
          SKEW_GUARD_TOOLS: ${{ runner.temp }}/tools
        run: |
          scripts/tools.sh helm
          PATH=$SKEW_GUARD_TOOLS/bin:$PATH
          version=${GITHUB_REF_NAME#v}
          charts=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts
          yq --inplace '.image.repository = strenv(REPOSITORY) | .image.digest = strenv(DIGEST)' manifests/chart/values.yaml
          yq --inplace '.prometheusRule.runbookUrl = strenv(RUNBOOK)' manifests/chart/values.yaml
          helm lint manifests/chart --namespace kube-skew-guard
          helm package manifests/chart --version "$version" --app-version "$version" --destination dist
          helm push "dist/kube-skew-guard-$version.tgz" "$charts" 2>&1 | tee pushed
          digest=$(grep '^Digest: ' pushed | grep -oE 'sha256:[0-9a-f]{64}')
          printf '%s\n' "repository=${charts#oci://}/kube-skew-guard" "digest=$digest" >>"$GITHUB_OUTPUT"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: sbom
          path: sbom
      - name: Attest where the image was built
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ steps.image.outputs.repository }}
          subject-digest: ${{ steps.image.outputs.digest }}
          push-to-registry: true
          create-storage-record: false
      - name: Attest what the image holds
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ steps.image.outputs.repository }}
          subject-digest: ${{ steps.image.outputs.digest }}
          sbom-path: sbom/kube-skew-guard-${{ github.ref_name }}-linux-amd64.cdx.json
          push-to-registry: true
          create-storage-record: false
      - name: Attest where the chart was built
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ steps.chart.outputs.repository }}
          subject-digest: ${{ steps.chart.outputs.digest }}
          push-to-registry: true
          create-storage-record: false

  release:
    needs: registry
    runs-on: ubuntu-24.04
    permissions:
      contents: write # to create the release
      id-token: write # to sign the attestation
      attestations: write # to store it
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: "{cli-*,sbom}"
          merge-multiple: true
      - name: Make the krew plugin
        run: scripts/krew.sh "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - run: sha256sum -- *.tar.gz *.cdx.json skew.yaml >SHA256SUMS
      - name: Attest where those files were built
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: SHA256SUMS
      - name: Publish the binaries, their SBOMs and checksums, and the krew manifest
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IMAGE: ${{ needs.registry.outputs.image }}
          CHART: ${{ needs.registry.outputs.chart }}
        run: |
          flags=(--verify-tag --generate-notes --notes "Image: \`$IMAGE\`. Chart: \`$CHART\`.")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*.tar.gz ./*.cdx.json SHA256SUMS skew.yaml
