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
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi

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
      - uses: actions/checkout@v5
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
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.os }}-${{ matrix.arch }}
          path: dist/*.tar.gz
          if-no-files-found: error

  # After the binaries, so that a tag that does not build publishes nothing.
  registry:
    needs: cli
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    outputs:
      image: ${{ steps.image.outputs.repository }}@${{ steps.image.outputs.digest }}
      chart: ${{ steps.chart.outputs.chart }}
    steps:
      - uses: actions/checkout@v5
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
          helm push "dist/kube-skew-guard-$version.tgz" "$charts"
          echo "chart=$charts/kube-skew-guard" >>"$GITHUB_OUTPUT"

  release:
    needs: registry
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: cli-*
          merge-multiple: true
      - name: Make the krew plugin
        run: scripts/krew.sh "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Publish the binaries, their checksums and the krew manifest
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IMAGE: ${{ needs.registry.outputs.image }}
          CHART: ${{ needs.registry.outputs.chart }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          flags=(--verify-tag --generate-notes --notes "Image: \`$IMAGE\`. Chart: \`$CHART\`.")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*.tar.gz SHA256SUMS skew.yaml
