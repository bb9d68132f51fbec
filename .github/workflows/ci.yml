name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The newest supported pair of Kubernetes, from its own releases. Some stories bring the older minors in.
      SKEW_GUARD_TOOLS_SOURCE: official
      SKEW_LAB_KUBERNETES: newest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # Root, because some tests run a real kubelet. sudo resets PATH and HOME, and rustup needs both.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
